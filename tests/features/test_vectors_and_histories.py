import json

import keras
import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from tests import planted, shop
from tests.support import ids_of, logit, meta_graph, randomized, read_as, slow, sweep, written


def test_a_vector_serves_for_items_that_are_all_new():
    train, (test, truth) = planted.new_items(30_000, 0)[0], planted.new_items(10_000, 1)
    model = fk.train(train, "click", verbose=False)
    assert fk.Vector("vector", 16) in fk.encoder_of(model).schema.fields
    assert planted.share_of_best(test["click"], fk.predict(model, test), truth) > 0.9


@pytest.mark.slow
def test_attention_finds_one_related_item_in_twenty_where_the_mean_does_not():
    train, (test, truth) = planted.one_related_item(60_000, 0)[0], planted.one_related_item(10_000, 1)
    attended, pooled = (
        planted.share_of_best(
            test["click"], fk.predict(fk.train(train, "click", overrides=[field], verbose=False), test), truth
        )
        for field in (fk.History("past", of="item"), fk.MultiValued("past", share="item"))
    )
    assert attended > 0.8 > 0.5 > pooled


def test_the_scale_of_a_vector_does_not_matter():
    schema = fk.Schema([fk.Vector("vector", 16)], "click")
    tables = [planted.new_items(500, 0, scale=scale)[0] for scale in (1, 1e-6, 1e9)]
    usual, small, large = (ids_of(table, fk.FieldEncoder.fit(schema, table))["vector0"] for table in tables)
    np.testing.assert_allclose(small, usual, atol=1e-5)
    np.testing.assert_allclose(large, usual, atol=1e-5)


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        np.array2string,
        lambda v: " ".join(map(str, v)),
        lambda v: repr(np.array(v)),
        lambda v: str(list(np.float32(v))),
    ],
)
def test_vectors_in_cells_are_inferred_and_read(write, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(60, 20)).round(4)
    cells = [write(vector if write is np.array2string else vector.tolist()) for vector in vectors]
    pd.DataFrame({"click": np.arange(60) % 2, "v": ["", *cells[1:]]}).to_csv(tmp_path / "log.csv", index=False)
    (field,) = fk.Schema.infer(tmp_path / "log.csv", "click").fields
    assert field == fk.Vector("v", 20)
    vectors[0] = np.nan
    np.testing.assert_allclose(np.array(read_as(field, tmp_path / "log.csv"), float), vectors, rtol=1e-6)


def test_whole_numbers_are_a_vector_only_where_they_cannot_be_ids():
    random = np.random.default_rng(0)
    for low, high, kind in [(0, 2, fk.Vector), (-128, 128, fk.Vector), (-1, 90, fk.MultiValued)]:
        rows = {"click": np.arange(100) % 2, "v": random.integers(low, high, (100, 12)).tolist()}
        assert type(fk.Schema.infer(rows, "click").fields[0]) is kind


def test_a_wrong_length_names_the_row(tmp_path):
    path = written(tmp_path / "log.csv", 'y,v\n1,"[1, 2]"\n0,\n1,"[1, 2, 3]"\n')
    with pytest.raises(fk.DataError, match=r'line 4, column "v": the vector has 3 numbers, not 2'):
        read_as(fk.Vector("v", 2), path)
    with pytest.raises(fk.DataError, match=r'row 2, column "v": the vector has 1 numbers'):
        read_as(fk.Vector("v", 2), {"v": [[1.0, 2.0], [3.0]]})


def test_a_history_keeps_its_latest_items_in_the_items_vocabulary():
    rows = {"click": [0, 1], "item": ["a", "b"], "past": ["a|b|c|d", ""]}
    schema = fk.Schema([fk.Categorical("item", min_count=1), fk.History("past", of="item", max_length=2)], "click")
    encoder = fk.FieldEncoder.fit(schema, rows)
    tokens = [None, *encoder.vocabulary("item").tokens.to_pylist()]
    assert [tokens[number] for number in ids_of(rows, encoder)["list1_ids"][0]] == ["c", "d"]
    with pytest.raises(ValueError, match="of must name a Categorical"):
        fk.Schema([fk.Numeric("item"), fk.History("past", of="item")], "click")


@pytest.mark.parametrize("name", sweep(fk.models.BUILDERS, quick=["fmfm"]))
def test_every_builder_learns_with_a_vector_a_history_and_several_labels(name, tmp_path):
    options = {"hash_size": 999} if name == "poly2" else {}
    model = fk.models.BUILDERS[name](shop.encoder_for(*shop.LABELS), **options)
    before = fk.evaluate(model, shop.joined(4000))
    fk.train(shop.joined(4000), model=model, epochs=2, batch_size=256, learning_rate=0.01, verbose=False)
    after = fk.evaluate(model, shop.joined(4000))
    for label, measure in [("click", "log_loss"), ("bought", "log_loss"), ("seconds", "rmse")]:
        assert after[label][measure] < before[label][measure]


RATE, NUMBER = fk.Label("click", kind="rate"), fk.Label("seconds", kind="number")
MIXED = {"user": 5, "past_items": 3, "item": 3, "text_vector": 4, "price": 2, "country": 2}


def checked_signatures(folder, name, labels, options, context, **form):
    """Of an export that serves as its model predicts."""
    model = randomized(fk.models.BUILDERS[name](shop.encoder_for(*labels), **options), 0.15)
    model.save(folder / "model.keras")
    version = fk.export(folder / "model.keras", folder / "served", context=context, **form)
    shop.assert_all_serve_as_predict([(model, version, context, 0.02 if "quantize" in form else 1e-5)])
    return meta_graph(version).signature_def


def test_several_labels_are_served_as_predict(tmp_path):
    options = {"embedding_dim": MIXED, "linear": "feature"}
    signatures = checked_signatures(tmp_path, "fmfm", shop.LABELS, options, shop.CONTEXT)
    assert set(signatures["rank"].outputs) == {"click", "bought", "seconds", "click_and_bought"}
    assert "classify" not in signatures


def test_one_number_is_served_as_predict(tmp_path):
    signatures = checked_signatures(tmp_path, "fwfm", [NUMBER], {}, ["item", "text_vector"])
    assert set(signatures["serving_default"].outputs) == {"seconds"}
    assert "classify" not in signatures
    assert signatures["regress"].method_name == "tensorflow/serving/regress"


@pytest.mark.parametrize(
    ("name", "labels", "options", "context", "form"),
    [
        ("fm", shop.FUNNEL, {}, ["past_items"], {"cache": True}),
        slow("mmoe", shop.FUNNEL, {"linear": "feature"}, shop.CONTEXT, {}),
        slow("ffm", [RATE], {}, shop.CONTEXT, {}),
        slow("attentive_ffm", ["click"], {}, shop.CONTEXT, {}),
        slow("fmfm", shop.LABELS, {}, shop.CONTEXT, {"quantize": "int8"}),
    ],
)
def test_every_other_form_of_export_serves_as_predict(name, labels, options, context, form, tmp_path):
    checked_signatures(tmp_path, name, labels, options, context, **form)


@pytest.mark.parametrize("name", ["fmfm", "ffm"])
def test_explanations_add_up_for_each_label(name):
    model, rows = randomized(fk.models.BUILDERS[name](shop.encoder_for(*shop.LABELS)), 0.1), shop.requests([])
    predictions = fk.predict(model, rows)
    for label, parts in fk.explain(model, rows).items():
        total = parts.bias + parts.fields.to_pandas().sum(axis=1) + parts.pairs.to_pandas().sum(axis=1)
        expected = predictions[label] if label == "seconds" else logit(predictions[label])
        np.testing.assert_allclose(total, expected, atol=2e-4)


def test_shrinking_with_all_the_variance_changes_no_label(tmp_path):
    model = randomized(fk.models.fm(shop.encoder_for(*shop.LABELS), 4))
    same = fk.shrink(model, shop.joined(4000), variance=1, epochs=0, verbose=False)
    same.save(tmp_path / "same.keras")
    found, expected = (
        fk.predict(each, shop.requests([])) for each in (keras.saving.load_model(tmp_path / "same.keras"), model)
    )
    for label in expected:
        np.testing.assert_allclose(found[label], expected[label], rtol=1e-4, atol=1e-5)
