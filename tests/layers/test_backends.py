"""The builders, the optimizer and the metric on any backend. Nothing here reads data, so TensorFlow may be absent."""

import importlib.util
import itertools
import json

import keras
import numpy as np
import pytest
from keras import ops
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras.core import backend
from fmfm_keras.core.layout import FieldLayout, FieldSpec, list_keys
from tests.backends import BACKEND, gradients_of
from tests.layers.test_layer_contract import murmur
from tests.stored import write
from tests.support import ROOT, python, randomized, sweep

RELEASE = ROOT / "tests/stored/0.2.0"
ENCODER = fk.FieldEncoder.load(RELEASE / "encoder")
HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


def random_features(layout, rows, seed=0):
    """With lists of up to three items, and values that are 0 for the padding."""
    random = np.random.default_rng(seed)
    sizes = [layout.sizes[spec.vocabulary] for spec in layout.singles]
    features = {"ids": random.integers(sizes, size=(rows, len(sizes)), dtype=np.int32)}
    if any(spec.valued for spec in layout.singles):
        features["values"] = np.where([spec.valued for spec in layout.singles], random.normal(size=(rows, 1)), 1)
    for spec in layout.lists:
        ids_key, values_key = list_keys(spec.number)
        features[values_key] = random.random((rows, 3)) * (random.random((rows, 3)) < 0.7)
        features[ids_key] = random.integers(1, layout.sizes[spec.vocabulary], (rows, 3), np.int32) * (
            features[values_key] > 0
        )
    return {key: part.astype(np.float32) if part.dtype == np.float64 else part for key, part in features.items()}


@pytest.mark.parametrize("name", sweep([*fk.models.BUILDERS, "mixed sizes"], quick=["fmfm", "deep_light"]))
def test_a_builder_learns_with_fit(name):
    if name == "mixed sizes":
        model = fk.models.fmfm(ENCODER, [2, 3, 4, 2, 2, 3, 5, 4, 2, 1])
    else:
        options = {"opnn": {"hidden_units": (16,)}, "mmoe": {"embedding_dim": 4, "expert_units": 8}}.get(name, {})
        model = fk.models.BUILDERS[name](ENCODER, **write.MODELS.get(name, {}) | options)
    features = random_features(ENCODER.layout, 1024)
    clicks = (features["ids"][:, :1] % 2).astype(np.float32)
    model.compile(fk.optimizers.LazyAdam(0.05), "binary_crossentropy", metrics=[fk.metrics.AUC()])
    model.optimizer.build(model.trainable_weights)  # else TensorFlow traces the step twice
    callbacks = [fk.callbacks.Prune(0.5, 0.1)] if name == "deep_light" else []
    model.fit(features, clicks, batch_size=128, epochs=4, callbacks=callbacks, verbose=0)
    found = model.evaluate(features, clicks, batch_size=128, return_dict=True, verbose=0)["auc"]
    assert found == pytest.approx(metrics.roc_auc_score(clicks, model.predict(features, 128, verbose=0)), abs=1e-3)
    assert found > 0.95
    assert not callbacks or np.mean(model.get_layer("pairs").kernel.numpy() == 0) > 0.5


@pytest.mark.parametrize("name", sorted(write.MODELS.keys() - {"mmoe"} | {"shrunk", "compiled"}))  # those of 0.2.0
def test_a_file_from_tensorflow_scores_the_same(name):
    """`features.npz` is what the encoder of these models gives for the requests in `scores.json`."""
    with np.load(ROOT / "tests/stored/features.npz") as stored:
        found = keras.saving.load_model(RELEASE / f"{name}.keras").predict_on_batch(dict(stored))
    np.testing.assert_allclose(
        found[:, 0], json.loads((RELEASE / "scores.json").read_text())["models"][name], atol=1e-5
    )


def test_lazy_adam_is_adam_on_the_rows_of_the_batch_and_leaves_the_others():
    ids = keras.Input((1,), dtype="int32")
    model = randomized(keras.Model(ids, fk.layers.ClickProbability()([fk.layers.FeatureLinear([6])(ids)])))
    model.compile(fk.optimizers.LazyAdam(0.1, dense_share=0.0), "binary_crossentropy")
    table, bias = (np.array(weights, np.float64).ravel() for weights in model.get_weights())
    first, second, unused = np.zeros(6), np.zeros(6), model.get_weights()[0][4:].copy()
    for step, batch in enumerate(np.array([[0, 0, 1], [1, 2, 2], [3, 3, 0]], np.int32), 1):
        model.train_on_batch(batch[:, None], np.ones((3, 1), np.float32))
        gradient, rows = np.bincount(batch, (1 / (1 + np.exp(-table[batch] - bias)) - 1) / 3, 6), np.unique(batch)
        first[rows], second[rows] = (0.9 * first + 0.1 * gradient)[rows], (0.999 * second + 0.001 * gradient**2)[rows]
        table[rows] -= 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * first[rows] / (np.sqrt(second[rows]) + 1e-7)
        np.testing.assert_allclose(model.get_weights()[0].ravel(), table, atol=1e-5)
    assert model.get_weights()[0][4:].tobytes() == unused.tobytes()


LISTS = FieldLayout(tuple(FieldSpec(f"f{f}", f, f, listed=f in (0, 2)) for f in range(4)), (9,) * 4)


def items_of(features, row):
    """For each field, its ids and values in one example."""
    singles = iter(features["ids"][row])
    return [
        list(zip(*(features[key][row] for key in list_keys(f)))) if spec.listed else [(next(singles), 1)]
        for f, spec in enumerate(LISTS.fields)
    ]


@pytest.mark.parametrize("dims", [3, [2, 3, 3, 2]])
def test_lists_and_their_penalty_match_a_loop(dims):
    features, layer = random_features(LISTS, 20), fk.layers.FieldEmbedding(LISTS, dims, l2=0.3)
    layer(features)
    rows = randomized(layer).tables.get_rows()
    sums, slopes = [np.zeros((20, table.shape[1])) for table in rows], [np.zeros(table.shape) for table in rows]
    for row, f in itertools.product(range(20), range(4)):
        for feature, value in items_of(features, row)[f]:
            sums[f][row] += value * rows[f][feature]
            slopes[f][feature] += value + 2 * 0.3 / 20 * rows[f][feature] * (value != 0)

    def side_by_side(output):
        return ops.concatenate(output, 1) if isinstance(output, list) else ops.reshape(output, (20, -1))

    np.testing.assert_allclose(ops.convert_to_numpy(side_by_side(layer(features))), np.hstack(sums), atol=1e-6)
    gradients = gradients_of(layer, features, lambda output: ops.sum(side_by_side(output)), with_losses=True)
    for found, expected in zip(gradients, layer.lookup.join(slopes).values(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("size", [97, 128])
@pytest.mark.parametrize("pairs", [None, [(2, 3), (0, 2), (1, 2)]])
def test_crosses_of_lists_match_a_loop(pairs, size):
    features, layer = random_features(LISTS, 5), fk.layers.Poly2Interaction(size, pairs, reduce=False)
    layer(features)
    weights = randomized(layer).get_weights()[0][:, 0]

    def score(items, f, g):
        hashes = [[(murmur(murmur(h + 1) + int(i)), x) for i, x in items[h]] for h in (f, g)]
        return sum(x * y * weights[murmur(i + 3 * j) % size] for (i, x), (j, y) in itertools.product(*hashes))

    asked = pairs or list(itertools.combinations(range(4), 2))
    expected = [[score(items_of(features, row), f, g) for f, g in asked] for row in range(5)]
    np.testing.assert_allclose(ops.convert_to_numpy(layer(features)), expected, atol=1e-6)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="there it raises")
def test_an_id_out_of_range_scores_nan():
    scores = ops.convert_to_numpy(fk.layers.FeatureLinear([3, 50])(np.array([[1, 7], [3, 7], [-1, 7]])))
    assert np.isnan(scores[:, 0]).tolist() == [False, True, True]


@pytest.mark.parametrize(("optimizer", "jit"), [(fk.optimizers.LazyAdam, False), (keras.optimizers.Adam, True)])
@pytest.mark.parametrize("l2", [0.0, 0.01])
def test_an_id_out_of_range_under_fit_leaves_the_weights_sound(l2, optimizer, jit):
    """With a CPU and no XLA, TensorFlow raises before the step. Elsewhere the loss says it."""
    ids = keras.Input((2,), dtype="int32")
    embeddings = fk.layers.FieldEmbedding([3, 4], 2, l2=l2)(ids)
    terms = [fk.layers.FieldMatrixInteraction()(embeddings), fk.layers.MLP((4,))(embeddings)]
    model = randomized(keras.Model(ids, fk.layers.ClickProbability()(terms)))
    model.compile(optimizer(), "binary_crossentropy", jit_compile=jit and BACKEND != "torch")
    before, clicks = model.get_weights(), np.ones((2, 1), np.float32)

    def loss_of(rows):
        return model.fit(np.array(rows, np.int32), clicks, verbose=0).history["loss"][0]

    if BACKEND == "tensorflow" and not jit:
        with pytest.raises(Exception, match="An id is out of range"):
            loss_of([[1, 2], [3, 1]])
        np.testing.assert_equal(model.get_weights(), before)
    else:
        assert np.isnan(loss_of([[1, 2], [3, 1]]))
        assert all(np.isfinite(weights).all() for weights in model.get_weights())
    assert 0 < loss_of([[1, 2], [2, 1]]) < 2


def test_the_auc_counts_past_what_float32_can():
    metric = fk.metrics.AUC()
    metric.update_state(np.array([0.0, 1.0]), np.array([0.5, 0.5]), np.array([2.0**25, 1.0]))
    for _ in range(64):
        metric.update_state(np.array([0.0]), np.array([0.5]))
    assert sum(variable.numpy().astype(np.float64).sum() for variable in metric.variables) == 2**25 + 65


def test_the_memory_check_looks_at_the_accelerator(monkeypatch):
    monkeypatch.setattr(backend, "accelerator_memory", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"0\.2 GB, and the accelerator has 0\.1 GB"):
        fk.layers.FieldEmbedding([10**6])


@pytest.mark.skipif(BACKEND == "tensorflow", reason="these calls work there")
def test_what_needs_tensorflow_says_so_before_it_reads():
    model = fk.models.fm(ENCODER)
    for call in (
        lambda: fk.train("absent.csv", "click"),
        *(lambda c=c: c(model, "absent.csv") for c in (fk.shrink, fk.explain, fk.export)),
    ):
        with pytest.raises(RuntimeError, match="KERAS_BACKEND=tensorflow"):
            call()
    for call in (
        () if HAS_TENSORFLOW else (lambda: fk.predict(model, "absent.csv"), lambda: fk.dataset("absent.csv", ENCODER))
    ):
        with pytest.raises(ImportError, match="needs TensorFlow"):
            call()


@pytest.mark.skipif(BACKEND == "tensorflow" or not HAS_TENSORFLOW, reason="needs another backend beside TensorFlow")
def test_a_model_that_was_trained_here_is_exported_from_tensorflow(tmp_path):
    from tests.support import every_kind

    rows, model = every_kind(600, tokens=14), fk.models.fmfm(ENCODER)
    rows["history"] = [f"{items}{'|i1' * (row % 37 * (row % 11 == 0))}" for row, items in enumerate(rows["history"])]
    batches = fk.dataset(rows, ENCODER, 20, shuffle=True)
    assert len({tuple(part.shape[1] for part in features.values()) for features, _ in batches}) <= 5
    model.compile(fk.optimizers.LazyAdam(0.05), "binary_crossentropy")
    model.fit(batches, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    script = """
import json, sys, keras, fmfm_keras as fk
model = keras.saving.load_model("model.keras")
fk.export(model, "served")
print(fk.predict(model, json.load(sys.stdin)).tolist())"""
    there = python("-c", script, input=json.dumps(rows), cwd=tmp_path, env={"KERAS_BACKEND": "tensorflow"}).stdout
    np.testing.assert_allclose(json.loads(there), fk.predict(model, rows), atol=1e-5)


SIGNATURES = """
import inspect, sys
import fmfm_keras as fk

for module in (fk, fk.layers, fk.models, fk.extend):
    for public in filter(callable, (getattr(module, name) for name in module.__all__)):
        if not (inspect.isclass(public) and issubclass(public, BaseException)):
            inspect.signature(public)
print("tensorflow" in sys.modules)
"""


@pytest.mark.skipif(BACKEND == "tensorflow" or HAS_TENSORFLOW, reason="Keras loads TensorFlow where it is installed")
def test_the_import_and_the_public_signatures_need_no_tensorflow():
    assert python("-c", SIGNATURES).stdout == "False\n"
