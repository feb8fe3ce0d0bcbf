"""Other programs' example files, which are not ours to bundle."""

from pathlib import Path

import pytest

from jaxphylo.core.matching import match_tree
from jaxphylo.core.observations import encode
from jaxphylo.core.states import codon_space, protein_space, rotamer_space
from jaxphylo.io.alignments import read_alignment
from jaxphylo.io.trees import read_tree

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the published data are not in ../shared")

# Alignments, and their trees; None where the tree is in the same file.
PAIRS = {
    "paml/abglobin.[an]*": "paml/abglobin.trees",
    "paml/stewart.aa": "paml/stewart.trees",
    "paml/CladeModelCD/*.nuc": "paml/CladeModelCD/tree.txt",
    "paml/HIVNSsites/*.txt": "paml/HIVNSsites/*.trees",
    "paml/MHC*/*.phy": "paml/MHC*/*.trees",
    "paml/lysin/*.nuc": "paml/lysin/*.trees",
    "paml/lysozyme/*Large.nuc": "paml/lysozyme/*Large.trees",
    "paml/lysozyme/*Small.???": "paml/lysozyme/*Small.trees",
    "paml/mtCDNA/*pri.[an]*": "paml/mtCDNA/*pri.trees",
    "paml/mtCDNA/*mam.nuc": "paml/mtCDNA/*mam.trees",
    "paml-tutorial/*_aln.*": "paml-tutorial/*.tree",
    "hyphy/*.nex": None,
    "godon/*.fst": "godon/*.nwk",
    "godon/*.phy": "godon/*.nwk",
    "fastcodeml/*.phy": "fastcodeml/*.nwk",
    "ete3/*.fasta": "ete3/*.nw",
    "csubst/*.fa": "csubst/*.nwk",
    "cogent3/brca1.fasta": "cogent3/murphy.tree",
    "cogent3/primate*.fasta": "cogent3/primate*.tree",
    "batch-primates331/*/*.fa": "batch-primates331/*F3X4.tre",
    "batch-gwidecodeml12/*/*.fna": "batch-gwidecodeml12/*.nwk",
}


def files(pattern):
    found = sorted((DATA / "codon").glob(pattern))
    assert found
    return found


@pytest.mark.parametrize("pattern", PAIRS)
def test_each_alignment_encodes_and_matches_its_tree(pattern):
    trees = [read_tree(path) for path in files(PAIRS[pattern])] if PAIRS[pattern] else []
    for path in files(pattern):
        alignment = read_alignment(path)
        observations = encode(alignment, codon_space(2 if path.name.startswith(("mtCDNA", "COXI")) else 1))
        assert observations.resolved.all() == (path.suffix != ".aa" and "_prot_" not in path.name)
        for tree in trees or [alignment.tree]:
            assert sorted(match_tree(alignment, tree)[0].tip_names) == sorted(alignment.names)


@pytest.mark.parametrize(("stem", "code"), [("abglobin", 1), ("mtCDNA/mtCDNApri", 2)])
def test_pamls_codons_translate_to_its_proteins(stem, code):
    codons, proteins = (read_alignment(DATA / "codon/paml" / f"{stem}.{suffix}") for suffix in ("nuc", "aa"))
    assert codons.translate(code).rows == proteins.rows


def test_the_ram55_rotamers_reduce_to_their_authors_proteins():
    rotamers, proteins = (
        read_alignment(DATA / f"rotamer/ram55/Rubisco.alignment_rotaseq_1char{variant}.PHYLIP")
        for variant in ("", ".masked_to_AAseq")
    )
    assert rotamers.describe() == "46 sequences of 978 rotamers"
    assert encode(rotamers, rotamer_space()).resolved.all()
    assert (encode(rotamers, protein_space()).codes == encode(proteins, protein_space()).codes).all()
