"""The one route through a fit: the search for the optimum, the evidence on ω, and the conclusion."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.inference.optimise import Vector
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.dataset import Dataset, prepare
from jaxphylo.sequences.fitting.conclusion import Solution, conclude
from jaxphylo.sequences.fitting.mixture_search import compile_search, not_below, search_nested
from jaxphylo.sequences.fitting.search import Search, search
from jaxphylo.sequences.foreground import NoContrast
from jaxphylo.sequences.from_proteins.donors import Donors
from jaxphylo.sequences.from_proteins.evidence import Evidence, codon_sequences, lacks_codons
from jaxphylo.sequences.from_proteins.model_check import check_model
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Borrowed, Problem, pose
from jaxphylo.sequences.result import FitResult

# The tolerance of a fit that is only another's start, and the range of its ω.
ROUGH, STARTING_OMEGAS = 0.01, (0.02, 20.0)


class GeneFits:
    """Fits of one gene. A model in which ω varies starts from a simpler one's optimum, which is kept.

    With `leeway`, the gene's dS may differ from its donors' as much as theirs do among themselves.
    """

    def __init__(
        self,
        alignment: Alignment,
        tree: Tree,
        donors: Donors | None = None,
        cores: int = 1,
        leeway: bool = False,
        in_large_batch: bool = False,
    ) -> None:
        self.alignment, self.tree, self.donors, self.cores = alignment, tree, donors, cores
        self._fitted_tree = donors.tree_for(alignment) if donors else tree
        self._borrowed = Borrowed(donors.frequencies, donors.leeway if leeway else 0.0) if donors else None
        self._in_large_batch = in_large_batch
        self._loose_tolerance: float | None = None
        self._simpler: dict[str, Search] = {}
        self._codons_alone: dict[tuple[str, str], FitResult | None] = {}

    def for_replicate(self, alignment: Alignment, tree: Tree) -> "GeneFits":
        """Return the same for a simulated alignment, on a matched tree that has any fixed lengths."""
        other = GeneFits(alignment, tree)
        other._borrowed = self._borrowed
        return other

    def on(self, alignment: Alignment, loose_tolerance: float | None = None) -> "GeneFits":
        """Return the same for another alignment of these sequences, with nothing fitted yet."""
        other = copy(self)
        other.alignment, other._loose_tolerance = alignment, loose_tolerance
        other._simpler, other._codons_alone = {}, {}
        return other

    def fit(self, options: Options, near: Vector | None = None) -> Plan[Solution]:
        """Fit one model. `near` is an earlier fit's point, whose parameters start with the tree's lengths."""
        return (yield from self.fit_all([options], near))[0]

    def fit_all(self, models: Sequence[Options], near: Vector | None = None) -> Plan[list[Solution]]:
        """Fit several models. Each is searched together with its null, which is fitted only once."""
        chains = {options.name: [options] for options in models}
        for options in models:
            omega = options.substitution.omega
            # With a parameter of ω fixed by the user, the usual null may not be nested in the model.
            if omega and omega.null and not any(map(options.substitution.is_of_omega, options.fixed)):
                null = replace(options.under(omega.null), se="none")
                chains[options.name] = chains.pop(null.name, [null]) + chains[options.name]
        if varying := next((each for each in models if each.substitution.omega_varies), None):
            yield from self.simpler(varying)
        searched = yield from together(self.search(chain, near=near) for chain in chains.values())
        found = {each.problem.options.name: each for chain in searched for each in chain}

        def finished(searched: Search) -> Plan[Solution]:
            evidence = yield from self.evidence(searched)
            return (yield from conclude(searched, evidence, self.alignment, self.tree))

        return (yield from together(finished(found[options.name]) for options in models))

    def pose(self, options: Options, tree: Tree | None = None) -> Problem:
        """Set up a model's optimisation, on the gene's own tree unless another is given."""
        dataset = prepare(self.alignment, tree or self._fitted_tree, options, self.cores)
        return self._pose_on(replace(dataset, in_large_batch=self._in_large_batch), options)

    def _pose_on(self, dataset: Dataset, options: Options) -> Problem:
        return replace(pose(dataset, options, self._borrowed), loose_tolerance=self._loose_tolerance)

    def search(
        self, models: Sequence[Options], tree: Tree | None = None, near: Vector | None = None
    ) -> Plan[list[Search]]:
        """Find the optima of models of one family, each nested in the next."""
        last = self.pose(models[-1], tree)
        if not last.model.omega_varies:
            start = None if near is None else last.start_near(near, last.dataset.tree.lengths)
            return [(yield from search(last, start, scan_omega=(yield from self._from_proteins(last))))]
        compile_search(last)
        problems = [*(self._pose_on(last.dataset, options) for options in models[:-1]), last]
        simpler, below, _ = yield from self.simpler(models[-1])
        found = yield from search_nested(problems, last.start_from(simpler, below.point))
        if simpler.model.has_site_classes == last.model.has_site_classes:  # Then it is nested in these.
            nested = last.start_from(simpler, below.point, lift=0)
            found[0] = yield from not_below(found[0], nested, below.value)
        for index in range(1, len(found)):
            below = found[index - 1].best
            found[index] = yield from not_below(found[index], below.point, below.value)
        return found

    def simpler(self, options: Options) -> Plan[Search]:
        """Fit the model from whose optimum this one starts."""
        assert options.substitution.omega
        one_ratio, name = (yield from self.one_ratio(options)), options.substitution.omega.starts_from
        if name not in self._simpler:
            plain = replace(options.under(name), restarts=0)
            problem = self._pose_on(one_ratio.problem.dataset, plain)
            compile_search(problem)
            start = problem.start_from(one_ratio.problem, one_ratio.best.point)
            (self._simpler[name],) = yield from search_nested([problem], start)
        return self._simpler[name]

    def one_ratio(self, options: Options) -> Plan[Search]:
        """Fit one ω: fully as the null of a branch model, and roughly as the start of a mixture."""
        if "M0" not in self._simpler:
            problem = self.pose(options.under("M0"))
            if options.substitution.has_site_classes:
                found = Search(problem, (yield from _as_start_of_mixture(problem).optimum(tolerance=ROUGH)))
            else:
                from_proteins = not self.donors and lacks_codons(problem.dataset)
                found = yield from search(problem, scan_omega=from_proteins)
            self._simpler["M0"] = found
        return self._simpler["M0"]

    def evidence(self, found: Search) -> Plan[Evidence]:
        """Find what ω rests on, and check the model if that is proteins."""
        problem = found.problem
        if not problem.model.omega_varies and not problem.free_omegas:
            return Evidence(self.donors)
        each_branch = problem.model.omega is not None and problem.model.omega.by_branch == "each"
        is_mixed = not each_branch and codon_sequences(problem.dataset) is not None
        evidence = Evidence(self.donors, (yield from self._from_proteins(problem)), is_mixed)
        if evidence.needs_check and problem.dataset.changes.any():
            evidence = evidence._replace(doubt=(yield from check_model(problem, found.best)))
        with_intervals = problem.options.se != "none" or evidence.needs_intervals
        if is_mixed and (with_intervals or not problem.model.omega_varies):
            evidence = evidence._replace(codons_alone=(yield from self._fit_codons(problem, with_intervals)))
        return evidence

    def _from_proteins(self, problem: Problem) -> Plan[bool]:
        """Tell whether some free ω has nothing but proteins to go on."""
        if self.donors:
            return False
        if not problem.model.omega_varies:
            if not problem.free_omegas:
                return False
            if alone := (yield from self._fit_codons(problem, problem.options.se != "none")):
                return alone.status == "undetermined"
        return lacks_codons(problem.dataset)

    def _fit_codons(self, problem: Problem, with_intervals: bool) -> Plan[FitResult | None]:
        """Fit the same model to a mixed alignment's codon sequences alone."""
        key = (problem.options.name, se := "hessian" if with_intervals else "none")
        if key not in self._codons_alone:
            result = None
            with suppress(NoContrast):
                if codons := codon_sequences(problem.dataset):
                    options = replace(problem.options, se=se, foreground=None)
                    result = (yield from GeneFits(codons, problem.dataset.tree).fit(options)).result
            self._codons_alone[key] = result
        return self._codons_alone[key]


def _as_start_of_mixture(problem: Problem) -> Problem:
    """Narrow ω's range and fix any free rates, since no mixture of ω finds its way back from their extremes.

    Real proteins can send ω to a bound, and free rates would take up the variation that is ω's.
    """
    scales, low, high = (each.copy() for each in problem.settings[1:4])
    scales[problem.model.layout.places("rate_weights", "rate_ratios")] = 0
    index = problem.index(problem.model.omega_entries[0])
    low[index], high[index] = np.clip(np.log(STARTING_OMEGAS), low[index], high[index])
    return replace(problem, optimisation=problem.optimisation.changed(scales=scales, low=low, high=high))
