"""Reference values are from codeml 4.9j, run on the same control files."""

import re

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
    assert f"data set 2: sequence {CODONS.names[2]!r} (line 13)" in fits[1].message
    assert (fits[2].name, round(fits[2].lnL, 2)) == ("in.3", -906.02)
    assert "The file has 4 data sets, of which only the first ndata are read." in fits[2].notes


def test_cleandata_drops_the_same_sites_from_codon_and_protein_sequences(control, tmp_path):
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
        ("model = 2; NSsites = 3", "NSsites = 3 is not implemented with model = 2"),
        ("alpha = 0.5; rho = 0.7", "rho = 0.7 is not"),
        ("alpha = 0.5; fix_rho = 0", "fix_rho = 0 is not"),
        ("alpha = 0.5; ncatG = 1", "ncatG = 1 is not"),
        ("alpha = 0.5; NSsites = 1", "alpha = 0.5 is not implemented with M1a"),
        ("CodonFreq = 2; estFreq = 1", "estFreq = 1 is not"),
        ("NSsites = 8; fix_omega = 1; omega = 0.5", "omega = 0.5 cannot be fixed under M8"),
        ("kappa = 2 3", "Give one number"),
        ("//; model = 1", "model follows //"),
        ("seqtype = 3", "by default, aaRatefile = jones.dat cannot be found"),
        ("NSsites = 7; fix_omega = 1", "fix_omega = 1 is not"),
        ("ndata = 3 maintree", "ndata = 3 maintree is not"),
        ("ndata = 3", "1 PHYLIP header"),
        ("fix_kapa = 1", "Did you mean fix_kappa"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(control, settings, message):
    with pytest.raises(jp.InputError, match=message):
        jp.codeml(control(settings))


def test_every_refused_setting_is_reported_at_once(control):
    with pytest.raises(jp.InputError) as refusal:
        jp.codeml(control("clock = 1; CodonFreq = 7; kapa = 2; NSsites = 13; runmode = 2"))
    assert re.findall(r"line \d+: '?(\w+)", str(refusal.value)) == [
        "clock",
        "CodonFreq",
        "kapa",
        "NSsites",
        "runmode",
    ]


def test_settings_that_change_nothing_under_the_others_are_let_through(control):
    inert = "rho = 0.5; fix_rho = 0; Mgene = 3; Malpha = 1; ncatG = 1; RateAncestor = 1; ndata = 0"
    (fit,) = jp.codeml(control(f"CodonFreq = 2 F3x4; {inert}; // end; Some notes"))
    assert (fit.lnL, "ancestors" in fit.notes[-1]) == (pytest.approx(-906.0174, abs=1e-3), True)


def test_with_no_model_a_site_model_is_codemls_clade_model(control):
    """codeml reaches this optimum from omega = 30, and one 0.19 lower from its usual starts."""
    (fit,) = jp.codeml(control("CodonFreq = 2; NSsites = 2"))
    assert (fit.model, fit.lnL) == ("clade-C", pytest.approx(-897.1586, abs=2e-3))
    (held,) = jp.codeml(control("CodonFreq = 2; model = 3; NSsites = 2; fix_omega = 1"))
    assert held.parameters["omega2_1"] == jp.Estimate(2.1, fixed=True)
    assert held.lnL == pytest.approx(-900.309, abs=5e-3)
    with pytest.raises(jp.InputError, match="Set model = 0 for a site model"):
        jp.codeml(control("NSsites = 2", trees="((1,2),((3,4),5),(6,7));"))


@pytest.mark.parametrize(
    ("settings", "tree", "expected"),
    [
        ("model = 2", "((1 #1.0,2 #01) #0.0,((3,4),5),(6,7));", -905.354),
        ("model = 2", "(((1,2),((3,4),5)) #1,(6,7));", -905.565),
        ("model = 1", "(((1,2),((3,4),5)),(6,7));", -896.370),
        ("NSsites = 3; model = 0; ncatG = 3", LABELLED, -899.985),
        ("NSsites = 7 7", LABELLED, -902.510),
    ],
)
def test_labels_roots_and_classes_mean_what_they_do_to_codeml(control, settings, tree, expected):
    (fit,) = jp.codeml(control(f"CodonFreq = 2; {settings}", trees=tree))
    assert (fit.status in ("converged", "boundary"), fit.lnL) == (True, pytest.approx(expected, abs=2e-3))


def starting(rows, *starts):
    return [
        *(start + row[len(start) :] for start, row in zip(starts, rows, strict=False)),
        *rows[len(starts) :],
    ]


@pytest.mark.parametrize(
    ("settings", "rows", "expected"),
    [
        ("seqtype = 2", starting(CODONS.translate().rows, "X-*", "?"), -630.116),
        ("seqtype = 2; cleandata = 1", starting(CODONS.translate().rows, "X-*", "?"), -615.593),
        ("seqtype = 3; model = 2", starting(CODONS.rows, "RAYGCN---", "AAAAAAAAATGA"), -666.002),
        ("seqtype = 3; model = 2; cleandata = 1", starting(CODONS.rows, "RAYGCN---"), -632.667),
        ("seqtype = 2; model = 0", CODONS.translate().rows, -696.704),
        ("seqtype = 2; model = 1", CODONS.translate().rows, -678.726),
        ("seqtype = 2; model = 6; fix_kappa = 1", CODONS.translate().rows, -653.823),
    ],
)
def test_on_proteins_a_stop_is_missing_in_its_own_sequence(control, settings, rows, expected):
    (fit,) = jp.codeml(control(f"aaRatefile = lg.dat; {settings}", [rows]))
    assert fit.lnL == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("settings", "rows", "tree", "message"),
    [
        ("seqtype = 3; model = 0", starting(CODONS.rows, "TGA"), LABELLED, "Write each stop as ---"),
        ("model = 2", CODONS.rows, LABELLED.replace("#1", "#1.5"), "labels are whole numbers"),
        ("model = 2", CODONS.rows, LABELLED.replace(" #1", ""), r"Label it #1 in the tree\.$"),
        ("fix_blength = 2", CODONS.rows, LABELLED, "fix_blength = 2 needs a length"),
        ("model = 0", CODONS.translate().rows, LABELLED, "set seqtype = 2"),
        ("seqtype = 3; model = 5", starting(CODONS.rows, "---"), LABELLED, "Set cleandata = 1"),
        ("model = 0", [*CODONS.rows[:6], "{AG}" + CODONS.rows[6][1:]], LABELLED, "no sets of states"),
    ],
)
def test_data_that_codeml_would_misread_are_refused_in_its_terms(control, settings, rows, tree, message):
    with pytest.raises(jp.InputError, match=message) as refusal:
        jp.codeml(control(settings, [rows], tree))
    assert not re.search("--[a-z]", str(refusal.value))


def test_partitions_held_values_and_numbered_sequences_are_refused(control, tmp_path):
    path, rows = control(""), tmp_path / "in.phy"
    text = rows.read_text()
    rows.write_text(text.replace("390\n", "390 G\nG 2 100 30\n", 1))
    with pytest.raises(jp.InputError, match="option G"):
        jp.codeml(path)
    rows.write_text(text.replace(CODONS.names[0], "2").replace(CODONS.names[1], "1"))
    with pytest.raises(jp.InputError, match="sequence number 2"):
        jp.codeml(path)
    (tmp_path / "in.codeml").write_text("-1 0.1 0.1")
    with pytest.raises(jp.InputError, match="fix every parameter"):
        jp.codeml(path)


def test_every_tree_of_a_nexus_file_is_used(control):
    trees = f"#NEXUS\nbegin trees;\ntree a = {LABELLED}\ntree b = ((1,3),((2,4),5),(6,7));\nend;"
    assert [fit.name for fit in jp.codeml(control("", trees=trees))] == ["in.tree1", "in.tree2"]
