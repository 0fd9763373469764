"""One contract for every layer, on any backend. The oracles are loops in numpy, after each paper's equation."""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import pytest
from keras import ops

from fmfm_keras import layers
from fmfm_keras.runtime import tf
from tests.backends import BACKEND, compiled, gradients_of
from tests.support import randomized

DIM, IDS = 3, 5


def pairs_of(x):
    return list(itertools.combinations(range(len(x)), 2))


# Each oracle scores one row: x has an entry for each field, and w is the layer's weights.
def fm(x, w):
    return sum(x[f] @ x[g] for f, g in pairs_of(x))


def fwfm(x, w):
    return sum(w[0][p] * (x[f] @ x[g]) for p, (f, g) in enumerate(pairs_of(x)))


def fvfm(x, w):
    return sum((w[0][p] * x[f]) @ x[g] for p, (f, g) in enumerate(pairs_of(x)))


def fmfm(x, w, activation=lambda v: v):
    total, start = 0, 0
    for f, g in pairs_of(x):
        matrix = w[0].ravel()[start : start + len(x[f]) * len(x[g])].reshape(len(x[g]), len(x[f]))
        total, start = total + activation(matrix @ x[f]) @ x[g], start + matrix.size
    return total


def ffm(x, w):
    return sum(x[f][g - 1] @ x[g][f] for f, g in pairs_of(x))


def murmur(bits):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits % 2**32 ^ bits % 2**32 >> shift) * factor % 2**32
    return bits


def poly2(ids, w):
    hashes = [murmur(murmur(f + 1) + int(i)) for f, i in enumerate(ids)]
    return sum(w[0][murmur(hashes[f] + 3 * hashes[g]) % len(w[0]), 0] for f, g in pairs_of(ids))


def rows(ids, w):
    return np.array([w[0][IDS * f + i] for f, i in enumerate(ids)])


def mlp(x, w):
    return np.maximum(np.maximum(np.concatenate(x) @ w[0] + w[1], 0) @ w[2] + w[3], 0) @ w[4]


def cross(x, w):
    first = x = np.concatenate(x)
    for kernel, bias in zip(w[1:3], w[0]):
        x = first * (x @ kernel + bias) + x if kernel.shape[1] > 1 else first * (x @ kernel) + bias + x
    return x @ w[3]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def autoint(x, w):
    query, key, value, output, residual, last = w
    x, mixed = np.array(x), []
    for own in x:
        heads = [
            softmax(x @ key[:, h] @ (own @ query[:, h]) / np.sqrt(key.shape[2])) @ (x @ value[:, h]) @ output[h]
            for h in range(len(output))
        ]
        mixed.append(np.maximum(sum(heads) + own @ residual, 0))
    return np.concatenate(mixed) @ last


def triples(x, w):
    starts = np.cumsum([0, *map(len, x)])
    u = np.array([v @ w[0][start : start + len(v)] for v, start in zip(x, starts)])
    return sum(np.sum(u[f] * u[g] * u[g + 1 :]) for f, g in pairs_of(x))


def attentive(x, w):
    total = 0
    for i, j in pairs_of(x):
        t = x[i][:, :1] @ x[j][:, :1].T
        total += (softmax(t.sum(axis=1)) @ x[i][:, 1:]) @ (softmax(t.sum(axis=0)) @ x[j][:, 1:])
    return total


def target_attention(x, w):
    target, items = x
    first_ages = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256]
    scores = []
    for age, item in zip(range(len(items) - 1, -1, -1), items):
        cosine = target @ w[0] @ item / np.sqrt((target @ target + 1e-6) * (item @ item + 1e-6))
        scores.append(4 * cosine + w[1][sum(first <= age for first in first_ages) - 1])
    return softmax(np.array(scores)) @ items


def mixture(x, w):
    x = np.concatenate(x)
    experts = np.maximum(x @ w[0] + w[1], 0).reshape(3, -1)
    return [softmax(gate) @ experts for gate in (x @ w[2]).reshape(2, 3)]


def relu(x):
    return np.maximum(x, 0)


def standard(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-3)


def din(x, w):
    (target, items), (kernel, bias, leak, score, score_bias) = x, w
    total = 0
    for item in items:
        hidden = np.concatenate([target, item, target * item]) @ np.concatenate(kernel) + bias
        total += (np.where(hidden > 0, hidden, leak * hidden) @ score + score_bias) * item
    return total


def transformer(x, w):
    (target, items), (positions, queries, outputs, kernel, bias, last) = x, w
    first_ages = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256]
    groups = [sum(first <= age for first in first_ages) - 1 for age in range(len(items) - 1, -1, -1)]
    sequence = np.array([standard(row) for row in (*(items + positions[groups]), target)])
    heads = [softmax(sequence @ own / np.sqrt(DIM)) @ sequence for own in (sequence[-1] @ queries).reshape(-1, DIM)]
    attended = target + np.concatenate(heads) @ outputs
    return attended + relu(standard(attended) @ kernel + bias) @ last


def two_streams(x, w):
    gates, bilinear, *streams, last = w
    first, second = (
        relu(2 / (1 + np.exp(-gates[s])) * np.concatenate(x) @ streams[2 * s] + streams[2 * s + 1]) for s in (0, 1)
    )
    heads = zip(first.reshape(2, -1), bilinear, second.reshape(2, -1))
    return sum(left @ matrix @ right for left, matrix, right in heads) + np.concatenate([first, second]) @ last


def compressed(x, w):
    vectors, sums = np.array(x), []
    for kernel in w[:-1]:
        vectors = np.einsum("ijh,id,jd->hd", kernel, vectors, np.array(x))
        sums.append(vectors.sum(axis=1))
    return np.concatenate(sums) @ w[-1]


def masks(x, w):
    scales, shifts, *blocks, last = w
    h = np.concatenate([standard(own) for own in x])
    for scale, shift, (a, a_bias, b, b_bias, kernel) in zip(scales, shifts, itertools.batched(blocks, 5)):
        mask = relu(np.concatenate(x) @ a + a_bias) @ b + b_bias
        h = relu(standard((mask * h) @ kernel) * scale + shift)
    return h @ last


def squeezed(x, w):
    kernel, a, a_bias, b, b_bias = w
    weighted = 2 / (1 + np.exp(-relu(np.mean(x, axis=1) @ a + a_bias) @ b - b_bias))[:, None] * x
    return [
        [x[g] @ kernel[g - 1][:, :DIM] * x[f], weighted[g] @ kernel[g - 1][:, DIM:] * weighted[f]]
        for g in range(len(x))
        for f in range(g)
    ]


def layered(x, w):
    """Two tasks and two levels, with one expert in each stream."""
    experts, gates = list(itertools.batched(w[:12], 2)), w[12:]
    x = np.concatenate(x)
    a, b, shared = (relu(x @ kernel + bias) for kernel, bias in experts[:3])
    streams = [softmax(x @ gate) @ own for gate, own in zip(gates, ([a, shared], [b, shared], [a, b, shared]))]
    a, b, shared = (relu(own @ kernel + bias) for own, (kernel, bias) in zip(streams, experts[3:]))
    return [softmax(streams[0] @ gates[3]) @ [a, shared], softmax(streams[1] @ gates[4]) @ [b, shared]]


@dataclass
class Case:
    make: Callable  # from the number of fields
    oracle: Callable
    takes: str = "equal"
    fewest: int = 2

    def inputs(self, fields, batch=3, dtype="float32"):
        random = np.random.default_rng(fields)
        if self.takes == "ids":
            return random.integers(IDS, size=(batch, fields), dtype=np.int32)
        if self.takes.endswith("history"):  # of as many items as there are fields
            shapes = (batch, DIM + (self.takes == "history")), (batch, fields, DIM)
            return [random.normal(0, 0.5, shape).astype(dtype) for shape in shapes]
        if self.takes in ("mixed", "terms"):
            dims = [1 + f % 4 * (self.takes == "mixed") for f in range(fields)]
            return [random.normal(0, 0.5, (batch, dim)).astype(dtype) for dim in dims]
        shape = {"equal": (DIM,), "aware": (fields - 1, DIM), "slots": (2, DIM)}[self.takes]
        return random.normal(0, 0.5, (batch, fields, *shape)).astype(dtype)

    def expected(self, x, weights):
        listed = isinstance(x, list)
        x = [part.astype(np.float64) for part in x] if listed else x.astype(np.float64 if x.ndim > 2 else int)
        weights = [np.asarray(weight, np.float64) for weight in weights]
        return np.array([np.ravel(self.oracle(list(row), weights)) for row in (zip(*x) if listed else x)])


CASES = {
    "FMInteraction": Case(lambda n: layers.FMInteraction(), fm),
    "FieldWeightedInteraction": Case(lambda n: layers.FieldWeightedInteraction(), fwfm),
    "FieldVectorInteraction": Case(lambda n: layers.FieldVectorInteraction(), fvfm),
    "FieldMatrixInteraction": Case(lambda n: layers.FieldMatrixInteraction(), fmfm),
    "FieldMatrixInteraction-mixed": Case(lambda n: layers.FieldMatrixInteraction(), fmfm, "mixed"),
    "FieldMatrixInteraction-tanh": Case(
        lambda n: layers.FieldMatrixInteraction(activation="tanh"), lambda x, w: fmfm(x, w, np.tanh)
    ),
    "FFMInteraction": Case(lambda n: layers.FFMInteraction(), ffm, "aware"),
    "Poly2Interaction": Case(lambda n: layers.Poly2Interaction(97, l2=0.1), poly2, "ids"),
    "FieldLinear": Case(lambda n: layers.FieldLinear(), lambda x, w: np.concatenate(x) @ w[0], "mixed"),
    "FeatureLinear": Case(lambda n: layers.FeatureLinear([IDS] * n, l2=0.1), lambda x, w: rows(x, w).sum(), "ids"),
    "FieldEmbedding": Case(lambda n: layers.FieldEmbedding([IDS] * n, DIM, l2=0.1), rows, "ids"),
    "FieldAwareEmbedding": Case(lambda n: layers.FieldAwareEmbedding([IDS] * n, DIM), rows, "ids"),
    "BagEmbedding": Case(
        lambda n: layers.BagEmbedding([IDS] * n, DIM, 2), lambda x, w: np.append(rows(x, w), np.ones(len(x))), "ids"
    ),
    "MLP": Case(lambda n: layers.MLP((6, 4)), mlp),
    "CrossNetwork": Case(lambda n: layers.CrossNetwork(), cross),
    "CrossNetwork-vector": Case(lambda n: layers.CrossNetwork(kind="vector"), cross, "mixed"),
    "FieldAttention": Case(lambda n: layers.FieldAttention(1, 2, 4), autoint),
    "ThreeFieldInteraction": Case(lambda n: layers.ThreeFieldInteraction(4), triples, fewest=3),
    "AttentiveFFMInteraction": Case(lambda n: layers.AttentiveFFMInteraction(1), attentive, "slots"),
    "TargetAttention": Case(lambda n: layers.TargetAttention(), target_attention, "history"),
    "MixtureOfExperts": Case(lambda n: layers.MixtureOfExperts(2, 3, 4), mixture, "mixed"),
    "DINAttention": Case(lambda n: layers.DINAttention(4), din, "like history"),
    "HistoryTransformer": Case(lambda n: layers.HistoryTransformer(2, 4), transformer, "like history"),
    "TwoStreamMLP": Case(lambda n: layers.TwoStreamMLP((6,)), two_streams, "mixed"),
    "CompressedInteraction": Case(lambda n: layers.CompressedInteraction((3, 4, 2)), compressed),
    "MaskNetwork": Case(lambda n: layers.MaskNetwork(2, 5), masks),
    "SqueezedBilinear": Case(lambda n: layers.SqueezedBilinear(4), squeezed),
    "LayeredExperts": Case(lambda n: layers.LayeredExperts(2, 1, 3), layered, "mixed"),
    "PredictedNumber": Case(lambda n: layers.PredictedNumber(3, 2), lambda x, w: 3 + 2 * (sum(x) + w[0]), "terms"),
    "ClickProbability": Case(
        lambda n: layers.ClickProbability(), lambda x, w: 1 / (1 + np.exp(-sum(x) - w[0])), "terms"
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def flat(outputs):
    parts = [ops.reshape(part, (ops.shape(part)[0], -1)) for part in keras.tree.flatten(outputs)]
    return ops.cast(ops.concatenate(parts, 1), "float64" if "64" in str(parts[0].dtype) else "float32")


def functional(layer, x):
    inputs = keras.tree.map_structure(lambda part: keras.Input(part.shape[1:], dtype=str(part.dtype)), x)
    return randomized(keras.Model(inputs, layer(inputs)), 0.3)


def assert_scores(case, layer, x, outputs, tolerance=2e-5):
    expected = case.expected(x, layer.get_weights())
    np.testing.assert_allclose(
        ops.convert_to_numpy(flat(outputs)), expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max())
    )


def assert_gradients(case, layer, x, tolerance, jit):
    """Along a random direction for each input and each weight, against central differences of the oracle."""
    random, weights = np.random.default_rng(0), layer.get_weights()
    upstream = random.normal(size=case.expected(x, weights).shape)
    watched = [] if case.takes == "ids" else keras.tree.flatten(x)

    def weighted_sum(outputs):
        return ops.sum(flat(outputs) * ops.cast(upstream.astype(flat_dtype), flat_dtype))

    flat_dtype = "float64" if layer.compute_dtype == "float64" else "float32"
    gradients = gradients_of(layer, x, weighted_sum, of_inputs=bool(watched), jit=jit)

    def total(values):
        inputs = keras.tree.pack_sequence_as(x, values[: len(watched)]) if watched else x
        return np.sum(case.expected(inputs, values[len(watched) :]) * upstream)

    values = [np.asarray(value, np.float64) for value in (*watched, *weights)]
    assert len(gradients) == len(values)
    for i, gradient in enumerate(gradients):
        direction = random.normal(size=values[i].shape)
        up, down = (total([*values[:i], values[i] + step * direction, *values[i + 1 :]]) for step in (1e-6, -1e-6))
        slope = np.asarray(gradient, np.float64) * direction
        assert slope.sum() == pytest.approx((up - down) / 2e-6, abs=tolerance * (1 + np.abs(slope).sum()))


def test_every_public_layer_has_a_case():
    assert {name.split("-")[0] for name in CASES} == set(layers.__all__)


@pytest.mark.parametrize("fields", [2, 5, 200])
def test_scores_at_any_size(case, fields):
    fields = max(fields, case.fewest)
    layer, x = case.make(fields), case.inputs(fields, batch=1 if fields != 5 else 4)
    model = functional(layer, x)
    assert keras.tree.flatten(model.output)[0].shape[0] is None
    assert_scores(case, layer, x, model(x), 1e-4)
    assert_scores(case, layer, x, model(x, training=True), 1e-4)
    assert [tuple(part.shape[1:]) for part in keras.tree.flatten(model(x))] == [
        part.shape[1:] for part in model.outputs
    ]


@pytest.mark.parametrize(
    ("name", "jit", "tolerance"),
    [
        ("float64", False, 1e-7),
        ("float32", True, 1e-5),
        ("mixed_float16", False, 1e-2),
        ("mixed_bfloat16", False, 5e-2),
    ],
)
def test_scores_and_gradients_in_each_precision(case, name, jit, tolerance, policy):
    if name == "float64" and BACKEND != "tensorflow":
        pytest.skip("Keras computes in float32 on the other backends")
    policy(name)
    layer, x = case.make(4), case.inputs(4, dtype="float64" if name == "float64" else "float32")
    model = functional(layer, x)
    assert {part.dtype for part in model.outputs} == {layer.compute_dtype}
    assert_scores(case, layer, x, compiled(model, jit)(x), tolerance)
    assert_gradients(case, layer, x, tolerance, jit)


def test_config_and_reload(case, tmp_path):
    layer, x = case.make(4), case.inputs(4)
    config = json.loads(json.dumps(layer.get_config()))
    assert json.loads(json.dumps(type(layer).from_config(config).get_config())) == config
    model = functional(layer, x)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(*(ops.convert_to_numpy(flat(each(x))) for each in (reloaded, model)))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="a SavedModel needs TensorFlow")
def test_keras_own_export(case, tmp_path):
    layer, x = case.make(4), case.inputs(4)
    model = functional(layer, x)
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_scores(case, layer, x, served.serve(x))
    (graph,) = served.serve.concrete_functions
    assert {tensor.dtype for tensor in graph.captured_inputs} <= {tf.resource}  # any other is an input in ONNX


@pytest.mark.parametrize("trainable", [True, False])
def test_fit_in_a_subclass(case, trainable):
    class Subclass(keras.Model):
        def __init__(self):
            super().__init__()
            self.ours, self.head = case.make(4), keras.layers.Dense(1)

        def call(self, x):
            return self.head(flat(self.ours(x)))

    model, x = Subclass(), case.inputs(4, batch=5)
    model.ours.trainable = trainable
    model(x)
    before = randomized(model).ours.get_weights()
    model.compile("sgd", "mse", jit_compile=trainable and BACKEND != "torch")
    model.fit(x, np.arange(5.0), batch_size=5, verbose=0)
    assert all(np.array_equal(old, new) != trainable for old, new in zip(before, model.ours.get_weights()))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if case.takes in ("equal", "aware", "slots", "ids") and name != "BagEmbedding"
    ],
)
def test_sequential(name):
    case = CASES[name]
    layer, x = case.make(4), case.inputs(4)
    model = randomized(keras.Sequential([keras.Input(x.shape[1:], dtype=str(x.dtype)), layer]))
    assert_scores(case, layer, x, model(x))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.takes == "equal"])
def test_lists_are_taken_as_keras_embeddings_give_them(name):
    case = CASES[name]
    layer, x = case.make(4), case.inputs(4)
    listed = [x[:, f : f + 1] if f % 2 else x[:, f] for f in range(4)]
    assert_scores(case, layer, x, functional(layer, listed)(listed))


def test_attention_skips_padding_on_either_side_and_scores_several_targets():
    random = np.random.default_rng(0)
    targets, ids = (
        random.normal(size=(3, 2, DIM)).astype("float32"),
        np.array([[1, 2, 0, 0], [0, 3, 4, 1], [0, 0, 0, 0]]),
    )
    embedding, layer = keras.layers.Embedding(IDS, DIM, mask_zero=True), layers.TargetAttention()
    inputs = [keras.Input((2, DIM)), keras.Input((4,), dtype="int32")]
    model = randomized(keras.Model(inputs, layer([inputs[0], embedding(inputs[1])])))
    table, weights = embedding.get_weights()[0], layer.get_weights()
    expected = np.zeros((3, 2, DIM))
    for row, candidate in itertools.product(range(2), range(2)):
        expected[row, candidate] = target_attention([targets[row, candidate], table[ids[row][ids[row] > 0]]], weights)
    for found in (model([targets, ids]), layer([targets, table[ids], ids])):
        np.testing.assert_allclose(ops.convert_to_numpy(found), expected, atol=1e-5)
