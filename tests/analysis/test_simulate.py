from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import twins
from scipy.linalg import expm
from scipy.stats import chisquare

from jaxphylo.analysis.options import Options
from jaxphylo.analysis.simulate import simulate_alignments
from jaxphylo.io.trees import parse_newick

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
