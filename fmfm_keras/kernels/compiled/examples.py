"""A batch's way through a shallow model, a tile at a time: gather, pair term, loss, and the gradient in the rows."""

import numpy as np
from numpy import float32

from fmfm_keras.kernels.compiled import blas
from fmfm_keras.kernels.compiled.compiling import address_in, claimed, helper, kernel
from fmfm_keras.kernels.compiled.gather import gather_tile
from fmfm_keras.kernels.compiled.lanes import LANES, load, store, total, zeros
from fmfm_keras.kernels.compiled.pair_terms import ffm_slopes, fm_slopes, fmfm_slopes
from fmfm_keras.kernels.descriptions import Batch, Buffers, PairTerm, Shallow


@kernel
def run_examples(
    model: Shallow,
    buffers: Buffers,
    reads: np.ndarray,
    batch: Batch,
    labels: np.ndarray,
    weights: np.ndarray,
    log_kept_rate: float,
    first: int,
    last: int,
    tile: int,
    queue: np.ndarray,
) -> bool:
    """Writes the logits of the examples from `first` to `last`, and with `labels` the rest of the `buffers` too.

    Returns whether all ids are in range.
    """
    trains, examples = len(labels) > 0, batch.starts.shape[1] - 1
    slopes = np.zeros((tile, buffers.rows.shape[1]), float32)
    for number in claimed(queue, (last - first + tile - 1) // tile):
        start = first + tile * number
        stop = min(start + tile, last)
        if not gather_tile(reads, batch, start, stop):
            return False
        x = buffers.rows[start:stop]
        _add_projections(model, x, buffers.vectors[start:stop])
        if model.pair_term == PairTerm.FM.value:
            fm_slopes(model, x, slopes)
        elif model.pair_term == PairTerm.FFM.value:
            ffm_slopes(model, x, slopes)
        else:
            fmfm_slopes(model, x, slopes, trains)
        for example in range(start, stop):
            logit = buffers.logits[example] = _logit(model, buffers.rows[example], slopes[example - start])
            if trains:
                loss, error = _cross_entropy(float(logit) - log_kept_rate, labels[example])
                buffers.losses[example] = weights[example] * loss / examples
                buffers.errors[example] = weights[example] * error / examples
                _write_gradient(model, buffers, example, slopes[example - start])
    return True


@helper
def _add_projections(model: Shallow, x: np.ndarray, vectors: np.ndarray) -> None:
    for field in model.projections:
        out = (address_in(x, field.column), x.shape[1])
        own = (address_in(vectors, field.vector_column), vectors.shape[1])
        projection = (address_in(model.dense, field.start), field.width)
        blas.product(model.blas, out, own, projection, (len(x), field.width, field.size), True)


@helper
def _logit(model: Shallow, x: np.ndarray, slopes: np.ndarray) -> float32:
    """The slopes get those of the fields' linear term added."""
    width, dense, pairs, linear = model.width, model.dense, zeros(), zeros()
    for k in range(0, width, LANES):
        pairs = pairs + load(x, k, width - k) * load(slopes, k, width - k)
    if model.keeps_inputs:
        for k in range(0, width, LANES):
            weights = load(dense, 1 + k, width - k)
            linear = linear + load(x, k, width - k) * weights
            store(slopes, k, LANES, load(slopes, k, width - k) + weights)
    return dense[0] + x[width] + total(linear + float32(0.5) * pairs)


@helper
def _cross_entropy(logit: float, label: float) -> tuple[float, float]:
    """The loss, and its gradient in the logit."""
    small = np.exp(-abs(logit))
    chance = (1 if logit > 0 else small) / (1 + small)
    return max(logit, 0) + np.log1p(small) - label * logit, chance - label


@helper
def _write_gradient(model: Shallow, buffers: Buffers, example: int, slopes: np.ndarray) -> None:
    row, error = buffers.rows[example], buffers.errors[example]
    if model.keeps_inputs:
        inputs, weighted = buffers.inputs[example], buffers.weighted[example]
        for k in range(0, model.width, LANES):
            store(inputs, k, LANES, load(row, k, LANES))
            store(weighted, k, LANES, error * load(row, k, LANES))
    for k in range(0, model.width, LANES):
        store(row, k, LANES, error * load(slopes, k, LANES))
    row[model.width] = error
