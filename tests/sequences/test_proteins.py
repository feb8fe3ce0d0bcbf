from functools import partial

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline
from simulated import simulate_alignments

import jaxphylo as jp
from jaxphylo.inference.lbfgs import Optimum
from jaxphylo.sequences.from_proteins import omega_scan
from jaxphylo.sequences.options import Options
from jaxphylo.simulation.trees import random_tree

TREE = random_tree(8, 4, seed=1)


def simulated(sites, omega=0.3, scale=1, seed=0, **options):
    fix = {"omega": omega, "kappa": 2} | ({"alpha": 0.5} if options else {})
    tree = TREE.with_lengths(TREE.lengths * scale)
    return simulate_alignments(tree, sites, Options(fix=fix, seed=seed, **options))[0]


def test_proteins_from_m0_give_omega():
    codons = simulated(6000)
    result = jp.fit(codons.translate(), TREE)
    omega = result.parameters["omega"]
    assert (result.status, result.freqs) == ("converged", "equal")
    assert 0.1 < omega.low < 0.3 < omega.high < 1
    assert jp.fit(codons, TREE, "M5", se="none").lnL == pytest.approx(result.lnL, abs=1e-3)


def test_a_second_peak_of_omega_is_found_beyond_a_deep_valley(published):
    """Thirty copies of real sites make the dip between ω = 0.17 and ω = 0 thirty times as deep."""
    folder = published / "codon" / "batch-gwidecodeml12"
    proteins = jp.read_alignment(folder / "genes" / "YBL102W.fna").translate()
    copies = {
        name: row.replace("*", "-") * 30 for name, row in zip(proteins.names, proteins.rows, strict=True)
    }
    fit = partial(jp.fit, copies, folder / "spp_unrooted_tree.nwk", se="none")
    assert fit().lnL > fit(fix={"omega": 0.17}).lnL + 100


def test_the_scan_interpolates_as_scipy_does():
    places, values, slopes = np.sort(np.random.default_rng(0).normal(size=(3, 4)))
    grid = [Optimum([x], y, [s], 0, 1, False) for x, y, s in zip(places, values, slopes, strict=True)]
    logs = np.linspace(-3, 3, 25)
    expected = CubicHermiteSpline(places, values, slopes)(logs.clip(places[0], places[-1]))
    assert omega_scan._interpolated(grid[::-1], 0, logs) == pytest.approx(expected)


def test_rate_variation_is_caught():
    result = jp.fit(simulated(500, gamma=4), TREE, "M5")
    assert result.status == "undetermined"
    assert "rates vary" in result.message


def test_real_proteins_get_a_remedy_in_place_of_a_number():
    result = jp.fit(*jp.example("globin"), "M5")
    omega = result.parameters["omega"]
    assert (result.status, omega.low, omega.high) == ("undetermined", 0, np.inf)
    assert "--donors" in repr(result)
    assert f"{omega.estimate:.4g}" not in repr(result) + result._repr_html_()


def test_a_mixed_fit_shows_its_codon_sequences_alone():
    codons = simulated(500)
    result = jp.fit(codons.translate(rows=codons.names[3:]), TREE)
    alone = jp.fit(codons.select(range(3)), TREE).parameters["omega"]
    assert result.codon_rows_omega.estimate == pytest.approx(alone.estimate, rel=1e-3)
    assert abs(result.parameters["omega"].estimate - 0.3) < 3 * result.parameters["omega"].se


def test_proteins_that_contradict_the_codon_sequences_widen_the_interval():
    # The codon sequences have their own 300 sites, at twenty times the ω of the proteins' 2,500.
    codons, others = simulated(300, omega=1), simulated(2500, omega=0.05, scale=8, seed=1)
    rows = [row + "???" * 2500 for row in codons.rows[:3]] + [
        "?" * 300 + row for row in others.translate().rows[3:]
    ]
    result = jp.fit(dict(zip(codons.names, rows, strict=True)), TREE)
    omega, alone = result.parameters["omega"], result.codon_rows_omega
    assert not alone.low < omega.estimate < alone.high
    assert omega.low <= min(alone.low, omega.estimate) and max(alone.high, omega.estimate) <= omega.high


@pytest.fixture(scope="module")
def donors():
    genes = [simulated(400, 0.1, scale, seed) for seed, scale in enumerate([0.7, 0.85, 1, 1.2, 1.4], start=1)]
    return [gene.select(np.delete(np.arange(8), lacking)) for lacking, gene in enumerate(genes)]


def test_donors_that_each_lack_a_species_give_omega(donors):
    # At the same dS, ω = 0.6 makes twice as many substitutions as the donors' 0.1.
    result = jp.fit(simulated(400, omega=0.6, scale=2).translate(), TREE, donors=donors)
    omega = result.parameters["omega"]
    assert (result.status, omega.estimate) == ("converged", pytest.approx(0.6, rel=0.2))
    # Student's t on four degrees of freedom, and the donors' true scatter.
    assert np.log(omega.high / omega.estimate) == pytest.approx(2.776 * 0.273 * np.sqrt(1.2), rel=0.3)


def test_too_few_donors_and_a_species_that_none_has(donors):
    proteins = simulated(50).translate()
    with pytest.raises(jp.InputError, match="at least 2"):
        jp.fit(proteins, TREE, donors=donors[:1])
    with pytest.raises(jp.InputError, match=f"no donor has {donors[0].names[-1]}"):
        jp.fit(proteins, TREE, donors=[gene.select(range(6)) for gene in donors])


def test_real_proteins_do_not_narrow_what_a_codon_fragment_tells():
    codons, tree = jp.example("globin")
    rows = dict(zip(codons.names, codons.translate().rows, strict=True))
    whole = dict(zip(codons.names, codons.rows, strict=True))
    omega = jp.fit(rows | {"human": whole["human"], "rat": whole["rat"][:30] + "-" * 825}, tree).parameters[
        "omega"
    ]
    assert omega.low < 0.166 < omega.high


def test_an_undetermined_omega_leaves_only_dn_in_the_tables():
    assert set(jp.fit(*jp.example("globin"), "M5").branches()) == {"node", "parent", "name", "dN"}


def test_donors_must_be_distinct_overlap_and_have_named_species(donors):
    proteins = simulated(50).translate()
    with pytest.raises(jp.InputError, match="at least 2"):
        jp.fit(proteins, TREE, donors=[donors[0], donors[0].select(range(7))])
    with pytest.raises(jp.InputError, match="no donor has both"):
        jp.fit(proteins, TREE, donors=[simulated(400, seed=k).select(range(k, k + 4)) for k in (0, 4)])
    with pytest.raises(jp.InputError, match="sequence numbers"):
        jp.fit(proteins, TREE.with_tip_names("12345678"), donors=donors)
