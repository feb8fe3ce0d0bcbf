import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from short_globins import SHORT_GLOBINS

import jaxphylo as jp
from jaxphylo.report.plots.figure import png
from jaxphylo.structures.family import distances as module
from jaxphylo.structures.family.result import PairRecord
from jaxphylo.structures.pair import posterior

FOUR = {name: SHORT_GLOBINS[name] for name in ("human_alpha", "earthworm_b", "human_beta", "earthworm_d")}
distances = partial(jp.distances, model="CS2012", ess=150)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("family") / "pairs.jsonl"
    return distances(FOUR, checkpoint=path), path.read_bytes()


@pytest.fixture
def checkpoint(stored, tmp_path):
    (tmp_path / "pairs.jsonl").write_bytes(stored[1])
    return tmp_path / "pairs.jsonl"


@pytest.fixture
def computed(monkeypatch):
    targets, record = [], module._analyse
    monkeypatch.setattr(module, "_analyse", lambda target: targets.append(target) or record(target))
    return targets


def test_the_human_chains_form_a_supported_group(stored):
    result, _ = stored
    assert (result.status, result.names, result.unplaced) == ("converged", list(FOUR), [])
    assert ((result.low <= result.mean) & (result.mean <= result.high) & (result.mean == result.mean.T)).all()
    (inner,) = (node for node, children in enumerate(result.tree.children[:-1]) if children)
    assert len({result.tree.names[tip][:5] for tip in result.tree.children[inner]}) == 1
    assert result.tree.names[inner] == "100"
    # A family takes each pair in the order of their fingerprints.
    pair = sorted((FOUR["human_alpha"], FOUR["human_beta"]), key=lambda each: each.fingerprint)
    assert result.mean[0, 2] == jp.align(*pair, "CS2012", ess=150).parameters["t"].mean


def test_a_run_killed_within_a_line_resumes_to_the_same_result(stored, checkpoint, computed):
    checkpoint.write_bytes(stored[1][:-50])
    for _ in range(2):
        assert distances(FOUR, checkpoint=checkpoint).to_dict() == stored[0].to_dict()
        assert len(computed) == 1


def test_stored_pairs_serve_any_order_or_name_but_no_other_options(stored, checkpoint, computed):
    again = distances(dict(zip("abcd", reversed(FOUR.values()), strict=True)), checkpoint=checkpoint)
    assert (np.array_equal(again.mean[::-1, ::-1], stored[0].mean), computed) == (True, [])
    distances(list(FOUR.values())[:2], checkpoint=checkpoint, seed=1)
    assert len(computed) == 1


@pytest.mark.parametrize("text", ["my notes\n", '{"jaxphylo": "pairs", "format": 99}\n'])
def test_another_kind_of_file_is_not_taken_for_a_checkpoint(checkpoint, text):
    checkpoint.write_text(text)
    with pytest.raises(jp.InputError, match="not a file of pairs"):
        distances(FOUR, checkpoint=checkpoint)
    assert checkpoint.read_text() == text


def test_a_sequence_is_placed_by_the_pairs_that_it_determines_and_an_unrelated_one_is_named(checkpoint):
    beta = FOUR["human_beta"].sequence
    inputs = FOUR | {
        "variant": jp.Protein("v", beta[:20] + FOUR["human_alpha"].sequence[20:26] + beta[26:]),
        "unrelated": jp.Protein("s", "".join(np.random.default_rng(0).permutation(list(beta)))),
    }
    result = distances(inputs, checkpoint=checkpoint)
    assert (result.status, result.unplaced) == ("undetermined", ["unrelated"])
    assert "place unrelated" in result.message and np.isnan(result.mean[5, :5]).all()
    parent = dict(zip(result.tree.names, result.tree.parents, strict=True))
    assert parent["variant"] == parent["human_beta"]
    assert json.dumps(result.to_dict(), allow_nan=False) and png(result.plot())
    assert distances(inputs, checkpoint=checkpoint, join_undetermined=True).unplaced == []


def test_a_long_tail_is_read_from_a_checkpoint_that_has_only_its_message(stored):
    record = stored[0].pairs[0, 1]
    older = {name: value for name, value in record._asdict().items() if name != "long_tail"}
    assert PairRecord.from_stored(older) == record and record.determined
    assert not PairRecord.from_stored(older | {"message": "t has a long tail."}).determined
    assert record._replace(message="A remark.").determined


def test_a_fixed_t_is_the_distance_and_the_rates_are_still_estimated():
    result = distances(list(FOUR.values())[:2], fix={"t": 2})
    assert (result.status, result.mean[0, 1], result.high[0, 1]) == ("converged", 2, 2)
    assert 0 < result.to_frame().sigma2_low.item() < result.to_frame().sigma2_high.item() < 2


def test_repeated_names_are_told_apart():
    alpha = FOUR["human_alpha"]
    result = distances(
        [alpha, alpha, replace(alpha, name="x", source="a"), replace(alpha, name="x", source="b")]
    )
    assert result.names == ["human_alpha", "human_alpha_2", "a:x", "b:x"]
    assert not result.mean.any()


def test_shared_rates_give_a_saturated_pair_the_distance_that_its_drift_implies(
    stored, checkpoint, monkeypatch
):
    # The saturated pairs' own tails need only be found here, not measured.
    monkeypatch.setattr(posterior, "ESS_FOR_TAIL", 500)
    worm = FOUR["earthworm_b"]
    forgotten = replace(worm, sequence="".join(np.random.default_rng(0).permutation(list(worm.sequence))))
    family = {**{name: each for name, each in FOUR.items() if each is not worm}, "forgotten": forgotten}
    alone, shared = (distances(family, checkpoint=checkpoint, shared_rates=each) for each in (None, "auto"))
    assert not any(alone.pairs[each, 3].determined for each in range(3)) and np.isfinite(shared.high).all()
    assert np.array_equal(alone.mean[:3, :3], shared.mean[:3, :3]) and (0, 3) in shared.shared
    assert all(shared.pairs[pair].width < alone.pairs[pair].width for pair in shared.shared)
    assert shared.low[3, 0] < 2 * stored[0].mean[0, 1] < 2 * shared.high[3, 0]
