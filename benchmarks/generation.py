"""Greedy five-shot generation on GSM8K, against batched, left-padded `model.generate`. Loading is not timed."""

from collections.abc import Iterator
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import transformers

import evalharness
from benchmarks.batch_search import find_best_batch_size
from benchmarks.common import Comparison, format_agreement, read_column, time_alternating
from benchmarks.hardware import format_peak_share
from benchmarks.models import prepare_decoder
from benchmarks.operation_counts import count_decoder_operations
from benchmarks.options import Options, get_options
from evalharness.plugins import GenerationConfig, Prompt

_STOP = "\n\n"  # the separator of shots
_SHOT_COUNT = 5
_MAX_SHOT_LENGTH = 400  # characters; the shots, any question and the token budget then fit in GPT-2's context
_TIE_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25}  # of the margin between the two highest logits


class _PeerGenerator:
    def __init__(self, source: str, options: Options) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self._model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=options.dtype).to(options.device)
        self._settings = {
            "do_sample": False,
            "max_new_tokens": options.sizes.max_new_tokens,
            "pad_token_id": self.tokenizer.eos_token_id,
            # Built once, whereas `stop_strings` would read the vocabulary for every batch.
            "stopping_criteria": [transformers.StopStringCriteria(self.tokenizer, _STOP)],
        }

    def generate_tokens(self, texts: list[str], batch_size: int) -> list[list[int]]:
        """Return the new tokens of each of `texts`, without padding. Batches are sorted by length."""
        outputs, eos_id = {}, self.tokenizer.eos_token_id
        for batch in batched(sorted(texts, key=len, reverse=True), batch_size):
            inputs = self.tokenizer(list(batch), padding=True, return_tensors="pt").to(self._model.device)
            rows = self._model.generate(**inputs, **self._settings)[:, inputs.input_ids.shape[1] :].tolist()
            outputs |= {text: row[: [*row, eos_id].index(eos_id)] for text, row in zip(batch, rows, strict=True)}
        return [outputs[text] for text in texts]

    def decode_tokens(self, token_ids: list[int]) -> str:
        return self.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False).partition(_STOP)[0].strip()

    @torch.inference_mode()
    def measure_divergence_margin(self, context: list[int], token_ids: list[int], harness_text: str) -> float:
        """Return the margin between the two highest logits at the first of `token_ids` that `harness_text` omits."""
        # A prefix that ends inside a UTF-8 character decodes to a replacement character.
        prefixes = (self.decode_tokens(token_ids[: index + 1]).rstrip("\ufffd") for index in range(len(token_ids)))
        index = next(
            (index for index, text in enumerate(prefixes) if not harness_text.startswith(text)), len(token_ids)
        )
        input_ids = torch.tensor([context + token_ids[:index]], device=self._model.device)
        highest, second_highest = self._model(input_ids, logits_to_keep=1).logits[0, -1].topk(2).values.tolist()
        return highest - second_highest


def _build_prompts(prompt_count: int) -> list[Prompt]:
    def read_questions(split: str) -> list[str]:
        return [f"Question: {text}\nAnswer:" for text in read_column("openai/gsm8k", "main", split, "question")]

    answers = (f" {text}" for text in read_column("openai/gsm8k", "main", "train", "answer"))
    rows = zip(read_questions("train"), answers, strict=True)
    shots = [row for row in rows if len("".join(row)) <= _MAX_SHOT_LENGTH][:_SHOT_COUNT]
    return [Prompt("", shots, question) for question in read_questions("test")[:prompt_count]]


def benchmark_generation() -> Iterator[Comparison]:
    options, source = get_options(), prepare_decoder()
    sizes, peer = options.sizes, _PeerGenerator(source, options)
    prompts, config = _build_prompts(sizes.prompt_count), GenerationConfig(sizes.max_new_tokens, (_STOP,))
    engine = evalharness.load(source, device=options.device, dtype=options.dtype).engine
    engine.uses_cache = False
    engine.generate_texts([Prompt("", (), "Loading is not timed.")], config._replace(max_new_tokens=2))
    texts = [prompt.text for prompt in prompts]
    batch_size = find_best_batch_size(peer.generate_tokens, texts, sizes.generation_batch_sizes)
    (peer_seconds, peer_outputs), (seconds, result) = time_alternating(
        partial(peer.generate_tokens, texts, batch_size),
        partial(engine.generate_texts, prompts, config),
        round_count=sizes.round_count,
    )
    rows = list(zip(peer.tokenizer(texts).input_ids, peer_outputs, result.values, strict=True))
    margins = [
        peer.measure_divergence_margin(context, token_ids, response.value)
        for context, token_ids, response in rows
        if response.value != peer.decode_tokens(token_ids)
    ]
    token_count = sum(map(len, peer_outputs))
    agreement = f"{len(rows) - len(margins)} of {len(rows)} outputs identical"
    if margins:
        # Rounding may reverse a near tie. A quantile, because texts do not always identify the first differing token.
        margin, quantity = np.quantile(margins, 0.9, method="higher"), "90% of the others diverge at logits"
        agreement += f"; {format_agreement(margin, _TIE_TOLERANCES[options.dtype], quantity)}"
    sequences = (context + token_ids[:-1] for context, token_ids, _ in rows)
    yield Comparison(
        f"Generate {len(rows)} GSM8K answers, {_SHOT_COUNT}-shot, {Path(source).name}: "
        f"{token_count / len(rows):.0f} tokens on average, of at most {sizes.max_new_tokens}",
        f"`generate`, best batch size ({batch_size})",
        peer_seconds,
        seconds,
        agreement,
        format_peak_share(count_decoder_operations(source, sequences, token_count), seconds),
    )
