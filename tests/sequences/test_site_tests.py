"""FEL and MEME, beside a plain twin and beside HyPhy 2.5.47 (Kosakovsky Pond et al. 2020)."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2, false_discovery_control
from site_twins import site_lnl

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.runtime import backend
from jaxphylo.runtime.scheduler import run
from jaxphylo.runtime.stacks import stacked
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose
from jaxphylo.sequences.selection.site_fits import VariableSites
from jaxphylo.sequences.selection.site_tests import fel, fel_optima, meme, meme_optima

# With a protein and ambiguity. The last three sites need no change.
ROWS = {
    "a": "AAA CTG GCT GGT ATG --- GCT",
    "b": "AGA CTA AAT GGC ATG --- GCN",
    "c": "AAC CTG GCT GAT ATG --- GCT",
    "d": "GAA TTG GCT GGY ATG --- ---",
    "e": "K L A G M - A",
}
MODELS = ["MG94-2H", "GY94+branch"]
# A polytomy, and a root whose two branches are one.
TREE = parse_newick("(((a:0.2,b:0.1)$1:0.1,c:0.3,d:0.15):0.1,e:0.1);")


def tiny(model=MODELS[0], freqs="equal", rows=ROWS, tree=TREE):
    """Pose a model, and return it with its start. Equal frequencies give it repeated eigenvalues."""
    alignment = jp.Alignment.from_rows({name: row.replace(" ", "") for name, row in rows.items()})
    options = Options(model=model, freqs=freqs, fix_branches=True)
    problem = pose(prepare(alignment, tree, options), options)
    return problem, problem.settings.start


def fits_by_site(problem, point, optima):
    """Return the values and the lnL of the null and the alternative at each site."""
    sites = VariableSites.of(problem, point)
    fits = run(optima(sites))
    values = [np.transpose([sites.by_site(column) for column in fit.values.T]) for fit in fits]
    return np.array(values), np.array([sites.by_site(fit.lnl) for fit in fits])


def twins_optimum(problem, point, site, values_at, start):
    """Maximise the twin's lnL over the positive numbers that `values_at` takes."""

    def loss(coordinates):
        return -site_lnl(problem, point, site, *values_at(*np.sinh(coordinates) ** 2))

    bounds = [(-4, 4)] * len(start)
    return -minimize(loss, np.arcsinh(np.sqrt(start)), method="L-BFGS-B", bounds=bounds, tol=1e-4).fun


@pytest.mark.parametrize("model", MODELS)
def test_fel_finds_the_twins_optima(model):
    problem, point = tiny(model)
    _, lnl = fits_by_site(problem, point, fel_optima)
    null = twins_optimum(problem, point, 0, lambda rate, other: (rate, rate, other), [1, 1])
    alternative = twins_optimum(problem, point, 0, lambda *rates: rates, [1, 1, 1])
    assert lnl[:, 0] == pytest.approx([null, alternative], abs=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_meme_finds_the_twins_optima(model):
    problem, point = tiny(model)
    _, lnl = fits_by_site(problem, point, meme_optima)

    def free(alpha, beta, other, below, odds):
        return alpha, beta, other, alpha * below / (1 + below), odds / (1 + odds)

    # One branch changes two bases.
    null = twins_optimum(problem, point, 2, lambda rate, *rest: free(rate, rate, *rest), [2, 0.1, 0.1, 2])
    alternative = twins_optimum(problem, point, 2, free, [0.1, 20, 0.1, 0.1, 0.5])
    assert lnl[:, 2] == pytest.approx([null, alternative], abs=0.02)
    assert alternative > null + 0.2


@pytest.mark.parametrize(("model", "freqs"), list(zip(MODELS, ["f3x4", "f61"], strict=True)))
@pytest.mark.parametrize("optima", [fel_optima, meme_optima])
def test_lnl_is_exact_under_double_changes_and_absent_codons(model, freqs, optima):
    # Single changes must connect each site's codons through codons that occur.
    problem, point = tiny(model, freqs, ROWS | {"b": "AGA CTA CCT GGC ATG --- GCN"})
    values, lnl = fits_by_site(problem, point, optima)
    exact = [[site_lnl(problem, point, site, *fit[site]) for site in range(4)] for fit in values]
    assert lnl[:, :4] == pytest.approx(np.array(exact), abs=0.01)


@pytest.mark.parametrize("test", [fel, meme])
@pytest.mark.parametrize("first", [0, 4])
def test_sites_that_need_no_change_are_not_tested(test, first):
    found = run(test(*tiny(rows={name: "".join(row.split()[first:]) for name, row in ROWS.items()})))
    table = np.array([*found[:3], *found.extra.values()])
    assert table.shape[1] == 7 - first
    assert np.isfinite(table).all()
    assert table[:3, -3:].T.tolist() == [[0, 0, 0]] * 3


def test_the_lysozymes_are_hyphys():
    results = [jp.selection(*jp.example("lysozyme"), test, foreground="all") for test in ("FEL", "MEME")]
    assert [(each.null, each.verdict) for each in results] == [(None, "none found")] * 2
    found, sites = SimpleNamespace(**results[0].sites.columns), [14, 36, 65, 106]
    assert found.statistic[sites] == pytest.approx([2.210, 0.045, 4.979, 6.524], abs=0.03)
    assert found.alpha[sites] == pytest.approx([0, 11.256, 22.545, 17.723], rel=0.05)
    assert found.beta[sites] == pytest.approx([10.215, 8.521, 0, 0], rel=0.05)
    assert found.p == pytest.approx(chi2.sf(found.statistic, 1), abs=0.03)
    assert found.q == pytest.approx(false_discovery_control(found.p)) and len(found.q) == 130

    found, sites = SimpleNamespace(**results[1].sites.columns), [14, 49, 120]
    assert found.statistic[[*sites, 65]] == pytest.approx([2.211, 1.907, 1.545, 0], abs=0.03)
    assert found.p[[*sites, 65]] == pytest.approx([0.162, 0.192, 0.233, 1], abs=0.005)
    assert found.beta[sites] == pytest.approx([10.239, 42.16, 38.831], rel=0.1)
    assert found.proportion[sites] == pytest.approx([1, 0.285, 0.15], abs=0.02)
    assert (found.beta_minus <= found.alpha).all()


def test_an_accelerators_stack_gives_the_same_optima_with_no_call_to_the_host(monkeypatch):
    # Trees of five tips and of six share a program.
    other = parse_newick("((a:0.1,c:0.2):0.1,(b:0.3,f:0.1):0.2,(d:0.1,e:0.1):0.1);")
    genes = [tiny(), tiny(rows=ROWS | {"f": ROWS["a"]}, tree=other)]
    jobs = [next(fel(*gene))[0].job() for gene in genes]
    expected = [job.run(None)[1] for job in jobs]
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    both = jax.tree.map(lambda *leaves: np.stack(leaves), *(job.arguments for job in jobs))
    traced = jax.jit(stacked(1, jobs[0].build, *jobs[0].settings)).trace(both)
    assert traced.lower().compile()(both)[1] == pytest.approx(np.array(expected), abs=1e-3)
    assert not re.search(r"callback|custom_call", traced.lower(lowering_platforms=("cuda",)).as_text())


def test_a_model_without_omega_is_refused():
    with pytest.raises(jp.InputError, match="reversible model of codons"):
        run(fel(*tiny("M6")))
