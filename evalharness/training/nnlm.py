"""The feed-forward language model of Bengio et al. (2003). Its word vectors are its input embeddings."""

import numpy as np
import torch
from torch import nn

from evalharness.backends.lexical.embedding_table import EmbeddingTable
from evalharness.common import progress
from evalharness.common.arrays import Array
from evalharness.training.config import NnlmConfig
from evalharness.training.tokenized_corpus import TokenizedCorpus

_BATCH_SIZE = 512
_LEARNING_RATE = 0.05
_SOFTMAX_CUTOFFS = (1000, 5000, 25_000)  # a cluster's softmax is computed only for targets in that cluster


def train_vectors(corpus: TokenizedCorpus, config: NnlmConfig, epochs: int) -> EmbeddingTable:
    vocab_size, rng = len(corpus.vocabulary), np.random.RandomState(config.seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        embedding = nn.Embedding(vocab_size + 1, config.dim, sparse=True)  # the last row pads a line's start
        nn.init.normal_(embedding.weight, std=0.01)
        model = nn.Sequential(embedding, nn.Flatten(), nn.Linear(config.window * config.dim, config.hidden), nn.Tanh())
        cutoffs = [cutoff for cutoff in _SOFTMAX_CUTOFFS if cutoff < vocab_size] or [vocab_size - 1]
        softmax = nn.AdaptiveLogSoftmaxWithLoss(config.hidden, vocab_size, cutoffs, div_value=2, head_bias=True)
    optimizer = torch.optim.Adagrad([*model.parameters(), *softmax.parameters()], _LEARNING_RATE)
    word_count = epochs * sum(corpus.vocabulary.values())
    with progress.track_step("  training", word_count) as advance, torch.sparse.check_sparse_tensor_invariants(False):
        for word_ids, line_ids in (block for _ in range(epochs) for block in corpus.read_blocks()):
            contexts = torch.from_numpy(_build_contexts(word_ids, line_ids, config.window, vocab_size))
            targets = torch.from_numpy(word_ids).long()
            for batch in torch.from_numpy(rng.permutation(len(word_ids))).split(_BATCH_SIZE) if len(word_ids) else ():
                optimizer.zero_grad()
                softmax(model(contexts[batch]), targets[batch]).loss.backward()
                optimizer.step()
                advance(len(batch))
    return EmbeddingTable(list(corpus.vocabulary), embedding.weight[:vocab_size].detach().numpy())


def _build_contexts(word_ids: Array, line_ids: Array, window: int, padding_id: int) -> Array:
    contexts = np.full((len(word_ids), window), padding_id, np.int64)
    for distance in range(1, window + 1):
        is_same_line = line_ids[:-distance] == line_ids[distance:]
        contexts[distance:, -distance] = np.where(is_same_line, word_ids[:-distance], padding_id)
    return contexts
