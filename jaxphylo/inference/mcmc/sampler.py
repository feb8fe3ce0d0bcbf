"""Markov chains that tune themselves, and run until they converge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxphylo.inference.mcmc.density import Density, State
from jaxphylo.inference.mcmc.hmc import DRAWS_PER_JOB, TRAJECTORY_LENGTH, Statistics, Tuning, sampling_program
from jaxphylo.inference.mcmc.modes import Mode, mixture_of, overdispersed_points, refit
from jaxphylo.inference.mcmc.summary import LARGEST_R_HAT, Chains, Draws, effective_size, r_hat, thin
from jaxphylo.runtime.compiled import working_clock
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.runtime.scheduler import compile_ahead

# A run stops after this many evaluations for each effective draw asked for. Easy ones need about four.
PATIENCE = 200
# A run with fewer effective draws than this for each draw is tuned again, from its own draws.
POOR_EFFICIENCY = 0.12
MOST_RETUNINGS = 2
# Where independence proposals are accepted this often, they yield far more for their cost than trajectories,
# and only one draw in so many has a trajectory.
GOOD_ACCEPTANCE, SPARSE_PERIOD = 0.25, 8
ADAPTATION = 0.15

# From the points of all chains to the draws of each quantity that must converge.
Monitored = Callable[[Float[np.ndarray, "chains draws size"]], Iterable[Draws]]


def sample_posterior(
    density: Density,
    modes: list[Mode],
    *,
    chains: int = 4,
    ess: int = 400,
    seed: int = 0,
    monitored: Monitored | None = None,
) -> Plan[Chains]:
    """Sample a Euclidean density, starting about its modes.

    The chains run until each `monitored` quantity, by default each free coordinate, has an effective size of
    `ess` and an R-hat under 1.01, or until they give up. The result's `converged` says which.
    """
    sampler = Sampler(density, modes, chains, np.random.default_rng(seed))
    # A covariance in many dimensions takes more draws to learn.
    yield from sampler.warm_up(windows=(1, 2, 4) if density.free.sum() > 20 else (1, 2))
    monitored = monitored or (lambda points: np.moveaxis(points, -1, 0)[density.free])
    return (yield from sampler.sample(monitored, ess))


def compile_sampler(density: Density) -> None:
    """Start to compile the program that will sample this density."""
    dimensions = len(density.scales)
    point = np.zeros(dimensions + density.geometry.has_rotation)
    mixture = mixture_of(density, [Mode(point, np.eye(density.free.sum()), 0.0)])
    state = State(point, np.zeros(()), np.zeros(dimensions))
    tuning = Tuning(mixture, np.array(1), np.zeros(()), np.zeros(()))
    compile_ahead(_sampling_job(density, state, tuning, np.zeros(2, np.uint32)))


def _sampling_job(density: Density, state: State, tuning: Tuning, seed: UInt32[np.ndarray, "2"]) -> Job:
    return Job(
        sampling_program, (density.function,), (density.data, state, tuning, seed), density.working_bytes
    )


@dataclass(eq=False)
class Sampler:
    """Chains on a density with known modes. Call `warm_up`, and then `sample`."""

    density: Density
    modes: list[Mode]
    chains: int
    random: np.random.Generator
    # The kept draws, with the leading axes chains × draws.
    draws: State[np.ndarray] = field(init=False)
    statistics: Statistics[np.ndarray] = field(init=False)
    _states: list[State[np.ndarray]] = field(init=False)
    _step_size: float = TRAJECTORY_LENGTH / 2
    _period: int = 1
    _evaluations: int = 0
    _kept_since: float = 0.0

    def warm_up(self, windows: Iterable[int] = (1,)) -> Plan[None]:
        """Start the chains in different modes, and tune the proposals after each window of so many jobs."""
        compile_sampler(self.density)
        chosen = np.arange(self.chains) % len(self.modes)
        starts = overdispersed_points(self.density, self.modes, chosen, self.random)
        centres = [self.modes[index].centre for index in chosen]
        found, _ = yield from self.density.evaluate(np.vstack([starts, centres]))
        # A chain that starts this far down would never move, so it starts at its mode's centre.
        usable = found.value[: self.chains] > found.value[self.chains :] - max(
            100, 4 * self.density.free.sum()
        )
        self._states = [
            _select(found, chain if usable[chain] else self.chains + chain) for chain in range(self.chains)
        ]
        for jobs in windows:
            yield from self._advance(jobs, keep=False, adaptation=ADAPTATION)
            self._retune(skip=4)
        self._period = SPARSE_PERIOD if self.statistics.independence_accepted.mean() > GOOD_ACCEPTANCE else 1

    def sample(self, monitored: Monitored, ess: int, keep: bool = False) -> Plan[Chains]:
        """Draw until all that is monitored reaches `ess` and a low R-hat, or the run is out of patience.

        With `keep`, add to the draws so far, each with a trajectory, which explores long tails better.
        """
        if keep:
            self._period = 1
        per_job = self.chains * DRAWS_PER_JOB
        fewest_jobs = -(-max(ess, 400) // per_job)
        jobs, retunings = (1 if keep else fewest_jobs), 0
        while True:
            yield from self._advance(jobs, keep)
            columns = list(monitored(self.draws.point)) or [self.draws.value]
            size, count = min(map(effective_size, columns)), self.draws.value.size
            converged = size >= ess and all(
                r_hat(column) < LARGEST_R_HAT for column in columns + self._mode_indicators()
            )
            if converged or self._evaluations > PATIENCE * max(ess, 400):
                return self._kept(converged)
            if size < POOR_EFFICIENCY * count and retunings < MOST_RETUNINGS:
                self._retune()
                self._period, retunings = 1, retunings + 1
                yield from self._advance(1, keep=False, adaptation=ADAPTATION)
                self._retune_step_size()
                jobs, keep = fewest_jobs * 2**retunings, False
            else:
                jobs, keep = int(np.ceil(np.clip(ess / size - 1, 0.15, 0.5) * count / per_job)), True

    def _kept(self, converged: bool) -> Chains:
        return Chains(
            points=self.draws.point,
            log_densities=self.draws.value,
            divergent=self.statistics.divergent,
            trajectories=int(self.statistics.has_trajectory.sum()),
            evaluations=self._evaluations,
            seconds=working_clock() - self._kept_since,
            converged=converged,
        )

    def commonest_mode(self) -> Mode:
        """Return the mode in which the chains spent longest."""
        nearest = mixture_of(self.density, self.modes).log_terms(thin(self.draws.point, 256)).argmax(-1)
        return self.modes[np.bincount(nearest).argmax()]

    def _mode_indicators(self) -> list[Draws]:
        """Quantities whose R-hat shows whether the chains divide their time alike among the modes."""
        if len(self.modes) == 1:
            return []
        geometry = self.density.geometry
        if not (geometry.has_rotation and self.density.free[-1]):
            return [self.draws.value]
        rotations = geometry.step_between(self.modes[0].centre, self.draws.point)[..., -3:]
        return [self.draws.value, np.linalg.norm(rotations, axis=-1)]

    def _advance(self, jobs: int, keep: bool, adaptation: float = 0.0) -> Plan[None]:
        """Run each chain for so many jobs, and add the draws to those so far or replace them."""
        density = self.density
        tuning = Tuning(
            mixture_of(density, self.modes), *map(np.array, (self._period, self._step_size, adaptation))
        )
        parts = [(self.draws, self.statistics)] if keep else []
        if not keep:
            self._kept_since = working_clock()
        for _ in range(jobs):
            seeds = self.random.integers(1 << 32, size=(self.chains, 2), dtype=np.uint32)
            answers = yield [
                _sampling_job(density, state, tuning, seed)
                for state, seed in zip(self._states, seeds, strict=True)
            ]
            self._states = [_select(draws, -1) for draws, _ in answers]
            parts.append(jax.tree.map(lambda *chains: np.stack(chains), *answers))
            statistics = parts[-1][1]
            self._evaluations += int(statistics.evaluations.sum())
            if adaptation:
                tuning = tuning._replace(
                    step_size=np.array(np.exp(np.log(statistics.step_size[:, -1]).mean()))
                )
        self.draws, self.statistics = jax.tree.map(lambda *each: np.concatenate(each, axis=1), *parts)

    def _retune(self, skip: int = 0) -> None:
        """Refit the modes and the step size to the draws, less the first `skip` of each chain."""
        pooled = State(*(np.concatenate(each[:, skip:]) for each in self.draws))
        self.modes = refit(self.density, self.modes, pooled)
        self._retune_step_size()

    def _retune_step_size(self) -> None:
        self._step_size = float(np.exp(np.log(self.statistics.step_size[:, DRAWS_PER_JOB // 2 :]).mean()))


def _select(states: State[np.ndarray], index: int) -> State[np.ndarray]:
    return State(*(each[index] for each in states))
