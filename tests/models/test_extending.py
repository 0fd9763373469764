"""A new kind of field and a new bilinear layer work everywhere, with no change to the package."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests.analysis.test_analysis import row_sums
from tests.support import job, logit, serve


@dataclass(frozen=True, repr=False)
class WordCount(fk.extend.Field):
    most: int = 5

    def vocabulary_size(self, field_name):
        return self.most + 1

    def encode(self, raw, lookups):
        words = tf.strings.split(raw[self.name]).row_lengths()
        return fk.extend.Encoded(tf.cast(tf.minimum(words, self.most), tf.int32))


@keras.saving.register_keras_serializable("tests")
class RankOneInteraction(fk.extend.BilinearInteraction):
    """M_fg = b_g a_fᵀ"""

    def build(self, input_shape):
        super().build(input_shape)
        self.left, self.right = (self.add_weight((len(self.dims), self.dims[0]), "random_normal") for _ in range(2))

    def pair_scores(self, inputs, training=False):
        x = self.stacked(inputs)
        left, right = keras.ops.sum(x * self.left, axis=2), keras.ops.sum(x * self.right, axis=2)
        return keras.ops.stack([left[:, f] * right[:, g] for f, g in self.field_pairs], axis=1)


def day(seed, users):
    """A click needs an even user and a long query, or an odd user and a short one."""
    random = np.random.default_rng(seed)
    user, words = random.integers(users, size=6000), random.integers(1, 5, size=6000)
    clicks = random.random(6000) < np.where((user + (words > 2)) % 2, 0.85, 0.15)
    return {
        "user": [f"u{x}" for x in user],
        "query": ["word " * count for count in words],
        "slot": user * 0 + words % 2,
        "click": clicks,
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keras.utils.set_random_seed(0)
    schema = fk.Schema([fk.Categorical("user"), WordCount("query", most=4), fk.Categorical("slot")], "click")
    encoder = fk.FieldEncoder.fit(schema, day(0, 20))
    inputs, features = encoder.inputs()
    embeddings = fk.layers.FieldEmbedding(encoder, 4, l2=1e-4)(features)
    terms = [fk.layers.FieldLinear()(embeddings), RankOneInteraction(name="pairs")(embeddings)]
    built = keras.Model(inputs, fk.layers.ClickProbability()(terms))
    path = tmp_path_factory.mktemp("extending") / "model.keras"
    fk.train(day(0, 20), model=built, epochs=6, learning_rate=0.05, verbose=False).save(path)
    return keras.saving.load_model(path)


def test_they_train_and_save(model):
    assert fk.encoder_of(model).schema.fields[1] == WordCount("query", most=4)
    assert fk.evaluate(model, day(1, 20))["auc"] > 0.82


def test_they_warm_start(model):
    today = day(1, 30)
    start, warm = (
        fk.train(today, warm_start=model, epochs=epochs, learning_rate=0.05, verbose=False) for epochs in (0, 4)
    )
    np.testing.assert_allclose(fk.predict(start, today), fk.predict(model, today), atol=1e-6)
    assert fk.evaluate(warm, day(2, 30))["auc"] > 0.82 > fk.evaluate(model, day(2, 30))["auc"]


def test_they_are_costed_and_explained(model):
    layer, cost, found = model.get_layer("pairs"), fk.cost(model), fk.explain(model, day(1, 20))
    np.testing.assert_allclose(layer.matrix(0, 2), np.outer(layer.right[2], layer.left[0]), atol=1e-6)
    assert (cost.parameters, cost.cached_flops) == ((21 + 5 + 3) * 4 + 12 + 24 + 1, 2 * 3 + 3 * (2 * 4 + 1))
    total = found.bias + row_sums(found.fields) + row_sums(found.pairs)
    np.testing.assert_allclose(total, logit(fk.predict(model, day(1, 20))), atol=1e-4)
    assert found.pair_importance[0:1].select(["first", "second"]).to_pylist() == [{"first": "user", "second": "query"}]


@pytest.mark.parametrize("cache", [False, True])
def test_they_are_exported(cache, model, tmp_path):
    rows = {"user": ["u1", "u2", "new"], "query": ["a b c", "a", ""], "slot": ["0", "1", "1"]}
    (served,) = serve(job(fk.export(model, tmp_path, context=["user"], cache=cache), rows))
    np.testing.assert_allclose(served, fk.predict(model, rows), atol=1e-5)


def test_a_subclass_of_a_kind_encodes_in_its_own_way():
    @dataclass(frozen=True, repr=False)
    class Negated(fk.Numeric):
        def encode(self, raw, lookups):
            return super().encode({self.name: -raw[self.name]}, lookups)

    rows = {"a": [-1.0, 1.0], "b": [-1.0, 1.0], "y": [0, 1]}
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Numeric("a"), Negated("b")], "y"), rows)
    assert encoder({name: tf.constant(rows[name]) for name in "ab"})["ids"].numpy().tolist() == [[2, 3], [3, 2]]
