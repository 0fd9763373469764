"""The weights that a table layer has for its vectors and histories, besides its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core.layout import Features, FieldLayout, FieldSpec, list_keys, vector_key
from fmfm_keras.core.protocol import copy_into_corner
from fmfm_keras.layers.din_attention import DINAttention
from fmfm_keras.layers.history_attention import HistoryAttention
from fmfm_keras.layers.history_transformer import HistoryTransformer
from fmfm_keras.layers.target_attention import TargetAttention
from fmfm_keras.tensor import Tensor

ATTENTIONS = {"cosine": TargetAttention, "din": DINAttention, "transformer": HistoryTransformer}

type FieldRows = dict[int, Tensor]
"""By a field's number, its `(batch, width)` row. A list that is not pooled has `(batch, longest, width)`."""


class FieldWeights(keras.layers.Layer):
    """Turns the rows that were looked up for vectors and histories into those fields' embeddings.

    A vector adds its projection to the row that says whether it is present. A history is pooled by attention, if the
    layer attends, and multiplied by a gain, which lets a warm start add one without changing the predictions.

    Args:
        layout: The fields.
        widths: Of each field's rows.
        attends: Whether the histories come unpooled, to be pooled here.
        initializer: The config of the projections' initializer.
        l2: The penalty on the projections.
    """

    def __init__(
        self,
        layout: FieldLayout,
        widths: Sequence[int],
        attends: bool,
        initializer: Mapping[str, object],
        l2: float,
        dtype: str,
    ) -> None:
        super().__init__(name="field_weights", dtype=dtype, autocast=False)
        self.layout = layout
        self.projections = [
            self.add_weight(
                (spec.vector_size, widths[spec.number]),
                keras.initializers.get(dict(initializer)),
                regularizer=keras.regularizers.L2(l2) if l2 else None,
                autocast=False,
                name=f"projection{spec.number}",
            )
            for spec in layout.vectors
        ]
        self.gains = [
            self.add_weight((1,), "ones", autocast=False, name=f"gain{spec.number}") for spec in layout.histories
        ]
        self.attentions: list[Any] = []
        for spec in layout.histories if attends else ():
            width = widths[spec.number]
            self.attentions.append(ATTENTIONS[spec.attention](dtype=dtype, name=f"attention{spec.number}"))
            self.attentions[-1].build([(None, width), (None, None, width), (None, None)])
        self.built = True

    def projection_of(self, spec: FieldSpec) -> keras.Variable:
        return self.projections[self.layout.vectors.index(spec)]

    def gain_of(self, spec: FieldSpec) -> keras.Variable:
        return self.gains[self.layout.histories.index(spec)]

    def attention_of(self, spec: FieldSpec) -> HistoryAttention | None:
        return self.attentions[self.layout.histories.index(spec)] if self.attentions else None

    def applied(self, rows: FieldRows, features: Features) -> FieldRows:
        """The embeddings of the fields in `rows`. A history whose target is not among them is left as it is."""
        done = dict(rows)
        for spec in self.layout.vectors:
            if spec.number in rows:
                vector = ops.cast(features[vector_key(spec.number)], self.variable_dtype)
                done[spec.number] = rows[spec.number] + ops.matmul(vector, self.projection_of(spec))
        for spec in self.layout.histories:
            if spec.number in rows and not self.attentions:
                done[spec.number] = rows[spec.number] * self.gain_of(spec)
            elif spec.number in rows and spec.attended_by in rows:
                mask = features[list_keys(spec.number)[1]]
                done[spec.number] = self.attended(spec, rows[spec.attended_by], rows[spec.number], mask)
        return done

    def attended(self, spec: FieldSpec, target: Tensor, items: Tensor, mask: Tensor) -> Tensor:
        attention = self.attentions[self.layout.histories.index(spec)]
        return attention([target, items, mask]) * self.gain_of(spec)

    def take_over(self, old: FieldWeights | None, silences_added: bool) -> None:
        """The weights of the fields that `old` has. Those of the others may be zeroed, so that they add nothing."""
        for spec in self.layout.vectors:
            projection = self.projection_of(spec)
            projection.assign(ops.zeros_like(projection))
            if old and spec in old.layout.vectors:
                copy_into_corner(old.projection_of(spec), projection)
        for spec in self.layout.histories:
            if old is None or spec not in old.layout.histories:
                self.gain_of(spec).assign([0.0 if silences_added else 1.0])
                continue
            self.gain_of(spec).assign(old.gain_of(spec))
            if (attention := self.attention_of(spec)) and (former := old.attention_of(spec)):
                for weight, twin in zip(former.weights, attention.weights, strict=True):
                    copy_into_corner(weight, twin)

    def take_projected(self, large: FieldWeights, axes: Sequence[np.ndarray]) -> None:
        """The weights of `large`, for rows that were projected on each vocabulary's `(width, kept)` axes."""
        for spec in self.layout.vectors:
            self.projection_of(spec).assign(large.projection_of(spec).numpy() @ axes[spec.vocabulary])
        for spec, attention, former in zip(self.layout.histories, self.attentions, large.attentions, strict=True):
            if not isinstance(attention, TargetAttention):
                raise ValueError(
                    f'The attention of "{spec.name}" cannot be projected on fewer dimensions. Train with '
                    'attention="cosine" to shrink the model, or with a smaller embedding_dim.'
                )
            self.gain_of(spec).assign(large.gain_of(spec))
            attention.kernel.assign(axes[spec.vocabulary].T @ former.kernel.numpy() @ axes[spec.vocabulary])
            attention.recency.assign(former.recency)

    def flops(self, history_length: int) -> int:
        projecting = sum(2 * projection.shape[0] * projection.shape[1] for projection in self.projections)
        return projecting + sum(attention.flops(history_length) for attention in self.attentions)
