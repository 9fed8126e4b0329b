"""Retrieval scores against trec_eval, and the layouts of collections."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

import evalharness
from evalharness.kinds import retrieval
from tests import tiny_hub
from tests.helpers import (
    encode_hashed_words,
    format_vectors,
    parse_vectors,
    read_prediction_table,
    run_quietly,
    score_task,
)

TREC_NAMES = {
    "ndcg_at_10": "ndcg_cut_10",
    "map_at_100": "map_cut_100",
    "recall_at_10": "recall_10",
    "recall_at_100": "recall_100",
}


def write_collection(documents, queries, qrels, directory="docs"):
    Path(directory, "qrels").mkdir(parents=True, exist_ok=True)
    for name, texts in (("corpus", documents), ("queries", queries)):
        Path(directory, f"{name}.jsonl").write_text(
            "".join(json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts.items())
        )
    rows = (
        f"{query}\t{document_id}\t{grade}\n" for query, grades in qrels.items() for document_id, grade in grades.items()
    )
    Path(directory, "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(rows))
    return directory


def generate_collection():
    rng = random.Random(0)
    documents, queries = (
        {f"{prefix}{index}": tiny_hub.generate_sentence(rng) for index in range(text_count)}
        for prefix, text_count in (("d", 230), ("q", 25))
    )
    qrels = {
        query: {document_id: rng.randint(-1, 3) for document_id in rng.sample(list(documents), 30)} for query in queries
    }
    return documents, queries, qrels


def assert_equals_trec_eval(result, encode_texts, documents, queries, qrels):
    """Compare `result` with trec_eval, on its stored rankings and on the cosines of all documents."""
    query_vectors, document_vectors = (
        normalize(encode_texts(list(texts.values())).astype(np.float64)) for texts in (queries, documents)
    )
    cosines = safe_sparse_dot(query_vectors, document_vectors.T, dense_output=True).round(6)
    full_rankings = {
        query: dict(zip(documents, row.tolist(), strict=True)) for query, row in zip(queries, cosines, strict=True)
    }
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "map_cut.100", "recall.10,100"})
    stored_rankings = {
        row.id: dict(zip(row.prediction, row.scores.tolist(), strict=True))
        for row in read_prediction_table(result).itertuples()
    }
    for rankings, tolerance in ((stored_rankings, 1e-9), (full_rankings, 1e-4)):
        query_scores = evaluator.evaluate(rankings).values()
        expected = {name: np.mean([row[trec_name] for row in query_scores]) for name, trec_name in TREC_NAMES.items()}
        assert result.metrics == pytest.approx(expected, abs=tolerance)


@pytest.mark.slow
@given(st.data(), st.integers(1, 130), st.integers(1, 70))
def test_ranking_with_ties_is_batch_invariant(monkeypatch, data, document_count, batch_size):
    monkeypatch.setattr(retrieval, "_DOCUMENT_BATCH_SIZE", batch_size)
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    axes = np.vstack([np.eye(3), -np.eye(3), np.zeros(3)])  # so that most cosines tie exactly
    documents = dict(
        zip(map(str, range(document_count)), format_vectors(axes[rng.integers(7, size=document_count)]), strict=True)
    )
    queries = dict(zip("abc", format_vectors(rng.normal(size=(3, 3))), strict=True))
    qrels = {query: {document_id: int(rng.integers(3)) for document_id in documents} for query in queries}
    assert_equals_trec_eval(
        score_task(parse_vectors, write_collection(documents, queries, qrels)), parse_vectors, documents, queries, qrels
    )


@pytest.mark.real
@pytest.mark.parametrize("model_name", ["tfidf", "lsa", "minilm"])
def test_cranfield_equals_trec_eval(reference_directory, model_name):
    directory, qrels = reference_directory / "raw/retrieval/cranfield-beir", {}
    records = [
        list(map(json.loads, (directory / f"{file}.jsonl").read_text().splitlines())) for file in ("corpus", "queries")
    ]
    documents, queries = (
        {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows} for rows in records
    )
    for query, document, grade in map(str.split, (directory / "qrels/test.tsv").read_text().splitlines()[1:]):
        qrels.setdefault(query, {})[document] = int(grade)
    adapter = evalharness.load(model_name)
    if adapter.needs_fit:
        adapter.fit(documents[key] for key in sorted(documents))
    result = score_task(adapter, directory) if model_name == "minilm" else score_task(model_name, directory)

    def encode_texts(texts):
        embeddings = adapter.engine.embed_texts(texts)
        return embeddings.vectors[embeddings.row_indices]

    assert_equals_trec_eval(result, encode_texts, documents, queries, qrels)
    assert result.n == 225 and result.score > 0.25


@pytest.mark.parametrize("has_qrels_repository", [False, True])
def test_hub_layouts_score_as_the_beir_directory(has_qrels_repository):
    documents, queries, qrels = generate_collection()
    rows = [(query, document_id, grade) for query, grades in qrels.items() for document_id, grade in grades.items()]
    qrels_config = {
        "default": {
            "test": dict(zip(("query-id", "corpus-id", "score"), map(list, zip(*rows, strict=True)), strict=True))
        }
    }
    text_configs = {
        name: {name: {"_id": list(texts), "text": list(texts.values())}}
        for name, texts in (("corpus", documents), ("queries", queries))
    }
    tiny_hub.write_dataset(Path("hub/org/set"), text_configs if has_qrels_repository else qrels_config | text_configs)
    tiny_hub.write_dataset(Path("hub/org/set-qrels"), qrels_config)
    result = score_task("tfidf", "org/set" + "-qrels" * has_qrels_repository, data_dir="hub")
    assert (
        result.task == "set/retrieval"
        and result.metrics == score_task("tfidf", write_collection(documents, queries, qrels)).metrics
    )


def build_texts(id_column, **texts):
    return {id_column: list(texts), "text": list(texts.values())}


def write_mteb_layout(qrels_config="qrels", prefix="", id_column="id", **extra_configs):
    """Both splits use the same ids, for texts that match only within the test split."""
    qrels = {"query-id": ["q1", "q2"], "corpus-id": ["d1", "d2"], "score": [1, 1]}
    configs = {
        f"{prefix}corpus": {
            "dev": build_texts(id_column, d1="film", d2="river"),
            "test": build_texts(id_column, d1="river", d2="film"),
        },
        f"{prefix}queries": {
            "dev": build_texts(id_column, q1="garden", q2="winter"),
            "test": build_texts(id_column, q1="river", q2="film"),
        },
        qrels_config: {"dev": qrels, "test": qrels},
    }
    tiny_hub.write_dataset(Path("hub/org/set"), configs | extra_configs)


@pytest.mark.parametrize(
    ("task", "layout"),
    [
        ("org/set", {"qrels_config": "default", "id_column": "_id"}),
        ("org/set", {}),
        ("org/set:qrels", {}),
        ("org/set:en", {"qrels_config": "en-qrels", "prefix": "en-"}),
        ("org/set:en-qrels", {"qrels_config": "en-qrels", "prefix": "en-"}),
    ],
)
def test_mteb_layouts_use_the_scored_split_of_corpus_and_queries(task, layout):
    write_mteb_layout(**layout)
    assert score_task("tfidf", task, data_dir="hub").score == 1
    assert score_task("tfidf", task, data_dir="hub", split="dev").score == 0


@pytest.mark.parametrize(
    ("extra_configs", "message"),
    [
        ({"corpus": {name: build_texts("id", d1="river") for name in ("dev", "train")}}, "has no split 'test'"),
        ({"top_ranked": {"test": {"query-id": ["q1"], "corpus-ids": [["d1"]]}}}, "reranking"),
    ],
)
def test_ambiguous_or_unsupported_mteb_layout_is_rejected(run_cli, extra_configs, message):
    write_mteb_layout(**extra_configs)
    assert message in run_cli("run", "-m", "bow", "-t", "org/set", "--data-dir", "hub").error


def test_judgements_of_absent_queries_are_counted():
    qrels = {"q": {"1": 1}, "x": {"1": 1, "2": 1}, "y": {"2": 1}}
    result = score_task("tfidf", write_collection({"1": "river", "2": "film"}, {"q": "river"}, qrels))
    assert (result.score, result.n) == (1, 1)
    assert [note for note in result.notes if note.startswith("2 ") and "were excluded" in note]


@pytest.mark.parametrize(
    "content",
    [
        "1\t1\t1\n2\t3\t2\n2\t2\t1\n",
        "1\t1\t1.0\n2\t3\t2.000e+00\n2\t2\t1\n",
        "1 1 1\r\n2 3 2\r\n2 2 1",
        "1\t0\t1\t1\n2\t0\t3\t2\n2\t0\t2\t1\n",
        "1 Q0 1 1\n2 Q0 3 2\n2 Q0 2 1\n",
        "doc_id\tqid\trelevance\n1\t1\t1\n3\t2\t2\n2\t2\t1\n",
    ],
)
def test_qrels_without_the_beir_header_score_identically(content):
    documents, queries = {"1": "river", "2": "film", "3": "film review"}, {"1": "a river", "2": "a film"}
    directory = write_collection(documents, queries, {"1": {"1": 1}, "2": {"3": 2, "2": 1}})
    expected = score_task("tfidf", directory)
    Path(directory, "qrels/test.tsv").write_bytes(content.encode())
    result = score_task("tfidf", directory, out="rewritten")
    assert (result.n, result.metrics) == (2, expected.metrics) and 0.9 < result.score < 1


def test_qrels_with_an_unknown_header_are_rejected(run_cli):
    directory = write_collection({"1": "a"}, {"1": "a"}, {})
    Path(directory, "qrels/test.tsv").write_text("left\tright\tvalue\n1\t1\t1\n")
    assert "must have the columns query-id, corpus-id, score" in run_cli("run", "-m", "bow", "-t", directory).error


def test_prefixes_are_applied_by_role(dataset_directory):
    Path("spy.py").write_text(
        "inputs = set()\ndef encode(texts):\n    inputs.update(texts)\n    return [[len(text), 1] for text in texts]"
    )
    run_quietly(
        "spy:encode,query_prefix=query:,document_prefix=passage:",
        write_collection({"1": "a", "2": "b"}, {"1": "c"}, {"1": {"2": 1}}),
    )
    assert __import__("spy").inputs == {"query: c", "passage: a", "passage: b"}


def test_query_does_not_retrieve_itself():
    documents, queries = {"1": "river", "2": "river bank", "3": "film"}, {"1": "river", "3": "bank"}
    result = score_task(encode_hashed_words, write_collection(documents, queries, {"1": {"2": 1}, "3": {"2": 1}}))
    rankings = read_prediction_table(result).prediction
    assert list(rankings[0]) == ["2", "3"] and "3" in rankings[1]


def test_retrieval_results_support_compare_and_check(run_cli):
    directory = write_collection(*generate_collection())
    run_quietly(["bow", "lsa,dim=2"], directory)
    assert "does better on" in run_cli("compare", "results", "bow", "lsa,dim=2").out
    run_cli("check", "--baseline", "b.json", "--update", "-m", "bow", "-t", directory)
    assert evalharness.check("b.json")[0].change.p == 1


@pytest.mark.parametrize(
    ("qrels", "message"),
    [
        ({"x": {"1": 1}}, "query x is judged"),
        ({"q": {"9": 1}}, "no judged document"),
        ({"q": {"1": "high"}}, "integer"),
    ],
)
def test_inconsistent_qrels_are_rejected(run_cli, qrels, message):
    assert message in run_cli("run", "-m", "bow", "-t", write_collection({"1": "a"}, {"q": "a"}, qrels)).error


def test_out_of_vocabulary_query_retrieves_nothing():
    assert score_task("tfidf", write_collection({"1": "a", "2": "b"}, {"q": "zzqx"}, {"q": {"2": 1}})).score == 0
