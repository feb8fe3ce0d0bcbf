"""The real alignments in ../shared/data/codon, each with its tree and genetic code."""

from pathlib import Path
from typing import NamedTuple

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.io.alignments import read_alignment
from jaxphylo.io.trees import read_tree

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "codon"
PRIMATE_TREE = DATA / "batch-primates331" / "Ensembl78__9primates__with_taxon_id__unrooted.tre"
YEAST_TREE = DATA / "batch-gwidecodeml12" / "spp_unrooted_tree.nwk"


class Gene(NamedTuple):
    """`tree` is None where it is inside the alignment's file."""

    path: Path
    tree: Path | None
    code: int = 1
    mask_stops: bool = False

    def read(self) -> tuple[Alignment, Tree]:
        alignment = read_alignment(self.path)
        return alignment, read_tree(self.tree) if self.tree else alignment.tree

    @property
    def label(self) -> str:
        return f"{self.path.relative_to(DATA).parts[0]}/{self.path.name[:24]}"


def _gene(path: str, tree: str | None = None, code: int = 1, mask_stops: bool = False) -> Gene:
    return Gene(DATA / path, (DATA / path).with_name(tree) if tree else None, code, mask_stops)


SINGLE_GENES = [
    _gene("paml/abglobin.nuc", "abglobin.trees"),
    _gene("paml/CladeModelCD/ECP_EDN_15.nuc", "tree.txt"),
    _gene("paml/HIVNSsites/HIVenvSweden.txt", "HIVenvSweden.trees"),
    _gene("paml/lysin/lysin.nuc", "lysin.trees"),
    _gene("paml/lysozyme/lysozymeLarge.nuc", "lysozymeLarge.trees"),
    _gene("paml/lysozyme/lysozymeSmall.nuc", "lysozymeSmall.trees"),
    _gene("paml/mtCDNA/mtCDNApri.nuc", "mtCDNApri.trees", code=2),
    _gene("paml/mtCDNA/mtCDNAmam.nuc", "mtCDNAmam.trees", code=2),
    _gene("paml/MHC.Swanson2002MBE/bigmhc.phy", "bigmhc.trees"),
    _gene("paml-tutorial/Mx_aln.phy", "Mx_unroot.tree"),
    _gene("cogent3/brca1.fasta", "murphy.tree"),
    _gene("cogent3/primate_brca1.fasta", "primate_brca1.tree"),
    _gene("csubst/PEPC.alignment.fa", "PEPC.tree.nwk"),
    _gene("ete3/ECP_EDN_15.fasta", "ECP_EDN_15.nw"),
    _gene("fastcodeml/ENSGT00390000016702.Primates.01.phy", "ENSGT00390000016702.Primates.01.002.nwk"),
    _gene("godon/EMGT00050000000025.Drosophila.001.fst", "EMGT00050000000025.Drosophila.001.nwk"),
    _gene("hyphy/adh.nex"),
    _gene("hyphy/bglobin.nex"),
    _gene("hyphy/camelid.nex"),
    _gene("hyphy/CD2.nex"),
    _gene("hyphy/COXI.nex", code=2),
    _gene("hyphy/HIV_RT.nex"),
    _gene("hyphy/IAV-human-H1N1-HA.nex"),
    _gene("hyphy/InfluenzaA.nex"),
    _gene("hyphy/rbcL.nex"),
    _gene("hyphy/SARS-CoV-2-spike.nex"),
]
# The same genes again, in another format, under another aligner or as proteins.
OTHER_FORMS = [
    _gene("paml/abglobin.aa", "abglobin.trees"),
    _gene("paml/stewart.aa", "stewart.trees"),
    _gene("paml/lysin/lysinYangSwanson2002.nuc", "lysin.trees"),
    _gene("paml/lysozyme/lysozymeSmall.txt", "lysozymeSmall.trees"),
    _gene("paml/mtCDNA/mtCDNApri.aa", "mtCDNApri.trees", code=2),
    _gene("paml-tutorial/data1_nuc_mafft_aln.fasta", "Mx_root.tree"),
    _gene("paml-tutorial/data1_prot_mafft_aln.fasta", "Mx_root.tree"),
    _gene("godon/EMGT00050000000025.Drosophila.001.phy", "EMGT00050000000025.Drosophila.001.nwk"),
]
PRIMATES = [Gene(path, PRIMATE_TREE) for path in sorted(DATA.glob("batch-primates331/genes/*"))]
YEASTS = [Gene(path, YEAST_TREE) for path in sorted(DATA.glob("batch-gwidecodeml12/genes/*"))]
