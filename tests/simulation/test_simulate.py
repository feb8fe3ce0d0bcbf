from collections import Counter
from itertools import product
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import twins
from scipy.linalg import expm
from scipy.stats import chisquare
from simulated import simulate_alignments

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.sequences.options import Options
from jaxphylo.simulation.structures import descendant, equilibrium_protein
from jaxphylo.simulation.trees import birth_death_tree

HKY85 = Path(__file__).parents[2] / "configs" / "hky85.toml"
TREE = parse_newick("((a:0.3,b:0.5):0.2,c:0.4);")


def test_patterns_occur_as_often_as_the_model_says():
    frequencies, sites = np.array([0.1, 0.2, 0.3, 0.4]), 40_000
    options = Options(HKY85, gamma=3, fix={"kappa": 4, "alpha": 0.7})
    (alignment,) = simulate_alignments(TREE, sites, options, frequencies=frequencies)
    seen = Counter(zip(*(row.replace(" ", "") for row in alignment.as_written), strict=True))
    rates = twins.scaled((np.kron(np.eye(2), np.full((2, 2), 3)) + 1) * frequencies, frequencies)
    tips = np.eye(4)[np.array(list(product(range(4), repeat=3))).T]
    by_class = [
        twins.pruned(TREE, [expm(rates * rate * t) for t in TREE.lengths[:-1]], frequencies, tips)
        for rate in twins.gamma_means(0.7, 3)
    ]
    counts = [seen[pattern] for pattern in product("TCAG", repeat=3)]
    assert chisquare(counts, sites * np.exp(by_class).mean(0)).pvalue > 0.001


@pytest.mark.parametrize(("model", "fix"), [("M0", {"omega": 1, "kappa": 2}), ("LG", {})])
def test_the_seed_fixes_replicates_that_differ(model, fix):
    first, again = (simulate_alignments(TREE, 30, Options(model, fix=fix, seed=4), 2) for _ in range(2))
    assert first[0].rows == again[0].rows != first[1].rows


def test_birth_death_trees_are_clocks_with_the_known_shapes():
    random = np.random.default_rng(0)
    trees = [birth_death_tree(12, 0, random) for _ in range(1500)]
    assert all(tree.distances_from(22)[tree.tips] == pytest.approx(1) for tree in trees)
    # Under Yule's process there are n/3 cherries, and k lineages last for a time in proportion to 1/k.
    cherries = [np.count_nonzero(np.bincount(tree.parents[tree.tips]) == 2) for tree in trees]
    assert np.mean(cherries) == pytest.approx(4, abs=0.08)
    spans = np.array([np.diff([*sorted(tree.distances_from(22)[tree.inner]), 1]) for tree in trees])
    scaled = spans * np.arange(2, 13)
    assert (scaled / scaled.sum(1, keepdims=True)).mean(0) == pytest.approx(1 / 11, abs=0.01)
    dying = [birth_death_tree(12, 0.9, random) for _ in range(300)]
    assert np.mean([np.nansum(t.lengths) for t in dying]) < 0.85 * np.mean(
        [np.nansum(t.lengths) for t in trees]
    )


def test_rows_are_masked_and_discarded_without_changing_the_history():
    whole, part = (
        jp.simulate("ROT55", taxa=8, sites=30, seed=2, **shares)[0]
        for shares in ({}, {"mask": 0.25, "discard": 0.5})
    )
    assert (part.complete.rows, part.ancestors.rows) == (whole.alignment.rows, whole.ancestors.rows)
    kinds = Counter(
        "lost" if "?" in row else kind
        for row, kind in zip(part.alignment.rows, part.alignment.kinds, strict=True)
    )
    assert kinds == {"rotamers": 2, "protein": 2, "lost": 4}
    assert jp.simulate(seed=2, replicates=3)[0].alignment.rows == jp.simulate(seed=2)[0].alignment.rows


def test_a_root_may_be_codons_or_a_protein():
    codons = jp.example()[0]
    (exact,), (loose,) = (jp.simulate(root=root, taxa=3) for root in (codons, codons.translate()))
    assert exact.ancestors.rows[0] == codons.rows[0] != loose.ancestors.rows[0]
    assert loose.ancestors.translate().rows[0] == codons.translate().rows[0]


RATES = {"lambda": 0.2, "mu": 0.3, "sigma2": 0.7, "theta": 0.05}


def test_lengths_survivors_and_displacements_of_structures_follow_theory():
    random, t, n = np.random.default_rng(0), 1.5, 60
    parent = equilibrium_protein(n, RATES, random)
    children = [descendant(parent, t, RATES, random) for _ in range(1500)]
    growth, kept = np.exp(-0.1 * t), np.exp(-0.05 * t)
    assert np.mean([len(child) for child, _ in children]) == pytest.approx(
        n * growth + 2 * (1 - growth), rel=0.01
    )
    assert np.mean([(origins >= 0).sum() for _, origins in children]) == pytest.approx(
        n * np.exp(-0.3 * t), rel=0.01
    )
    moves = np.vstack([c.coordinates[o >= 0] - kept * parent.coordinates[o[o >= 0]] for c, o in children])
    assert (moves.mean(), moves.var()) == (
        pytest.approx(0, abs=0.01),
        pytest.approx(7 * (1 - kept**2), rel=0.01),
    )
    assert np.vstack([c.coordinates[o < 0] for c, o in children]).var() == pytest.approx(7, rel=0.02)


@pytest.mark.parametrize("between", [False, True])
def test_the_true_alignment_of_structures_joins_the_atoms_that_stayed_put(between):
    rates = {"lambda": 0.1, "mu": 0.101, "sigma2": 1e-8, "theta": 1e-8}
    root = jp.example_structures()["human_alpha"]
    (made,) = jp.simulate("CS2012", root=root, parameters=rates, taxa=6, insert_between=between)
    rows = dict(
        zip(made.complete.names + made.ancestors.names, made.complete.rows + made.ancestors.rows, strict=True)
    )
    atoms = np.full((len(rows), len(made.complete.rows[0]), 3), np.nan)
    for row, (name, protein) in enumerate((made.structures | made.ancestral_structures).items()):
        assert rows[name].replace("-", "") == protein.sequence
        atoms[row, [letter != "-" for letter in rows[name]]] = protein.coordinates
    assert np.nanstd(atoms, axis=0).max() < 0.01
    steps = np.concatenate(
        [np.linalg.norm(np.diff(p.coordinates, axis=0), axis=1) for p in made.structures.values()]
    )
    assert (steps.max() < 12) == between


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"omga": 1}}, "no such parameter"),
        ({"tree": "(a,b,c);"}, "needs a length"),
        ({"freqs": "f3x4"}, "freqs-from"),
        ({"mask": 0.7, "discard": 0.7}, "proportions"),
        ({"sites": 10**9}, "from 1 to"),
        ({"tree_length": 1, "tree_height": 1}, "not both"),
    ],
)
def test_bad_recipes_are_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.simulate(**options)


def test_the_shortest_paths_from_tryptophan_to_histidine_need_two_silent_changes():
    routes = jp.paths("WLH")
    assert set(routes) == {("TGG", "TTG", "CTG", f"CT{base}", f"CA{base}") for base in "TC"}
    assert list(routes.values()) == [0.5, 0.5]


def test_paths_put_each_rate_at_one_unless_it_cannot_be():
    assert list(jp.paths("FLI", "MG94").values()) == pytest.approx([0.25] * 4)
    codons = jp.models.codons()

    def with_kappa(kappa):
        def rates(params, frequencies):
            single = (codons.differences == 1) * frequencies
            return single * jnp.where(codons.transition, params["k"].sum(), 1), frequencies

        return jp.paths("FLI", jp.RateModel("codons", {"k": kappa}, rates))

    assert with_kappa([5.0, 1]) == pytest.approx(jp.paths("FLI", fix={"kappa": 2}))
    assert with_kappa(jp.Parameter(0.1, 0.01, 0.5)) == pytest.approx(jp.paths("FLI", fix={"kappa": 0.1}))


def test_paths_refuse_what_has_no_route():
    for through, model, message in ((["W", "L"], "M0", "such as WLH"), ("AC", "HKY", "has no amino acids")):
        with pytest.raises(jp.InputError, match=message):
            jp.paths(through, model)
    codons = jp.models.codons()
    without_w = 1 - codons.amino_acids[:, "ARNDCQEGHILKMFPSTWYV".index("W")]
    model = jp.RateModel("codons", {}, lambda params: ((codons.differences == 1) * without_w, without_w / 60))
    with pytest.raises(jp.InputError, match="no route through WL"):
        jp.paths("WL", model)


def test_paths_take_equal_frequencies_from_a_models_name_and_refuse_counted_ones():
    own, equal = (jp.paths("AV", name) for name in ("ROT55", "ROT55+FQ"))
    frequencies = jp.models.find_model("ROT55").rate_model.frequencies
    states = jp.models.find_model("ROT55").space.states
    weights = {route: p * frequencies[states.index(route[1])] for route, p in equal.items()}
    assert own == pytest.approx({route: each / sum(weights.values()) for route, each in weights.items()})
    with pytest.raises(jp.InputError, match="paths has none"):
        jp.paths("WLH", "M0+F")


def test_a_root_is_read_as_the_options_say():
    def root(letters, model, **options):
        (made,) = jp.simulate(model, root={"root": letters}, taxa=2, tree_length=0, **options)
        return made.alignment.rows[0]

    assert (root("GATGCA", "LG"), root("GATGCA", "LG", read_as="protein")) == ("DA", "GATGCA")
    assert root("GATTAAGCA", "M0", mask_stops=True)[:3] == "GAT"
