"""The simulated alignments of the checks on proteins and trees."""

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences.evolve import evolve_alignment
from jaxphylo.sequences.options import Options


def simulated_gene(tree: Tree, sites: int, options: Options) -> Alignment:
    (random,) = np.random.default_rng(options.seed).spawn(1)
    return run(evolve_alignment(tree, sites, options, random)).tips
