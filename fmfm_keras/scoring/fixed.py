"""`fixed=`: columns that a model was trained with, and that are held at one value as it scores."""

from collections.abc import Mapping

import pyarrow as pa

from fmfm_keras.features import FieldEncoder, Schema
from fmfm_keras.sources import Batch

type Fixed = Mapping[str, object]


def raw_values(schema: Schema, fixed: Fixed) -> pa.RecordBatch:
    """One row, in the columns' raw types."""
    fields = {field.name: field for field in schema.fields if field.columns == (field.name,)}
    if not isinstance(fixed, Mapping) or not set(fixed) <= set(fields) or len(fixed) == len(schema.input_columns):
        raise ValueError(
            f"fixed takes some, but not all, of the model's columns {list(fields)}, "
            f'as in fixed={{"position": 1}}; got {fixed!r}.'
        )
    batch = Batch(pa.record_batch({name: [value] for name, value in fixed.items()}), lambda row: "fixed=")
    return pa.record_batch({name: fields[name].read(batch)[name] for name in fixed})


def known_values(encoder: FieldEncoder, fixed: Fixed) -> pa.RecordBatch:
    """The same. A value that training never met is refused, since every score would rest on "unknown"."""
    values = raw_values(encoder.schema, fixed)
    fields = [field for field in encoder.schema.fields if field.name in fixed and field.holds_ids]
    for name, column in encoder.coder.columns_from_arrow(values, fields).items():
        tokens = encoder.vocabulary(name).tokens
        if tokens is not None and column.ids[0] == 0:
            raise ValueError(
                f'fixed holds "{name}" at {fixed[name]!r}, which the model does not know. '
                f"Its most frequent values are {tokens[:5].to_pylist()}."
            )
    return values


def without_fixed(schema: Schema, fixed: Fixed) -> Schema:
    """The schema of the columns that a client still sends."""
    kept = [field for field in schema.fields if field.columns and field.name not in fixed]
    return schema.with_fields(kept) if fixed else schema
