"""FmFM at Criteo shape, against the machine's limit and against the usual ways to write it."""

import math
import operator
import sys
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import fmfm_keras as fk
from benchmarks.tools import (
    BATCH,
    CRITEO,
    Shape,
    fit_rate,
    kernel_scoring_rate,
    print_table,
    scoring_rate,
    train_rate,
    typical,
)

FIELDS, DIM = 39, 16


def matmul_rate() -> float:
    """FLOPs a second, at the best of some shapes, in TensorFlow or in NumPy's BLAS."""
    rates = []
    for rows, inner, columns in [(2048, 624, 624), (2048, 1024, 1024), (2048, 2048, 2048)]:
        a, b = tf.random.normal((rows, inner)), tf.random.normal((inner, columns))
        for left, right in ((a, b), (a.numpy(), b.numpy())):
            rates.append(2 * rows * inner * columns / typical(partial(operator.matmul, left, right), 0.5))
    return max(rates)


def pair_term_rate(score, weights, batch: int = BATCH) -> float:
    """Rows a second, forward and backward."""

    @tf.function(autograph=False)
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.square(score(x)))
        return tape.gradient(total, [x, weights])

    x = tf.random.normal((batch, FIELDS, DIM))
    return batch / typical(lambda: both(x))


def einsum_rate() -> float:
    """Of gathering both sides of each pair for one einsum, as FuxiCTR does."""
    left, right = np.triu_indices(FIELDS, 1)
    matrices = tf.Variable(tf.random.normal((len(left), DIM, DIM)))

    def score(x):
        projected = tf.einsum("bpi,pji->bpj", tf.gather(x, left, axis=1), matrices)
        return tf.reduce_sum(projected * tf.gather(x, right, axis=1), (1, 2))

    return pair_term_rate(score, matrices)


def rows():
    limit = matmul_rate() / (2 * math.comb(FIELDS, 2) * DIM**2)
    training = fit_rate(fk.models.fmfm(CRITEO.encoder, DIM), CRITEO)[0]
    print(f"The limit is from {limit * 2 * math.comb(FIELDS, 2) * DIM**2 / 1e9:.0f} GFLOPS.", file=sys.stderr)
    yield "Training through `fit`", training, "the limit", training / (limit / 3)
    looped = train_rate(CRITEO.table(150 * BATCH), model=fk.models.fmfm(CRITEO.encoder, DIM))
    yield "Training through `fk.train`", looped, "the limit", looped / (limit / 3)
    scoring = scoring_rate(fk.models.fmfm(CRITEO.encoder, DIM), CRITEO)
    yield "Scoring ids, as a Keras model", scoring, "the limit", scoring / limit
    scoring = kernel_scoring_rate(fk.models.fmfm(CRITEO.encoder, DIM), CRITEO)
    yield "Scoring ids, as `fk.predict` does", scoring, "the limit", scoring / limit
    dense = fit_rate(fk.models.fmfm(CRITEO.encoder, DIM), CRITEO, keras.optimizers.Adam(), steps=10)[0]
    yield "Training", training, "the same with Keras's Adam", training / dense
    layer = fk.layers.FieldMatrixInteraction()
    layer.build((None, FIELDS, DIM))
    ours = pair_term_rate(lambda x: layer(x, training=True), layer.kernel.value)
    yield "The pair term, forward and backward", ours, "the per-pair einsum", ours / einsum_rate()
    shape = Shape(features=10 * CRITEO.features)
    ids = {"ids": keras.Input((FIELDS,), dtype="int32", name="ids")}
    rates = []
    for each in (CRITEO, shape):
        embeddings = fk.layers.FieldEmbedding(each.sizes, l2=1e-6, dropout=0.2)(ids)
        terms = [fk.layers.FieldLinear()(embeddings), fk.layers.FieldMatrixInteraction()(embeddings)]
        rates.append(fit_rate(keras.Model(ids, fk.layers.ClickProbability()(terms)), each)[0])
    yield "Training with a table ten times larger", rates[1], "the usual table", rates[1] / rates[0]


def run(arguments) -> None:
    print_table("FmFM at Criteo shape", ["What", "Rows/s", "Against", "Ratio"], rows())
