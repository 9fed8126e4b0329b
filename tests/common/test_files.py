"""Relative paths, compression detection, and output markers."""

import bz2
import gzip
import zipfile
from pathlib import Path

import pytest
import xxhash

from evalharness import InputError
from evalharness.common.files import get_cache_directory, resolve_relative_path
from evalharness.common.output_files import record_output, require_replaceable_output
from evalharness.common.text_io import read_text


@pytest.mark.parametrize(
    ("name", "base_directory", "is_path", "expected"),
    [
        ("data.csv", "config", False, "config/data.csv"),
        ("./data.csv", "config", False, "config/data.csv"),
        ("../config", "config", False, "config/../config"),
        ("data.csv", "{root}/config", False, "{root}/config/data.csv"),
        ("{root}/config", "config", False, "{root}/config"),
        ("./config", ".", False, "./config"),
        ("org/model", "{root}/config", False, "org/model"),
        ("", "config", False, ""),
        ("~/data.csv", "config", False, "~/data.csv"),
        ("~/data.csv", "config", True, "{root}/config/data.csv"),
        ("missing.csv", "config", False, "missing.csv"),
        ("missing.csv", "config", True, "config/missing.csv"),
    ],
)
def test_relative_path_resolution(tmp_path, monkeypatch, name, base_directory, is_path, expected):
    Path("config").mkdir()
    Path("config/data.csv").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "config"))
    name, base_directory, expected = (value.format(root=tmp_path) for value in (name, base_directory, expected))
    assert resolve_relative_path(name, Path(base_directory), is_path) == expected


@pytest.mark.parametrize("name", ["data", "data.csv", "data.csv.gz"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress], ids=["none", "gzip", "bzip2"])
def test_compression_is_detected_regardless_of_suffix(name, compress):
    Path(name).write_bytes(compress(b"text,label\n"))
    assert read_text(Path(name)) == "text,label\n"


def test_zip_directories_and_macos_metadata_are_ignored():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name in ("data/", "__MACOSX/data/._rows.csv", "data/rows.csv"):
            archive.writestr(name, name)
    assert read_text(Path("data.zip")) == "data/rows.csv"


def test_output_marker_is_named_after_content_hash():
    (path := Path("vectors.npy")).write_bytes(b"content")
    record_output(path)
    assert (get_cache_directory() / "outputs" / xxhash.xxh3_128_hexdigest(b"content")).exists()
    require_replaceable_output(path := path.rename("moved.npy"))
    path.write_bytes(b"edited content")
    with pytest.raises(InputError, match="not a recorded evalharness output"):
        require_replaceable_output(path)
