"""`retrieval_vectors` and `fixed=`, against `predict` on the pairs as rows."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests.support import logit, randomized

SHOP = fk.synthetic_shop(1500)
LOG = SHOP.log.to_pandas().merge(SHOP.users.to_pandas()).merge(SHOP.items.to_pandas())
LOG["position"] = np.arange(len(LOG)) % 3 + 1
USERS = LOG.drop_duplicates("user", keep="last")[["user", "age", "past_items"]][:7]
ITEMS = LOG.drop_duplicates("item")[["item", "price", "text_vector"]][:9]
PAIRS = USERS.merge(ITEMS, how="cross")
FIELDS = [
    fk.Categorical("item"),
    fk.Categorical("user"),
    fk.Numeric("price", encoding="scaled"),
    fk.Categorical("position"),
    fk.Numeric("age"),
    fk.Vector("text_vector", 8),
]
MEAN_HISTORY = fk.History("past_items", of="item", max_length=3, attention="mean")


def model_of(name, label="click", more=(MEAN_HISTORY,), **options):
    encoder = fk.FieldEncoder.fit(fk.Schema([*FIELDS, *more], label), LOG)
    return randomized(fk.models.BUILDERS[name](encoder, **options), 0.1)


def dot_products(model, **options):
    queries, items = fk.retrieval_vectors(model, USERS, ITEMS, fixed={"position": 2}, **options)
    assert queries["user"].to_pylist() == list(USERS["user"])
    assert items.column_names == [*ITEMS.columns, "vector"]
    return (np.array(queries["vector"].to_pylist()) @ np.array(items["vector"].to_pylist()).T).ravel()


@pytest.mark.parametrize("name", ["lr", "fm", "fwfm", "fvfm", "fmfm", "ffm"])
def test_a_dot_product_is_the_logit(name):
    model = model_of(name)
    np.testing.assert_allclose(dot_products(model), logit(fk.predict(model, PAIRS.assign(position=2))), atol=2e-5)


@pytest.mark.parametrize("name", ["fmfm", "ffm"])
def test_of_several_labels_a_number_is_the_product_itself(name):
    model = model_of(name, ["click", fk.Label("seconds", kind="number")], pairs=[("user", "item"), ("item", "price")])
    expected = fk.predict(model, PAIRS.assign(position=2))["seconds"]
    np.testing.assert_allclose(dot_products(model, label="seconds"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "more", "reason"),
    [
        ("deep_fm", [], '"deep_fm" is no sum'),
        ("poly2", [], '"poly2" is no sum'),
        ("fmfm", [fk.History("past_items", of="item")], 'attends to "past_items".*attention="mean"'),
        ("fmfm", [fk.Counts("counts", of=[("user", "item")])], '"counts" counts contexts and candidates together'),
    ],
)
def test_a_model_with_no_such_form_is_refused_with_the_reason(name, more, reason):
    with pytest.raises(ValueError, match=reason):
        dot_products(model_of(name, more=more))


@pytest.mark.parametrize("rows", [PAIRS, PAIRS.assign(position=3)], ids=["without the column", "with it"])
def test_predict_and_recommend_hold_a_column(rows):
    model = model_of("fmfm")
    expected = fk.predict(model, PAIRS.assign(position=1))
    assert np.abs(expected - fk.predict(model, PAIRS.assign(position=3))).max() > 1e-3
    np.testing.assert_array_equal(fk.predict(model, rows, fixed={"position": "1"}), expected)
    items = ITEMS.assign(position=3) if "position" in rows else ITEMS
    top = fk.recommend(model, USERS, items, k=9, fixed={"position": 1}).to_pandas()
    np.testing.assert_allclose(PAIRS[["user", "item"]].merge(top)["probability"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "more", "options"),
    [
        ("fmfm", [], {"context": ["user", "age"]}),
        ("fmfm", [], {"cache": True}),
        ("deep_fm", [fk.Counts("counts", of=[("position", "item")])], {"context": ["user"]}),
    ],
)
def test_an_export_takes_no_fixed_column(name, more, options, tmp_path):
    model = model_of(name, more=more)
    version = fk.export(model, tmp_path, fixed={"position": 1, "price": 9.5}, **options)
    assert not {"position", "price"} & set(json.loads((version / "assets.extra/inputs.json").read_text()))
    for signature in tf.saved_model.load(version).signatures.values():
        assert not {"position", "price"} & set(signature.structured_input_signature[1])
    expected = fk.predict(model, PAIRS.assign(position=1, price=9.5))
    np.testing.assert_allclose(fk.predict(version, PAIRS.drop(columns="price")), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [({"place": 1}, "fixed takes some"), ({"position": 0}, r"does not know. Its most frequent values are \['")],
)
def test_a_wrong_column_or_value_is_refused(fixed, message, tmp_path):
    model = model_of("lr")
    for call in (
        lambda: fk.predict(model, PAIRS, fixed=fixed),
        lambda: fk.export(model, tmp_path, fixed=fixed),
        lambda: fk.recommend(model, USERS, ITEMS, fixed=fixed),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_fixed_position_finds_the_better_item_that_was_shown_second_and_passes_the_gate(tmp_path):
    random = np.random.default_rng(0)
    is_better = random.random(40_000) < 0.5
    is_first = random.random(40_000) < np.where(is_better, 0.1, 0.9)
    clicks = random.random(40_000) < np.where(is_better, 0.6, 0.4) * np.where(is_first, 1, 0.2)
    log = pd.DataFrame({"item": np.where(is_better, "better", "worse"), "position": 2 - is_first, "click": clicks})
    assert log.groupby("item")["click"].mean().idxmax() == "worse"
    model = fk.train(log[:30_000], "click", verbose=False)
    scores = fk.predict(model, {"item": ["better", "worse"]}, fixed={"position": 1})
    np.testing.assert_allclose(scores, [0.6, 0.4], atol=0.05)

    gated = fk.export(model, tmp_path, fixed={"position": 1}, unless_worse_on=log[30_000:])
    assert json.loads((gated / "assets.extra/gate.json").read_text())["rows"] == is_first[30_000:].sum()
