"""The models of a run: pretrained ones, or random-weight ones that are built from configs without a network."""

import random
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import MINILM, call_in_subprocess, get_data_directory
from benchmarks.options import Options, get_options

_GPT2 = "openai-community/gpt2"
_CONFIG_KEYS = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
# The full sizes are BERT-base's, and Llama 3.2 1B's with a smaller vocabulary.
_CONFIG_VALUES = {
    "bert": {"config": (30_522, 768, 3072, 12, 12), "tiny": (1000, 32, 64, 2, 4)},
    "llama": {"config": (32_000, 2048, 8192, 16, 32), "tiny": (1000, 32, 64, 2, 4)},
}
_DIRECTORY_NAMES = {"bert": {"config": "base", "tiny": "tiny"}, "llama": {"config": "1b", "tiny": "tiny"}}
_TEXT_COLUMNS = {"question", "question1", "answer", "passage", "premise", "hypothesis", "sentence"}
_TEXTS_PER_VOCABULARY_ENTRY = 4
_EOS_TOKEN = "<|end_of_text|>"


def prepare_encoder() -> str:
    """Return the encoder's Hub id or directory."""
    return MINILM if get_options().models == "pretrained" else _prepare_config_model("bert")


def prepare_decoder() -> str:
    """Return the causal language model's Hub id or directory."""
    return _GPT2 if get_options().models == "pretrained" else _prepare_config_model("llama")


def _prepare_config_model(family: str) -> str:
    options = get_options()
    directory = Path(options.model_directory, f"random-{family}-{_DIRECTORY_NAMES[family][options.models]}")
    if not directory.exists():
        call_in_subprocess(save_config_model, family, options, directory)
    return str(directory)


def save_config_model(family: str, options: Options, directory: Path) -> None:
    """Save a seeded random-weight model of `family` in `directory`, with a tokenizer trained on the data directory."""
    import torch
    import transformers

    settings = dict(zip(_CONFIG_KEYS, _CONFIG_VALUES[family][options.models], strict=True))
    texts = _sample_texts(_TEXTS_PER_VOCABULARY_ENTRY * settings["vocab_size"])
    if family == "bert":
        tokenizer, auto_class = _train_wordpiece(texts, settings["vocab_size"]), transformers.AutoModel
    else:
        tokenizer, auto_class = _train_byte_level_bpe(texts, settings["vocab_size"]), transformers.AutoModelForCausalLM
        settings |= {"num_key_value_heads": settings["num_attention_heads"] // 4, "max_position_embeddings": 8192}
        settings |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(family, **settings | {"vocab_size": len(tokenizer)})
    torch.manual_seed(0)
    with torch.device(options.device):
        model = auto_class.from_config(config, dtype=getattr(torch, options.dtype))
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(dir=directory.parent))  # an interrupted build must not be reused
    model.save_pretrained(staging_directory)
    tokenizer.save_pretrained(staging_directory)
    staging_directory.rename(directory)


def _sample_texts(text_count: int) -> list[str]:
    import pyarrow.parquet as parquet

    texts = []
    for path in sorted(get_data_directory().glob("*/*/*/*.parquet")):
        if path.parts[-3] != "xnli" or path.parts[-2] == "en":  # every workload is in English
            table = parquet.read_table(path, columns=sorted(_TEXT_COLUMNS & set(parquet.read_schema(path).names)))
            texts += [value for column in table.columns for value in column.to_pylist() if isinstance(value, str)]
    return random.Random(0).sample(texts, min(text_count, len(texts)))


def _train_wordpiece(texts: list[str], vocabulary_size: int) -> Any:
    from tokenizers.trainers import WordPieceTrainer
    from transformers import BertTokenizer

    tokenizer = BertTokenizer().backend_tokenizer
    # The trainer numbers continuation characters in hash order, and breaks ties by number. Fixed numbers make it
    # deterministic.
    characters = sorted(set(tokenizer.normalizer.normalize_str("".join(texts))) - {" "})
    initial_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"##{character}" for character in characters)]
    trainer = WordPieceTrainer(vocab_size=vocabulary_size, special_tokens=initial_tokens, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return BertTokenizer(vocab=tokenizer.get_vocab(), model_max_length=512)


def _train_byte_level_bpe(texts: list[str], vocabulary_size: int) -> Any:
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    # As in published tokenizers, each MMLU answer must be one token, or lm-eval would run a prompt once per answer.
    texts = texts + ["Answer: A B C D"] * (len(texts) // 10)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocabulary_size, special_tokens=[_EOS_TOKEN], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(tokenizer.to_str()), eos_token=_EOS_TOKEN)
