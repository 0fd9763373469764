"""The principal components of each field's embeddings."""

from dataclasses import dataclass

import numpy as np

from fmfm_keras.layers.table_layer import TableLayer

_FEWEST = 2  # as in the authors' code


@dataclass(frozen=True)
class Basis:
    """An embedding v is about `mean + axes @ z`, with z = axesᵀ(v − mean)."""

    mean: np.ndarray
    axes: np.ndarray  # (dim, kept)


def principal_bases(embedding: TableLayer, counts: tuple[np.ndarray, ...] | None, variance: float) -> list[Basis]:
    """For each vocabulary, the fewest axes that hold `variance`, with rows weighted by any `counts`.

    The table is read in chunks, so memory does not grow with it.
    """
    bases = []
    for vocabulary, dim in enumerate(embedding.lookup.widths):
        total, mean, second = 0.0, np.zeros(dim), np.zeros((dim, dim))
        for ids, rows in embedding.tables.chunks(vocabulary):
            weights = np.ones(len(rows)) if counts is None else counts[vocabulary][ids].astype(np.float64)
            total, mean, second = total + weights.sum(), mean + weights @ rows, second + (rows.T * weights) @ rows
        for spec in embedding.layout.vectors:
            if spec.vocabulary == vocabulary and embedding.field_weights:  # each coordinate has a variance of 1 / size
                projection = embedding.field_weights.projection_of(spec).numpy()
                second = second + total * projection.T @ projection / spec.vector_size
        if not np.isfinite(second).all():
            raise ValueError("The model's embeddings hold NaN or infinity. Train it again, with a lower learning_rate.")
        # A mean can move into the linear term only if every row has it exactly once.
        plain = all(spec.plain for spec in embedding.layout.fields if spec.vocabulary == vocabulary)
        mean = mean / total if plain and total else np.zeros(dim)
        shares, axes = np.linalg.eigh(second - total * np.outer(mean, mean))
        held = np.cumsum(np.maximum(shares[::-1], 0))
        kept = dim if variance == 1 else 1 + int(np.searchsorted(held, variance * held[-1]))
        bases.append(Basis(mean, axes[:, ::-1][:, : max(kept, _FEWEST)]))
    return bases
