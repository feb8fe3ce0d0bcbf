import jax.numpy as jnp
import numpy as np
import pytest
import twins

from jaxphylo import Alignment, InputError
from jaxphylo.core.observations import encode
from jaxphylo.core.states import codon_space, protein_space
from jaxphylo.models import Gamma, find_model
from jaxphylo.models.frequencies import count_frequencies
from jaxphylo.models.process import BoundModel, Unit

FREQUENCIES = np.random.default_rng(0).dirichlet(np.ones(61))
REPLACES = np.array(
    [[twins.AMINO_ACID[a] != twins.AMINO_ACID[b] for a in twins.CODONS] for b in twins.CODONS]
)


def frequencies(scheme, *rows):
    data = encode(Alignment.from_rows({f"r{i}": row for i, row in enumerate(rows)}), codon_space())
    return dict(zip(twins.CODONS, count_frequencies(scheme, codon_space(), data), strict=True))


def rates_of(name, frequencies=FREQUENCIES, code=1, **values):
    model = find_model(name, code)
    size = len(model.space.states)
    return BoundModel(model, frequencies).scaled_rates(model.start(values))[:size, :size]


def test_m0_is_its_definition():
    rates = rates_of("M0", omega=0.2, kappa=3)
    np.testing.assert_allclose(rates, twins.m0_rates(0.2, 3, FREQUENCIES), atol=1e-13)


def test_m6_lumps_m0_whatever_omega_is():
    members = np.array([[twins.AMINO_ACID[c] == a for a in protein_space().states] for c in twins.CODONS])
    flux = members.T @ (FREQUENCIES[:, None] * twins.m0_rates(7, 3, FREQUENCIES) * REPLACES) @ members
    lumped = FREQUENCIES @ members
    rates = rates_of("M6", kappa=3)
    np.testing.assert_allclose(rates, twins.scaled(flux / lumped[:, None], lumped), atol=1e-13)


@pytest.mark.parametrize(
    "code", [1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16, 21, 22, 23, 24, 25, 26, 29, 30, 33]
)
def test_every_genetic_code_gives_a_reversible_process(code):
    count = len(codon_space(code).states)
    rates = np.abs(rates_of("M0", np.full(count, 1 / count), code))
    np.testing.assert_allclose(rates, rates.T)
    assert (np.linalg.matrix_power(rates + np.eye(len(rates)), 5) > 0).all()


def test_dn_and_ds_are_their_definitions():
    share, neutral = (FREQUENCIES @ (twins.m0_rates(w, 3, FREQUENCIES) * REPLACES).sum(1) for w in (0.2, 1))
    model = find_model("M0")
    point = np.append(model.start({"omega": 0.2, "kappa": 3}), np.sqrt(0.7))
    lengths = BoundModel(model, FREQUENCIES, np.zeros(1, int)).at(point).lengths
    assert lengths[Unit.DN] == pytest.approx(0.7 * share / (3 * neutral))
    assert lengths[Unit.DS] == pytest.approx(0.7 * (1 - share) / (3 * (1 - neutral)))


@pytest.mark.parametrize("classes", [2, 4, 32])
@pytest.mark.parametrize("alpha", [0.01, 0.3, 1, 17, 999])
def test_gamma_rates_are_the_class_means(alpha, classes):
    rates = Gamma.function({"alpha": jnp.array(alpha * 1.0)}, Gamma(classes).constants)[0]
    np.testing.assert_allclose(rates, twins.gamma_means(alpha, classes), rtol=1e-6, atol=1e-12)


def test_frequency_schemes():
    rows = ("AAAAAG", "AAACAG")
    assert frequencies("f61", *rows) == pytest.approx(
        dict.fromkeys(twins.CODONS, 0) | {"AAA": 0.5, "AAG": 0.25, "CAG": 0.25}
    )
    assert frequencies("f3x4", *rows)["CAA"] == pytest.approx(1 / 4 * 1 / 2)
    assert frequencies("f1x4", *rows)["CAG"] == pytest.approx(1 / 12 * 9 / 12 * 2 / 12)
    assert frequencies("amino", *rows)["CAA"] == pytest.approx(1 / 4 / 2)


def test_ambiguous_codons_are_shared_out_and_protein_sequences_are_not_counted():
    counted = frequencies("f61", "AAAAAAAAGCCC", "AARAAR------", "WWWW")
    assert (counted["AAA"], counted["CCC"], counted["TGG"]) == pytest.approx((5 / 6 * 2 / 3, 1 / 6, 0))


def test_proteins_have_no_codon_frequencies():
    with pytest.raises(InputError, match="only proteins"):
        frequencies("f3x4", "MKLW", "MKIW")
