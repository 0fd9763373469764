"""Histories, and columns beside a number or a rate, are named if they give the label away, and only then."""

import re
import warnings

import numpy as np
import pytest

import fmfm_keras as fk
from fmfm_keras.scoring.leaks import warn_of_leaks
from fmfm_keras.sources import Stored

ROWS = 4000


def named(rows, fields, label, weight=None):
    schema = fk.Schema(fields, label, weight)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_leaks(schema, Stored(schema.read(rows)), None)
    return [re.search(r'"(\w+)" alone', str(warning.message))[1] for warning in caught]


@pytest.mark.parametrize(
    ("items", "place", "of_clicks", "of_others", "expected"),
    [
        (300, -1, 1, 0, ["past"]),
        (300, 0, 1, 0, ["past"]),
        (300, -1, 0.3, 0, ["past"]),
        (10, -1, 1, 0, ["past"]),
        (300, -1, 0.4, 0.1, []),
        (2, -1, 0, 0, []),
    ],
)
def test_a_history_that_holds_the_clicked_item(items, place, of_clicks, of_others, expected):
    random = np.random.default_rng(0)
    item, past = random.integers(items, size=ROWS), random.integers(items, size=(ROWS, 8))
    clicks = random.random(ROWS) < 0.25
    has_own = random.random(ROWS) < np.where(clicks, of_clicks, of_others)
    past[has_own, place] = item[has_own]
    rows = {"item": item, "past": past.tolist(), "click": clicks}
    assert named(rows, [fk.Categorical("item"), fk.History("past", of="item")], "click") == expected


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_a_number_in_other_units(zeros):
    random = np.random.default_rng(0)
    seconds = np.where(random.random(ROWS) < zeros, 0, random.gamma(2, 20, ROWS))
    rows = {"seconds": seconds, "ms": (1000 * seconds).astype(int), "left": -np.log1p(seconds)}
    rows["related"] = seconds + random.normal(0, 30, ROWS)
    fields = [fk.Categorical("ms"), fk.Numeric("left"), fk.Numeric("related")]
    assert named(rows, fields, fk.Label("seconds", kind="number")) == ["ms", "left"]


@pytest.mark.parametrize("most_views", [10, 100_000])
def test_the_clicks_behind_a_rate(most_views):
    random = np.random.default_rng(0)
    slot, views = random.integers(5, size=ROWS), random.integers(1, most_views, ROWS)
    clicks = random.binomial(views, random.beta(2 + slot, 20))
    rows = {"slot": slot, "clicks": clicks, "views": views, "ctr": clicks / views}
    fields = [fk.Categorical("slot"), fk.Categorical("clicks")]
    assert named(rows, fields, fk.Label("ctr", kind="rate"), "views") == ["clicks"]
