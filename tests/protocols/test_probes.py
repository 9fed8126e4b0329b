"""Probes and similarity on synthetic vectors, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

import evalharness
from tests.helpers import format_vectors, parse_vectors, read_prediction_table, score_task, write_task
from tests.metric_modules import write_error_rate_module
from tests.scoring.test_metrics import REFERENCE_METRICS

TRAIN_ROW_COUNT = 600
TRAIN_ROWS, SCORED_ROWS = slice(TRAIN_ROW_COUNT), slice(TRAIN_ROW_COUNT, None)


def generate_pairs(row_count=900, dim=8):
    """Return two vectors per row, their pair features, and a noisy linear function of the features."""
    rng = np.random.default_rng(0)
    u, v = rng.normal(1, 3, (2, row_count, dim)).astype(np.float32)
    features = np.hstack([u, v, abs(u - v), u * v]).astype(np.float64)
    targets = StandardScaler().fit_transform(features) @ rng.normal(size=4 * dim) + rng.normal(0, 4, row_count)
    return u, v, features, targets


def write_split_task(columns, train_row_count, **fields):
    """Write a task that trains on the first `train_row_count` rows of `columns`, and scores the remaining rows."""
    slices = {"train": slice(train_row_count), "validation": slice(train_row_count, None)}
    splits = {split: {name: column[rows] for name, column in columns.items()} for split, rows in slices.items()}
    return write_task(splits, **fields)


def write_pair_task(u, v, targets, **fields):
    columns = {"a": format_vectors(u), "b": format_vectors(v), "label": targets}
    return write_split_task(columns, TRAIN_ROW_COUNT, texts=["a", "b"], **fields)


def standardize_features(features):
    return StandardScaler().fit(features[TRAIN_ROWS]).transform(features) / np.sqrt(features.shape[1])


def read_probabilities(result):
    return np.exp(np.stack(read_prediction_table(result).scores))


def read_predictions(result):
    return read_prediction_table(result).prediction.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "class_weight"), [("accuracy", None), ("mcc", "balanced"), ("macro_f1", "balanced")]
)
def test_dense_probe_matches_logistic_regression(metric, class_weight):
    u, v, features, targets = generate_pairs()
    labels, features = np.digitize(targets, [2, 7]), standardize_features(features)
    result = score_task(parse_vectors, write_pair_task(u, v, labels, labels=["low", "middle", "high"], metrics=metric))
    alpha = TRAIN_ROW_COUNT * result.regularisation[0]
    head = LogisticRegression(alpha=alpha, class_weight=class_weight, tol=1e-10, max_iter=5000)
    expected = head.fit(features[TRAIN_ROWS], labels[TRAIN_ROWS]).predict_proba(features[SCORED_ROWS])
    np.testing.assert_allclose(read_probabilities(result), expected, atol=3e-3)
    assert result.score == pytest.approx(REFERENCE_METRICS[metric](labels[SCORED_ROWS], read_predictions(result)))


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [6000, 16_000])  # 16,000 rows use fewer folds and another matrix product
def test_sparse_probe_matches_logistic_regression(row_count):
    rng = np.random.default_rng(0)
    word_ids = rng.integers(0, 300, (row_count + 200, 50))  # large enough for multi-threaded products
    labels = ((word_ids < 100).sum(axis=1) + rng.normal(0, 2, len(word_ids)) > 17).astype(int).tolist()
    texts = [" ".join(f"w{word_id}" for word_id in row) for row in word_ids]
    result = score_task("tfidf", write_split_task({"text": texts, "label": labels}, row_count))
    features = evalharness.load("tfidf").fit(texts[:row_count]).encode(texts).astype(float)
    head = LogisticRegression(alpha=row_count * result.regularisation[0] / 2, tol=1e-9)
    expected = head.fit(features[:row_count], labels[:row_count]).predict_proba(features[row_count:])
    np.testing.assert_allclose(read_probabilities(result), expected, atol=2e-3)


@pytest.mark.parametrize("class_count", [2, 12])
def test_probe_on_few_long_texts_matches_logistic_regression(class_count, pin_probe_penalty):
    rng, labels = np.random.default_rng(0), np.arange(120) % class_count
    texts = [" ".join(f"w{word_id}" for word_id in rng.integers(0, 900, 60) + 20 * label) for label in labels]
    class_names = [f"c{label}" for label in range(class_count)]
    result = score_task("bow", write_split_task({"text": texts, "label": labels}, 96, labels=class_names))
    features = CountVectorizer().fit(texts[:96]).transform(texts)
    features = features / np.sqrt(features[:96].power(2).sum() / 96)
    alpha = 96 * 0.01 / (2 if class_count == 2 else 1)  # scikit-learn fits one vector for two classes
    head = LogisticRegression(alpha=alpha, tol=1e-10, max_iter=5000).fit(features[:96], labels[:96])
    np.testing.assert_allclose(read_probabilities(result), head.predict_proba(features[96:]), atol=1e-3)


def test_regression_probe_matches_ridge_regression():
    u, v, features, targets = generate_pairs()
    task = write_pair_task(u, v, targets, kind="graded", labels=[], metrics=["pearson", "spearman"])
    result, features = score_task(parse_vectors, task), standardize_features(features)
    head = Ridge(alpha=TRAIN_ROW_COUNT * result.regularisation[0]).fit(features[TRAIN_ROWS], targets[TRAIN_ROWS])
    np.testing.assert_allclose(read_predictions(result), head.predict(features[SCORED_ROWS]), atol=0.01)
    assert result.score == pytest.approx(np.mean(list(result.metrics.values())))


def test_minimized_error_rate_selects_the_same_probe_as_accuracy(monkeypatch):
    # With 19 scored rows there is no bootstrap, which would call the module once per resample.
    u, v, _, targets = generate_pairs(TRAIN_ROW_COUNT + 19)
    labels = (targets > 3).astype(int)  # imbalanced, so the largest penalty underfits
    expected = score_task(parse_vectors, write_pair_task(u, v, labels), out="accuracy")
    task = write_pair_task(u, v, labels, **write_error_rate_module())
    result = score_task(parse_vectors, task)
    assert result.regularisation == expected.regularisation and read_predictions(result) == read_predictions(expected)
    assert result.score == result.metrics["error_rate"] == pytest.approx(1 - expected.score)

    # Control: on this data, maximizing the error rate selects another penalty and changes the predictions.
    monkeypatch.setattr("evalharness.scoring.metric.Scorer.sign", 1)
    control = score_task(parse_vectors, task, out="control")
    assert control.regularisation != result.regularisation and read_predictions(control) != read_predictions(result)


def test_predictions_are_independent_of_scored_labels():
    u, v, _, targets = generate_pairs()
    labels = (targets > 0).astype(int)
    inverted_labels = np.append(labels[TRAIN_ROWS], 1 - labels[SCORED_ROWS])
    result = score_task(parse_vectors, write_pair_task(u, v, labels), out="original")
    inverted_result = score_task(parse_vectors, write_pair_task(u, v, inverted_labels), out="inverted")
    assert read_predictions(result) == read_predictions(inverted_result)
    assert result.score > 0.7 and inverted_result.score == pytest.approx(1 - result.score)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-4, 1 + 1e-6, 1e4])
def test_probe_is_invariant_to_vector_scale_and_rounding_error(factor):
    u, v, _, targets = generate_pairs()
    task = write_pair_task(u, v, (targets > 0).astype(int))
    expected = read_predictions(score_task(parse_vectors, task, out="unscaled"))
    assert read_predictions(score_task(lambda texts: parse_vectors(texts) * factor, task)) == expected


def test_similarity_matches_cosine_similarity():
    u, v, _, targets = generate_pairs()
    task = write_pair_task(u, v, targets, kind="graded", labels=[], metrics="spearman", protocols="similarity")
    cosines = np.diag(cosine_similarity(u[SCORED_ROWS], v[SCORED_ROWS]))
    result = score_task(parse_vectors, task)
    np.testing.assert_allclose(read_predictions(result), cosines, atol=1e-6)
    assert result.score == pytest.approx(stats.spearmanr(targets[SCORED_ROWS], cosines)[0], abs=1e-5)


def test_cross_validation_assigns_duplicate_texts_to_one_fold():
    labels = np.random.default_rng(0).integers(2, size=150).repeat(4)
    columns = {"text": [f"word{index // 4}" for index in range(600)], "label": labels}
    assert score_task("tfidf", write_task({"train": columns}, split="train")).score < 0.6


def test_constant_predictions_are_flagged_and_equal_the_majority_class():
    train = {"text": list(map(str, range(60))), "label": [0, 1, 1] * 20}
    validation = {"text": list(map(str, range(40))), "label": [0, 0, 0, 1] * 10}
    result = score_task(lambda texts: np.ones((len(texts), 3)), write_task({"train": train, "validation": validation}))
    assert "constant" in result.flags and result.score == result.majority == 0.25
