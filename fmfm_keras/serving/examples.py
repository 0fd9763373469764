"""Serialized `tf.Example`s as raw columns.

`tf.io.parse_example` needs one type for each feature, and TF Serving's REST API sends 1 as an int64 and 1.5 as
a float. So the records are decoded here, and a feature of any type is read as the text that it stands for.
"""

import numpy as np
import tensorflow as tf

from fmfm_keras.features import MultiValued, Schema
from fmfm_keras.features.ops import require
from fmfm_keras.layers.base import Tensor

_JOINT = "\x1e"
_LISTS = {
    "bytes_list": ("BytesList", tf.string),
    "float_list": ("FloatList", tf.float32),
    "int64_list": ("Int64List", tf.int64),
}


def columns_of(records: Tensor, schema: Schema) -> dict[str, Tensor]:
    """A `[batch]` tensor for each of the schema's input columns. An absent feature is a missing value."""
    names = schema.input_columns
    separators = {name: f.separator for f in schema.fields if isinstance(f, MultiValued) for name in f.columns}
    rows, entries = _repeated(_single(records, "Example", "features"), "Features", "feature", tf.string)
    found = tf.where(_single(entries, "Features.FeatureEntry", "key")[:, None] == tf.constant(names))
    features = _single(tf.gather(entries, found[:, 0]), "Features.FeatureEntry", "value")
    batch = tf.size(records, tf.int64)
    cells = found[:, 1] * batch + tf.gather(rows, found[:, 0])

    places, items = [], []
    for kind, (message, dtype) in _LISTS.items():
        owners, values = _repeated(_single(features, "Feature", kind), message, "value", dtype)
        places.append(tf.gather(cells, owners))
        items.append(_as_text(values))
    place, count = tf.concat(places, 0), len(names) * batch
    lengths = tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(place), place, count), (len(names), batch))
    crowded = tf.reduce_any(lengths > 1, 1) & np.array([name not in separators for name in names])
    message = "Several values were sent for a column that takes one:"
    with tf.control_dependencies([require(~tf.reduce_any(crowded), message, tf.boolean_mask(names, crowded))]):
        text = tf.strings.unsorted_segment_join(tf.concat(items, 0), place, count, _JOINT)

    columns = dict(zip(names, tf.unstack(tf.reshape(text, (len(names), batch)))))
    for name, dtype in schema.input_types.items():
        if name in separators:
            columns[name] = tf.strings.regex_replace(columns[name], _JOINT, separators[name].replace("\\", "\\\\"))
        elif dtype == "float32":
            columns[name] = tf.strings.to_number(tf.where(columns[name] == "", "nan", columns[name]))
    return columns


def _repeated(messages: Tensor, message: str, field: str, dtype: tf.DType) -> tuple[Tensor, Tensor]:
    """All values of a repeated field, each with the number of its message."""
    sizes, values = _decoded(messages, message, field, dtype)
    filled = tf.where(tf.sequence_mask(sizes[:, 0], tf.shape(values)[1]))
    return filled[:, 0], tf.gather_nd(values, filled)


def _single(messages: Tensor, message: str, field: str) -> Tensor:
    return _decoded(messages, message, field, tf.string)[1][:-1, 0]


def _decoded(messages: Tensor, message: str, field: str, dtype: tf.DType) -> tuple[Tensor, Tensor]:
    """With one empty message more at the end, since the op refuses to decode none."""
    sizes, (values,) = tf.io.decode_proto(tf.concat([messages, [""]], 0), f"tensorflow.{message}", [field], [dtype])
    return sizes, values


def _as_text(values: Tensor) -> Tensor:
    if values.dtype != tf.float32:
        return values if values.dtype == tf.string else tf.strings.as_string(values)
    short, exact = (tf.strings.as_string(values, digits, shortest=True) for digits in (7, 9))
    return tf.where(tf.math.is_nan(values), "", tf.where(tf.strings.to_number(short) == values, short, exact))
