"""Reference values are from codeml 4.9j, run on the same control files."""

import pytest

import jaxphylo as jp

CODONS, TREE = jp.example("lysozyme")
LABELLED = "((1,2) #1, ((3,4), 5), (6,7));"


def phylip(rows):
    return f"7 {len(rows[0])}\n" + "".join(
        f"{name}  {row}\n" for name, row in zip(CODONS.names, rows, strict=True)
    )


@pytest.fixture
def control(tmp_path):
    def write(settings, rows=(CODONS.rows,), trees=LABELLED):
        (tmp_path / "in.phy").write_text("\n".join(map(phylip, rows)))
        (tmp_path / "in.trees").write_text(trees)
        lines = ["seqfile = in.phy * the rows", "treefile=in.trees", "seqtype = 1", *settings.split(";")]
        (tmp_path / "codeml.ctl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        return tmp_path / "codeml.ctl"

    return write


def test_a_list_of_site_models_is_run_in_order_and_compared(control):
    fits = jp.codeml(control("CodonFreq = 2; NSsites = 2 0 1"))
    assert [(fit.model, round(fit.lnL, 2)) for fit in fits] == [
        ("M2a", -900.0),
        ("M0", -906.02),
        ("M1a", -902.5),
    ]
    assert "M1a against M2a: 2ΔlnL = 5.0" in repr(fits)


def test_every_tree_that_the_header_counts_is_used_and_the_last_omega_is_fixed(control):
    trees = f"7 2\n{LABELLED} / * first */\n((1,2) #1, ((3,4) #1, 5), (6,7));\n((1,2),((3,4),5),(6,7));\n"
    free, held = (jp.codeml(control(f"model = 2; fix_omega = {n}; omega = 1", trees=trees)) for n in (0, 1))
    assert [fit.lnL for fit in free] == pytest.approx([-918.4076, -916.9333], abs=2e-3)
    assert held[0].parameters["omega_1"] == jp.Estimate(1, fixed=True)


def test_ndata_cleandata_and_fixed_lengths(control):
    gapped = ["---" + CODONS.rows[0][3:], CODONS.rows[1][:3] + "ANA" + CODONS.rows[1][6:], *CODONS.rows[2:]]
    trimmed = [row[6:] for row in CODONS.rows]
    lengths = "((1:.03,2:.04):.07,((3:.04,4:.05):.08,5:.02):.04,(6:.04,7:.02):.12);"
    fits = jp.codeml(
        control("ndata = 2; cleandata = 1; fix_blength = 2; CodonFreq = 2", [gapped, trimmed], lengths)
    )
    assert ([fit.name for fit in fits], fits[0].tree_length) == (["in.1", "in.2"], pytest.approx(0.55))
    assert fits[0].lnL == pytest.approx(fits[1].lnL, abs=1e-4)


def test_a_bad_data_set_fails_alone_and_names_its_line_in_the_file(control):
    short = [*CODONS.rows[:2], CODONS.rows[2][:-1], *CODONS.rows[3:]]
    protein = CODONS.translate().rows
    fits = jp.codeml(control("ndata = 3; CodonFreq = 2", [protein, short, CODONS.rows, protein]))
    assert [(fit.name, fit.status) for fit in fits[:2]] == [("in.1", "failed"), ("in.2", "failed")]
    assert f"data set 2: row {CODONS.names[2]!r} (line 13)" in fits[1].message
    assert (fits[2].name, round(fits[2].lnL, 2)) == ("in.3", -906.02)
    assert "Read the first 3 of the file's 4 data sets." in fits[2].notes


def test_cleandata_drops_the_same_sites_from_codon_and_protein_rows(control, tmp_path):
    mixed = CODONS.translate(rows=CODONS.names[-1])
    path, found = control("cleandata = 1; CodonFreq = 2"), []
    for rows in (mixed.rows, [*(f"AAA{row}" for row in mixed.rows[:-1]), f"-{mixed.rows[-1]}"]):
        (tmp_path / "in.phy").write_text(jp.Alignment.from_rows(zip(mixed.names, rows, strict=True)).fasta())
        found.append(jp.codeml(path)[0].lnL)
    assert found[0] == pytest.approx(found[1], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("clock = 1", "line 4: clock = 1 is not implemented"),
        ("NSsites = 0 5", "NSsites = 0 5 is not"),
        ("model = 3; NSsites = 2", "model = 3 with NSsites = 2"),
        ("NSsites = 7; fix_omega = 1", "fix_omega = 1 is not"),
        ("ndata = 3 maintree", "ndata = 3 maintree is not"),
        ("ndata = 3", "1 PHYLIP header"),
        ("fix_kapa = 1", "Did you mean fix_kappa"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(control, settings, message):
    with pytest.raises(jp.InputError, match=message):
        jp.codeml(control(settings))
