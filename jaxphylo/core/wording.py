"""Phrases shared by notes and error messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jaxphylo.core.errors import InputError


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the file's name before the message of an InputError raised by code that does not know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def counted(count: int, noun: str) -> str:
    """Write a count with its noun: '1 sequence', '3,000 sequences'."""
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def quoted(text: str, limit: int = 80) -> str:
    """Quote text from a file, made safe and short enough to show."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def first_few(items: Sequence[str], limit: int = 3) -> str:
    """List the first items: 'a, b, c and 5 more'."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
