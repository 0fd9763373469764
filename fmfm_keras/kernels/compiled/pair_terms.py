"""The one part in which FM, FFM and FmFM differ.

Each pair term is a quadratic form of the embeddings x. Each function writes its gradient in x, the slopes, for a tile
of examples. The term itself is then half of ⟨x, slopes⟩.
"""

import numpy as np
from numpy import uint64

from fmfm_keras.kernels.compiled import blas
from fmfm_keras.kernels.compiled.compiling import address_in, helper
from fmfm_keras.kernels.compiled.lanes import LANES, load, store, zeros
from fmfm_keras.kernels.descriptions import Shallow


@helper
def fm_slopes(model: Shallow, x: np.ndarray, slopes: np.ndarray) -> None:
    """A field's slope is the sum of the other fields."""
    for example in range(len(x)):
        own, out = x[example], slopes[example]
        for k in range(0, model.dim, LANES):
            left, of_all = model.dim - k, zeros()
            for column in range(k, model.width, model.dim):
                of_all = of_all + load(own, column, left)
            for column in range(k, model.width, model.dim):
                store(out, column, left, of_all - load(own, column, left))


@helper
def ffm_slopes(model: Shallow, x: np.ndarray, slopes: np.ndarray) -> None:
    """A vector's slope is its partner. What is stored past a vector's end, the next one writes over."""
    dim, partners = model.dim, model.partners
    for example in range(len(x)):
        own, out = x[example], slopes[example]
        if dim <= LANES:
            for vector in range(uint64(len(partners))):
                store(out, np.int64(vector) * dim, LANES, load(own, partners[vector], LANES))
            continue
        for vector in range(len(partners)):
            for k in range(0, dim, LANES):
                store(out, vector * dim + k, LANES, load(own, partners[vector] + k, LANES))


@helper
def fmfm_slopes(model: Shallow, x: np.ndarray, slopes: np.ndarray, trains: bool) -> None:
    """x times the symmetric matrix of all pairs. For scoring, one triangle taken twice gives the same ⟨x, slopes⟩."""
    width, stride = model.width, x.shape[1]
    out, matrix = (address_in(slopes, 0), stride), (address_in(model.dense, 1 + width), width)
    if trains:
        blas.product(model.blas, out, (address_in(x, 0), stride), matrix, (len(x), width, width), False)
    else:
        for example in range(len(x)):
            for k in range(0, width, LANES):
                store(slopes[example], k, LANES, load(x[example], k, LANES))
        blas.times_twice_the_triangle(model.blas, out, matrix, len(x), width)
