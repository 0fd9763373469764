"""Warm starts that add or drop a field, and tables that start from pretrained vectors."""

import keras
import numpy as np
import pyarrow as pa
import pytest

import fmfm_keras as fk
from fmfm_keras.features import input_layer_of
from fmfm_keras.models.blending import blend
from tests import planted, shop
from tests.support import randomized, sweep

OLD = [fk.Categorical("user"), fk.Categorical("item"), fk.Categorical("country")]
ADDED = [
    fk.History("past_items", of="item", max_length=6),
    fk.Vector("text_vector", 8),
    fk.Numeric("price", encoding="scaled"),
]


@pytest.fixture(scope="module")
def narrow():
    return fk.FieldEncoder.fit(fk.Schema(OLD, shop.FUNNEL), shop.joined(4000))


def assert_same(found, expected):
    for label in expected:
        assert expected[label].std() > 1e-4
        np.testing.assert_allclose(found[label], expected[label], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name", sweep([*fk.models.BUILDERS, "blend", "mixed sizes"], quick=["fmfm", "ffm", "deep_light"])
)
def test_added_fields_change_nothing_until_they_have_trained(name, narrow):
    if name == "blend":
        model = blend([randomized(fk.models.BUILDERS[each](narrow, 4)) for each in ("fmfm", "opnn")])
    elif name == "mixed sizes":
        model = randomized(fk.models.opnn(narrow, [4, 3, 2]))
    else:
        model = randomized(
            fk.models.BUILDERS[name](narrow, *([] if name == "lr" else [99] if name == "poly2" else [4]))
        )
    if name == "deep_light":  # as training leaves it
        for layer in ("pairs_0", "pairs_1", "deep_0", "deep_1"):
            model.get_layer(layer).prune({"pairs": 0.5, "mlp": 0.5})
    wider = fk.train(shop.joined(4000), warm_start=model, overrides=ADDED, epochs=0, verbose=False)
    assert fk.encoder_of(wider).schema.fields == (*OLD, *ADDED)
    assert_same(fk.predict(wider, shop.requests([])), fk.predict(model, shop.requests([])))


@pytest.mark.parametrize("name", ["fmfm", "ffm"])
def test_an_added_field_is_then_learned(name):
    train, (test, truth) = planted.new_items(20_000, 0)[0], planted.new_items(5000, 1)
    blind = fk.train(train, "click", model=name, ignore=["vector"], epochs=1, verbose=False)
    seeing = fk.train(train, warm_start=blind, overrides=[fk.Vector("vector", 16)], epochs=12, verbose=False)
    assert planted.share_of_best(test["click"], fk.predict(seeing, test), truth) > 0.8


def day(is_filled, seed, rows=3000):
    """Each column but the site tells of the click alike. Unless it is filled, it is empty or constant."""
    random = np.random.default_rng(seed)
    signal, site = random.normal(size=rows), random.integers(5, size=rows)
    clicks = random.random(rows) < 1 / (1 + np.exp(1 - 2 * signal - site % 2))
    shown = signal * is_filled
    return {
        "site": site,
        "click": clicks,
        "vector": np.column_stack([shown, random.normal(size=rows)]).tolist(),
        "absent_vector": np.column_stack([signal, site]).tolist() if is_filled else [[np.nan] * 2] * rows,
        "price": 1000 + 100 * shown,
        "level": np.round(2 * shown),
        "views": np.round(np.exp(3 + shown)) if is_filled else np.full(rows, np.nan),
        "scaled": 1000 + 100 * shown,
        "tags": [f"t{level:.0f}" if is_filled else "" for level in 2 * signal],
    }


LATE_FIELDS = [
    fk.Vector("vector", 2),
    fk.Vector("absent_vector", 2),
    fk.Numeric("price", buckets=8),
    fk.Numeric("level", encoding="levels"),
    fk.Numeric("views", encoding="log_squared"),
    fk.Numeric("scaled", encoding="scaled"),
    fk.MultiValued("tags"),
]


@pytest.mark.filterwarnings("ignore::fmfm_keras.UnknownValuesWarning")
@pytest.mark.parametrize("name", sweep(["fmfm", "ffm", "deep_fm", "poly2"], quick=["fmfm"]))
def test_a_field_that_fills_later_changes_nothing_until_it_has_trained(name):
    fields = [field for field in LATE_FIELDS if name != "poly2" or not field.is_valued]
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("site"), *fields], "click"), day(False, 0, 300))
    model, today = randomized(fk.models.BUILDERS[name](encoder, 99 if name == "poly2" else 4)), day(True, 1, 300)
    grown = fk.train(today, warm_start=model, epochs=0, verbose=False)
    assert len(fk.encoder_of(grown).vocabulary("price").edges) == 7
    assert_same({"click": fk.predict(grown, today)}, {"click": fk.predict(model, today)})


@pytest.mark.filterwarnings("ignore::fmfm_keras.UnknownValuesWarning")
@pytest.mark.parametrize("field", LATE_FIELDS, ids=lambda field: field.name)
def test_a_field_that_fills_later_is_learned(field):
    schema = fk.Schema([fk.Categorical("site"), field], "click")
    model = fk.train(day(False, 0), schema=schema, epochs=1, verbose=False)
    model = fk.train(day(True, 1), warm_start=model, epochs=6, verbose=False)
    assert fk.evaluate(model, day(True, 2))["auc"] > 0.8  # the site alone gives 0.58


def test_adding_a_field_does_not_make_the_trained_rows_new():
    rows, valid = (
        planted.new_items(4000, seed)[0].append_column("n", [np.arange(4000) % 997 + 0.5]) for seed in (0, 1)
    )
    blind = fk.train(rows, "click", valid=valid, ignore=["vector"], epochs=1, verbose=False)  # so it learns every row
    seeing = fk.train(rows, warm_start=blind, overrides=[fk.Vector("vector", 16)], epochs=1, verbose=False)
    np.testing.assert_array_equal(*(input_layer_of(model).record.seen.positions for model in (blind, seeing)))


def test_a_dropped_field_counts_as_unknown_and_is_no_input(tmp_path):
    model, gone = randomized(fk.models.fmfm(shop.encoder_for(*shop.LABELS), 4)), ["user", "past_items"]
    rows = shop.joined(4000).drop(columns=gone)
    fewer = fk.train(rows, warm_start=model, ignore=["User", "past_items"], epochs=0, verbose=False)
    unknown = shop.requests([]) | {"user": ["nobody"] * 12, "past_items": [""] * 12}
    assert_same(fk.predict(fewer, shop.requests([])), fk.predict(model, unknown))
    fewer.save(tmp_path / "fewer.keras")
    later = fk.train(rows, warm_start=tmp_path / "fewer.keras", ignore=[*gone, "shelf"], epochs=1, verbose=False)
    assert fk.encoder_of(later).schema.input_columns == ("text_vector", "item", "price", "country")
    shop.assert_all_serve_as_predict(
        [(later, fk.export(later, tmp_path / "served", context=["country"]), ["country"], 1e-5)]
    )


def test_what_a_warm_start_cannot_change_is_refused(narrow):
    model, rows = fk.models.fm(narrow), shop.joined(4000)
    with pytest.raises(ValueError, match="cannot become"):
        fk.train(rows, warm_start=model, overrides=[fk.Categorical("user", hash_buckets=9)])
    with pytest.raises(fk.DataError, match='no column "contry"'):
        fk.train(rows, warm_start=model, ignore=["contry"])
    inputs, features = narrow.inputs()
    logit = 2 * keras.layers.Dense(1)(keras.layers.Flatten()(fk.layers.FieldEmbedding(narrow)(features)))
    own = keras.Model(inputs, {name: fk.layers.ClickProbability()([logit]) for name in ("click", "bought")})
    with pytest.raises(ValueError, match="cannot add a field to this model"):
        fk.train(rows, warm_start=own, overrides=ADDED, verbose=False)


def test_embeddings_are_the_rows_that_the_model_looks_up(narrow):
    model = randomized(fk.models.fmfm(narrow, [4, 3, 2]))
    table = fk.embeddings(model, "item").to_pydict()
    (features,) = fk.dataset({"user": ["u"], "item": [table["token"][5]], "country": [""]}, narrow, labelled=False)
    np.testing.assert_array_equal(model.get_layer("embedding")(features)[1][0], table["vector"][5])


def assert_same_but_for_a_factor(found, given):
    factor = np.linalg.norm(found) / np.linalg.norm(given)
    assert factor > 0
    np.testing.assert_allclose(found, factor * given, rtol=1e-6)


@pytest.mark.parametrize(("name", "on_kernels"), [("fmfm", True), ("fm", False)])
def test_frozen_vectors_stay_and_serve_items_that_training_never_saw(name, on_kernels, monkeypatch):
    if not on_kernels:
        monkeypatch.setattr("fmfm_keras.training.steps.choosing.tables_for_kernels", lambda model: [])
    train, (test, truth) = planted.new_items(20_000, 0, size=8)[0], planted.new_items(5000, 1, size=8)
    both = pa.concat_tables([train, test]).to_pandas().drop_duplicates("item")
    given = {"token": both["item"].tolist(), "vector": np.stack(both["vector"]) - 3}
    options = {"ignore": ["vector"], "pretrained": {"item": given}, "freeze": True, "verbose": False}
    model = fk.train(train, "click", model=name, **options)
    kept = fk.embeddings(model, "item").to_pandas().set_index("token")["vector"]
    assert_same_but_for_a_factor(np.stack(kept[given["token"]]), given["vector"])
    assert planted.share_of_best(test["click"], fk.predict(model, test), truth) > 0.85


def test_vectors_that_are_not_frozen_start_the_table_and_then_move(narrow):
    given = fk.embeddings(randomized(fk.models.fm(narrow, 6)), "item")
    options = {"schema": narrow.schema, "pretrained": {"item": given}, "verbose": False}
    started, moved = (
        fk.embeddings(fk.train(shop.joined(4000), epochs=n, **options), "item").sort_by("token") for n in (0, 1)
    )
    assert started["token"] == given.sort_by("token")["token"]
    assert_same_but_for_a_factor(*(np.stack(each["vector"].to_pylist()) for each in (started, given.sort_by("token"))))
    assert started != moved
    learned = randomized(fk.models.fm(narrow, 6), seed=1)
    warm = fk.train(shop.joined(4000), warm_start=learned, pretrained={"item": given}, epochs=0, verbose=False)
    assert fk.embeddings(warm, "item") == fk.embeddings(learned, "item") != given
    frozen = fk.train(shop.joined(4000), epochs=0, freeze=True, **options)
    again = fk.shrink(frozen, shop.joined(4000), variance=1, method="paper", epochs=1, verbose=False)
    before, after = (np.stack(fk.embeddings(model, "item")["vector"].to_pylist()) for model in (frozen, again))
    np.testing.assert_allclose(*(np.linalg.norm(x - x[0], axis=1) for x in (before, after)), atol=1e-5)  # a rotation
    with pytest.raises(fk.DataError, match="several vectors for the token"):
        fk.train(shop.joined(4000), schema=narrow.schema, pretrained={"item": [given, given]})
    with pytest.raises(fk.DataError, match="has a vector for only 0%"):
        fk.train(shop.joined(4000), schema=narrow.schema, pretrained={"user": given})
