import csv
import json
import subprocess
import sys

import pytest

import jaxphylo as jp

ROWS = [row[:60] for row in jp.example("lysozyme")[0].rows[:4]]
NAMES = ["=1+1", "it's", "a/../b", "<b>(x)[y]$\\z$"]
NEWICK = "(('=1+1','it''s'),'a/../b','<b>(x)[y]$\\z$');"
PHYLIP = "4 60\n" + "".join(f"{name}  {row}\n" for name, row in zip(NAMES, ROWS, strict=True))


def write_control(folder, rows, settings=""):
    (folder / "=<g>.phy").write_text(rows)
    (folder / "g.nwk").write_text(NEWICK)
    (folder / "codeml.ctl").write_text(f"seqfile = =<g>.phy\ntreefile = g.nwk\nseqtype = 1\n{settings}")


def test_codeml_finishes_the_good_data_set_and_its_names_stay_text(jaxphylo, tmp_path):
    write_control(tmp_path, PHYLIP.replace("4 60", "4 63") + PHYLIP, "ndata = 2")
    done = jaxphylo("codeml", "--json", "--out", "out")
    failed, fitted = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, failed["status"], fitted["lnL"] < 0) == (1, "failed", True)
    assert jp.read_tree(tmp_path / "out" / "__g_.2.M0.fitted.nwk").tip_names == tuple(NAMES)
    table = csv.DictReader((tmp_path / "out" / "results.tsv").read_text().splitlines(), delimiter="\t")
    assert [row["name"] for row in table] == ["'=<g>.1", "'=<g>.2"]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [(PHYLIP, "clock = 1", "line 4: clock"), (f"\x1b[1m{PHYLIP}", "", "line 1 has a terminal's colour")],
    ids=["setting", "data"],
)
def test_codeml_refuses_bad_files_without_jax(tmp_path, rows, settings, message):
    write_control(tmp_path, rows, settings)
    command = [sys.executable, "-X", "importtime", "-m", "jaxphylo", "codeml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert (done.returncode, message in done.stderr, " jaxlib" in done.stderr) == (2, True, False)
