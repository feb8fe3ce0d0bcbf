"""What to simulate, checked before any work starts."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Float

from jaxphylo.core.alignment import MAX_CHARACTERS, MAX_ROWS, Alignment
from jaxphylo.core.checks import LARGEST_SEED, as_mapping, as_number, check_choice, check_count
from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import PRESENT, Observations, encode
from jaxphylo.core.protein import Protein
from jaxphylo.core.status import Record
from jaxphylo.core.tree import Tree
from jaxphylo.io.convert import AlignmentLike, as_alignment, as_tree
from jaxphylo.io.proteins import ProteinLike, as_protein
from jaxphylo.models.frequencies import frequencies_without_data
from jaxphylo.models.rate_model import BuiltIn
from jaxphylo.options.simulation import RecipeOptions
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import choose_frequencies, require_lengths
from jaxphylo.structures.options import CS2012

TREE_KINDS = ("yule", "birth-death", "random")
# Challis and Schmidler's, from globins.
PAIR_RATES = {"lambda": 0.03, "mu": 0.0302, "sigma2": 0.7, "theta": 0.005}
DEFAULTS = {"omega": 0.3, "kappa": 2.0}
TREE_LENGTH, SITES, RESIDUES = 5.0, 300, 150


@dataclass(frozen=True)
class Recipe(RecipeOptions):
    """A simulation's checked options. `values` has every parameter, given or not."""

    values: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("trees", self.trees, TREE_KINDS)
        check_count("taxa", self.taxa, MAX_ROWS, least=2)
        check_count("tree-seed", self.tree_seed or 0, LARGEST_SEED)
        for option in ("extinction", "mask", "discard"):
            as_number(option, getattr(self, option), 0, 1)
        for option in ("tree_length", "tree_height"):
            as_number(option.replace("_", "-"), getattr(self, option) or 0, 0, 1e6)
        for one, other in (("tree_length", "tree_height"), ("sites", "root")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Give --{one} or --{other}, not both.".replace("_", "-"))
        tips = len(self.given_tree.tips) if self.given_tree else self.taxa
        sites = SITES if self.sites is None else self.sites
        check_count("sites", sites, MAX_CHARACTERS // (3 * tips), least=1)
        if self.mask + self.discard > 1 + 1e-9 or round(self.discard * tips) >= tips:
            raise InputError("--mask and --discard are proportions of separate sequences. Keep at least one.")
        object.__setattr__(self, "values", self._pair_rates() if self.of_structures else self._parameters())
        _ = self.start, self.frequencies

    @property
    def of_structures(self) -> bool:
        """Whether whole proteins evolve, with their coordinates, and not sites."""
        return str(self.model).upper() == CS2012

    def _pair_rates(self) -> dict[str, float]:
        for option in ("gamma", "freqs", "freqs-from", "foreground", "omega-classes"):
            if getattr(self, option.replace("-", "_")) is not None:
                raise InputError(f"--{option} is for substitution models, not for {self.model}.")
        rates = dict(PAIR_RATES)
        for name, value in as_mapping("parameters", self.parameters).items():
            check_choice("set", name, tuple(PAIR_RATES))
            rates[name] = as_number(f"set {name}", value, 1e-8, 1e3)
        if rates["lambda"] >= rates["mu"]:
            raise InputError("--set lambda must be below mu, or chains would grow without limit.")
        return rates

    def _parameters(self) -> dict[str, float]:
        if self.insert_between:
            raise InputError("--insert-between is for structures. Add --model CS2012.")
        options = Options.of(self, fix=as_mapping("parameters", self.parameters))
        model, given = options.substitution, dict(options.fixed)
        if model.freqs == "free":
            raise InputError(
                "A simulation estimates no frequencies. Drop +FO or free, and give them as freqs or add "
                "--freqs-from ALIGNMENT."
            )
        if (self.mask or model.translates) and not model.space.amino_acids:
            raise InputError("--mask leaves only amino acids, which this model's states do not have.")
        starts = model.layout.entries(model.start({n: v for n, v in given.items() if n in model.estimated}))
        values = {name: float(f"{starts[name]:.12g}") for name in model.estimated}
        # A user's own parameters have their starts.
        if isinstance(model.rate_model, BuiltIn):
            values |= {name: value for name, value in DEFAULTS.items() if name in values}
        return values | given

    @cached_property
    def options(self) -> Options:
        """The substitution model's options, with every parameter fixed."""
        return Options.of(self, fix=self.values)

    @cached_property
    def given_tree(self) -> Tree | None:
        if self.tree is None:
            return None
        require_lengths(tree := as_tree(self.tree), "a simulation")
        return tree

    @cached_property
    def frequencies(self) -> Float[np.ndarray, " states"] | None:
        """The equilibrium frequencies, or None for the model's own."""
        if self.of_structures:
            return None
        if self.freqs_from is not None:
            alignment = as_alignment(self.freqs_from, read_as=self.read_as)
            return choose_frequencies(alignment, self._encoded(alignment), self.options)[1]
        if isinstance(self.options.freqs, tuple):
            return np.array(self.options.freqs)
        return frequencies_without_data(self.options.substitution, "Add --freqs-from ALIGNMENT.")

    def _encoded(self, alignment: Alignment) -> Observations:
        return encode(alignment, self.options.substitution.space, code=self.code, mask_stops=self.mask_stops)

    @cached_property
    def start(self) -> Protein | Float[np.ndarray, "sites states"] | int:
        """The root: a protein, the states that each site allows, or only a length."""
        if self.root is None:
            return int(self.sites or (RESIDUES if self.of_structures else SITES))
        if self.of_structures:
            return as_protein(cast(ProteinLike, self.root))
        first = as_alignment(cast(AlignmentLike, self.root), read_as=self.read_as).select([0])
        data = self._encoded(first)
        if not (present := data.presence[0] == PRESENT).any():
            raise InputError(f"{first.source}: the first sequence has no residues to start from.")
        return data.sets[data.codes[0, present]]

    def record(self) -> Record:
        """Return the options as plain values, for a result's provenance."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        values["parameters"] = self.values
        plain = (str, int, float, dict, list, type(None))
        return {name: value if isinstance(value, plain) else str(value) for name, value in values.items()}
