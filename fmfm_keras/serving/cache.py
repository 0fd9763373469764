"""Scores a quadratic model from the FmFM paper's cache."""

import itertools
from dataclasses import replace

import numpy as np

from fmfm_keras import limits
from fmfm_keras.core.layout import FieldLayout
from fmfm_keras.embedding.lookup import Lookup, Read, Reading, scaled
from fmfm_keras.models.caching import CachePlan
from fmfm_keras.models.structure import Structure
from fmfm_keras.runtime import tf
from fmfm_keras.serving.folding import dots, product
from fmfm_keras.serving.groups import FieldGroups, Sides
from fmfm_keras.serving.tables import reader_of, stored
from fmfm_keras.tensor import Tensor


class Cache:
    """The paper's intermediate vectors: Mv is stored for each feature, which leaves only dot products.

    A field's row holds its vectors for the partners on each of the `sides` in turn, then its linear term. The row of
    a vector or a history follows from more than an id, so it is computed for each request.
    """

    def __init__(self, structure: Structure, quantize: str | None, plan_side: str, sides: Sides) -> None:
        self._embedding = structure.embedding
        plan, layout = CachePlan.of(structure, plan_side), structure.embedding.layout
        limits.require_memory(
            3 * 4 * plan.numbers,  # in numpy, in TensorFlow, and as it is written
            f"Building a cache of {4 * plan.numbers / 1e9:,.1f} GB",
            'Use cache="memory", shrink the model first, or export without the cache.',
        )
        self._sides, self._weights = sides, structure.feature_linear
        self._orders = [[f for f in plan.order if f in side] for side in sides]
        self._partners = [[[g for g in own if g in side] for side in sides] for own in plan.partners]
        self._matrices: dict[int, Tensor] = {}  # of the fields whose rows are computed
        # Fields that share embeddings have different partners, so each has rows of its own.
        own_rows = tuple(replace(spec, vocabulary=spec.number) for spec in layout.fields)
        sizes = (layout.sizes[spec.vocabulary] if spec not in layout.histories else 1 for spec in layout.fields)
        self._layout = FieldLayout(own_rows, tuple(sizes))
        self._lookup = Lookup(self._layout, plan.widths)
        arrays = {width: np.zeros((rows, width), np.float32) for width, rows in self._lookup.table_rows.items()}
        for spec, vector, cached in zip(layout.fields, structure.linear_vectors(), self._lookup.split(arrays)):
            partners = list(itertools.chain(*self._partners[spec.number]))
            matrix = np.column_stack([*([structure.block([spec.number], partners)] if partners else []), vector])
            if spec in layout.vectors or spec in layout.histories:
                self._matrices[spec.number] = stored(matrix.astype(np.float32))
                continue
            for ids, rows in self._embedding.tables.chunks(spec.vocabulary):
                cached[ids] = rows @ matrix
            for ids, rows in (
                structure.feature_linear.tables.chunks(spec.vocabulary) if structure.feature_linear else ()
            ):
                cached[ids, -1:] += rows
        readers = {width: reader_of(rows, quantize) for width, rows in arrays.items()}
        self._read_cached: Read = lambda width, places: readers[width](places)

    def __call__(self, groups: FieldGroups) -> Tensor:
        dims = self._embedding.dims
        embeddings = self._by_field(groups.by_side(self._embedding), dims)
        cached = self._looked_up(groups) | {f: product(embeddings[f], matrix) for f, matrix in self._matrices.items()}
        ordered = [tf.concat([embeddings[f] for f in order], 2) for order in self._orders]
        logit = tf.zeros(())
        if self._weights and self._matrices:
            weights = self._by_field(groups.by_side(self._weights), self._weights.dims)
            logit += sum(weights[f][:, :, 0] for f in self._matrices)
        for f, row in cached.items():
            widths = [sum(dims[g] for g in partners) for partners in self._partners[f]]
            *vectors, linear = tf.split(row, [*widths, 1], 2)
            logit += linear[:, :, 0]
            for vector, partners, order, flat in zip(vectors, self._partners[f], self._orders, ordered):
                if partners == order[-len(partners) :]:  # all that follow, unless pairs were left out
                    logit += dots(vector, flat[:, :, -vector.shape[2] :])
                elif partners:
                    logit += dots(vector, tf.concat([embeddings[g] for g in partners], 2))
        return logit

    def _by_field(self, by_side: list[Tensor], dims: tuple[int, ...]) -> dict[int, Tensor]:
        pieces = (tf.split(x, [dims[f] for f in side], 2) for side, x in zip(self._sides, by_side))
        return dict(zip(itertools.chain(*self._sides), itertools.chain(*pieces)))

    def _looked_up(self, groups: FieldGroups) -> dict[int, Tensor]:
        cached: dict[int, Tensor] = {}
        for group in groups.groups:
            layout = self._layout.select([spec.number for spec in group.layout.fields if spec.attended_by is None])
            gathers = self._lookup.gathers(group.features, layout, Reading("float32", checks_ids=False))
            rows = [scaled(self._read_cached(gather.width, gather.places), gather) for gather in gathers]
            cached |= {f: group.unflattened(x) for f, x in self._lookup.by_field(gathers, rows).items()}
        return cached
