import json

import pytest

import jaxphylo as jp


def test_simulated_files_are_read_back_with_their_truth(jaxphylo, tmp_path):
    jaxphylo(
        "simulate",
        "--set",
        "omega=0.5",
        "--taxa",
        5,
        "--sites",
        2000,
        "--mask",
        0.2,
        "--replicates",
        2,
        "--out",
        "o",
    )
    fitted = json.loads(
        jaxphylo("fit", "o/replicate2.fasta", "--tree", "o/truth/replicate2.nwk", "--json").stdout
    )
    assert (fitted["parameters"]["omega"]["estimate"], fitted["data"][:21]) == (
        pytest.approx(0.5, rel=0.15),
        "4 codon and 1 protein",
    )
    assert "already exists" in jaxphylo("simulate", "--out", "o").stderr

    assert (
        "is an input"
        in jaxphylo("simulate", "--tree", "o/truth/replicate2.nwk", "--out", "o", "--force").stderr
    )
    for taxa in (5, 3):
        jaxphylo("simulate", "--model", "CS2012", "--taxa", taxa, "--out", "s", "--force")
    assert len(list((tmp_path / "s" / "replicate1").iterdir())) == 3
    row = dict(
        zip(
            *(getattr(jp.read_alignment(tmp_path / "s/replicate1.fasta"), k) for k in ("names", "rows")),
            strict=True,
        )
    )["t1"]
    assert jp.read_structure(tmp_path / "s/replicate1/t1.pdb").sequence == row.replace("-", "")
