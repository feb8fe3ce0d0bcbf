import csv
import json

import numpy as np

import jaxphylo as jp
from jaxphylo.models.files import model_text
from jaxphylo.models.rate_model import Exchangeabilities


def test_selection_and_codeml_write_their_files_and_agree(jaxphylo, tmp_path):
    alignment, tree = jp.example("lysozyme")
    (tmp_path / "gene.fasta").write_text(alignment.fasta())
    (tmp_path / "gene.nwk").write_text(tree.newick())
    (tmp_path / "codeml.ctl").write_text(
        "seqfile = gene.fasta\ntreefile = gene.nwk\nseqtype = 1\nCodonFreq = 2\nmodel = 0\nNSsites = 2"
    )
    done = jaxphylo("selection", "gene.fasta", "absent.fasta", "--tree", "gene.nwk", "--json", "--out", "out")
    test, failure = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, failure["status"], test["q"], len(test["sites"])) == (
        1,
        "failed",
        test["p"],
        130,
    )
    assert (tmp_path / "out" / "gene.sites.tsv").read_text().startswith("site\tresidue\tprobability")
    fit = json.loads(jaxphylo("codeml", "--json").stdout)
    assert abs(fit["lnL"] - test["alternative"]["lnL"]) < 1e-3


def test_a_batch_notices_the_model_its_file_and_gamma(jaxphylo, tmp_path):
    alignment, _ = jp.example("globin")
    for name, start in (("one", 0), ("two", 90)):
        rows = {
            key: row[start : start + 90] for key, row in zip(alignment.names, alignment.rows, strict=True)
        }
        (tmp_path / f"{name}.fasta").write_text(jp.Alignment.from_rows(rows).select([0, 1, 2]).fasta())
    space = jp.models.GY94().space
    file = tmp_path / "mine.toml"
    file.write_text(model_text(Exchangeabilities("mine", space, 1 - np.eye(61), np.full(61, 1 / 61))))

    def run(model="mine.toml+FQ", gamma=2):
        options = "--model", model, "--gamma", gamma, "--fix", "alpha=1", "--json", "--out", "out"
        return jaxphylo("selection", "one.fasta", "two.fasta", *options)

    done = run()
    assert done.returncode == 0, done.stderr
    used = json.loads(done.stdout.splitlines()[0])["provenance"]["options"]
    assert (used["model"].startswith("mine"), used["gamma"]) == (True, 2)
    assert "Found 2 jobs done" in run().stderr
    others = [run(model="MG94"), run(gamma=3)]
    file.write_text(file.read_text().replace("mine", "other"))
    for refused in (*others, run()):
        assert "not as a run with these inputs and options wrote it" in refused.stderr


def test_a_scan_has_one_q_for_each_branch_and_keeps_its_masked_alignment_when_resumed(jaxphylo, tmp_path):
    alignment, tree = jp.example("lysozyme")
    rows = dict(zip(alignment.names[:4], alignment.rows, strict=False))
    first, *others = rows
    spoilt = rows | {first: rows[first][:150] + "CCCTTTCATATGCCGTTCCACATGCCTTTTCAT" + rows[first][183:]}
    for name, own in (("spoilt", spoilt), ("fewer", {name: rows[name] for name in others})):
        (tmp_path / f"{name}.fasta").write_text(jp.Alignment.from_rows(own).fasta())
    (tmp_path / "tree.nwk").write_text(tree.newick(labels=False))
    command = ("selection", "spoilt.fasta", "fewer.fasta", "--tree", "tree.nwk", "--each-branch", "--json")
    done, out = jaxphylo(*command, "--out", "out"), tmp_path / "out"

    def table(name):
        return list(csv.DictReader((out / name).read_text().splitlines(), delimiter="\t"))

    genes = list(map(json.loads, done.stdout.splitlines()))
    branches = [(gene["name"], each["branch"], each["q"]) for gene in genes for each in gene["branches"]]
    assert done.stdout == (out / "results.jsonl").read_text()
    assert branches == [(row["name"], row["branch"], float(row["q"])) for row in table("branches.tsv")]
    strongest = min(genes[0]["branches"], key=lambda each: each["p"])
    assert (strongest["branch"], "q" in table("spoilt.tests.tsv")[0]) == (first, False)
    assert [path.name for path in out.glob("*.fasta")] == ["spoilt.masked.fasta"]
    assert "NNN" * 8 in jp.read_alignment(out / "spoilt.masked.fasta").rows[0]

    page = (out / "report.html").read_text("utf-8")
    assert "misalignment explains" in page and 'class="alignment"' in page and "lacks some" not in page
    for name in ("report.html", "branches.tsv"):
        (out / name).unlink()
    again = jaxphylo(*command, "--out", "out")
    assert (again.stderr, again.stdout) == ("Found 2 jobs done, with 0 to do.\n", done.stdout)
    assert ((out / "report.html").read_text("utf-8"), len(table("branches.tsv"))) == (page, len(branches))
