import bz2
import gzip
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import evalharness
from evalharness.backends.lexical import word2vec_format
from tests import gensim_reference
from tests.gensim_reference import get_data_path, run_with_gensim

ROWS = 'the 1 2 3\n" 4 5 6\n# 7 8 9\ncafé -1 0.5 1e-3\n'
WORDS, VECTORS = ["the", '"', "#", "café"], [[1, 2, 3], [4, 5, 6], [7, 8, 9], [-1, 0.5, 1e-3]]


def load_content(content, file_name="vectors.txt"):
    Path(file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return evalharness.load(file_name)


def assert_vocabulary(adapter, words, vectors):
    loaded_words, loaded_vectors = adapter.vocabulary(len(words) + 1)
    assert loaded_words == list(words)
    np.testing.assert_allclose(loaded_vectors, vectors, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "4 3\n" + ROWS,
        ROWS.strip(),
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        ("4 3\n" + ROWS).replace("\n", "\r"),
        ("4 3\n" + ROWS).replace("\n", " \r\r"),
        ROWS.replace("\n", "\r", 2),
        ROWS.encode("utf-16"),
        ("\ufeff4 3\r\n" + ROWS).encode("utf-16-be"),
        ROWS.replace("\n", " \n"),
        ROWS.replace(" ", "\t"),
        ROWS.replace(" ", "  "),
        "\n" + ROWS.replace("\n", "\n\n"),
        "\ufeff" + ROWS,
        "\ufeff4 3\r\n" + ROWS,
        gzip.compress(ROWS.encode(), mtime=0),
        bz2.compress(ROWS.encode()),
    ],
)
def test_text_format_variants_are_read(content):
    assert_vocabulary(load_content(content), WORDS, VECTORS)


def test_member_is_required_only_for_zip_with_several_files():
    with zipfile.ZipFile("vectors.zip", "w") as archive:
        archive.writestr("3d.txt", ROWS)
    assert_vocabulary(evalharness.load("vectors.zip"), WORDS, VECTORS)
    with zipfile.ZipFile("vectors.zip", "a") as archive:
        archive.writestr("2d.txt", "the 1 2\n")
    with pytest.raises(evalharness.InputError, match=r"member=NAME: 3d\.txt, 2d\.txt"):
        evalharness.load("vectors.zip")
    assert_vocabulary(evalharness.load("vectors.zip,member=2d.txt"), ["the"], [[1, 2]])


def test_numeric_words_and_words_with_spaces_are_read():
    adapter = load_content("the 1 2\n. . . 3 4\nat name@example.com 5 6\n1990 7 8\nnan 9 9\na\xa0b 0 1\n")
    words = ["the", ". . .", "at name@example.com", "1990", "nan", "a\xa0b"]
    assert_vocabulary(adapter, words, [[1, 2], [3, 4], [5, 6], [7, 8], [9, 9], [0, 1]])


def test_words_ending_in_a_number_are_read_with_a_header():
    adapter = load_content("4 2\nroute 66 1 2\nthe 3 4\nweb 2.0 0.5 6\na 1 b 7 8\n")
    assert_vocabulary(adapter, ["route 66", "the", "web 2.0", "a 1 b"], [[1, 2], [3, 4], [0.5, 6], [7, 8]])


def test_carriage_return_inside_a_word_does_not_end_the_line():
    assert_vocabulary(load_content("the 1 2\nthe\r 3 4\n"), ["the", "the\r"], [[1, 2], [3, 4]])


@pytest.mark.parametrize("line_end", ["\r", "\r\n", "\r\r"])
def test_line_endings_at_block_boundaries_are_recognized(monkeypatch, line_end):
    monkeypatch.setattr(word2vec_format, "_MAX_LINE_BYTES", 16)
    monkeypatch.setattr(word2vec_format, "_BLOCK_BYTES", 3)
    words, vectors = [f"w{index}" for index in range(120)], [[index, 1] for index in range(120)]
    assert_vocabulary(load_content("".join(f"w{index} {index} 1{line_end}" for index in range(120))), words, vectors)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp852", ["the", "příliš", "který"]),
        ("cp852", ["the", "který", "tobě"]),
        ("cp1252", ["the", "café"]),
        ("cp1251", ["мир", "дом"]),
        ("shift_jis", ["the", "表示", "日本"]),
    ],
)
def test_legacy_encoding_requires_the_encoding_setting(encoding, words, is_binary):
    row = np.array([1, 2], "<f4").tobytes() if is_binary else b"1 2"
    content = b"%d 2\n" % len(words) + b"".join(word.encode(encoding) + b" " + row + b"\n" for word in words)
    with pytest.raises(evalharness.InputError, match=r"not valid UTF-8.*encoding="):
        load_content(content)
    assert_vocabulary(evalharness.load(f"vectors.txt,encoding={encoding}"), words, [[1, 2]] * len(words))


def test_fasttext_model_in_cp852_requires_the_encoding_setting():
    @run_with_gensim
    def get_expected_vectors(path, words):
        from gensim.models.fasttext import load_facebook_vectors

        return load_facebook_vectors(path, encoding="cp852")[words]

    path, words = get_data_path("cp852_fasttext.bin"), ["který", "příliš", "kteří"]
    with pytest.raises(evalharness.InputError, match=r"not valid UTF-8.*encoding="):
        evalharness.load(path)
    adapter = evalharness.load(f"{path},encoding=cp852")
    np.testing.assert_allclose(adapter.encode(words), get_expected_vectors(path, words), atol=1e-6)
    assert "který" in adapter.vocabulary(5)[0]


def test_settings_include_encoding_only_when_set():
    assert load_content(b"caf\xc3\xa9 1 2\n").settings == {"member": None}
    adapter = evalharness.load("vectors.txt,encoding=Windows-1252")
    assert adapter.settings == {"member": None, "encoding": "cp1252"} and adapter.vocabulary(1)[0] == ["cafÃ©"]
    with pytest.raises(evalharness.InputError, match="should name a text encoding"):
        evalharness.load("vectors.txt,encoding=base64")


@pytest.mark.parametrize(
    "words",
    [
        ["мир".encode()[:-1], "日本".encode()[:-2], b"tea"],
        [b"w" * 97 + b"\xe6", b"tea"],
        ["café".encode(), b"tea\xe2"],
        [*(f"é{index}".encode() for index in range(200)), b"stray\x97byte"],
    ],
)
def test_utf8_vocabulary_with_truncated_words_or_invalid_bytes_is_read(words):
    expected_words = [word.decode(errors="backslashreplace") for word in words]
    assert_vocabulary(load_content(b"".join(word + b" 1 2\n" for word in words)), expected_words, [[1, 2]] * len(words))


def test_duplicate_word_keeps_its_first_vector():
    assert_vocabulary(load_content("3 2\na 1 2\na 3 4\nb 5 6\n"), ["a", "b"], [[1, 2], [5, 6]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2 3\nb 7\nc 1 2 3\n", "line 2: expected a word and 3 numbers"),
        ("a 1 2 3\nb 1 2 3\nc 1 2 3 4\n", "line 3: expected a word and 3 numbers"),
        ("a 1 2 3\n 1 2\n", "line 2: expected a word and 3 numbers"),
        ("2 3\na 1 2\nb 1 2 3\n", "line 2: expected a word and 3 numbers"),
        ("a 1 2 3\nb 1 x 3\n", "line 2: expected 3 finite numbers"),
        ("a 1 2 3\nb 1 nan 3\n", "line 2: expected 3 finite numbers"),
        ("a 1 2 3\nb 1 1e99 3\n", "line 2: expected 3 finite numbers"),
        ("1 2\na 1 2\nb 3 4\n", "line 1: the header declares 1 vectors, but there are 2"),
        ("3 2\na 1 2\nb 3 4\n", "line 1: the header declares 3 vectors, but there are 2"),
        ("a 0,1 0,2\n", "not a vectors file: line 1"),
        ("Just some prose.\n", "not a vectors file"),
        ("", "not a vectors file"),
        (ROWS.encode("utf-16")[:-1], "cannot read .* as utf-16"),
        ("a 1 2 3\rb 1 2 3\rc 1 2\r", "line 3: expected a word and 3 numbers"),
        ("2 2\na 0.1 0.2\nb -0.3 0.4 0.5\n", "line 3: expected a word and 2 numbers"),
        ("2 2\na 1 2 3\nb 4 5 6\n", "the header declares 2 dimensions, but every row has more"),
        ("a 1 2\nroute 66 3 4\n", "if the word is 'route 66', add the header"),
        (gzip.compress(ROWS.encode(), mtime=0)[:-12], "corrupt or truncated"),
        (b"2 2\na " + bytes(8) + b"b " + bytes(5), "there are 1 and an incomplete vector"),
    ],
)
def test_malformed_file_error_reports_the_cause(content, message):
    for _ in range(2):  # the first attempt must not leave a partial cache entry
        with pytest.raises(evalharness.InputError, match=message):
            load_content(content)


def test_error_line_number_is_correct_in_a_later_block():
    lines = [f"word{index} {'0.125 ' * 40}" for index in range(40_000)]
    lines[33_332] = "short 1 2"
    with pytest.raises(evalharness.InputError, match="line 33333:"):
        load_content("\n".join(lines))


@given(
    words=st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1, unique=True),
    data_strategy=st.data(),
    is_binary=st.booleans(),
)
def test_gensim_word2vec_files_round_trip(words, data_strategy, is_binary):
    shape = len(words), data_strategy.draw(st.integers(2, 6))
    vectors = data_strategy.draw(arrays(np.float32, shape, elements=st.floats(-1e6, 1e6, width=32)))
    gensim_reference.write_word2vec_format("vectors", words, vectors, is_binary)
    assert_vocabulary(evalharness.load("vectors"), words, vectors)


def test_word_truncated_inside_a_character_is_escaped():
    row = np.array([1, 2], "<f4").tobytes()
    for content in (b"2 2\ncaf\xc3 " + row + b"\ntea " + row + b"\n", b"caf\xc3 1 2\ntea 1 2\n"):
        assert_vocabulary(load_content(content), ["caf\\xc3", "tea"], [[1, 2], [1, 2]])


@pytest.mark.parametrize(
    ("file_name", "options"),
    [("euclidean_vectors.bin", {"binary": True}), ("lee_fasttext.vec", {}), ("test_glove.txt", {"no_header": True})],
)
def test_files_from_the_original_tools_match_gensim(file_name, options):
    path = get_data_path(file_name)
    assert_vocabulary(evalharness.load(path), *gensim_reference.read_word2vec_format(path, **options))


@pytest.mark.parametrize("file_name", ["lee_fasttext.bin", "lee_fasttext_new.bin", "non_ascii_fasttext.bin"])
def test_fasttext_builds_unknown_words_from_subwords(file_name):
    Path("no-suffix").write_bytes(gzip.compress(Path(get_data_path(file_name)).read_bytes()))
    adapter = evalharness.load("no-suffix")
    words = [adapter.vocabulary(6)[0][5], "landlady", "příliš"]
    expected = gensim_reference.get_fasttext_vectors(get_data_path(file_name), words)
    np.testing.assert_allclose(adapter.encode(words), expected, atol=1e-6)
    evalharness.check_adapter(adapter)


@run_with_gensim
def save_gensim_model(class_name, is_full_model, file_name, sep_limit, words):
    from gensim import models
    from gensim.test.utils import common_texts

    options = {"bucket": 50} if class_name == "FastText" else {}
    model = getattr(models, class_name)(common_texts, vector_size=6, min_count=1, workers=1, **options)
    (model if is_full_model else model.wv).save(file_name, sep_limit=sep_limit)
    return model.wv[words]


@pytest.mark.parametrize("class_name", ["Word2Vec", "FastText"])
@pytest.mark.parametrize("is_full_model", [True, False])
@pytest.mark.parametrize(("file_name", "sep_limit"), [("saved", 10**9), ("saved", 1), ("saved.gz", 1)])
def test_gensim_pickles_match_gensim(class_name, is_full_model, file_name, sep_limit):
    words = ["human", "trees"] + ["treetop"] * (class_name == "FastText")
    expected = save_gensim_model(class_name, is_full_model, file_name, sep_limit, words)
    np.testing.assert_allclose(evalharness.load(file_name).encode(words), expected, atol=1e-6)


def test_facebook_format_written_by_gensim_matches_gensim():
    gensim_reference.write_fasttext_model("model.bin", [["human", "trees"]], vector_size=6, bucket=50)
    expected = gensim_reference.get_fasttext_vectors("model.bin", ["trees", "treetop"])
    np.testing.assert_allclose(evalharness.load("model.bin").encode(["trees", "treetop"]), expected, atol=1e-6)


def test_pickle_cannot_execute_code():
    class Payload:
        def __reduce__(self):
            return open, ("executed", "w")

    with pytest.raises(evalharness.InputError, match="could run code"):
        load_content(pickle.dumps(Payload()), "vectors.kv")
    assert not Path("executed").exists()


def test_cached_table_is_memory_mapped_and_invalidated_by_a_file_change():
    assert isinstance(load_content("a 1 2\n").vocabulary(1)[1], np.memmap)
    assert_vocabulary(load_content("a 3 4\n"), ["a"], [[3, 4]])


@pytest.mark.parametrize("file_name", ["vectors.f32", "index.json"])
def test_truncated_cached_table_is_rebuilt(file_name):
    load_content(ROWS)
    [cache_path] = Path("cache").rglob(file_name)
    cache_path.write_bytes(cache_path.read_bytes()[:9])
    assert_vocabulary(load_content(ROWS), WORDS, VECTORS)


def test_downloaded_gensim_data_is_read_from_its_directory(monkeypatch):
    Path("data/glove-twitter-25").mkdir(parents=True)
    Path("data/glove-twitter-25/glove-twitter-25.gz").write_bytes(gzip.compress(ROWS.encode()))
    monkeypatch.setenv("GENSIM_DATA_DIR", "data")
    assert_vocabulary(evalharness.load("glove-twitter-25"), WORDS, VECTORS)
