"""Amounts are numbers, also where their values repeat, and neighbouring values share what they learn."""

import numpy as np
import pytest

import fmfm_keras as fk
from tests.support import ids_of

ROWS = 20_000
RANDOM = np.random.default_rng(3)


def drawn(levels):
    return RANDOM.choice(np.unique(np.asarray(levels, int)), ROWS)


def kind_of(values, chances, name="x"):
    rows = {name: values, "y": np.random.default_rng(1).random(ROWS) < chances}
    return fk.Schema.infer(rows, "y").fields[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", drawn(RANDOM.lognormal(8, 1, 120))),
        ("x", drawn(np.arange(50, 5000, 50))),
        ("x", drawn(np.arange(1, 30) * 100 - 1)),
        ("price", drawn([3, 7, 12, 40])),
        ("loss", drawn(np.arange(1500, 2500, 11)) * (np.arange(ROWS) % 10 == 0)),
    ],
)
def test_repeating_amounts_by_their_shape_or_name(name, values):
    assert kind_of(values, 0.3, name) == fk.Numeric(name, encoding="levels")


@pytest.mark.parametrize("ages", [RANDOM.normal(40, 12, ROWS).clip(0), 17 + RANDOM.gamma(2.5, 8, ROWS)])
def test_an_age_is_an_amount_under_any_name(ages):
    assert kind_of(ages.astype(int), 0.3) == fk.Numeric("x")


@pytest.mark.parametrize("films", [200, 1600, 20_000])
def test_ids_in_the_order_of_popularity_stay_ids_whatever_the_label(films):
    random, ids = np.random.default_rng(0), np.arange(1, films + 1)
    popularity = np.exp(-4 * ids / films) * random.lognormal(0, 0.5, films)
    values = random.choice(ids, ROWS, p=popularity / popularity.sum())
    assert kind_of(values, 0.9 - 0.8 * values / films) == kind_of(values, 0.3) == fk.Categorical("x")


def test_ids_by_rank_that_are_mostly_rare_stay_ids():
    assert kind_of((100_000 ** RANDOM.random(ROWS)).astype(int), 0.3) == fk.Categorical("x")


@pytest.mark.parametrize("seed", range(5))
def test_ids_stay_ids(seed):
    random = np.random.default_rng(seed)
    rates = random.beta(2, 5, 3000)
    for size in (30, 200, 3000):
        evenly, by_rank = random.integers(size, size=ROWS), (size ** random.random(ROWS)).astype(int) - 1
        scattered = random.choice(10**6, size, replace=False)
        for ids, values in ((evenly, evenly), (by_rank, by_rank), (evenly, scattered[evenly])):
            assert kind_of(values, rates[ids]) == fk.Categorical("x")


def test_many_ids_that_step_by_ten_stay_ids():
    ids = RANDOM.integers(1000, size=ROWS)
    assert kind_of(10 * ids + 1, RANDOM.beta(2, 5, 1000)[ids]) == fk.Categorical("x")


def test_levels_by_hand():
    rows = {"x": [0] * 50 + [10] * 10 + [11, 12] + [20] * 10 + [90], "y": [0, 1] * 36 + [0]}
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Numeric("x", encoding="levels")], "y"), rows)
    asked = [-5, 0, 4, 6, 10, 11, 20, 21, 1e9, np.nan]
    assert ids_of({"x": asked}, encoder)["ids"][:, 0].tolist() == [2, 2, 2, 3, 3, 4, 4, 4, 4, 0]


def test_a_new_amount_scores_as_its_neighbours_and_a_frequent_one_keeps_its_own():
    random = np.random.default_rng(0)
    levels = 2 * np.unique(random.lognormal(8, 1, 60).astype(int))
    gain = np.where(random.random(ROWS) < 0.5, 0, random.choice(levels, ROWS))
    chances = np.where((gain > 6000) & (gain != levels[-5]), 0.9, 0.1)
    rows = {"job": random.choice(list("abcd"), ROWS), "gain": gain, "y": random.random(ROWS) < chances}
    asked = [levels[-9], levels[-9] + 1, 2 * levels[-1], levels[-5], levels[3] - 1]
    scores = fk.predict(fk.train(rows, "y", verbose=False), {"job": ["a"] * 5, "gain": asked})
    np.testing.assert_allclose(scores, [0.9, 0.9, 0.9, 0.1, 0.1], atol=0.12)
