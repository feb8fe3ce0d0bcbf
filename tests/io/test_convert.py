import io

import pytest
from Bio import Align, AlignIO, Phylo
from Bio.Phylo.BaseTree import Clade

from jaxphylo.core.errors import InputError
from jaxphylo.io.convert import as_alignment, as_tree

FASTA = ">a\nATG---AAA\n>b\nATGGCCAAG\n"
NEWICK = "((a#1:1,b:2)95:3,(c,d)$2,e{x});"


def test_every_kind_of_alignment_gives_the_same_rows(tmp_path):
    path = tmp_path / "gene.fasta"
    path.write_text(FASTA)
    records = AlignIO.read(path, "fasta")
    kinds = [path, str(path), records, list(records), iter(records), Align.read(path, "fasta")]
    kinds += [
        {record.id: convert(record) for record in records} for convert in (lambda r: r, lambda r: r.seq, list)
    ]
    assert {as_alignment(kind).fasta() for kind in kinds} == {FASTA}


def test_our_alignment_is_kept_or_read_again():
    alignment = as_alignment({"a": "ACU"})
    assert as_alignment(alignment) is alignment
    again = as_alignment(alignment, read_as="protein")
    assert (again.rows, again.kinds, again.digest) == (("ACU",), ("protein",), alignment.digest)


def test_every_kind_of_tree_gives_the_same_tree(tmp_path):
    path = tmp_path / "(my) tree.nwk"
    path.write_text(NEWICK)
    theirs = Phylo.read(path, "newick")
    kinds = [path, str(path), NEWICK, NEWICK[:-1], theirs, theirs.root, as_tree(NEWICK)]
    assert {as_tree(kind).newick(labels=True) for kind in kinds} == {"((a#1:1,b:2)95:3,(c#2,d#2)#2,e{x});"}


def test_a_deep_biopython_tree_needs_no_recursion():
    clade = Clade(name="t0")
    for tip in range(1, 5000):
        clade = Clade(clades=[clade, Clade(name=f"t{tip}")])
    assert len(as_tree(clade).tips) == 5000


def test_a_name_that_biopython_lost_is_refused():
    with pytest.raises(InputError, match="read_tree"):
        as_tree(Clade(clades=[Clade(name="a"), Clade(name="#1")]))


@pytest.mark.parametrize("convert", [as_alignment, as_tree])
@pytest.mark.parametrize("value", [None, 3, ["ATG"], {"a": None}, b"ATG", io.StringIO(FASTA), "absent.txt"])
def test_other_values_are_refused(convert, value):
    with pytest.raises(InputError):
        convert(value)


def test_the_quotes_that_biopython_leaves_on_a_nexus_name_are_dropped():
    tree = Phylo.read(io.StringIO("#NEXUS\nbegin trees; tree t = (('Bos taurus',b),c); end;"), "nexus")
    assert as_tree(tree).tip_names == ("Bos taurus", "b", "c")
