"""The text of a file, for every reader."""

import gzip
import hashlib
import io
import os
import zlib
from pathlib import Path

from jaxphylo.core.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_LINES = 5_000_000
_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The UTF-8 text of a plain or gzipped file, with Unix line ends, and the SHA-256 of its bytes."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = stored = file.read(MAX_BYTES + 1)
        if stored.startswith(_GZIP_MAGIC) and len(stored) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(stored)).read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(
            f"{path}: the gzip data are damaged or cut short. Copy or compress it again."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Give the path of a readable file.") from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path}: holds more than the limit of {MAX_BYTES >> 20} MiB of text. Split the file."
        )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}: line {line} is not UTF-8 text. Save it as UTF-8, plain or gzipped."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}: line {line} has a null byte, so is not text. Save it as UTF-8, or copy it again."
        )
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: holds more than the limit of {MAX_LINES:,} lines. Split the file.")
    return text, hashlib.sha256(stored).hexdigest()
