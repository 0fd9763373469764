"""Serialized `tf.Example`s as raw columns.

`tf.io.parse_example` needs one type for each feature, and TF Serving's REST API sends 1 as an int64 and 1.5 as
a float. So the records are decoded here, and a feature of any type is read as the text that it stands for.
"""

from collections.abc import Sequence

from fmfm_keras.features import FieldEncoder
from fmfm_keras.runtime import tf
from fmfm_keras.serving.text import numbers_in
from fmfm_keras.tensor import Tensor

_JOINT = "\x1e"
_LISTS = {
    "bytes_list": ("BytesList", "string"),
    "float_list": ("FloatList", "float32"),
    "int64_list": ("Int64List", "int64"),
}
_EXACT_INTEGERS = 2.0**24  # in a float32


def columns_of(records: Tensor, encoder: FieldEncoder) -> tuple[dict[str, Tensor], list[Tensor]]:
    """A `[batch]` tensor for each of the schema's input columns. An absent feature is a missing value.

    Also gives `[batch]` booleans that mark the rows with a malformed value.
    """
    schema, batch = encoder.schema, tf.size(records, tf.int64)
    names, count = schema.input_columns, len(schema.input_columns) * batch
    cells, features = _features(records, names)
    places, items = {}, []
    for kind, (message, dtype) in _LISTS.items():
        owners, values = _repeated(_single(features, "Feature", kind), message, "value", dtype)
        places[kind] = tf.gather(cells, owners)
        items.append(_as_text(values))

    def counts(of: Tensor) -> Tensor:
        return tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(of), of, count), (len(names), batch))

    every_place = tf.concat(list(places.values()), 0)
    text = tf.strings.unsorted_segment_join(tf.concat(items, 0), every_place, count, _JOINT)
    columns = dict(zip(names, tf.unstack(tf.reshape(text, (len(names), batch)))))
    fields = [field for field in schema.fields for _ in field.columns]
    takes_one = tf.constant([[field.item_separator is None and not field.vector_size] for field in fields])
    faults = [tf.reduce_any((counts(every_place) > 1) & takes_one, 0)]
    for i, (name, field) in enumerate(zip(names, fields)):
        own = columns[name]
        if field.item_separator is not None:
            columns[name] = tf.strings.regex_replace(own, _JOINT, field.item_separator.replace("\\", "\\\\"))
        elif field.vector_size:
            items = tf.strings.split(own, _JOINT).to_tensor("", shape=(None, field.vector_size))
            (columns[name], is_no_number), length = numbers_in(items), counts(every_place)[i]
            faults.append(tf.reduce_any(is_no_number, 1) | ((length != 0) & (length != field.vector_size)))
        elif field.raw_type == "float32":
            columns[name], is_no_number = numbers_in(own)
            faults.append(is_no_number)
        elif (meant := field.from_example_integers(own, encoder.coder.lookups)) is not None:
            columns[name] = tf.where(counts(places["int64_list"])[i] > 0, meant, own)
    return columns, faults


def _features(records: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """The `Feature` messages of these columns, each with its cell: its column times the batch size, plus its row.

    TF Serving sends the bytes of a request's context followed by those of the example. So a record may hold several
    `features`, and as in any protobuf map, the last entry of a key counts.
    """
    # As an Example, the op would keep only the last. A BytesList has the same bytes, with a field that repeats.
    part_rows, parts = _repeated(records, "BytesList", "value", "string")
    entry_parts, entries = _repeated(parts, "Features", "feature", "string")
    found = tf.where(_single(entries, "Features.FeatureEntry", "key")[:, None] == tf.constant(names))
    batch, entry, column = tf.size(records, tf.int64), found[:, 0], found[:, 1]
    cells = column * batch + tf.gather(part_rows, tf.gather(entry_parts, entry))
    is_last = entry == tf.gather(tf.math.unsorted_segment_max(entry, cells, len(names) * batch), cells)
    entry, cells = tf.boolean_mask(entry, is_last), tf.boolean_mask(cells, is_last)
    return cells, _single(tf.gather(entries, entry), "Features.FeatureEntry", "value")


def _repeated(messages: Tensor, message: str, field: str, dtype: str) -> tuple[Tensor, Tensor]:
    """All values of a repeated field, each with the number of its message."""
    sizes, values = _decoded(messages, message, field, dtype)
    filled = tf.where(tf.sequence_mask(sizes[:, 0], tf.shape(values)[1]))
    return filled[:, 0], tf.gather_nd(values, filled)


def _single(messages: Tensor, message: str, field: str) -> Tensor:
    return _decoded(messages, message, field, "string")[1][:-1, 0]


def _decoded(messages: Tensor, message: str, field: str, dtype: str) -> tuple[Tensor, Tensor]:
    """With one empty message more at the end, since the op refuses to decode none."""
    sizes, (values,) = tf.io.decode_proto(
        tf.concat([messages, [""]], 0), f"tensorflow.{message}", [field], [tf.as_dtype(dtype)]
    )
    return sizes, values


def _as_text(values: Tensor) -> Tensor:
    if values.dtype != tf.float32:
        return values if values.dtype == tf.string else tf.strings.as_string(values)
    short, exact = (tf.strings.as_string(values, digits, shortest=True) for digits in (7, 9))
    text = tf.where(tf.strings.to_number(short) == values, short, exact)
    is_whole = (values == tf.round(values)) & (tf.abs(values) < _EXACT_INTEGERS)
    text = tf.where(is_whole, tf.strings.as_string(tf.cast(tf.where(is_whole, values, 0.0), tf.int64)), text)
    return tf.where(tf.math.is_nan(values), "", text)
