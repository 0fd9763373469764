"""The kernels against loops in numpy, on random layouts. A process of its own runs them with bounds checks on."""

import contextlib
import itertools

import keras
import numpy as np
import pyarrow as pa
import pytest
import threadpoolctl

import fmfm_keras as fk
from fmfm_keras.data import encoded
from fmfm_keras.kernels import compiled, dense_layout, threads
from fmfm_keras.kernels.descriptions import Adam
from fmfm_keras.kernels.engine import Engine, engine_structure
from fmfm_keras.kernels.gathered import GatheredRows
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.tables import TableReads
from fmfm_keras.losses import SampledCrossentropy
from fmfm_keras.runtime import tf
from fmfm_keras.scoring import scored, scorers
from fmfm_keras.training.steps.engine import EngineStepper
from fmfm_keras.training.steps.plain import PlainStepper
from tests.support import ROOT, ids_of, python, randomized

ADAM = Adam(0.01, 0.9, 0.99, 1e-7)


def random_case(seed, kinds=("category", "list", "number")):
    """An encoder with fields of random kinds, and some of its rows, encoded."""
    random = np.random.default_rng(seed)
    count, fields, columns = random.integers(1, 300), [], {}
    for number in range(random.integers(2, 6)):
        name, tokens = f"f{number}", random.integers(1, 60)
        share = "f0" if number and fields[0].can_be_shared and random.random() < 0.3 else None
        kind = random.choice(kinds)
        if kind == "number":
            fields.append(fk.Numeric(name, encoding="scaled"))
            columns[name] = random.normal(size=count)
        elif kind == "vector":
            fields.append(fk.Vector(name, 1 + int(tokens)))
            columns[name] = random.normal(size=(count, 1 + tokens)).tolist()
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
    moments = [[keras.Variable(np.zeros(table.shape, np.float32)) for _ in range(2)] for table in layer.tables]
    return GatheredRows(TableReads([randomized(layer)], moments, masks_seed))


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
    assert trainer.update([keras.ops.convert_to_tensor(upstream)], ADAM, 1.0) == pytest.approx(penalty, 1e-4)
    trainer.reads.memory.close()
    for found, row, gradient in zip(layer.tables.get_rows(), rows, gradients):
        np.testing.assert_allclose(found, row - 0.01 * 0.1 * gradient / (0.1 * np.abs(gradient) + 1e-7), atol=1e-4)


def random_model(encoder, seed):
    """Of FM, FFM or FmFM, with random sizes, linear terms and pairs, and no random draws in training."""
    random, layout = np.random.default_rng(seed), encoder.layout
    name, dim = ["fm", "ffm", "fmfm", "fmfm"][seed % 4], int(random.integers(1, 20))
    if name == "fmfm":
        dim = random.integers(4, 40, len(layout.sizes))[[spec.vocabulary for spec in layout.fields]].tolist()
    pairs = list(itertools.combinations(layout.names, 2))
    options = {
        "linear": random.choice(["feature", None] + ["field"] * (name != "ffm")),
        "pairs": pairs[1:] if name != "fm" and len(pairs) > 3 else None,
    }
    model = randomized(fk.models.BUILDERS[name](encoder, dim, dropout=0.0, l2=0.001, **options), scale=0.1)
    fk.features.input_layer_of(model).unknown_rate = 0
    return model


@pytest.mark.parametrize("seed", range(12))
def test_property_the_engine_scores_and_steps_as_the_layers_do(seed, monkeypatch):
    monkeypatch.setattr(threads, "threads_for", lambda numbers: 1 + seed % 3)
    monkeypatch.setattr(dense_layout, "_PANEL_WIDTH", 24)
    encoder, table = random_case(seed, kinds=("category", "category", "list", "number", "vector"))
    ours, plain = models = [random_model(encoder, seed) for _ in range(2)]
    with contextlib.closing(Engine(engine_structure(ours))) as engine:
        logits = engine.logits(Items.of(table, encoder.layout))
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), scorers.plain_scorer(plain)(table)[0], atol=1e-5)

    for model in models:  # with so large an epsilon, a step follows the size of the gradient and not only its sign
        optimizer = fk.optimizers.LazyAdam(0.5, epsilon=0.1, dense_share=0.5, table_momentum=seed > 5)
        model.compile(optimizer, SampledCrossentropy(0.5), jit_compile=False)
        optimizer.build(model.trainable_weights)
    start, losses = ours.get_weights(), []
    for stepper in (
        EngineStepper(ours, engine_structure(ours), len(table), seed, 0.5),
        PlainStepper(plain, tf.distribute.get_strategy(), len(table), 0.5),
    ):
        losses.append([stepper.step(stepper.prepare(rows))["loss"] for rows in (table, table[len(table) // 2 :])])
        stepper.release()
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert ours.optimizer.iterations.numpy() == 2
    assert max(np.abs(after - before).max() for before, after in zip(start, plain.get_weights())) > 1e-3
    for found, wanted in zip(ours.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-6)


def test_blas_gets_its_threads_back():
    def counts():
        return [library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"]

    compiled()
    with threadpoolctl.threadpool_limits(2, "blas"):
        with threads.serial_blas:
            with threads.serial_blas:
                pass
            assert set(counts()) == {1}
        fk.train(fk.synthetic_log(600).table, "click", epochs=1, verbose=False)
        assert set(counts()) == {2}


@pytest.mark.slow
def test_the_property_tests_pass_with_bounds_checks(tmp_path):
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = python("-m", "pytest", __file__, "-qk", "test_property_", env=environment, cwd=ROOT).stdout
    assert "24 passed" in printed


@pytest.mark.parametrize("wrong", [-1, 1_000, 2**31 - 1, -(2**31)])
def test_an_id_out_of_range_is_an_error(wrong, encoder, requests):
    (table,) = (encoded.encode(encoder, batch) for batch in encoder.read(requests))
    trainer, ffm = trainer_of(fk.layers.FieldEmbedding(encoder, 4)), Engine(engine_structure(fk.models.ffm(encoder)))
    for spec in encoder.layout.fields:
        items = Items.of(table, encoder.layout)
        items.ids[items.starts[spec.number, 0]] = wrong
        for kernel in (trainer.gather, ffm.logits):
            with pytest.raises(ValueError, match=f'field "{spec.name}" has id {wrong},'):
                kernel(items)
    ffm.close()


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
    trainer.update([keras.ops.convert_to_tensor(only_the_first)], ADAM, 1.0)
    trainer.reads.memory.close()
    np.testing.assert_array_equal(layer.tables.get_rows()[0][1] != before, masks[1][0] != 0)


def test_a_share_of_the_ids_is_hidden():
    ids, values = np.full(400_000, 7, np.int32), np.full(400_000, 0.5, np.float32)
    compiled().hide_ids(ids, values, 100_000, 0.02, 5)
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
