"""Every command and protocol at a small and a large input size, as a subprocess and in process.

The inputs are sentences of the Brown corpus, on which nothing in the project is tuned. A sentence's class is the half
of the corpus that contains it.
"""

import gzip
import json
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from benchmarks.common import get_brown_path, get_glove_path, run_harness, time_call
from evalharness.cli.app import app

_SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english,label_map=NEGATIVE:a/POSITIVE:b"
_TASK = "-t test.csv --train train.csv"
_SMALL_ROW_COUNT, _MAX_SPAN_ROW_COUNT = 100, 5000
# A name, the large row count, and the commands. Only the last command is timed; earlier commands are setup.
CASES = [
    ("`probe`, TF-IDF", 50_000, [f"run -m tfidf {_TASK}"]),
    ("`probe`, TF-IDF, cross-validated", 20_000, ["run -m tfidf -t test.csv"]),
    ("`probe`, LSA", 50_000, [f"run -m lsa {_TASK}"]),
    ("`probe`, GloVe, pairs", 50_000, ["run -m GLOVE -t pairs.csv --train train-pairs.csv"]),
    ("`probe`, GloVe, spans", _MAX_SPAN_ROW_COUNT, ["run -m GLOVE -t spans.jsonl --train train-spans.jsonl"]),
    ("`probe`, MiniLM", 5000, [f"run -m minilm {_TASK}"]),
    ("`similarity`, GloVe, choices", 50_000, ["run -m GLOVE -t choices.csv"]),
    ("`prompt`, DistilGPT2", 1000, [f"run -m distilgpt2 {_TASK} --protocol prompt --shots 2"]),
    ("`head`, DistilBERT", 2000, [f"run -m {_SENTIMENT_MODEL} -t test.csv --protocol head"]),
    ("`finetune`, MiniLM", 1000, [f"run -m minilm,epochs=1 {_TASK} --protocol finetune"]),
    ("`encode`, GloVe", 50_000, ["encode GLOVE texts.txt --out vectors.npy"]),
    ("`train` LSA", 50_000, ["train lsa texts.txt --out topics.npz"]),
    ("`check`, TF-IDF", 50_000, [f"check --baseline b.json --update -m tfidf {_TASK}", "check --baseline b.json"]),
    ("`compare`", 50_000, [f"run -m tfidf -m bow {_TASK}", "compare results tfidf bow"]),
    ("`report`, HTML", 50_000, [f"run -m tfidf -m bow {_TASK}", "report results --format html"]),
]


def _write_inputs(row_count: int) -> None:
    sentences, rng = gzip.decompress(get_brown_path().read_bytes()).decode().splitlines(), random.Random(0)
    usable_indices = [index for index, sentence in enumerate(sentences[:-5]) if sentence.count(" ") > 3]
    for prefix, split_indices in (("", usable_indices[::2]), ("train-", usable_indices[1::2])):
        # A numeric suffix deduplicates the texts, because the corpus has too few sentences for the large size.
        indices = rng.choices(split_indices, k=row_count)
        rows = [(index, f"{sentences[index]} {rng.randrange(1000)}") for index in indices]
        examples = [(text, "ab"[2 * index > len(sentences)]) for index, text in rows]
        pd.DataFrame(examples, columns=["text", "label"]).to_csv("train.csv" if prefix else "test.csv", index=False)
        pairs = [
            (text, sentences[index + 1] if index % 4 < 2 else rng.choice(sentences), index % 4 < 2)
            for index, text in rows
        ]
        pd.DataFrame(pairs, columns=["text1", "text2", "label"]).to_csv(f"{prefix}pairs.csv", index=False)
        questions = (_build_question(sentences, index, rng) for index in indices[:_MAX_SPAN_ROW_COUNT])
        Path(f"{prefix}spans.jsonl").write_text("".join(f"{json.dumps(question)}\n" for question in questions))
    choices = [(text, *rng.sample(sentences, 4), rng.choice("ABCD")) for _, text in rows]
    pd.DataFrame(choices, columns=["question", *"ABCD", "answer"]).to_csv("choices.csv", index=False)
    Path("texts.txt").write_text("".join(f"{text}\n" for _, text in rows))


def _build_question(sentences: list[str], index: int, rng: random.Random) -> dict[str, object]:
    """Return a cloze question that masks one word of `sentences[index]`, with five sentences as its context."""
    start = index - index % 5
    answer, context = rng.choice(sentences[index].split()), " ".join(sentences[start : start + 5])
    answers = {"text": [answer], "answer_start": [context.index(answer)]}
    return {"question": sentences[index].replace(answer, "what", 1), "context": context, "answers": answers}


def _split_command(command: str) -> list[str]:
    return command.replace("GLOVE", str(get_glove_path())).split()


def _run_in_process(command: str) -> None:
    # The commands are thin wrappers, so this call measures the Python API, excluding import time.
    with redirect_stdout(StringIO()), redirect_stderr(stderr := StringIO()), suppress(SystemExit):
        if app(_split_command(command), standalone_mode=False):
            raise RuntimeError(stderr.getvalue())


def _remove_outputs() -> None:
    for directory in ("cache", "results"):
        shutil.rmtree(directory, ignore_errors=True)


def _time_commands(commands: list[str]) -> tuple[float, float]:
    """Return the seconds that the last of `commands` takes as a subprocess and in process."""
    *setup_commands, timed_command = commands
    _remove_outputs()
    for command in setup_commands:
        _run_in_process(command)
    subprocess_seconds = run_harness(*_split_command(timed_command)).seconds
    if not setup_commands:
        _remove_outputs()
    return subprocess_seconds, time_call(_run_in_process, timed_command)[0]


@contextmanager
def _enter_input_directory(row_count: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as path, chdir(path), patch.dict(os.environ, EVALHARNESS_CACHE="cache"):
        _write_inputs(row_count)
        yield


def benchmark_input_sizes() -> Iterator[list[str]]:
    with _enter_input_directory(_SMALL_ROW_COUNT):
        for command in (command for _, _, commands in CASES for command in commands):
            _run_in_process(command)  # warm-up, so that imports are not timed
        small_timings = [_time_commands(commands) for _, _, commands in CASES]
    for (case_name, row_count, commands), small_times in zip(CASES, small_timings, strict=True):
        with _enter_input_directory(row_count):
            times = zip(small_times, _time_commands(commands), strict=True)
        cells = (f"{small_seconds:.2f} s; {large_seconds:.1f} s" for small_seconds, large_seconds in times)
        yield [case_name, f"{_SMALL_ROW_COUNT}; {row_count:,}", *cells]
