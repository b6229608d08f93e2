"""Decompression and text decoding."""

import codecs
import zipfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gapmend.imputation.errors import InputError
from gapmend.storage.filesystem.streams import decode_text, open_input

METADATA = ["d/", "__MACOSX/d/._a.tsv", "d/.DS_Store", ".git/config", "d/README.txt"]


def read_zip(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, name)
    with open_input(path) as data:
        return data.decode()


@pytest.mark.parametrize("name", ["d/a.tsv", "./a.tsv"])
def test_zip_metadata_is_ignored(tmp_path, name):
    assert read_zip(tmp_path / "x.zip", [*METADATA, name]) == name


@pytest.mark.parametrize(
    ("names", "message"), [(["a.tsv", "d/b.tsv"], "2 files, 'a.tsv', 'd/b.tsv'"), ([], "no data")]
)
def test_zip_requires_exactly_one_data_file(tmp_path, names, message):
    with pytest.raises(InputError, match=f"x.zip: .*{message}"):
        read_zip(tmp_path / "x.zip", METADATA + names)


def test_input_path_is_not_expanded(file):
    file("other", "a1.tsv")
    for name in ("a[1].tsv", "a?.tsv", "a*.tsv", "a::1.tsv"):
        with open_input(file(name, name)) as data:
            assert data.decode() == name


@given(st.text("aZ1.,\t\r\néüµ°±€αβ≤中"))
@example("ü€±")
def test_unicode_encodings_round_trip(text):
    assert decode_text(text.encode()) == text
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        assert decode_text(f"\ufeff{text}".encode(encoding)) == text


@given(st.lists(st.text("aZ1.,\t\r\n", min_size=1)), st.sampled_from("éüµ°±€Å"))
def test_windows_1252_round_trips(tokens, character):
    text = character.join(tokens)
    assert decode_text(text.encode("cp1252")) == text
    assert decode_text(codecs.BOM_UTF8 + text.encode("cp1252")) == text


@pytest.mark.parametrize("data", ["a\tb".encode("utf-16-le"), b"\xff\xfea\0b", b"a\x81b"])
def test_unsupported_encoding_is_rejected(data):
    with pytest.raises(InputError, match="not a text file"):
        decode_text(data)
