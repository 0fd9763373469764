"""`recommend` gives each item once, and leaves out exactly what it was told to."""

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from tests.support import randomized

USERS = pd.DataFrame({"user": ["u0", "u1", ""], "country": ["de", "de", "fr"]})
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(8)], "shelf": ["s0", "s1"] * 4, "price": np.arange(8.0)})


def model_on(*fields):
    rows = USERS.merge(ITEMS, how="cross").assign(y=np.arange(24) % 2)
    return randomized(fk.models.fm(fk.FieldEncoder.fit(fk.Schema([fk.Categorical("user"), *fields], "y"), rows)))


@pytest.fixture(scope="module")
def model():
    return model_on(fk.Categorical("item"), fk.Categorical("shelf"), fk.Numeric("price"))


def pairs(top):
    return list(zip(top["user"].to_pylist(), top["item"].to_pylist()))


def test_candidates_from_a_log_count_once(model):
    expected, log = pairs(fk.recommend(model, USERS, ITEMS, 4)), pd.concat([ITEMS] * 2, ignore_index=True)
    assert len(set(expected)) == 12
    assert pairs(fk.recommend(model, USERS, log, 4)) == expected
    assert pairs(fk.recommend(model, USERS, log.assign(request=range(16)), 4, item="item")) == expected
    with pytest.warns(UserWarning, match="candidates repeat.*item="):
        fk.recommend(model, USERS, log.assign(request=range(16)), 4)
    with pytest.raises(fk.DataError, match=r"candidates repeat.*item="):
        fk.recommend(model, USERS, log.assign(price=np.arange(16.0)), 4)
    with pytest.raises(fk.DataError, match=r"row 9: the candidate \{'item': 'i0'\} is there already"):
        fk.recommend(model, USERS, log.assign(price=np.arange(16.0)), 4, item="item")


def test_items_that_the_model_cannot_tell_apart_stay_apart():
    top = fk.recommend(model_on(fk.Categorical("shelf")), USERS[:1], ITEMS, 8, item="item")
    assert sorted(top["item"].to_pylist()) == ITEMS["item"].tolist()


def test_exclude_never_matches_by_a_column_that_names_no_single_row(model):
    every, seen = set(pairs(fk.recommend(model, USERS, ITEMS, 8))), {"user": ["u0", ""], "item": ["i1", "i2"]}
    assert every - set(pairs(fk.recommend(model, USERS, ITEMS, 8, exclude=seen | {"day": [1, 2]}))) == {("u0", "i1")}
    shelves = {"user": ["u0"], "shelf": ["s1"]}
    left = set(pairs(fk.recommend(model, USERS, ITEMS, 8, exclude=shelves)))
    assert every - left == {("u0", f"i{n}") for n in (1, 3, 5, 7)}
    for exclude in (shelves | {"item_id": ["i1"]}, {"user_id": ["u0"], "country": ["de"], "item": ["i1"]}):
        with pytest.raises(fk.DataError, match=r"exclude shares only.*exclude_on="):
            fk.recommend(model, USERS, ITEMS, 8, exclude=exclude)
