import json

import pandas as pd
import pytest

import jaxphylo as jp
from jaxphylo.io.structures import pdb_text


def test_from_structures_to_side_chains_and_ancestors(jaxphylo, tmp_path):
    structures = jp.example_structures("cytochromes")
    for name, protein in structures.items():
        (tmp_path / f"{name}.pdb").write_text(pdb_text(protein))
    (tmp_path / "more.fasta").write_text(">=cow\n" + structures["horse"].sequence.replace("TY", "SY"))
    done = jaxphylo("rotamers", *(f"{name}.pdb" for name in structures), "--sequences", "more.fasta")
    assert "Kalign" in done.stderr
    recorded = json.loads(jaxphylo("rotamers", "horse.pdb", "--code", 2, "--json").stdout)["provenance"]
    assert recorded["options"] == {"code": 2, "mask_stops": False, "read_as": None, "seed": 0}
    (tmp_path / "family.fasta").write_text(done.stdout)

    record = json.loads(
        jaxphylo("sidechains", "family.fasta", "--leave-one-out", "--json", "--out", "side").stdout
    )
    assert (
        set(record["accuracy"])
        == set(record["pooled"])
        == {"model", "majority", "nnc", "mnn", "relfreq", "uniform"}
    )
    assert {each["name"] for each in record["predictions"] if not each["observed"]} >= {"=cow"}

    record = json.loads(
        jaxphylo("ancestors", "family.fasta", "--tree", "side/tree.nwk", "--json", "--out", "old").stdout
    )
    table = pd.read_csv(tmp_path / "old" / "family.ancestors.tsv", sep="\t")
    top, own = record["ancestors"]["node1"], table[table.node == "node1"]
    assert (record["model"], top["states"], top["probability"]) == (
        "ROT55",
        list(own.state),
        pytest.approx(list(own.probability), abs=2e-5),
    )
    assert table.filter(regex="^p_").sum(axis=1).min() == pytest.approx(1, abs=1e-3)
    assert jp.read_alignment(tmp_path / "old" / "family.ancestors.fasta").names == ("node1", "node2")


def test_a_trained_model_serves_a_tree_search(jaxphylo, tmp_path):
    (tmp_path / "gene.fasta").write_text(jp.example()[0].translate().fasta())
    trained = json.loads(jaxphylo("train", "gene.fasta", "--out", "own.toml", "--json").stdout)
    found = json.loads(jaxphylo("tree", "gene.fasta", "--model", "own.toml", "--json").stdout)
    assert found["lnL"] == pytest.approx(trained["lnL"], abs=0.05)
    assert trained["lnL"] > trained["starting_lnL"] + 10
