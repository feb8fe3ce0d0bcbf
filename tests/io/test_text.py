import gzip

import pytest

from jaxphylo.core.errors import InputError
from jaxphylo.io import text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (">a\n>Müller\n".encode("latin-1"), "line 2 is not UTF-8"),
        (">a\n".encode("utf-16"), "line 1 is not UTF-8"),
        (gzip.compress(b">a\nATG\n")[:-6], "damaged or cut short"),
        (b"\x1f\x8b not gzip at all", "damaged or cut short"),
        (gzip.compress(b"A" * 5000), "limit"),
        (b"A" * 1001, "limit"),
        (">a\nATG\n".encode("utf-16-le"), "line 1 has a null byte"),
        (b">a\rATG\r\0\0", "line 3 has a null byte"),
        (b"\r" * 11, "limit of 10 lines"),
    ],
    ids=[
        "latin-1",
        "utf-16",
        "cut",
        "not gzip",
        "large when unpacked",
        "large",
        "no mark",
        "padded",
        "lines",
    ],
)
def test_unusable_bytes_are_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    monkeypatch.setattr(text, "MAX_LINES", 10)
    (tmp_path / "gene").write_bytes(content)
    with pytest.raises(InputError, match=f"gene: .*{message}"):
        text.read_text(tmp_path / "gene")


@pytest.mark.parametrize("name", ["absent", ".", "x" * 5000], ids=["absent", "folder", "too long"])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read"):
        text.read_text(tmp_path / name)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("\x1b[31m", "colour"),
        ("\f", "000C"),
        ("\b", "0008"),
        ("\x1a", "001A"),
        ("\x7f", "007F"),
        ("\x9b", "009B"),
    ],
)
def test_a_control_character_is_refused_with_its_line(tmp_path, code, name):
    (tmp_path / "gene").write_bytes(f">a\r\nATG\r\n>{code}b\r\nATG\r\n".encode())
    with pytest.raises(InputError, match=f"gene: line 3 has .*{name}"):
        text.read_text(tmp_path / "gene")


def test_tabs_and_other_scripts_are_text(tmp_path):
    (tmp_path / "gene").write_bytes(">é\t鼠\xa0\r\n".encode())
    assert text.read_text(tmp_path / "gene")[0] == ">é\t鼠\xa0\n"
