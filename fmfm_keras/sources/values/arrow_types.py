"""Arrow's less usual types as the usual ones, on which all of its functions work."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values.cells import is_list, list_offsets


def plain(array: pa.Array) -> pa.Array:
    """The same values without views, run ends, extension types or half floats."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in array.storage.to_pylist()], pa.string())
    if isinstance(kind, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(kind, pa.JsonType | pa.FixedShapeTensorType):
        return plain(array.storage)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(array))
    if pa.types.is_string_view(kind):
        return array.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return array.cast(pa.binary())
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if pa.types.is_dictionary(kind):  # its indices may be too narrow for the values of two batches together
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), plain(array.dictionary), safe=False)
    if is_list(kind):  # Arrow's own cast of a list view drops items
        return pa.ListArray.from_arrays(list_offsets(array), plain(array.flatten()))
    return array
