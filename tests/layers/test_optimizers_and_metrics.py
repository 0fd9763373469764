import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras.losses import SampledCrossentropy
from fmfm_keras.scoring import measures as scores


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
@pytest.mark.parametrize(
    ("shape", "count", "span"),
    [
        ((50, 4), 7, 5),
        ((50, 4), 30_000, 5),
        ((9000, 2, 2), 7, 5),
        ((3000, 100), 2001, 2900),
        ((3000, 20), 3001, 2000),
        ((40_000,), 0, 5),
    ],
    ids=["small", "small, many ids", "compiled", "compiled, in chunks", "compiled, more ids than rows", "no ids"],
)
def test_lazy_adam_is_adam_on_the_rows_it_touches(mode, shape, count, span):
    random = np.random.default_rng(0)
    start = random.normal(size=shape).astype(np.float32)
    table, dense, optimizer = keras.Variable(start), keras.Variable(start), fk.optimizers.LazyAdam(0.1, dense_share=0.5)
    optimizer.build([table, dense])

    def step(values, ids, whole):
        optimizer.apply([tf.IndexedSlices(values, ids, tf.constant(shape)), whole], [table, dense])

    run = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla", autograph=False)
    expected = [[start.astype(np.float64), np.zeros(shape), np.zeros(shape)] for _ in range(2)]
    untouched = np.ones(len(start), bool)
    for t in range(1, 5):
        ids = random.integers(3 * t, 3 * t + span, size=count, dtype=np.int32)
        ids[: t % 2] = len(start) - 1  # beside the place that padding is sent to
        values, sums = random.normal(size=(count, *shape[1:])).astype(np.float32), np.zeros(shape)
        np.add.at(sums, ids, values)
        untouched[ids] = False
        run(tf.constant(values), tf.constant(ids), tf.constant(sums, tf.float32))
        for (w, m, v), rows, rate in zip(expected, (np.unique(ids), slice(None)), (0.1, 0.05)):
            m[rows], v[rows] = 0.9 * m[rows] + 0.1 * sums[rows], 0.999 * v[rows] + 0.001 * sums[rows] ** 2
            w[rows] -= rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[rows] / (np.sqrt(v[rows]) + 1e-7)
    for variable, (weights, _, _) in zip((table, dense), expected):
        np.testing.assert_allclose(variable.numpy(), weights, atol=2e-5)
    assert untouched.any()
    assert table.numpy()[untouched].tobytes() == start[untouched].tobytes()


def test_lazy_adam_refuses_what_would_pass_over_the_table():
    with pytest.raises(ValueError, match=r"weight_decay.*FieldEmbedding\(l2"):
        fk.optimizers.LazyAdam(weight_decay=0.01)


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.999])
def test_auc_is_right_at_any_click_rate(rate):
    random = np.random.default_rng(0)
    probabilities = 1 / (1 + np.exp(-random.normal(np.log(rate / (1 - rate)), 0.5, 300_000)))
    labels, weights = random.random(300_000) < probabilities, random.random(300_000)
    metric = fk.metrics.AUC()
    for part in np.array_split(np.arange(300_000), 3):
        metric.update_state(labels[part], probabilities[part], weights[part])
    assert float(metric.result()) == pytest.approx(
        metrics.roc_auc_score(labels, probabilities, sample_weight=weights), abs=2e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_exact_measures_match_scikit_learn_with_ties_weights_and_groups(seed):
    random = np.random.default_rng(seed)
    labels, groups = random.integers(2, size=300), random.integers(60, size=300)
    probabilities, weights = random.integers(1, 10, size=300) / 10, random.random(300)
    found = scores.of_probabilities(labels, probabilities, weights)
    loss, rate = metrics.log_loss(labels, probabilities, sample_weight=weights), np.average(labels, weights=weights)
    assert found == pytest.approx(
        {
            "auc": metrics.roc_auc_score(labels, probabilities, sample_weight=weights),
            "log_loss": loss,
            "normalized_entropy": loss / metrics.log_loss(labels, np.full(300, rate), sample_weight=weights),
            "calibration": (weights @ probabilities) / (weights @ labels),
        }
    )
    mixed = [rows for group in range(60) if len(set(labels[rows := groups == group])) == 2]
    each = [metrics.roc_auc_score(labels[rows], probabilities[rows], sample_weight=weights[rows]) for rows in mixed]
    expected = np.average(each, weights=[weights[rows].sum() for rows in mixed])
    assert scores.auc(labels, probabilities, weights, groups) == pytest.approx(expected)


def test_the_sampled_loss_scores_the_chance_among_the_kept_rows():
    # 1 click in 11 rows, with a tenth of the others kept, is 1 in 2.
    for label in (0.0, 1.0):
        assert float(SampledCrossentropy(0.1)(np.array([[label]]), np.array([[1 / 11]]))) == pytest.approx(
            np.log(2), rel=1e-5
        )
