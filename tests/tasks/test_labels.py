"""Label normalisation, missing-value markers, and the inference of the task kind."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness import InputError
from tests.helpers import score_task
from tests.table_helpers import load_task, write_csv, write_json_lines


def write_labels(labels, column="label", name="data.csv", repeat_count=6):
    rows = [
        (f"{name} word{index % len(labels)} row{index}", label) for index, label in enumerate(labels * repeat_count)
    ]
    return write_csv(("text", column), rows, name)


def load_labels(path, **options):
    task, examples = load_task(path, **options)
    return [task.class_names[label] if task.class_names else label for label in examples.labels.tolist()]


@pytest.mark.parametrize("codes", [["250", "250.0", "250.00", "401.1"], ["1.1", "1.10", "1.2"], ["001", "01", "1"]])
def test_codes_with_equal_values_are_distinct_classes(codes):
    assert load_labels(write_labels(codes, "category")) == codes * 6
    assert load_labels(write_labels(codes), kind="classes") == codes * 6
    with pytest.raises(InputError, match="may be different codes; add --kind classes"):
        load_task("data.csv")


def test_few_irregular_decimals_require_a_kind():
    with pytest.raises(InputError, match="--kind classes or --kind grades"):
        load_task(write_labels(["1.1", "1.2", "2.1", "3.4"]))
    assert load_labels("data.csv", kind="grades") == [1.1, 1.2, 2.1, 3.4] * 6


@pytest.mark.parametrize(
    ("column", "grades"),
    [("label", ["1", "1.5", "2.0", "2"]), ("label", ["0.1", "0.7"]), ("score", ["2.1", "2.10", "3.3"])],
)
def test_rating_scales_are_grades(column, grades):
    assert load_labels(write_labels(grades, column)) == list(map(float, grades)) * 6


@pytest.mark.parametrize("spellings", [["0", "1", "0.0", "1.0"], ["0.00e+00", "1.00e+00"] * 2, ["00", "01"] * 2])
def test_integers_match_by_value(spellings):
    assert load_labels(write_labels(spellings), train=write_labels(["0", "1"], name="train.csv")) == ["0", "1"] * 12


def test_label_map_renames_one_code_only():
    assert load_labels(write_labels(["1", "01", "001"]), label_map="1:a/01:b/001:") == ["a", "b"] * 6
    assert load_labels(write_labels(["1", "01", "2"]), label_map="01:1") == ["1", "1", "2"] * 6


def test_yaml_task_keeps_codes_distinct():
    write_labels(["01", "1"])
    Path("s.yaml").write_text("tasks: {t: {dataset: data.csv, texts: text, labels: ['1', '01'], metrics: accuracy}}")
    assert load_labels("s.yaml") == ["01", "1"] * 6


@pytest.mark.parametrize("marker", ["NA", "n/a", "NaN", "NULL", "None", "-", "?", "#N/A"])
@pytest.mark.parametrize("labels", [["0", "1"], ["0.5", "2.5"], ["False", "True"]])
def test_missing_markers_are_dropped_and_counted(labels, marker):
    _, examples = load_task(write_labels([*labels, marker, marker, marker]))
    assert (len(examples), examples.dropped_count, len(set(examples.labels))) == (12, 18, 2)


def test_missing_markers_do_not_lower_the_score():
    result = score_task("tfidf", write_labels(["0", "1", "NA"], repeat_count=12))
    assert (result.n, result.score) == (24, 1) and "12 row(s) with a blank or dropped label" in " ".join(result.notes)


def test_na_is_a_class_among_words_or_when_renamed():
    assert load_labels(write_labels(["EU", "NA", "#N/A"])) == ["EU", "NA"] * 6
    assert load_labels(write_labels(["0", "1", "NA"]), label_map="NA:NA") == ["0", "1", "NA"] * 6
    assert load_labels("data.csv", label_map="0:bad/1:good") == ["bad", "good"] * 6


def test_single_word_among_numbers_is_rejected():
    with pytest.raises(InputError, match="one row has 'about 1'"):
        load_task(write_labels(["0", "1"] * 6 + ["about 1"], repeat_count=1))


@pytest.mark.parametrize(
    "labels",
    [
        ["NUM,long", "NUM", "LOC"],
        ["a; b", "b; c", "a; c"],
        ["a|b", "a", "c"],
        ["toxic rude", "toxic", "rude"],
        ["['a', 'b']", "['a']", "['c']"],
        ["1", "2", "3", "1,2,3"],
        [*map(str, range(25)), "3,12"],
    ],
)
def test_multilabel_column_is_rejected_unless_forced(labels):
    with pytest.raises(InputError, match="multi-label tasks are not supported; add --kind classes"):
        load_task(write_labels(labels))
    assert load_labels("data.csv", kind="classes") == labels * 6


def test_label_lists_in_json_are_multilabel_only_with_several_items():
    def write_lists(label_lists):
        return write_json_lines({"text": f"t{index}", "labels": labels} for index, labels in enumerate(label_lists * 6))

    assert load_labels(write_lists([["a"], ["b"], []])) == ["a", "b"] * 6
    with pytest.raises(InputError, match="multi-label"):
        load_task(write_lists([["a", "b"], ["b", "a"], ["c", "d"]]))
    assert load_labels("data.jsonl", kind="classes") == ["a, b", "a, b", "c, d"] * 6


@pytest.mark.parametrize("labels", [["Food, Drink", "Sport"], ["good", "very good", "very bad"], ["Sci/Tech", "World"]])
def test_class_names_with_separators_are_not_multilabel(labels):
    assert load_labels(write_labels(labels)) == labels * 6


def convert_to_fullwidth(text):
    return "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in text)


TRANSFORMS = [
    str.upper,
    str.title,
    convert_to_fullwidth,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: f" {text}\t",
    lambda text: text.replace(" ", "\xa0 ") + "\u200b",
]
WORDS = ["très déçu", "größer", "οδός", "very good", "yes"]


@st.composite
def draw_spelling_variants(draw, texts):
    variants = []
    for text in texts:
        for transform in draw(st.lists(st.sampled_from(TRANSFORMS), max_size=3)):
            text = transform(text)
        variants.append(text)
    return variants


@pytest.mark.parametrize("labels", [WORDS, ["0", "1", "-1", "NA"], ["0.5", "1.5", "n/a"]])
@settings(max_examples=15)
@given(data=st.data())
def test_examples_are_invariant_to_label_spelling(labels, data):
    _, expected = load_task(write_labels(labels * 3, repeat_count=1))
    _, actual = load_task(write_labels(data.draw(draw_spelling_variants(labels * 3)), repeat_count=1))
    assert actual.fingerprint == expected.fingerprint


@given(answers=draw_spelling_variants(WORDS))
def test_choice_answers_are_invariant_to_spelling(answers):
    rows = [(f"q{index}", *WORDS, answer) for index, answer in enumerate(answers)]
    assert load_labels(write_csv(("question", *"ABCDE", "answer"), rows)) == [0, 1, 2, 3, 4]


@given(
    labels=st.one_of(
        draw_spelling_variants(WORDS[:3] * 4),
        st.lists(st.sampled_from(["1", "1.0", "01", "2", "2.5", "2.50", "NA"]), min_size=12, max_size=12),
    ),
    order=st.permutations(range(12)),
    kind=st.sampled_from([None, "classes"]),
)
def test_inferred_task_is_invariant_to_row_order(labels, order, kind):
    def infer_task(indices):
        try:
            return load_task(
                write_csv(("text", "label"), [(f"t{index}", labels[index]) for index in indices]), kind=kind
            )[0]
        except InputError as error:
            return str(error)

    assert infer_task(order) == infer_task(range(12))


def test_class_name_is_the_most_frequent_spelling():
    assert load_task(write_labels(["GOOD", "Good", "Good", "bad"]))[0].labels == ["bad", "Good"]


def test_unquoted_yaml_codes_keep_their_spelling():
    Path("data.csv").write_text("text,label\n" + "one,1.1\nten,1.10\neight,010\n" * 2)
    task = "{dataset: data.csv, texts: text, labels: [1.1, 1.10, 010], metrics: accuracy}"
    Path("suite.yaml").write_text(f"tasks:\n  codes: {task}")
    assert score_task("bow", "suite.yaml").data.labels == ["1.1", "1.10", "010"]


def test_label_mapped_twice_is_rejected(run_cli):
    Path("data.csv").write_text("text,label\n" + "one,1\ntwo,2\n" * 3)
    assert "maps the label '1' twice" in run_cli("run", "-m", "bow", "-t", "data.csv", "--label-map", "1:a/1:b").error


@pytest.mark.parametrize(
    "spellings",
    [
        ("iyi", "İYİ", "kızgın", "KIZGIN"),
        ("1", "TRUE", "0", "FALSE"),
        ("❤", "❤\ufe0f", "Billing / Refund", "Billing/Refund"),
        ("doesn't fit", "doesn’t fit", "non-spam", "non\u2011spam"),
    ],
)
def test_equivalent_spellings_are_one_class(spellings):
    rows = "".join(f"{'yes' if row % 4 < 2 else 'no'} {row},{spellings[row % 4]}\n" for row in range(40))
    Path("data.csv").write_text(f"text,label\n{rows}", "utf-8")
    result = score_task("bow", "data.csv")
    assert (len(result.data.labels), result.score) == (2, 1)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefftext,label\na 1,x\nb 2,y\n\ufefftext,label\na 3,x\nb 4,y\n",
        '"text","label"\n"1","a 1","x"\n"2","b 2","y"\n"3","a 3","x"\n"4","b 4","y"\n',
    ],
    ids=["concatenated", "row numbers"],
)
def test_header_variants_parse_to_the_same_rows(content):
    Path("data.csv").write_text(content, "utf-8")
    result = score_task("bow", "data.csv")
    assert (result.n, result.data.labels) == (4, ["x", "y"])


def test_classes_missing_from_training_data_are_reported(run_cli):
    for name, labels in (("test", "01"), ("offset", "12"), ("other", "125")):
        rows = "".join(f"{name} {row},{labels[row % len(labels)]}\n" for row in range(12))
        Path(f"{name}.csv").write_text(f"text,label\n{rows}")
    arguments = ["run", "-m", "bow", "-t", "test.csv", "--train"]
    assert "training labels (1, 2) differ from the scored labels (0, 1)" in run_cli(*arguments, "offset.csv").error
    assert "6 scored row(s) have a class that no training row has" in run_cli(*arguments, "other.csv").out
