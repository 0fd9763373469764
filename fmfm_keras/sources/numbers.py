"""Any Arrow column as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.cells import Column, as_text
from fmfm_keras.sources.text import may_hold

MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"])

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_POINT = rf"{_PLAIN}|^[-+]?[1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?$"  # 1,234.5
_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?$"  # 1.234,5
NUMBER = f"{_POINT}|{_COMMA}"
_NO_NUMBER = "is not a number. Write it plainly, leave the cell empty, or declare the column Categorical."


def is_missing(values: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(values), MISSING)


def numbers(column: Column) -> np.ndarray:
    """The cells as float32, with NaN for missing."""
    column = column.single()
    kind = column.array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        values = column.array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        text = as_text(column)
        values = _parse(column, text)[text.indices]
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        row = int(np.argmax(huge))
        raise column.error(row, f"{values[row]} is not a finite float32. Leave the cell empty, or cap it.")
    return values.astype(np.float32)


def _parse(column: Column, text: pa.DictionaryArray) -> np.ndarray:
    """The distinct values as floats. It notes their decimal mark for the batches that follow."""
    values = pc.if_else(is_missing(text.dictionary), None, text.dictionary)
    marks = column.batch.marks
    decimal = marks.get(column.name, column.batch.decimal)
    if decimal in (",", "either") or may_hold(values, b","):
        comma = decimal == "," if decimal in (".", ",") else _has_decimal_commas(column, text, values)
        forms = (_COMMA, _POINT) if comma else (_POINT, _COMMA)
        fits, other = (pc.match_substring_regex(values, form) for form in forms)
        column.refuse(
            text,
            pc.and_not(other, fits).fill_null(False),
            f'is not a number with the decimal mark "{"," if comma else "."}", which the rest of the column has. '
            'Write them alike, or say which it is: fk.Files(path, decimal=",") or decimal=".".',
        )
        column.refuse(text, pc.invert(fits).fill_null(False), _NO_NUMBER)
        if may_hold(values, b".,"):
            marks[column.name] = "," if comma else "."
        values = pc.replace_substring(values, "." if comma else ",", "")
        values = pc.replace_substring(pc.if_else(fits, values, None), ",", ".")
    elif may_hold(values, b"."):
        marks[column.name] = "."
    try:
        return values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        fits = pc.match_substring_regex(values, _PLAIN)
        column.refuse(text, pc.invert(fits).fill_null(False), _NO_NUMBER)
        return pc.if_else(fits, values, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _has_decimal_commas(column: Column, text: pa.DictionaryArray, values: pa.Array) -> bool:
    point, comma = (
        np.asarray(pc.match_substring_regex(values, form).fill_null(False), bool) for form in (_POINT, _COMMA)
    )
    for_comma, for_point = np.sum(comma & ~point), np.sum(point & ~comma)
    if not for_comma and not for_point:
        column.refuse(
            text,
            point & np.asarray(pc.match_substring_regex(values, "[.,]").fill_null(False), bool),
            "is ambiguous: is that a decimal mark or a thousands mark? Say which is the decimal mark: "
            'fk.Files(path, decimal=".") or decimal=",".',
        )
    return bool(for_comma > for_point)
