"""Rebuild jaxphylo/data/ROT55.toml from Debian's theseus-examples. An argument names their folder."""

import sys
from pathlib import Path

import numpy as np

import jaxphylo as jp

EXAMPLES = Path("/usr/share/doc/theseus/examples")
ALIGNMENTS = {"ldh": "ldh.a2m.gz", "trypsins": "tryps.a2m.gz", "cytochromes": "cytc.aln"}
MOST_IDENTICAL = 0.95


def distinct_rows(alignment: jp.Alignment) -> list[int]:
    """Each row in turn, unless it is nearly the same as one already kept."""
    letters, kept = np.array(list(map(list, alignment.rows))), []
    for row, own in enumerate(letters):
        both = (letters[kept] != "-") & (own != "-")
        if (((letters[kept] == own) & both).sum(1) < MOST_IDENTICAL * both.sum(1)).all():
            kept.append(row)
    return kept


def family(examples: Path, name: str, rows: list[str] | None = None) -> jp.Alignment:
    alignment = jp.read_alignment(examples / name / ALIGNMENTS[name])
    alignment = alignment.select(map(alignment.names.index, rows) if rows else distinct_rows(alignment))
    return jp.rotamers({row: examples / name / f"{row}.gz" for row in alignment.names}, alignment)


if __name__ == "__main__":
    families = [family(Path(sys.argv[1]) if sys.argv[1:] else EXAMPLES, name) for name in ALIGNMENTS]
    result = jp.train(families, name="ROT55")
    print(*families, result, sep="\n")
    (Path(__file__).parents[1] / "jaxphylo" / "data" / "ROT55.toml").write_text(result.text())
