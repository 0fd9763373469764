import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fmfm_keras as fk
from tests import planted, shop
from tests.support import randomized, user_item_log


def labels_read(label, columns):
    schema = fk.Schema([fk.Categorical("x")], label)
    (batch,) = schema.read({"x": ["a"] * len(next(iter(columns.values()))), **columns})
    return batch.table[schema.labels[0]].to_numpy()


def test_each_kind_is_read():
    nan = np.nan
    np.testing.assert_equal(labels_read(fk.Label("y", positive=">50K"), {"y": [" >50K", "<=50K", ""]}), [1, 0, nan])
    np.testing.assert_equal(labels_read(fk.Label("y", positive=[4, 5]), {"y": [5.0, 3.0, 4.0]}), [1, 0, 1])
    np.testing.assert_equal(labels_read(fk.Label("y", kind="rate"), {"y": ["25%", "0.5", "NA"]}), [0.25, 0.5, nan])
    np.testing.assert_equal(labels_read(fk.Label("y", given="c"), {"y": ["1", "?", "0"], "c": [1, 0, 1]}), [1, nan, 0])


@pytest.mark.parametrize(
    ("label", "cells", "message"),
    [
        ("y", ["1", ""], r"row 2.*fk.Label\("),
        ("y", ["1", "3.5"], 'kind="number"'),
        (fk.Label("y", positive=">50K"), [">50K", ">50K."], "nearly the positive class"),
        (fk.Label("y", kind="rate"), ["0.5", "7"], "row 2.*7 is no rate"),
    ],
)
def test_a_bad_label_names_its_row_and_the_way_out(label, cells, message):
    with pytest.raises(fk.DataError, match=message):
        labels_read(label, {"y": cells})


def test_bad_arguments_are_refused():
    rows, number = shop.joined(4000), fk.Label("seconds", kind="number")
    with pytest.raises(fk.DataError, match="positive='yes' is written as in the data"):
        fk.train(rows, fk.Label("country", positive="yes"), verbose=False)
    with pytest.raises(ValueError, match="is not binary"):
        fk.train(rows, number, negative_rate=0.5)
    with pytest.raises(ValueError, match="one of the labels"):
        fk.train(rows, shop.FUNNEL, monitor="sold")
    with pytest.raises(ValueError, match="does not depend on this one"):
        fk.Schema(shop.FIELDS, [fk.Label("a", given="b"), fk.Label("b", given="a")])


def test_each_label_has_its_own_measures_on_the_rows_that_have_it():
    rows = shop.joined(4000)
    model = randomized(fk.models.fmfm(shop.encoder_for(*shop.LABELS)), 0.1)
    found, scores, clicked = fk.evaluate(model, rows), fk.predict(model, rows), rows["click"] == 1
    np.testing.assert_allclose(scores["click_and_bought"], scores["click"] * scores["bought"])
    assert found["bought"]["auc"] == pytest.approx(
        metrics.roc_auc_score(rows["bought"][clicked], scores["bought"][clicked])
    )
    assert found["click_and_bought"]["log_loss"] == pytest.approx(
        metrics.log_loss(rows["bought"], scores["click_and_bought"])
    )
    seconds = rows["seconds"][clicked], scores["seconds"][clicked]
    expected = {
        "rmse": metrics.root_mean_squared_error(*seconds),
        "mae": metrics.mean_absolute_error(*seconds),
        "r2": metrics.r2_score(*seconds),
        "mean_error": np.mean(seconds[1] - seconds[0]),
    }
    assert found["seconds"] == pytest.approx(expected, rel=1e-4)


def test_clicks_that_lack_the_next_label_do_not_skew_the_joint_measures():
    rows = shop.joined(4000)
    model = randomized(fk.models.lr(shop.encoder_for(*shop.FUNNEL)), 0.1)
    pending = rows.assign(bought=np.nan)
    whole = fk.evaluate(model, rows)["click_and_bought"]
    assert fk.evaluate(model, pd.concat([rows, pending]))["click_and_bought"] == pytest.approx(whole, abs=1e-5)
    assert np.isnan(list(fk.evaluate(model, pending)["click_and_bought"].values())).all()


@pytest.mark.parametrize(("name", "negative_rate"), [("fmfm", 0.3), ("mmoe", 1.0)])
def test_the_conversion_is_calibrated_on_unclicked_rows_too(name, negative_rate):
    train, (test, truth) = planted.funnel(60_000, 0)[0], planted.funnel(20_000, 1)
    model = fk.train(train, shop.FUNNEL, model=name, negative_rate=negative_rate, monitor="bought", verbose=False)
    unclicked = ~test["click"].to_numpy()
    assert truth[unclicked].mean() > 1.15 * truth[~unclicked].mean()
    assert fk.predict(model, test)["bought"][unclicked].mean() == pytest.approx(truth[unclicked].mean(), rel=0.04)
    for measures in fk.evaluate(model, test).values():
        assert measures["calibration"] == pytest.approx(1, abs=0.05)
    assert {"val_click_auc", "val_bought_log_loss"} <= set(model.history.history)


def test_down_sampling_leaves_a_label_of_the_dropped_rows_unbiased():
    rows = user_item_log(20_000, 0, 20, 20)
    rows["seconds"] = np.where(rows["click"], 100, 10) + np.random.default_rng(0).normal(size=len(rows))
    model = fk.train(rows, ["click", fk.Label("seconds", kind="number")], negative_rate=0.2, epochs=4, verbose=False)
    assert fk.predict(model, rows)["seconds"].mean() == pytest.approx(rows["seconds"].mean(), rel=0.04)


def test_a_number_is_learned_alike_in_any_unit():
    table, truth = planted.funnel(12_000, 0)
    noisy = truth + np.random.default_rng(5).normal(0, 0.1, len(truth))
    for offset, unit in [(0, 1), (5e6, 1e5)]:
        rows = table.select(["user", "item"]).append_column("y", [offset + unit * noisy])
        model = fk.train(rows, fk.Label("y", kind="number"), epochs=8, verbose=False)
        assert metrics.root_mean_squared_error(truth, (fk.predict(model, rows) - offset) / unit) < 0.03


def test_a_rate_with_its_impressions_measures_as_the_single_rows_do():
    single = user_item_log(60_000, 0, 40, 40)
    counted = single.groupby(["user", "item"], as_index=False).agg(click=("click", "mean"), shown=("click", "size"))
    model = fk.train(counted, fk.Label("click", kind="rate"), weight="shown", verbose=False)
    found, scores = fk.evaluate(model, counted), fk.predict(model, single)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(single["click"], scores), abs=1e-5)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(single["click"], scores), abs=1e-5)
    later = user_item_log(20_000, 1, 40, 40)
    on_single_rows = fk.evaluate(fk.train(single, "click", verbose=False), later)["log_loss"]
    assert metrics.log_loss(later["click"], fk.predict(model, later)) < on_single_rows + 0.003


def test_a_dataset_gives_a_missing_label_no_weight():
    rows = pd.DataFrame({"x": ["a", "b"], "click": [1, 0], "bought": [1, 0]})
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("x")], shop.FUNNEL), rows)
    ((_, labels, weights),) = fk.dataset(rows, encoder).as_numpy_iterator()
    assert (labels["bought"].tolist(), weights["bought"].tolist(), weights["click"].tolist()) == (
        [[1], [0]],
        [1, 0],
        [1, 1],
    )


def test_a_loss_weight_scales_its_labels_loss():
    def first_loss(weight):
        labels = ["click", fk.Label("bought", loss_weight=weight)]
        options = {"model": "lr", "epochs": 1, "learning_rate": 1e-9, "verbose": False}
        return fk.train(planted.funnel(2000, 0)[0], labels, **options).history.history["loss"][0]

    rate = np.mean(planted.funnel(2000, 0)[0]["bought"])
    assert first_loss(3) - first_loss(1) == pytest.approx(
        2 * metrics.log_loss([1, 0], [rate] * 2, sample_weight=[rate, 1 - rate]), rel=0.05
    )


def test_labels_may_have_any_names():
    rows = planted.funnel(3000, 0)[0]
    renamed = rows.rename_columns(["is click", "gekauft_\u00e4", "user", "item"])
    labels = ["is click", fk.Label("gekauft_\u00e4", given="is click")]
    plain, odd = (
        fk.predict(fk.train(*own, epochs=1, verbose=False), rows) for own in ((rows, shop.FUNNEL), (renamed, labels))
    )
    np.testing.assert_allclose(list(odd.values()), list(plain.values()), atol=1e-5)


def test_models_of_different_classes_are_not_compared():
    rows = shop.joined(4000)
    schemas = (fk.Schema(shop.FIELDS, fk.Label("shelf", positive=name)) for name in ("shelf_1", "shelf_2"))
    with pytest.raises(ValueError, match="predict different things"):
        fk.compare(*(fk.models.lr(fk.FieldEncoder.fit(schema, rows)) for schema in schemas), rows)
