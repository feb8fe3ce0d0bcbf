"""HyPhy's tests and the clade models in `selection`.

Reference values are from HyPhy 2.5.47 and codeml 4.9j, on the bundled lysozymes.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2, false_discovery_control

import jaxphylo as jp
from jaxphylo.core.matching import match_tree
from jaxphylo.inference.hypotheses import Reference
from jaxphylo.report.plots.figure import png
from jaxphylo.sequences.foreground import species_branches

CODONS, TREE = jp.example("lysozyme")
TREE = replace(TREE, labels=())
