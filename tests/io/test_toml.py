import pytest

from jaxphylo.core.errors import InputError
from jaxphylo.io.toml import parse_toml

REFUSED = {
    "digits": ("a = " + "9" * 5000, "64 bits"),
    "hexadecimal": ("a = [0x" + "f" * 5000 + "]", "64 bits"),
    "just too large": (f"a = {2**63}", "64 bits"),
    "lists": ("a = " + "[" * 33 + "]" * 33, "limit of 32"),
    "endless lists": ("a = " + "[" * 5000, "limit of 32"),
    "dots": ("a." * 32 + "a = 1", "limit of 32"),
    "endless dots": ("a." * 5000 + "a = 1", "limit of 32"),
    "size": (" " * 4_000_001, "4,000,000 characters"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_toml_beyond_the_limits_is_refused(kind):
    text, message = REFUSED[kind]
    with pytest.raises(InputError, match=message):
        parse_toml(text)


def test_toml_within_the_limits_is_read():
    table = parse_toml(f"seed = {2**63 - 1}\nrates = {[0.5] * 2000}\n{'a.' * 31}a = 1")
    assert (table["seed"], table["rates"]) == (2**63 - 1, [0.5] * 2000)
