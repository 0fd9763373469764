import doctest
import functools
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras import layers
from fmfm_keras.core.layout import FieldLayout, FieldSpec, list_keys
from tests.support import randomized

QUADRATIC = [
    layers.FMInteraction,
    layers.FieldWeightedInteraction,
    layers.FieldVectorInteraction,
    layers.FieldMatrixInteraction,
]
X = np.random.default_rng(0).normal(size=(4, 6, 3)).astype(np.float32)


def built(layer, x):
    layer(x)
    return randomized(layer)


def test_by_eye():
    layer, x = layers.FieldMatrixInteraction(), [np.array([[1.0, 2.0]]), np.array([[3.0]])]
    layer(x)
    layer.set_weights([np.array([10.0, 100.0])])
    assert layer(x).numpy().tolist() == [[(10 * 1 + 100 * 2) * 3]]
    assert layer.matrix(0, 1).tolist() == [[10, 100]]
    assert layer.matrix(1, 0).tolist() == [[10], [100]]


@pytest.mark.parametrize("kind", QUADRATIC[:3])
def test_the_restricted_layers_are_special_cases_of_fmfm(kind):
    layer, general = built(kind(), X), built(layers.FieldMatrixInteraction(), X)
    matrices = np.array([layer.matrix(f, g) for f, g in itertools.combinations(range(6), 2)])
    assert not np.any(matrices * (1 - np.eye(3)))
    general.set_weights([matrices])
    np.testing.assert_allclose(general(X), layer(X), atol=1e-5)


def test_all_start_as_fm():
    for kind in QUADRATIC:
        np.testing.assert_allclose(kind()(X), layers.FMInteraction()(X), atol=1e-5)


@pytest.mark.parametrize("kind", QUADRATIC)
@pytest.mark.parametrize("pairs", [None, [(4, 1), (0, 5), (1, 2), (0, 1)], [(2, 3)]])
def test_chosen_pairs_and_their_scores(kind, pairs):
    summed, apart = built(kind(pairs), X), built(kind(pairs, reduce=False), X)
    asked = pairs or list(itertools.combinations(range(6), 2))
    expected = np.array([[summed.matrix(f, g) @ row[f] @ row[g] for f, g in asked] for row in X])
    np.testing.assert_allclose(apart(X), expected, atol=1e-5)
    for training in (False, True):
        np.testing.assert_allclose(summed(X, training=training)[:, 0], expected.sum(axis=1), atol=1e-5)
    assert summed.count_params() == len(asked) * [0, 1, 3, 9][QUADRATIC.index(kind)]
    assert not pairs or not summed.matrix(3, 4).any()


@pytest.mark.parametrize("seed", range(8))
def test_any_sizes_and_pairs_match_the_double_loop(seed):
    random = np.random.default_rng(seed)
    dims = random.integers(1, [4, 40, 300][seed % 3], size=random.integers(2, 14)) * random.choice([1, 2])
    every = list(itertools.combinations(range(len(dims)), 2))
    pairs = [every[i] for i in random.permutation(len(every))[: random.integers(1, len(every) + 1)]]
    x = [tf.constant(random.normal(size=(3, dim))) for dim in dims]
    layer, apart = (built(layers.FieldMatrixInteraction(pairs, reduce, dtype="float64"), x) for reduce in (True, False))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        expected = tf.stack([tf.reduce_sum(x[f] @ layer.matrix(f, g).T * x[g], 1) for f, g in pairs], 1)
        total = layer(x, training=True)
    np.testing.assert_allclose(apart(x), expected, atol=1e-9)
    for scores in (total, layer(x)):
        np.testing.assert_allclose(scores[:, 0], np.sum(expected, 1), atol=1e-9)
    for ours, theirs in zip(*(tape.gradient(y, x, unconnected_gradients="zero") for y in (total, expected))):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_ffm_and_poly2_keep_chosen_pairs():
    x, ids = (
        np.random.default_rng(0).normal(size=(2, 4, 3, 2)).astype(np.float32),
        np.array([[1, 2, 3, 4], [5, 6, 7, 8]]),
    )
    for make, inputs in ((layers.FFMInteraction, x), (lambda **options: layers.Poly2Interaction(50, **options), ids)):
        every = built(make(reduce=False), inputs)(inputs).numpy()
        np.testing.assert_allclose(
            built(make(pairs=[(3, 1), (0, 2)], reduce=False), inputs)(inputs), every[:, [4, 1]], atol=1e-6
        )
        chosen = built(make(pairs=[(3, 1), (0, 2)]), inputs)(inputs, training=True)
        np.testing.assert_allclose(chosen[:, 0], every[:, [4, 1]].sum(axis=1), atol=1e-6)


def test_kernel_options_go_by_kerass_names():
    layer = layers.FieldVectorInteraction(
        kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5), kernel_constraint="non_neg"
    )
    model = keras.Sequential([keras.Input((6, 3)), layer])
    assert float(sum(model.losses)) == 0.5 * 15 * 3
    model.compile(keras.optimizers.SGD(10.0), "mse")
    model.fit(X, np.zeros(4), verbose=0)
    assert layer.kernel.numpy().min() == 0


def test_the_penalty_is_l2_on_the_whole_table_in_expectation(log):
    schema = fk.Schema([fk.Categorical(name, min_count=1) for name in ("user", "ad")], "click")
    encoder = fk.FieldEncoder.fit(schema, log.table)
    (features,) = fk.dataset(log.table, encoder, 100_000, labelled=False)
    layer = built(layers.FieldEmbedding(encoder, {"user": 4, "ad": 2}, l2=0.01), features)
    layer(features)
    assert not layer.losses
    layer(features, training=True)
    seen = sum(np.sum(rows[1:] ** 2) for rows in layer.tables.get_rows())
    assert float(sum(layer.losses)) == pytest.approx(0.01 * seen, rel=1e-4)


def test_dropout_and_the_penalty_have_the_right_gradient():
    ids = np.arange(2000).reshape(-1, 1)
    layer = built(layers.FieldEmbedding([2000], 8, l2=0.5, dropout=0.25), ids)
    table = layer.tables[0].numpy()
    with tf.GradientTape() as tape:
        output = layer(ids, training=True)[:, 0]
        total = tf.reduce_sum(output) + sum(layer.losses)
    kept = output.numpy() != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    assert np.abs(np.corrcoef(kept.T) - np.eye(8)).max() < 0.1
    np.testing.assert_allclose(output, kept * table / 0.75, rtol=1e-6)
    gradient = tape.gradient(total, layer.tables[0].value)
    assert isinstance(gradient, tf.IndexedSlices)
    np.testing.assert_allclose(tf.convert_to_tensor(gradient), kept / 0.75 + table / 2000, atol=1e-6)
    assert not np.array_equal(layer(ids, training=True)[:, 0], output)
    np.testing.assert_array_equal(layer(ids)[:, 0], table)


@pytest.mark.parametrize("bad", [-1, 3, 2**32 + 1])
@pytest.mark.parametrize("dims", [2, [2, 3]])
def test_an_id_out_of_range_raises_or_under_xla_scores_nan(bad, dims):
    embedding, pairs = layers.FieldEmbedding([3, 50], dims, dropout=0.1), layers.FieldMatrixInteraction()
    ids = tf.constant([[1, 7], [bad, 7]], tf.int64)
    pairs(embedding(ids[:1]))
    for training in (False, True):

        def score(ids, training=training):
            return pairs(embedding(ids, training=training))

        for run in (score, tf.function(score, autograph=False)):
            with pytest.raises(tf.errors.InvalidArgumentError, match=rf"field\W+0\W+has id\] \[{bad}\].*to\] \[2"):
                run(ids)
    scores = tf.function(lambda ids: pairs(embedding(ids)), jit_compile=True, autograph=False)(ids)
    assert np.isnan(scores).tolist() == [[False], [True]]

    @tf.function(jit_compile=True, autograph=False)
    def in_training(ids):
        return pairs.joined(embedding(ids, training=True)), sum(embedding.losses)

    rows, loss = in_training(ids)
    assert np.isnan(loss) and np.isfinite(rows).all()
    assert np.any(rows, axis=1).tolist() == [True, False]


@pytest.mark.parametrize("kind", [layers.MLP, layers.CrossNetwork, layers.MixtureOfExperts])
def test_a_layer_that_ignores_fields_takes_a_flat_tensor(kind):
    by_field, inputs = built(kind(), X), keras.Input((18,))
    flat = keras.Model(inputs, kind()(inputs))
    flat.set_weights(by_field.get_weights())
    np.testing.assert_array_equal(flat(X.reshape(4, 18)), by_field(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.FMInteraction()(X[:, 0]), r"got \(4, 3\). Write FMInteraction\(\)\(\[user_vector"),
        (lambda: layers.FieldMatrixInteraction()([X, X]), "pool a sequence"),
        (lambda: layers.FieldMatrixInteraction()(X[:, :1]), r"at least 2 fields, got 1. Pass them together"),
        (
            lambda: layers.FieldWeightedInteraction()([X[:, 0], X[:, 1, :2]]),
            r"3 \(field 0\) and 2 \(field 1\). Use FieldMatrix",
        ),
        (lambda: layers.FFMInteraction()(X), r"Write FFMInteraction\(\)\(FieldAwareEmbedding"),
        (lambda: layers.FMInteraction([(0, 6)])(X), r"out of 6.*Write pairs"),
        (lambda: layers.FieldMatrixInteraction(39, 16), "reads its shapes from its input"),
        (lambda: layers.Poly2Interaction()(np.zeros((2, 1), int)), "at least 2 fields"),
        (lambda: layers.FieldEmbedding([3, 4])(keras.Input((2,))), 'dtype="int32"'),
        (lambda: layers.FieldEmbedding([3, 4])(np.zeros((2, 3), int)), r"shape \(batch, 2\)"),
        (lambda: layers.FieldEmbedding([3, 4], [2, 2, 2]), "one for each of 2 fields"),
    ],
)
def test_errors_show_the_call_that_would_work(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_table_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(MemoryError, match=r"would take 14,227.2 GB.*use fmfm in place of ffm"):
        layers.FieldAwareEmbedding([50_000_000] * 39, 16)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("dims", [3, [2, 3, 3, 2]])
@pytest.mark.parametrize("share", [0.0, 0.6])
def test_lists_train_as_a_loop_over_their_items_does(share, dims, jit):
    random = np.random.default_rng(0)
    specs = tuple(FieldSpec(f"f{f}", f, f, listed=f != 1) for f in range(4))
    ids = [random.integers(9, size=(20, width), dtype=np.int32) for width in (3, 1, 5, 2)]
    values = [np.float32(random.normal(size=part.shape) * (random.random(part.shape) < share)) for part in ids]
    values[1] = np.ones((20, 1), np.float32)
    features = {"ids": ids[1]} | {key: part[f] for f in (0, 2, 3) for key, part in zip(list_keys(f), (ids, values))}
    layer = built(layers.FieldEmbedding(FieldLayout(specs, (9,) * 4), dims, l2=0.3), features)

    @tf.function(jit_compile=jit, autograph=False)
    def run(features):
        with tf.GradientTape() as tape:
            output = layer(features, training=True)
            flat = tf.concat(output, 1) if isinstance(output, list) else tf.reshape(output, (20, -1))
            total = tf.reduce_sum(flat) + sum(layer.losses)
        return flat, total, [tf.convert_to_tensor(part) for part in tape.gradient(total, layer.trainable_weights)]

    flat, total, gradients = run(features)
    rows, penalty = layer.tables.get_rows(), 0.0
    sums, slopes = [np.zeros((20, table.shape[1])) for table in rows], [np.zeros(table.shape) for table in rows]
    for f, table in enumerate(rows):
        for row, column in np.argwhere(values[f]):
            feature, value = ids[f][row, column], values[f][row, column]
            sums[f][row] += value * table[feature]
            penalty += 0.3 / 20 * table[feature] @ table[feature]
            slopes[f][feature] += value + 2 * 0.3 / 20 * table[feature]
    np.testing.assert_allclose(flat, np.hstack(sums), atol=1e-6)
    assert float(total) == pytest.approx(np.hstack(sums).sum() + penalty, abs=1e-5)
    for found, expected in zip(gradients, layer.lookup.join(slopes).values()):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_item_out_of_range_names_its_list_and_padding_may_hold_any_id():
    layer = layers.FieldEmbedding(
        FieldLayout(tuple(FieldSpec(f"f{f}", f, f, listed=True) for f in range(2)), (3, 5)), 2
    )
    features = {"list0_ids": [[2, -1]], "list0_values": [[1.0, 0.0]], "list1_ids": [[4]], "list1_values": [[1.0]]}
    features = {key: tf.constant(value) for key, value in features.items()}
    found = layer(features)
    np.testing.assert_array_equal(found[0], [layer.tables.get_rows()[0][2], layer.tables.get_rows()[1][4]])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"field\W+1\W+has id\] \[5\].*to\] \[4"):
        layer(features | {"list1_ids": tf.constant([[5]])})


@pytest.mark.parametrize(
    "kind", [layers.MLP, layers.FieldAttention, functools.partial(layers.CrossNetwork, kind="vector")]
)
@pytest.mark.filterwarnings("ignore:.*quantize")  # of the layers around the dense ones
def test_keras_can_quantize_the_dense_layers_within(kind):
    x, inputs = np.random.default_rng(0).normal(0, 0.3, (20, 3, 4)).astype(np.float32), keras.Input((3, 4))
    model = keras.Model(inputs, kind()(inputs))
    before = model(x)
    model.quantize("int8")
    assert any(weight.dtype == "int8" for weight in model.weights)
    np.testing.assert_allclose(model(x), before, atol=0.03)


def test_l2_can_be_changed_in_training():
    layer, ids = layers.FieldEmbedding([5, 5], 2, l2=1.0, embeddings_initializer="ones"), tf.constant([[1, 2]])
    layer.l2 = 10.0
    layer(ids, training=True)
    assert float(sum(layer.losses)) == 40


@pytest.mark.parametrize("name", [name for name in fk.layers.__all__ if ">>>" in getattr(fk.layers, name).__doc__])
def test_the_example_in_a_docstring_gives_what_it_shows(name):
    layer = getattr(fk.layers, name)
    example = doctest.DocTestParser().get_doctest(layer.__doc__, {name: layer, "np": np}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0
