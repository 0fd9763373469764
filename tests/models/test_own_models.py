"""Models that users wire themselves are served as they predict, or refused."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests.serving.test_export import CONTEXT, assert_serves_as_predict, stored_bytes
from tests.support import every_kind, ids_of, job, python, randomized, serialized_example, serve, sweep


class UnitEmbedding(fk.layers.FieldEmbedding):
    def call(self, features, training=False):
        return keras.ops.normalize(super().call(features, training=training), axis=-1)


class SquashedPairs(fk.layers.FieldMatrixInteraction):
    def call(self, inputs, training=False):
        return keras.ops.tanh(super().call(inputs, training=training))


class Tower(keras.layers.Layer):
    def __init__(self, encoder):
        super().__init__()
        self.parts = {"embedding": fk.layers.FieldEmbedding(encoder, 4), "pairs": fk.layers.FMInteraction()}

    def build(self, input_shape):
        self.parts["embedding"].build(input_shape)
        self.parts["pairs"].build((None, 10, 4))

    def call(self, features):
        return self.parts["pairs"](self.parts["embedding"](features))


def nested(encoder, features):
    inner = {key: keras.Input(value.shape[1:], dtype=value.dtype, name=key) for key, value in features.items()}
    return keras.Model(inner, fk.layers.FMInteraction()(fk.layers.FieldEmbedding(encoder, 4)(inner)))(features)


TERMS = {
    "subclassed table": lambda encoder, features: fk.layers.FMInteraction()(UnitEmbedding(encoder, 4)(features)),
    "subclassed pairs": lambda encoder, features: SquashedPairs()(fk.layers.FieldEmbedding(encoder, 4)(features)),
    "nested model": nested,
    "nested layer": lambda encoder, features: Tower(encoder)(features),
}


def model_of(encoder, term):
    inputs, features = encoder.inputs()
    return randomized(keras.Model(inputs, fk.layers.ClickProbability()([term(encoder, features)])))


@pytest.mark.parametrize("name", sweep(TERMS, quick=["subclassed table"]))
def test_they_are_served_and_quantised(name, encoder, requests, tmp_path):
    model = model_of(encoder, TERMS[name])
    assert_serves_as_predict(model, fk.export(model, tmp_path, context=CONTEXT), requests)
    assert stored_bytes(fk.export(model, tmp_path, quantize="int8"), tf.int8) == 4 * sum(encoder.layout.sizes)
    assert set(fk.cost(model).embedding_dims.values()) == {4}
    with pytest.raises(ValueError, match="quadratic form"):
        fk.export(model, tmp_path, cache=True)


def test_an_export_that_differs_is_not_published(encoder, tmp_path):
    class NotBilinear(fk.extend.BilinearInteraction):
        def pair_scores(self, inputs, training=False):
            x = keras.ops.tanh(self.stacked(inputs))
            return keras.ops.stack([keras.ops.sum(x[:, f] * x[:, g], axis=1) for f, g in self.field_pairs], axis=1)

    model = model_of(encoder, lambda encoder, features: NotBilinear()(fk.layers.FieldEmbedding(encoder, 4)(features)))
    with pytest.raises(ValueError, match='Nothing was published: the signature "rank" differs'):
        fk.export(model, tmp_path, context=CONTEXT)
    assert not list(tmp_path.iterdir())


def test_a_score_that_depends_on_its_batch_is_not_published(encoder, tmp_path):
    def mean_with_the_padding(encoder, features):
        rows = keras.layers.Embedding(len(encoder.vocabulary("tags")), 4)(features["tags"])
        return keras.layers.Dense(1)(keras.layers.GlobalAveragePooling1D()(rows))

    with pytest.raises(ValueError, match="depends on the batch"):
        fk.export(model_of(encoder, mean_with_the_padding), tmp_path)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_logits_are_never_taken_for_probabilities(is_compiled, encoder, requests, tmp_path):
    inputs, features = encoder.inputs()
    model = randomized(keras.Model(inputs, fk.layers.FieldLinear()(fk.layers.FieldEmbedding(encoder, 4)(features))))
    if is_compiled:
        model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    for call in (
        fk.predict,
        fk.evaluate,
        lambda model, rows: fk.train(every_kind(400), model=model),
        lambda model, _: fk.export(model, tmp_path),
    ):
        with pytest.raises(ValueError, match=r"logit.*ClickProbability"):
            call(model, requests)


def test_classify_takes_a_context_booleans_and_whole_floats(tmp_path):
    rows = {"user": ["u0", "u1"] * 2, "mobile": [True, False] * 2, "zone": [12_000_000, 7] * 2, "y": [0, 1] * 2}
    encoder = fk.FieldEncoder.fit(fk.Schema(list(map(fk.Categorical, ["user", "mobile", "zone"])), "y"), rows)
    model = randomized(fk.models.fm(encoder))
    context = serialized_example(
        {"user": {"bytes_list": {"value": [b"u1"]}}, "zone": {"float_list": {"value": [12e6]}}}
    )
    own = serialized_example({"user": {"bytes_list": {"value": [b"u0"]}}, "mobile": {"int64_list": {"value": [1]}}})
    (scores,) = serve(job(fk.export(model, tmp_path), {"inputs": [context + own, context, b""]}, "classify", "scores"))
    meant = {"user": ["u0", "u1", ""], "mobile": ["true", "", ""], "zone": ["12000000", "12000000", ""]}
    np.testing.assert_allclose(scores[:, 1], fk.predict(model, meant), atol=1e-6)


def test_features_can_be_read_by_field_name(encoder, requests):
    inputs, features = encoder.inputs()
    names = ["item", "when_hour", "score.values", "tags", "tags.values"]
    batch, singles = ids_of(requests, encoder), [spec.name for spec in encoder.layout.singles]
    found = keras.Model(inputs, [features[name] for name in names])(batch)
    expected = [batch["ids"][:, singles.index(name)] for name in names[:2]] + [
        batch["values"][:, singles.index("score")]
    ]
    for tensor, array in zip(found, [*expected, batch["list7_ids"], batch["list7_values"]], strict=True):
        np.testing.assert_array_equal(tensor, array)


def test_keras_own_methods_point_to_ours_for_raw_columns(trained, test_log):
    frame = test_log.table[:10].to_pandas()
    for raw in (
        frame,
        frame.to_dict("list"),
        np.zeros((10, 8), int),
        "test.csv",
        tf.data.Dataset.from_tensors(dict(frame)),
    ):
        for method, ours in ((trained.predict, "predict"), (trained.evaluate, "evaluate"), (trained.fit, "train")):
            with pytest.raises(TypeError, match=rf"call fk\.{ours}"):
                method(raw)
    encoded = fk.dataset(frame, fk.encoder_of(trained))
    np.testing.assert_allclose(trained.predict(encoded, verbose=0)[:, 0], fk.predict(trained, frame), atol=1e-6)


def test_a_forked_process_is_pointed_to_spawn():
    script = """
import multiprocessing, fmfm_keras as fk
rows = fk.synthetic_log(200).table
model = fk.models.lr(fk.FieldEncoder.fit(fk.Schema.infer(rows, "click"), rows))
def score():
    return fk.predict(model, rows)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(score).get(60)"""
    assert 'get_context("spawn")' in python("-c", script, check=False).stderr


@pytest.mark.parametrize("name", ["fmfm", "deep_fm", "fwfm"])
def test_a_trained_model_is_freed_once_it_is_dropped(name, log):
    schema = fk.Schema([fk.Categorical("user", hash_buckets=5000), fk.MultiValued("ad")], "click")
    model = fk.train(log.table[:500], schema=schema, model=name, epochs=1, verbose=False)
    alive = [weakref.ref(part) for part in (model, *(weight.value for weight in model.weights))]
    del model
    gc.collect()
    assert not [reference for reference in alive if reference() is not None]
