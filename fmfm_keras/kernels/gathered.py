"""The tensors that the kernels fill with a table layer's rows, and the layer's output from those."""

from collections.abc import Sequence

from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.layout import Features, FieldSpec
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.field_weights import FieldRows
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor


def gathered_parts(layer: TableLayer) -> list[list[FieldSpec]]:
    """The fields in each tensor: those with one row each, then each unpooled list."""
    unpooled = layer.unpooled_lists
    pooled = [spec for spec in layer.layout.fields if spec not in unpooled]
    return [part for part in (pooled, *([spec] for spec in unpooled)) if part]


def gathered_widths(layer: TableLayer) -> list[int | None]:
    """The numbers that an example has in each of those, unless that depends on its list."""
    widths, unpooled = layer.widths, layer.unpooled_lists
    return [
        None if part[0] in unpooled else sum(widths[spec.number] for spec in part) for part in gathered_parts(layer)
    ]


def output_from_gathered(layer: TableLayer, parts: Sequence[Tensor], features: Features) -> Embeddings:
    widths = layer.widths
    if layer.field_weights is None and layer.pools_lists:
        if layer.lookup.mixed:
            return backend.split(parts[0], widths, axis=1)
        return layer.output_from_rows(ops.reshape(parts[0], (-1, len(widths), widths[0])))
    rows: FieldRows = {}
    for fields, width, part in zip(gathered_parts(layer), gathered_widths(layer), parts):
        numbers = [spec.number for spec in fields]
        if width is None:
            rows[numbers[0]] = ops.reshape(part, (ops.shape(part)[0], -1, widths[numbers[0]]))
        else:
            rows |= zip(numbers, backend.split(part, [widths[number] for number in numbers], axis=1))
    return layer.output_from_fields(layer.with_field_weights(rows, features), features)
