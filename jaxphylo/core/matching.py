"""Match an alignment's sequences to a tree's tips, by the strictest rule that gives a unique match."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few, naming, quoted

_SEPARATORS = re.compile(r"[_|@]")
_LONGEST_PART = 300  # keeps the work linear in the length of a name


def _exact(name: str) -> list[str]:
    return [name]


def _words(name: str) -> list[str]:
    """Split a name, ignoring case and whether an accent is a character of its own, as on macOS."""
    return unicodedata.normalize("NFC", name).casefold().split()


def _folded(name: str) -> list[str]:
    return ["_".join(_words(name))]


def _plain(text: str) -> str:
    """Replace punctuation with underscores, as HyPhy, IQ-TREE and OrthoFinder do in their trees."""
    return re.sub(r"\W", "_", text).strip("_") or text


def _whole(name: str) -> list[str]:
    return [_plain(_folded(name)[0])]


def _first_word(name: str) -> list[str]:
    return [_plain(word) for word in _words(name)[:1]]


def _identifier(name: str) -> list[str]:
    """Take the first word, if a description follows. Letters alone may be a genus, and do not count."""
    words = _words(name)
    return [_plain(words[0])] if len(words) > 1 and re.search(r"[\d_|@]", words[0]) else []


def _whole_or_identifier(name: str) -> list[str]:
    return _whole(name) + _identifier(name)


def _before_double_underscore(name: str) -> list[str]:
    return [_plain(_folded(name)[0].split("__")[0])]


def _prefixes(name: str) -> list[str]:
    folded = _folded(name)[0]
    return [_plain(folded[: cut.start()]) for cut in _SEPARATORS.finditer(folded, 1, _LONGEST_PART)]


def _suffixes_of(text: str) -> list[str]:
    cuts = _SEPARATORS.finditer(text, max(len(text) - _LONGEST_PART, 1), len(text) - 1)
    return [_plain(text[cut.end() :]) for cut in cuts]


def _suffixes(name: str) -> list[str]:
    """List the suffixes of the first word, which is the name if a description follows."""
    return [end for word in _words(name)[:1] for end in _suffixes_of(word)]


def _suffixes_with_description(name: str) -> list[str]:
    return _suffixes_of(_folded(name)[0])


class _Rule(NamedTuple):
    """A way to match names: a sequence and a tip are candidates if they have a key in common."""

    wording: str
    sequence_keys: Callable[[str], list[str]]
    tip_keys: Callable[[str], list[str]]
    by_suffix: bool = False


_EXACT = _Rule("", _exact, _exact)
_LOOSER_RULES = (
    _Rule("ignoring case, and spaces against underscores", _folded, _folded),
    _Rule("ignoring punctuation", _whole, _whole),
    _Rule("ignoring a description after the sequence's name", _first_word, _whole),
    _Rule("ignoring a description after the tip's name", _whole, _first_word),
    _Rule("by the part of the sequence's name before '__'", _before_double_underscore, _whole),
    _Rule("by the start of the sequence's name", _prefixes, _whole_or_identifier),
    _Rule("by the start of the tip's name", _whole_or_identifier, _prefixes),
    _Rule("by the end of the sequence's name", _suffixes, _whole_or_identifier, by_suffix=True),
    _Rule("by the end of the tip's name", _whole_or_identifier, _suffixes, by_suffix=True),
    _Rule("by the end of the sequence's description", _suffixes_with_description, _whole, by_suffix=True),
    _Rule("by the end of the tip's description", _whole, _suffixes_with_description, by_suffix=True),
)


def tips_of_rows(
    alignment: Alignment, tree: Tree, *, strict: bool = True
) -> tuple[Int[np.ndarray, " sequences"], tuple[str, ...]]:
    """Find each sequence's tip, with notes on inexact matches. Unless `strict`, no tip is -1."""
    free_rows = dict(enumerate(alignment.names))
    free_tips = dict(zip(tree.tips.tolist(), tree.tip_names, strict=True))
    nodes = np.full(len(free_rows), -1)
    notes = []
    with naming(f"{alignment.source} and {tree.source}"):
        for rule in (_EXACT, *_position_rule(alignment.names, tree.tip_names), *_LOOSER_RULES):
            if not free_rows:
                break
            pairs = _unique_pairs(rule, free_rows, free_tips)
            # A guinea_pig is no pig. Plain words may be dropped only where most names are like that.
            if rule.by_suffix and 2 * len(pairs) <= len(nodes):
                pairs = {row: tip for row, tip in pairs.items() if _has_id(free_rows[row], free_tips[tip])}
            nodes[list(pairs)] = list(pairs.values())
            shown = [f"{free_rows.pop(row)} = {free_tips.pop(tip)}" for row, tip in sorted(pairs.items())]
            if shown and rule.wording:
                matched = counted(len(shown), "sequence")
                notes.append(f"Matched {matched} to tips {rule.wording}: {first_few(shown, 2)}.")
        if free_rows and strict:
            raise _no_tip(list(free_rows.values()), list(free_tips.values()) or tree.tip_names)
    return nodes, tuple(notes)


def match_tree(alignment: Alignment, tree: Tree) -> tuple[Tree, tuple[str, ...]]:
    """Prune the tree to the alignment's sequences and give its tips their names, with notes on both."""
    nodes, notes = tips_of_rows(alignment, tree)
    row_names = dict(zip(nodes.tolist(), alignment.names, strict=True))
    if spare := [tree.names[tip] for tip in tree.tips if tip not in row_names]:
        notes += (f"Pruned {counted(len(spare), 'tip')} that the alignment lacks: {first_few(spare)}.",)
    return tree.with_tip_names(row_names.get(tip, "") for tip in tree.tips).keep_tips(nodes), notes


def _has_id(*names: str) -> bool:
    """Tell whether either name contains an identifier, and neither is a bare number."""
    return not any(map(str.isdecimal, names)) and any(re.search(r"[\d|@]", name) for name in names)


def _position_rule(rows: Sequence[str], tips: Iterable[str]) -> list[_Rule]:
    """Match by position as PAML does, if the tips' numbers can be positions and name no sequence."""
    number_of = {name: str(number) for number, name in enumerate(rows, start=1)}
    numerals = {tip for tip in tips if tip.isdecimal()}
    if numerals <= set(number_of.values()) and numerals.isdisjoint(name.split()[0] for name in rows):
        return [_Rule("by sequence number", lambda name: [number_of[name]], _exact)]
    return []


def _unique_pairs(rule: _Rule, rows: dict[int, str], tips: dict[int, str]) -> dict[int, int]:
    """Pair sequences with tips under one rule, and refuse an ambiguous match."""
    tips_with_key = defaultdict(list)
    for tip, name in tips.items():
        for key in rule.tip_keys(name):
            tips_with_key[key].append(tip)
    candidates = {
        row: list(
            dict.fromkeys(tip for key in rule.sequence_keys(name) for tip in tips_with_key.get(key, ()))
        )
        for row, name in rows.items()
    }
    row_of_tip: dict[int, int] = {}
    # Names with fewer candidates choose first: SCER_g1 takes SCER, which leaves SCER_X for SCER_X_g2.
    for row in sorted(filter(candidates.get, rows), key=lambda row: len(candidates[row])):
        left = [tip for tip in candidates[row] if tip not in row_of_tip]
        if not left:
            tip = candidates[row][0]
            raise InputError(
                f"sequences {quoted(rows[row_of_tip[tip]])} and {quoted(rows[row])} both match the tip "
                f"{quoted(tips[tip])}. Keep one of them, or give each a tip with exactly its name."
            )
        if len(left) > 1:
            raise InputError(
                f"sequence {quoted(rows[row])} matches several tips: "
                f"{first_few([quoted(tips[tip]) for tip in left])}. Give exactly its name to one tip only."
            )
        row_of_tip[left[0]] = row
    return {row: tip for tip, row in row_of_tip.items()}


def _no_tip(rows: Sequence[str], tips: Sequence[str]) -> InputError:
    closest = get_close_matches(rows[0][:100], tips, n=3, cutoff=0)
    others = f" Nor has {first_few([quoted(row) for row in rows[1:]])}." if len(rows) > 1 else ""
    return InputError(
        f"sequence {quoted(rows[0])} has no tip in the tree; the closest are "
        f"{', '.join(map(quoted, closest))}.{others} Rename the sequence or the tip, remove the sequence, "
        "or use a tree that has it."
    )
