"""The kernels against loops in numpy, on random layouts. A process of its own runs them with bounds checks on."""

import math

import keras
import numpy as np
import pyarrow as pa
import pytest

import fmfm_keras as fk
from fmfm_keras.data import encoded
from fmfm_keras.kernels import threads
from fmfm_keras.kernels.ffm import FFMRunner, ffm_structure
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.tables import TableTrainer, table_kernels
from fmfm_keras.losses import SampledCrossentropy
from fmfm_keras.scoring import scored, scorers
from fmfm_keras.training.steps.ffm import FFMStepper
from tests.support import ROOT, ids_of, python, randomized

ADAM = (0.01, 0.9, 0.99, 1e-7)


def random_case(seed):
    """An encoder with fields of random kinds, and some of its rows, encoded."""
    random = np.random.default_rng(seed)
    count, fields, columns = random.integers(1, 300), [], {}
    for number in range(random.integers(2, 6)):
        name, tokens = f"f{number}", random.integers(1, 60)
        share = "f0" if number and fields[0].can_be_shared and random.random() < 0.3 else None
        kind = random.choice(["category", "list", "number"])
        if kind == "number":
            fields.append(fk.Numeric(name, encoding="scaled"))
            columns[name] = random.normal(size=count)
        elif kind == "category":
            fields.append(fk.Categorical(name, share=share))
            columns[name] = random.integers(tokens, size=count)
        else:
            fields.append(fk.MultiValued(name, share=share))
            longest = random.choice([1, 4, 30])
            columns[name] = [
                "|".join(map(str, random.integers(tokens, size=random.integers(longest)))) for _ in range(count)
            ]
    columns |= {"click": np.arange(count) % 2, "weight": random.uniform(0.1, 2, count)}
    encoder = fk.FieldEncoder.fit(fk.Schema(fields, "click", weight="weight"), columns)
    return encoder, pa.concat_batches([encoded.encode(encoder, batch) for batch in encoder.read(columns)])


def each_item(items, example):
    for spec in items.layout.fields:
        for item in range(*items.starts[spec.number, example : example + 2]):
            yield spec, items.ids[item], items.values[item]


def trainer_of(layer, masks_seed=0):
    layer.build()
    moments = [keras.Variable(np.zeros(table.shape, np.float32)) for table in 2 * list(layer.tables)]
    return TableTrainer([randomized(layer)], moments, masks_seed)


@pytest.mark.parametrize("seed", range(12))
def test_property_the_table_kernels_match_loops(seed, monkeypatch):
    monkeypatch.setattr(threads, "threads_for", lambda numbers: 1 + seed % 4)
    (encoder, table), random = random_case(seed), np.random.default_rng(seed)
    layout = encoder.layout
    widths = random.integers(1, 40, len(layout.sizes))
    layer = fk.layers.FieldEmbedding(encoder, [widths[spec.vocabulary] for spec in layout.fields], l2=0.01)
    trainer, items = trainer_of(layer), Items.of(table, layout)
    rows, columns = [part.astype(float) for part in layer.tables.get_rows()], np.cumsum([0, *layer.dims])
    upstream = random.normal(size=(len(table), columns[-1])).astype(np.float32)
    outputs, gradients, penalty = np.zeros(upstream.shape), [np.zeros(part.shape) for part in rows], 0.0
    for example in range(len(table)):
        for spec, feature, value in each_item(items, example):
            row, own = rows[spec.vocabulary][feature], slice(*columns[spec.number : spec.number + 2])
            pull = 0.01 * layout.rows / max(layout.counts[spec.vocabulary][feature], 1) / len(table)
            outputs[example, own] += value * row
            gradients[spec.vocabulary][feature] += value * upstream[example, own] + 2 * pull * row
            penalty += pull * row @ row
    np.testing.assert_allclose(trainer.gather(items)[0], outputs, atol=1e-5)
    assert trainer.update(items, [keras.ops.convert_to_tensor(upstream)], 0, ADAM, 1.0) == pytest.approx(penalty, 1e-4)
    trainer.memory.close()
    for found, row, gradient in zip(layer.tables.get_rows(), rows, gradients):
        np.testing.assert_allclose(found, row - 0.01 * 0.1 * gradient / (0.1 * np.abs(gradient) + 1e-7), atol=1e-4)


def ffm_by_loops(items, rows, linear, bias, pairs, labels, weights, rate, model):
    """Trains the arrays in place, and returns the logits."""
    layout, dim, logits = items.layout, model.get_layer("embedding").dims[0], []
    squares, bias_squares = [np.tile([0.001, 0.1], (size, 1)) for size in layout.sizes], 0.1
    for example, (label, weight) in enumerate(zip(labels, weights)):
        vectors = np.zeros((len(layout.fields), len(layout.fields) - 1, dim))
        logit, slopes = bias[0], np.zeros(vectors.shape)
        for spec, feature, value in each_item(items, example):
            vectors[spec.number] += value * rows[spec.vocabulary][feature].reshape(-1, dim)
            logit += value * linear[spec.vocabulary][feature, 0]
        for f, g in pairs:
            logit += vectors[f, g - 1] @ vectors[g, f]
            slopes[f, g - 1], slopes[g, f] = vectors[g, f], vectors[f, g - 1]
        logits.append(logit)
        error = weight * (1 / (1 + 0.5 * math.exp(-logit)) - label)  # half of the negatives were kept
        bias_squares += error**2
        bias -= 0.5 * rate * error / math.sqrt(bias_squares)
        for spec, feature, value in each_item(items, example):
            rarity = layout.rows / max(layout.counts[spec.vocabulary][feature], 1)
            gradients = (error * value * slopes[spec.number].ravel(), error * value)
            for i, (table, gradient, name) in enumerate(zip((rows, linear), gradients, ("embedding", "linear"))):
                squares[spec.vocabulary][feature, i] += np.mean(gradient**2)
                size, own = rate / math.sqrt(squares[spec.vocabulary][feature, i]), table[spec.vocabulary][feature]
                own[:] = (own - size * gradient) / (1 + 2 * size * model.get_layer(name).l2 * rarity)
    return np.array(logits)


@pytest.mark.parametrize("seed", range(8))
def test_property_the_ffm_kernel_matches_loops(seed):
    encoder, table = random_case(seed)
    names = encoder.layout.names
    kept = None if seed % 3 else [(names[-1], names[0])]
    model = randomized(fk.models.ffm(encoder, [4, 3, 2, 8][seed % 4], pairs=kept, dropout=0.0))
    fk.features.input_layer_of(model).unknown_rate = 0
    items = Items.of(table, encoder.layout)
    plain = keras.ops.convert_to_numpy(model(encoded.features_of(table, encoder.layout)))[:, 0]
    np.testing.assert_allclose(1 / (1 + np.exp(-FFMRunner(ffm_structure(model)).logits(items))), plain, atol=1e-5)

    def arrays():
        rows, linear = (
            [part.astype(float) for part in model.get_layer(n).tables.get_rows()] for n in ("embedding", "linear")
        )
        return rows, linear, model.get_layer("probability").bias.numpy().astype(float)

    expected, labels = arrays(), encoded.labels_of(table, encoder.schema)["click"]
    weights, pairs = encoded.weights_of(table) / encoder.totals.mean_weight, model.get_layer("pairs").field_pairs
    ffm_by_loops(items, *expected, pairs, labels, weights, 0.05, model)
    model.compile(fk.optimizers.LazyAdam(0.05, dense_share=0.5), SampledCrossentropy(0.5))
    stepper = FFMStepper(model, ffm_structure(model), len(table), seed, rate_ratio=10)  # a tenth in the first step
    stepper.step(stepper.prepare(table))
    stepper.release()
    for found, wanted in zip(keras.tree.flatten(arrays()), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.slow
def test_the_property_tests_pass_with_bounds_checks(tmp_path):
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = python("-m", "pytest", __file__, "-qk", "test_property_", env=environment, cwd=ROOT).stdout
    assert "20 passed" in printed


@pytest.mark.parametrize("wrong", [-1, 1_000, 2**31 - 1, -(2**31)])
def test_an_id_out_of_range_is_an_error(wrong, encoder, requests):
    (table,) = (encoded.encode(encoder, batch) for batch in encoder.read(requests))
    trainer, ffm = trainer_of(fk.layers.FieldEmbedding(encoder, 4)), FFMRunner(ffm_structure(fk.models.ffm(encoder)))
    for spec in encoder.layout.fields:
        items = Items.of(table, encoder.layout)
        items.ids[items.starts[spec.number, 0]] = wrong
        for kernel in (trainer.gather, ffm.logits):
            with pytest.raises(ValueError, match=f'field "{spec.name}" has id {wrong},'):
                kernel(items)


def test_dropout_keeps_the_mean_and_the_update_sees_the_same_mask():
    rows = {"a": ["x"] * 20_000, "click": [0, 1] * 10_000}
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("a")], "click"), rows)
    items = Items.of(encoded.encode(encoder, next(encoder.read(rows))), encoder.layout)
    layer = fk.layers.FieldEmbedding(encoder, 64, dropout=0.3)
    trainer = trainer_of(layer)
    before = layer.tables.get_rows()[0][1]
    masks = [np.array(trainer.gather(items, seed)[0]) / before for seed in (2, 1)]
    assert set(np.round(masks[0].ravel(), 2).tolist()) == {0, np.float32(1.43)}
    np.testing.assert_allclose(masks[0].mean(axis=0), 1, atol=0.02)
    assert np.mean((masks[0] == 0) & (masks[1] == 0)) == pytest.approx(0.3**2, abs=0.01)
    only_the_first = np.zeros(masks[1].shape, np.float32)
    only_the_first[0] = 1
    trainer.update(items, [keras.ops.convert_to_tensor(only_the_first)], 1, ADAM, 1.0)
    trainer.memory.close()
    np.testing.assert_array_equal(layer.tables.get_rows()[0][1] != before, masks[1][0] != 0)


def test_a_share_of_the_ids_is_hidden():
    ids, values = np.full(400_000, 7, np.int32), np.full(400_000, 0.5, np.float32)
    table_kernels().hide_ids(ids, values, 100_000, 0.02, 5)
    np.testing.assert_allclose((ids == 0).reshape(4, -1).mean(axis=1), 0.02, rtol=0.1)
    np.testing.assert_array_equal(values == 1, (ids == 0) & (np.arange(400_000) < 100_000))


@pytest.mark.parametrize("name", ["fmfm", "ffm", "poly2", "attentive_ffm"])
def test_many_rows_are_scored_on_the_kernels_as_few_are_without(name, encoder, requests, monkeypatch):
    model = randomized(fk.models.BUILDERS[name](encoder), 0.1)
    plain, calls, items_of = fk.predict(model, requests), [], Items.of
    monkeypatch.setattr(Items, "of", lambda table, layout: calls.append(len(table)) or items_of(table, layout))
    monkeypatch.setattr(scored, "_PLAIN_NUMBERS", 20 * scored.numbers_per_example(model))
    np.testing.assert_allclose(fk.predict(model, requests, batch_size=25), plain, atol=1e-6)
    assert calls == [25, 10]


@pytest.mark.parametrize("on_kernels", [False, True])
@pytest.mark.filterwarnings("ignore:.*quantize")  # of the layers around the dense ones
def test_predict_follows_a_change_to_the_model_and_else_keeps_its_graph(on_kernels, encoder, requests, monkeypatch):
    if on_kernels:
        monkeypatch.setattr(scored, "_PLAIN_NUMBERS", 0)
    model = randomized(fk.models.deep_fm(encoder, 4, hidden_units=(8,)), 0.3)
    (mlp,) = (layer for layer in model.layers if isinstance(layer, fk.layers.MLP))
    features, before = ids_of(requests, encoder), fk.predict(model, requests)
    for change in (
        lambda: setattr(mlp.hidden[0], "activation", keras.activations.tanh),
        lambda: model.quantize("int8"),
    ):
        change()
        expected = np.asarray(model(features))[:, 0]
        assert np.abs(expected - before).max() > 1e-4
        np.testing.assert_allclose(before := fk.predict(model, requests), expected, atol=1e-6)
    model(features)
    monkeypatch.setattr(scorers, "predictions_of", None)  # which only tracing calls
    np.testing.assert_array_equal(fk.predict(model, requests), before)
