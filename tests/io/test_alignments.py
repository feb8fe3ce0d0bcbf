import gzip
import hashlib
import random
import subprocess
import sys
from contextlib import suppress

import pytest
from Bio.Align import MultipleSeqAlignment
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from jaxphylo.core.errors import InputError
from jaxphylo.core.matching import match_tree
from jaxphylo.core.observations import encode
from jaxphylo.core.states import codon_space, custom_space
from jaxphylo.io.alignments import read_alignment

NAMES = ("human", "chimp", "rat")
ROWS = ("ATGGCCAAATTT", "ATGGCGAAATTC", "ATG---AGATTT")

NEXUS = """#NEXUS
[a comment; with [another] and Yang's apostrophe]
BEGIN DATA;
  DIMENSIONS NTAX=3 NCHAR=12;
  FORMAT DATATYPE=DNA GAP=-;
MATRIX
  'human' ATGGCC
          AAATTT
  chimp ATGGCGAAATTC [12]
  rat ATG---AGATTT
;
END;
BEGIN TREES;
  TRANSLATE 1 human, 2 chimp, 3 'rat';
  TREE one = [&U] (1:1,2:2,3:3);
END;
"""

FILES = {
    "fasta": ">human\nATGGCC\nAAATTT\n>chimp\nATGGCGAAATTC\n>rat\nATG---AGATTT\n",
    "fasta with comments": "; my gene\n> human\nATG GCC AAA TTT\n>chimp\nATGGCGAAATTC\n;\n>rat\nATG---AGATTT",
    "lower case RNA": ">human\nauggccaaauuu\n>chimp\nauggcgaaauuc\n>rat\naug---agauuu\n",
    "soft-masked": ">human\nATGgccAAATTT\n>chimp\nATGGCGAAAttc\n>rat\nATG---AGATTT\n",
    "dots for gaps": ">human\nATGGCCAAATTT\n>chimp\nATGGCGAAATTC\n>rat\nATG...AGATTT\n",
    "a2m": ">human\nATGGCCcc.AAATTT\n>chimp\nATGGCG...AAATTC\n>rat\nATG---gggAGATTT\n",
    "a2m without dots": ">human\nATGGCCccAAATTT\n>chimp\nATGGCGAAATTC\n>rat\nATG---gggAGATTT\n",
    "phylip": " 3 12\nhuman     ATGGCCAAAT TT\nchimp     ATGGCGAAAT TC\nrat       ATG---AGAT TT\n",
    "one space": "3 12\nhuman ATGGCCAAATTT\nchimp ATGGCGAAATTC\nrat ATG---AGATTT\n",
    "tab": "3\t12\nhuman\tATGGCCAAATTT\nchimp\tATGGCGAAATTC\nrat\tATG---AGATTT\n",
    "interleaved": "3 12\nhuman ATGGCC\nchimp ATGGCG\nrat ATG---\n\nAAATTT\nAAATTC\nAGATTT\n",
    "names again": "3 12\nhuman ATGGCC\nchimp ATGGCG\nrat ATG---\nhuman AAATTT\nchimp AAATTC\nrat AGATTT\n",
    "paml I": "3 12 I\nhuman\nchimp\nrat\n1\nATG GCC\n... ..G\n... ---\n7\nAAA TTT\n... ..C\n.G. ...\n",
    "paml GC": "3 12 GC\nhuman\nATGGCC 6\nAAATTT 12\nchimp\nATGGCG 6\nAAATTC 12\nrat\nATG--- 6\nAGATTT 12\n",
    "paml G marks": "3 12 G\nG 2\n12\n21\nhuman  ATGGCCAAATTT\nchimp  ATGGCGAAATTC\nrat  ATG---AGATTT\n",
    "paml G lengths": "3 12 G\nG 2 1 3\nhuman  ATGGCCAAATTT\nchimp  ATGGCGAAATTC\nrat  ATG---AGATTT\n",
    "paml notes": "3 12\nhuman  ATGGCCAAATTT\nchimp  .....G.....C\nrat  ...---.G....\n\nIn 1987\n(1,2,3);\n",
    "paml spare stop": "3 12\nhuman  ATGGCCAAATTT\nchimp  ATGGCGAAATTC\nrat  ATG---AGATTTTAG\n",
    "paml stops": "3 12\nhuman  ATGGCCAAATTTTAA\nchimp  ATGGCGAAATTCTGA\nrat  ATG---AGATTTTAG\n",
    "paml spare sequence": "3 12\nhuman  ATGGCCAAATTT\nchimp  ATGGCGAAATTC\nrat  ATG---AGATTT\n"
    "cow  ATGGCGAAATTC\n//",
    "paml spare sites": "3 12 GC\nhuman  ATGGCCAAATTTA\nchimp  ATGGCGAAATTCC\nrat  ATG---AGATTTG\n",
    "paml remarks": "3 12\nhuman  ATGGCCAAATTT [ours]\nchimp  ATGGCGAAATTC // theirs\nrat  ATG---AGATTT\n",
    "paml marks": "3 12\n>\nhuman\nATGGCCAAATTT\n>chimp\nATGGCGAAATTC\n> rat\nATG---AGATTT\n",
    "paml patterns": "3 15 P\nhuman  ATGGCCCCCAAATTT\nchimp  ...GCG......TTC\n"
    "rat  ...---...AGA...\n1 1 0\n1 1\n",
    "msf": "PileUp\n\n MSF: 12  Type: N  Check: 1  ..\n\n Name: human Len: 12\n Name: chimp Len: 12\n"
    " Name: rat Len: 12\n\n//\n\n    1    6\nhuman ATG GCC\nchimp ATG GCG\nrat ATG ..~\n\n"
    "    7    12\nhuman AAATTT\nchimp AAATTC\nrat AGATTT\n",
    "colabfold": "#12\t1\n>human\nATGGCCAAATTT\n>human\nATGGCCAAATTT\n>chimp\nATGGCGccAAATTC\n"
    ">rat\nATG---AGATTT\n\0",
    "hh-suite": ">ss_pred\nCCHHHHHHEECC\n>ss_conf\n998877665544\n>human\nATGGCCAAATTT\n"
    ">chimp\nATGGCGccAAATTC\n>rat\nATG---AGATTT\n",
    "nexus": NEXUS,
    "nexus interleaved": "#nexus\nbegin data; dimensions ntax=3 nchar=12; format interleave"
    " matchchar=. gap=_; matrix\nhuman ATGGCC\nchimp .....G\nrat ...___\n\n"
    "human AAATTT\nchimp .....C\nrat .G....;\nend;\n",
    "nexus without labels": "#NEXUS\nBEGIN TAXA; TAXLABELS human chimp rat; END; BEGIN CHARACTERS;\n"
    "DIMENSIONS NCHAR = 12; FORMAT NOLABELS; MATRIX\nATGGCCAAATTT\nATGGCGAAATTC\nATG---AGATTT; END;\n",
    "clustal": "CLUSTAL W (1.83)\n\nhuman  ATGGCC 6\nchimp  ATGGCG 6\nrat    ATG--- 3\n       ***\n\n"
    "human  AAATTT 12\nchimp  AAATTC 12\nrat    AGATTT 9\n       * ***\n",
    "stockholm with tabs": "#\tSTOCKHOLM\t1.0\nhuman\tATGGCCAAATTT\nchimp\tATGGCGAAATTC\nrat\tATG---AGATTT",
    "stockholm": "# STOCKHOLM 1.0\n#=GF ID x\nhuman ATGGCCAAATTT\nchimp ATGgcgAAATTC\nrat ATG...AGATTT\n"
    "#=GC RF xxx...xxxxxx\n//\n",
}

SAVED_AS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "CRLF and BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="gene.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_alignment(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_rows_however_it_was_saved(read, kind):
    for save in SAVED_AS.values():
        alignment = read(save(FILES[kind]))
        assert (alignment.names, alignment.rows) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2 6\nfin whale  ATGGCC\n2.grey seal\nATGGCG\n", ("fin whale", "2.grey seal")),
        ("2 6\nHomo sapieATGGCC\nPan trogloATGGCG\n", ("Homo sapie", "Pan troglo")),
        ("2 6\n1\nATGGCC\n2\nATGGCG\n", ("1", "2")),
        ("2 6\nCAT ATG GCC\nRAT ATG GCG\n", ("CAT", "RAT")),
        (">cow beta globin\nATGGCC\n>cow alpha globin\nATGGCG\n", ("cow beta globin", "cow alpha globin")),
    ],
)
def test_names_are_kept_whole(read, text, names):
    alignment = read(text)
    assert (alignment.names, alignment.rows) == (names, ("ATGGCC", "ATGGCG"))


@pytest.mark.parametrize(
    "text", ["2 4\na\tc T 0 -\nb\tC t 2 1\n", "2 4\na cT0-\nb Ct21\n", ">a\ncT0-\n>b\nCt21\n"]
)
def test_one_character_rotamers_keep_their_case_and_digits(read, text):
    assert read(text).rows == ("L3 G V1 -", "R2 T3 V3 V2")


def test_rotamer_tokens_may_wrap(read):
    assert read(">a\nL3 F2\nA G\n>b\nL - X G\n").rows == ("L3 F2 A G", "L-XG")


def test_a_users_own_tokens_may_differ_in_width(read):
    seen = encode(read(">a\nHelix Coil\nCoil\n>b\nCoil Coil Coil\n"), custom_space(["Helix", "Coil"]))
    assert (seen.symbols, seen.codes.tolist()) == (("?", "Coil", "Helix"), [[2, 1, 1], [1, 1, 1]])


def test_lower_case_is_dropped_only_when_it_must_be_an_insertion(read):
    text = ">a\nMKVLEFGHIklmPQRS\n>b\nMKVLEFGHIklmPQRT\n"
    assert read(text).rows[0] == "MKVLEFGHIKLMPQRS"
    assert "insertions" in read(text).notes[0]
    assert read(text, "gene.a2m").rows[0] == "MKVLEFGHIPQRS"
    assert "left out 5 inserted residues" in read(FILES["a2m"]).notes[0]
    assert read(">a\nnnnATG\n>b\nATGnnn\n").notes == ()
    assert read(">a\nATG...AAA\n>b\nATG...AAG\n").rows[0] == "ATG---AAA"


def test_a_tree_in_the_file_comes_along(read):
    assert read(NEXUS).tree.newick() == "(human:1,chimp:2,rat:3);"
    assert read(FILES["fasta"] + "(human,chimp,rat);\n").tree.tip_names == NAMES


def test_nexus_says_what_its_rows_are(read):
    text = "#NEXUS\nbegin data; dimensions nchar=3; format datatype=%s; matrix a %s; end;"
    assert read(text % ("protein", "ACG")).kinds == ("protein",)
    assert read(text % ("dna", "AC{AG}")).rows == ("ACR",)


@pytest.mark.parametrize("kind", ["phylip", "stockholm"])
def test_further_alignments_are_reported(read, kind):
    assert read(FILES[kind] * 2).notes == ("Read only the first of the file's alignments.",)


@pytest.mark.parametrize(
    ("file", "name"), [("a.fasta.gz", "a"), ("a.2.phy", "a.2"), ("a.aln.fa", "a"), ("a", "a")]
)
def test_the_file_gives_name_and_digest(read, file, name):
    alignment = read(FILES["fasta"], file)
    assert (alignment.name, alignment.digest) == (name, hashlib.sha256(FILES["fasta"].encode()).hexdigest())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "the file is empty"),
        ("name,sequence\na,ATG\n", "does not begin a FASTA"),
        (">a\nATG\n>a\nATG\n", "both named 'a'"),
        (">a\nATGAAA\n>b\n.....G\n", "may mean a gap or"),
        (FILES["fasta"].replace("TTC", "TT"), "sequence 'chimp' has 11 characters"),
        (FILES["phylip"].replace(" TC", " T"), r"sequence 'chimp' \(line 3\) has 11 characters"),
        (FILES["one space"].replace("AAATTT", "AAATT"), r"sequence 'human' \(line 2\) has 11 characters"),
        (FILES["interleaved"].replace("TTC", "TT"), "sequence 'chimp' has 5 characters"),
        (FILES["paml GC"].replace("TTC", "TT"), "sequence 'chimp'"),
        (FILES["phylip"].replace("3 12", "4 12"), "ends after 3 sequences"),
        (FILES["phylip"].replace("3 12", "2 12"), "line 4 holds more data"),
        (FILES["interleaved"].replace("3 12", "3 6"), "more than one way"),
        (FILES["paml I"].replace("3 12", "3 6"), "line 9 holds more data"),
        (FILES["phylip"].replace("chimp", "human"), "both named 'human'"),
        ("2 3\na  A.G\nb  AT-\n", "the first sequence, 'a'"),
        ("2 6\na  ATGGC.\nb  .....G\n", "the first sequence, 'a'"),
        ("2 3 P\na  ATG\nb  ATC\n3 2 1\n", "no reading frame"),
        ("2 3 P\na  ATG\nb  ATG\n0.5 0.25 0.25\n", "option P"),
        ("999999999999 999999999999\na ATG\n", "limits"),
        ("0 0\n", "no data"),
        (NEXUS.replace("TTC", "TT"), "sequence 'chimp' has 11 characters"),
        (NEXUS.replace("chimp A", "rat A"), "both named 'rat'"),
        (NEXUS.replace("NTAX=3", "NTAX=4"), "NTAX"),
        (NEXUS.replace("[12]", "[12"), "comment that opens on line 9"),
        (FILES["clustal"].replace("chimp", "rat"), "the name 'rat'"),
        (FILES["stockholm"].replace("TTC", "TT"), "sequence 'chimp' has 11 characters"),
    ],
)
def test_a_bad_file_is_named_with_the_place(read, text, message):
    with pytest.raises(InputError, match=f"gene.txt: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    "form", ["fasta", "phylip", "phylip-relaxed", "phylip-sequential", "nexus", "clustal", "stockholm"]
)
def test_what_biopython_writes_is_read_back(read, form):
    rng = random.Random(form)
    for letters, molecule in [("ACGT-", "DNA"), ("ARNDCQEGHILKMFPSTWYV-", "protein")] * 5:
        length = rng.choice([30, 50, 55, 100, 1200])
        rows = {
            f"t{'a' * rng.randrange(9)}{row}": "".join(rng.choices(letters, k=length))
            for row in range(rng.randint(2, 6))
        }
        records = [
            SeqRecord(Seq(row), name, "", "", annotations={"molecule_type": molecule})
            for name, row in rows.items()
        ]
        alignment = read(format(MultipleSeqAlignment(records), form))
        assert dict(zip(alignment.names, alignment.rows, strict=True)) == rows


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_gives_a_result_or_an_input_error(read, kind):
    rng = random.Random(kind)
    for _ in range(60):
        text = FILES[kind]
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text) + 1)
            damage = rng.choice(["", *" \n>;.*-?019aZ[]()'=#é²\0"])
            text = text[:start] + damage + text[start + rng.choice([0, 1, 1, 5, 500]) :]
        with suppress(InputError):
            alignment = read(text)
            repr(alignment)
            assert len(encode(alignment, codon_space()).codes) == len(alignment.translate().rows)
            if alignment.tree:
                match_tree(alignment, alignment.tree)


def test_reading_imports_nothing_heavy():
    script = (
        "import sys, jaxphylo.io.convert, jaxphylo.core.observations, jaxphylo.core.matching;"
        "assert not {'jax', 'scipy', 'pandas', 'Bio.SeqIO', 'Bio.Align', 'Bio.Phylo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (">a\nATGGCCAAA\n>b\nATG!CCA!!\n", ("ATGGCCAAA", "ATGNNNNNN")),
        (">a\nMKLE\n>b\nM!LE\n", ("MKLE", "MXLE")),
        (">a\nATGAAACTG\n>b\nM!L\n", ("ATGAAACTG", "MXL")),
        (">a\n(AG)TGGCC\n>b\nATG{CT}CC\n", ("?TGGCC", "ATG?CC")),
        ("2 6\na  AT{AG}GCC\nb  ATGGCC\n", ("AT?GCC", "ATGGCC")),
        ("2 6\na  ...GCC\nb  ATG.CC\n", ("---GCC", "ATG-CC")),
        ("2 3 P\na  MKL\nb  MRL\n2 1 3\n", ("MMKLLL", "MMRLLL")),
        (
            "#NEXUS\nbegin data; dimensions nchar=3; format datatype=protein; matrix a M{KR}L b MKL;",
            ("MXL", "MKL"),
        ),
    ],
)
def test_frameshifts_sets_dots_and_patterns(read, text, rows):
    assert read(text).rows == rows


def test_only_a_search_may_repeat_a_row_and_only_with_the_same_residues(read):
    assert read(">q\nMKLE\n>hit\nMRLE\n>q\nMKLE\n", "hits.a3m").names == ("q", "hit")
    for name, again in (("hits.a3m", "MKLD"), ("hits.fasta", "MKLE")):
        with pytest.raises(InputError, match="both named 'q'"):
            read(f">q\nMKLE\n>hit\nMRLE\n>q\n{again}\n", name)


def test_null_bytes_that_a_crash_left_are_not_taken_for_the_end_of_an_entry(read):
    with pytest.raises(InputError, match="null byte"):
        read(">q\nMKLE\n>hit\nMRLE\n\0\0\0")


def test_a_remark_in_brackets_is_no_site(read):
    with pytest.raises(InputError, match=r"'\('"):
        read(">a\nMKLE(stop)\n>b\nMKLD(stop)\n").translate()
