"""Every batch with --out keeps each result as it ends."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from short_globins import SHORT_GLOBINS

import jaxphylo as jp
from jaxphylo.cli.resume import option_digest
from jaxphylo.io.fasta import fasta_text
from jaxphylo.io.files import locked
from jaxphylo.io.structures import pdb_text

GENES = [f"OG{number}/codon.fasta" for number in range(3)]
FIT = ("fit", *GENES, "--tree", "tree.nwk", "--out", "out")


@pytest.fixture(autouse=True)
def files(tmp_path):
    alignment, tree = jp.example("globin")
    (tmp_path / "tree.nwk").write_text(tree.newick().replace("rat", "rat#1"))
    for number, name in enumerate(GENES):
        (tmp_path / name).parent.mkdir()
        rows = {key: row[30 * number :] for key, row in zip(alignment.names, alignment.rows, strict=True)}
        (tmp_path / name).write_text(jp.Alignment.from_rows(rows).fasta())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def cut_short(folder):
    """As a kill would leave it: with one job whole, and the record of the next begun."""
    (journal,) = folder.glob(".jaxphylo/*")
    header, first, second, *_ = journal.read_text().split("\n")
    journal.write_text("\n".join([header, first, second[:50]]))
    for path in folder.rglob("[!.]*"):
        if (
            path.is_file()
            and path != journal
            and path.relative_to(folder).as_posix() not in json.loads(first)["files"]
        ):
            path.unlink()


@pytest.mark.parametrize(
    "command",
    [
        FIT,
        ("selection", *FIT[1:], "--test", "branch", "--each-branch", "--no-robust", "--json"),
        ("ancestors", *FIT[1:], "--model", "LG"),
        ("codeml", "--out", "out"),
        ("simulate", "--replicates", 3, "--taxa", 4, "--out", "out"),
        ("align", "0.pdb", "1.pdb", "2.pdb", "3.pdb", "--model", "CS2012", "--no-posterior", "--out", "out"),
    ],
    ids=lambda command: command[0],
)
def test_a_batch_that_was_cut_short_does_only_the_rest_and_ends_the_same(
    jaxphylo, jaxphylo_process, tmp_path, command
):
    for number, protein in enumerate(SHORT_GLOBINS.values()):
        (tmp_path / f"{number}.pdb").write_text(pdb_text(protein))
    (tmp_path / "codeml.ctl").write_text(f"seqfile = {GENES[0]}\ntreefile = trees\nseqtype = 1\nmodel = 0")
    (tmp_path / "trees").write_text("((1,2),3,(4,5));\n((1,3),2,(4,5));\n((1,4),3,(2,5));")
    straight, whole = jaxphylo(*command), contents(tmp_path / "out")
    cut_short(tmp_path / "out")
    resumed = jaxphylo_process(*command)
    assert (straight.returncode, straight.stderr, resumed.stderr) == (
        0,
        "",
        "Found 1 job done, with 2 to do.\n",
    )
    assert (resumed.stdout, contents(tmp_path / "out")) == (straight.stdout, whole)


def test_a_stored_batch_shows_what_python_would(jaxphylo, tmp_path):
    done = jaxphylo("selection", *FIT[1:], "--test", "branch")
    results = jp.selection_many([tmp_path / name for name in GENES], tmp_path / "tree.nwk", "branch")
    assert [each.name for each in results] == ["OG0/codon", "OG1/codon", "OG2/codon"]
    assert done.stdout == f"{results}\n"
    lines = map(json.loads, (tmp_path / "out" / "results.jsonl").read_text().splitlines())
    assert [line["q"] for line in lines] == pytest.approx([each.q for each in results])
    assert "rat#1:" in (tmp_path / "out" / "OG0_codon.fitted.nwk").read_text()


def test_only_a_runs_own_unchanged_files_are_replaced(jaxphylo, tmp_path):
    out = tmp_path / "out"
    jaxphylo("fit", *FIT[2:])
    assert jaxphylo(*FIT).stderr == "Found 2 jobs done, with 1 to do.\n"
    before = contents(out)
    assert "results.tsv already exists" in jaxphylo("fit", *FIT[2:]).stderr
    assert "Choose hessian" in jaxphylo(*FIT, "--se", "typo", "--force").stderr
    (out / "results.tsv").write_text("my notes")
    assert "results.tsv already exists" in jaxphylo(*FIT).stderr
    (out / "results.tsv").unlink()
    (tmp_path / GENES[0]).write_text((tmp_path / GENES[1]).read_text())
    assert "already exists" in jaxphylo(*FIT).stderr
    assert contents(out).items() < before.items() and len(contents(out)) == len(before) - 1


def test_a_busy_folder_is_refused(jaxphylo, tmp_path):
    with locked(tmp_path / "out"):
        done = jaxphylo(*FIT, "--force")
    assert (done.returncode, "another run is writing" in done.stderr) == (2, True)


def test_ctrl_c_after_force_leaves_no_old_table_and_keeps_the_new_results(jaxphylo, tmp_path):
    jaxphylo(*FIT, "--se", "none")
    for number in range(3, 60):
        (tmp_path / f"{number}.fasta").write_text((tmp_path / GENES[0]).read_text())
    command = [sys.executable, "-m", "jaxphylo", *FIT, *(f"{n}.fasta" for n in range(3, 60)), "--force"]
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    while not (tmp_path / "out" / "3.fitted.nwk").exists() and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1].splitlines()[-1], process.returncode) == ("Interrupted.", 130)
    assert not list(tmp_path.glob("out/results.*"))
    assert '"results"' in (tmp_path / "out" / ".jaxphylo" / "fit.jsonl").read_text()


def test_another_versions_batch_opens_whole_or_is_done_again(jaxphylo, tmp_path):
    first = jaxphylo("fit", *FIT[2:])
    journal = tmp_path / "out" / ".jaxphylo" / "fit.jsonl"
    journal.write_text(journal.read_text().replace('"revision": "', '"revision": "old'))
    again = jaxphylo("fit", *FIT[2:])
    assert (again.stdout, f"as jaxphylo {jp.__version__} stored them" in again.stderr) == (first.stdout, True)
    assert jaxphylo(*FIT).stderr == "Computing again 2 results that another version of jaxphylo stored.\n"


def test_another_runs_files_do_not_pass_for_this_ones(jaxphylo, tmp_path):
    jaxphylo(*FIT)
    (tmp_path / "out" / "OG1_codon.fitted.nwk").write_text("(a,b);")
    assert "OG1_codon.fitted.nwk already exists, but not as" in jaxphylo(*FIT).stderr
    (tmp_path / "out" / "OG1_codon.fitted.nwk").unlink()
    assert jaxphylo(*FIT).stderr == "Found 2 jobs done, with 1 to do.\n"


def test_files_that_are_no_inputs_do_not_stop_a_batch_from_resuming(jaxphylo, tmp_path):
    (tmp_path / "donors").mkdir()
    for number, name in enumerate(GENES):
        (tmp_path / "donors" / f"{number}.fasta").write_text((tmp_path / name).read_text())
    command = (*FIT[:-1], "M0", "--model", "M0", "--donors", "donors", "--se", "none")
    jaxphylo(*command)
    (tmp_path / "donors" / ".DS_Store").write_text("x")
    assert jaxphylo(*command).stderr == "Found 3 jobs done, with 0 to do.\n"
    (tmp_path / "donors" / "2.fasta").unlink()
    assert "already exists" in jaxphylo(*command).stderr


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_what_came_from_a_pipe_is_never_reused(tmp_path):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    assert option_digest(pipe) != option_digest(pipe)


def test_another_versions_distances_open_only_for_the_family_whose_files_are_there(jaxphylo, tmp_path):
    proteins = [(name, protein.sequence) for name, protein in SHORT_GLOBINS.items()]
    for name, count in (("three.fasta", 3), ("two.fasta", 2)):
        (tmp_path / name).write_text(fasta_text(proteins[:count]))
    options = ("--model", "CS2012", "--ess", 50, "--out", "out")
    jaxphylo("distances", "three.fasta", *options)
    checkpoint = tmp_path / "out" / "checkpoint.jsonl"
    checkpoint.write_text(checkpoint.read_text().replace('"revision": "', '"revision": "old'))
    assert "stored them" in jaxphylo("distances", "three.fasta", *options).stdout
    assert "for other inputs or options" in jaxphylo("distances", "two.fasta", *options).stderr
