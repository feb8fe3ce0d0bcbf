"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxphylo.core.errors import InputError

AsJson = Annotated[bool, Option("--json", help="Print only JSON, one object on each line.")]
Out = Annotated[Path | None, Option(metavar="FOLDER", help="Write tables, figures and the like.")]
Fix = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Hold a parameter; may be repeated.")]
Force = Annotated[bool, Option("--force", help="Overwrite files in --out.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]


def parse_settings(option: str, settings: list[str] | None, form: str) -> dict[str, tuple[float, ...]]:
    """Settings like `form`: a name, an equals sign, and numbers with commas between them."""
    parsed: dict[str, tuple[float, ...]] = {}
    for setting in settings or []:
        name, _, text = map(str.strip, setting.partition("="))
        try:
            values = tuple(map(float, text.split(",", form.count(","))))
        except ValueError:
            raise InputError(f"--{option} {setting}: write {form}, with numbers such as 2.5.") from None
        if parsed.setdefault(name, values) != values:
            raise InputError(f"--{option} {name} is given two values. Keep one.")
    return parsed


def parse_fixed(settings: list[str] | None) -> dict[str, float]:
    return {name: value for name, (value,) in parse_settings("fix", settings, "NAME=VALUE").items()}
