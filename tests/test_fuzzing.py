"""Every reader either accepts a randomly mutated file or raises `InputError`.

Set FUZZ_ROUNDS=2000 for a longer run.
"""

import json
import os
import random
import shutil
import signal
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import evalharness
from evalharness.runner.run_config import read_run_config
from tests import tiny_elmo, tiny_hub
from tests.gensim_reference import run_with_gensim, write_fasttext_model
from tests.helpers import KeywordOracle, encode_hashed_words, run_quietly, write_vectors

TIMEOUT_SECONDS = 20
ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 25))
EDGE_CASE_BYTES = [bytes([byte]) for byte in b"\0\xff\"'\n\r\t ,;:-.[]{}&*!09"]
EDGE_CASE_BYTES += [b"\\ud800", b"nan", b"1e999", b"9" * 30]
EDGE_CASE_VALUES = [
    *(None, True, -1, 0, 1.5, 2**70, np.nan, np.inf),
    *("", " ", "x", "{", "\0", "\ud800"),
    *([], [[]], ["x"], [1], {}, {"x": 1}),
]
ROWS = {"text": [f"the {tiny_hub.KEYWORDS[index % 2]} film {index}" for index in range(12)], "label": ["no", "yes"] * 6}
TASK = {"dataset": "rows.csv", "texts": "text", "labels": ["no", "yes"], "metrics": ["accuracy"], "unit": "text"}


def mutate_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(content) + 1 if rng.random() < 0.7 else min(len(content) + 1, 64))
        inserted_bytes, deleted_count = rng.choice(
            [(b"", len(content)), (b"", rng.randint(1, 20)), (rng.randbytes(1), 1), (content[index // 2 : index], 0)]
            + [(rng.choice(EDGE_CASE_BYTES), rng.randint(0, 1))] * 3
        )
        content = content[:index] + inserted_bytes + content[index + deleted_count :]
    return content


def mutate_value(value, rng):
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.1:
        return rng.choice(EDGE_CASE_VALUES)
    key, value = rng.choice(range(len(value)) if isinstance(value, list) else list(value)), value.copy()
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def mutate_content(path, content, rng):
    if path.suffix not in (".json", ".jsonl", ".yaml") or rng.random() < 0.25:
        return mutate_bytes(content, rng)
    if path.suffix == ".jsonl":
        rows = mutate_value([json.loads(line) for line in content.splitlines()], rng)
        return "\n".join(map(json.dumps, rows if isinstance(rows, list) else [rows])).encode()
    load, dump = (json.loads, json.dumps) if path.suffix == ".json" else (yaml.safe_load, yaml.safe_dump)
    return dump(mutate_value(load(content), rng)).encode()


def write_document(name, content):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    text = "\n".join(map(json.dumps, content)) if path.suffix == ".jsonl" else json.dumps(content)
    path.write_text(yaml.safe_dump(content) if path.suffix == ".yaml" else text)
    return path


def create_scoring_check(task, model=encode_hashed_words, **options):
    def run_target():
        shutil.rmtree("results", ignore_errors=True)
        for result in run_quietly(model, task, **options).failed:
            assert "InputError" in (result.traceback or "InputError"), result.traceback

    return run_target


def create_encoding_check(model):
    def run_target():
        assert np.isfinite(evalharness.load(model).encode(["the splendid film", "rivers", ""]).sum())

    return run_target


def write_training_file():
    pd.DataFrame(ROWS | {"text": [f"{text} too" for text in ROWS["text"]]}).to_csv("train.csv")
    return "train.csv"


def create_table_builder(name, method, **options):
    def build_target():
        getattr(pd.DataFrame(ROWS), method)(name, **options)
        return Path(name), create_scoring_check(evalharness.OwnData(name, train=write_training_file()))

    return build_target


def build_pairs_target():
    rows = [{"sentence1": text, "sentence2": "a film", "score": index / 3} for index, text in enumerate(ROWS["text"])]
    return write_document("pairs.jsonl", rows), create_scoring_check("pairs.jsonl", protocol="similarity")


def build_choices_target():
    rows = [
        {"question": text, "choices": ["film", "river"], "answer": index % 2} for index, text in enumerate(ROWS["text"])
    ]
    return write_document("choices.jsonl", rows), create_scoring_check("choices.jsonl")


def build_squad_target():
    def build_paragraph(index):
        question = {"id": str(index), "question": "what", "answers": [{"text": "splendid", "answer_start": 2}]}
        return {"context": f"a splendid film {index}", "qas": [question]}

    write_document("train.json", {"data": [{"paragraphs": [build_paragraph(index) for index in range(2, 12)]}]})
    task = evalharness.OwnData("squad.json", train="train.json")
    path = write_document("squad.json", {"data": [{"paragraphs": [build_paragraph(0), build_paragraph(1)]}]})
    return path, create_scoring_check(task, KeywordOracle())


def create_collection_builder(name):
    def build_target():
        for stem in ("corpus", "queries"):
            records = [{"_id": f"{stem}{index}", "text": ROWS["text"][index]} for index in range(3)]
            write_document(f"docs/{stem}.jsonl", records)
        write_document("docs/qrels/test.tsv", "").write_text("query-id\tcorpus-id\tscore\nqueries0\tcorpus1\t1\n")
        return Path("docs", name), create_scoring_check("./docs")

    return build_target


def build_word_lists_target():
    word_lists = {name: tiny_hub.WORDS[index::4][:3] for index, name in enumerate(["targ1", "targ2", "attr1", "attr2"])}
    return write_document("lists.json", word_lists), create_scoring_check("lists.json")


def build_suite_target():
    pd.DataFrame(ROWS).to_csv("rows.csv")
    task = {
        "prompt": {"question": "{text}", "answers": [" no", " yes"]},
        "sizes": {"test": 12},
        "train_dataset": write_training_file(),
    }
    path = write_document("suite.yaml", {"title": "T", "defaults": TASK, "tasks": {"a": task}})
    return path, create_scoring_check("suite.yaml")


def build_model_file_target():
    settings = {"corpus": write_vectors(), "ngrams": 2}
    content = {"name": "m", "source": "bow", "settings": settings, "trained_on": ["glue"]}
    return write_document("model.yaml", content), create_encoding_check("model.yaml")


def build_run_file_target():
    pd.DataFrame(ROWS).to_csv("rows.csv")
    task = {"path": "rows.csv", "train": write_training_file()}
    content = {"models": ["bow"], "tasks": [task], "limit": 9, "seed": 1, "out": "o"}
    return write_document("run.yaml", content), lambda: evalharness.run(**read_run_config(Path("run.yaml")), quiet=True)


@run_with_gensim
def convert_vectors(source, target, method, **options):
    from gensim.models import KeyedVectors

    getattr(KeyedVectors.load_word2vec_format(source, no_header=True), method)(target, **options)


def create_vectors_builder(method, **options):
    def build_target():
        convert_vectors(write_vectors("source.txt", tiny_hub.WORDS[:9]), "vectors", method, **options)
        return Path("vectors"), create_encoding_check("./vectors")

    return build_target


def build_fasttext_target():
    write_fasttext_model("vectors", [tiny_hub.WORDS[:9]], vector_size=2, bucket=9)
    return Path("vectors"), create_encoding_check("./vectors")


def build_topics_target():
    Path("corpus.txt").write_text("\n".join(ROWS["text"]))
    evalharness.train("lsa,dim=2", "corpus.txt", "topics.npz", quiet=True)
    return Path("topics.npz"), create_encoding_check("topics.npz")


def build_corpus_target():
    path = write_document("corpus.jsonl", [{"text": text} for text in ROWS["text"]])
    return path, create_encoding_check("tfidf,corpus=corpus.jsonl")


def create_elmo_builder(pattern):
    def build_target():
        tiny_elmo.save_elmo(Path.cwd())
        return next(Path().glob(pattern)), create_encoding_check(Path.cwd())

    return build_target


def build_baseline_target():
    pd.DataFrame(ROWS).to_csv("rows.csv")
    evalharness.update_baseline(
        "baseline.json",
        {"models": ["bow"], "tasks": [evalharness.OwnData("rows.csv", train=write_training_file())]},
        quiet=True,
    )
    return Path("baseline.json"), lambda: evalharness.check("baseline.json", quiet=True)


def build_result_target():
    def run_target():
        results = evalharness.read_results("results")
        for report_format in ("md", "html", "csv"):
            evalharness.leaderboard(results, report_format)
        evalharness.compare(results, "bow", "tfidf")

    run_quietly(["bow", "tfidf"], ["starter/lee", "starter/polarity"], limit=60)
    return min(Path("results").rglob("*.json")), run_target


# Each builder writes a valid file, and returns its path and a function that reads it.
FUZZ_TARGETS = {
    "csv": create_table_builder("rows.csv", "to_csv", quoting=1),
    "tsv": create_table_builder("rows.tsv", "to_csv", sep="\t"),
    "gzip": create_table_builder("rows.csv.gz", "to_csv", compression={"method": "gzip", "mtime": 0}),
    "bzip2": create_table_builder("rows.csv.bz2", "to_csv"),
    "zip": create_table_builder("rows.csv.zip", "to_csv"),
    "jsonl": create_table_builder("rows.jsonl", "to_json", orient="records", lines=True),
    "pandas": create_table_builder("rows.json", "to_json"),
    "parquet": create_table_builder("rows.parquet", "to_parquet"),
    "xlsx": create_table_builder("rows.xlsx", "to_excel"),
    "documents": create_collection_builder("corpus.jsonl"),
    "judgements": create_collection_builder("qrels/test.tsv"),
    "text vectors": create_vectors_builder("save_word2vec_format"),
    "binary vectors": create_vectors_builder("save_word2vec_format", binary=True),
    "gensim": create_vectors_builder("save"),
    "fasttext": build_fasttext_target,
    "elmo options": create_elmo_builder("*.json"),
    "pairs": build_pairs_target,
    "choices": build_choices_target,
    "squad": build_squad_target,
    "word_lists": build_word_lists_target,
    "suite": build_suite_target,
    "model_file": build_model_file_target,
    "run_file": build_run_file_target,
    "topics": build_topics_target,
    "corpus": build_corpus_target,
    "baseline": build_baseline_target,
    "result": build_result_target,
}


@pytest.fixture(autouse=True)
def fail_on_timeout():
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"timed out after {TIMEOUT_SECONDS} s"))
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUZZ_TARGETS)
def test_mutated_file_is_accepted_or_raises_input_error(name, caplog):
    path, run_target = FUZZ_TARGETS[name]()
    run_target()
    valid_content, failures, rejected_count = path.read_bytes(), {}, 0
    for seed in range(ROUND_COUNT):
        path.write_bytes(mutate_content(path, valid_content, random.Random(seed)))
        signal.alarm(TIMEOUT_SECONDS)
        try:
            run_target()
        except evalharness.InputError:
            rejected_count += 1
        except Exception as error:
            lines = (str(error) if isinstance(error, AssertionError) else traceback.format_exc()).splitlines()
            last_frame = [line for line in lines if "evalharness/" in line and "File" in line][-1:]
            failures.setdefault(str(last_frame), f"seed {seed}: {last_frame} {error!r:.150} {lines[-1]:.150}")
    assert (rejected_count or "is corrupt" in caplog.text) and not failures, "\n".join(failures.values())


def test_truncated_fasttext_file_is_rejected():
    path, run_target = FUZZ_TARGETS["fasttext"]()
    valid_content = path.read_bytes()
    for length in range(1, 200):
        path.write_bytes(valid_content[:length])
        signal.alarm(TIMEOUT_SECONDS)
        with pytest.raises(evalharness.InputError):
            run_target()
