"""Any Arrow column as ISO 8601 timestamps."""

import contextlib
import datetime
import re
import warnings

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.cells import Column, as_text, canonical, with_values
from fmfm_keras.sources.numbers import is_missing

ISO = (
    r"^(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"(?:[T ]([01]\d|2[0-3])(?::([0-5]\d)(?::[0-6]\d(?:[.,]\d+)?)?)?"
    r" ?(?:Z|UTC|(?:\+|(-))(\d\d)(?::?(\d\d))?)?)?$"
)
"""Groups: year, month, day, hour, minute, and the offset's minus sign, hours and minutes."""

EPOCH_UNITS = {"epoch": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}


def timestamps(column: Column, format: str | None) -> pa.DictionaryArray:
    """ISO 8601 stays as it is. Other spellings are read by `format`, or else where they are unambiguous."""
    column = column.single()
    if pa.types.is_timestamp(kind := column.array.type) and kind.tz:
        column = Column(column.array.cast(pa.timestamp(kind.unit, "UTC")), column.name, column.batch)
    text = as_text(column)
    values = pc.if_else(is_missing(text.dictionary), "", text.dictionary)
    iso = np.asarray(pc.match_substring_regex(values, ISO), bool)
    if iso.any():
        days = pc.utf8_slice_codeunits(values, 0, 10)
        real = pc.equal(
            pc.strptime(days, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32()).cast(pa.string()), days
        )
        column.refuse(text, iso & ~np.asarray(real.fill_null(False), bool), "is not a day in the calendar.")
    other = ~iso & np.asarray(pc.not_equal(values, ""), bool)
    if other.any():
        parsed = parse(values.filter(other), format)
        bad = other.copy()
        bad[other] = parsed.is_null()
        column.refuse(
            text,
            bad,
            f"does not match the format {format!r}."
            if format
            else "is not a timestamp, or its day and month could be either way round. Give its format: "
            f'Timestamp("{column.name}", format="%d/%m/%Y %H:%M"), or format="epoch" for Unix seconds.',
        )
        values = pc.replace_with_mask(values, other, parsed)
    return with_values(text, values)


def parse(values: pa.Array, format: str | None) -> pa.Array:
    """Strings as ISO 8601, with null for those that cannot be read."""
    if format in EPOCH_UNITS:
        numeric = pc.match_substring_regex(values, r"^\d{1,19}(\.\d+)?(e\+\d\d)?$")
        seconds = pc.if_else(numeric, values, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        seconds = seconds / EPOCH_UNITS[format]
        valid = seconds < 1e10  # past that the unit is wrong
        return pa.array(np.where(valid, seconds, 0).astype("datetime64[s]"), mask=~valid).cast(pa.string())
    return pa.array([_parse_one(value, format) for value in canonical(values).to_pylist()], pa.string())


def share_of_dates(values: pa.Array) -> float:
    """How many of the strings are dates in some reading, though perhaps in more than one."""
    dates = 0
    for value in values.to_pylist():
        with contextlib.suppress(ValueError, OverflowError):
            dates += dateutil.parser.parse(value, ignoretz=True).year > 1800
    return dates / len(values)


def _parse_one(value: str, format: str | None) -> str | None:
    try:
        if format:
            return datetime.datetime.strptime(value, format).isoformat()
        if value.isdigit():
            return None
        # Two readings that differ in all that the text leaves open must agree.
        day_first = not re.match(r"\d{4}", value)
        with warnings.catch_warnings(action="error"):  # an unknown time zone
            first = dateutil.parser.parse(value, default=datetime.datetime(2001, 1, 1))
            second = dateutil.parser.parse(value, default=datetime.datetime(2002, 3, 2), dayfirst=day_first)
        return first.isoformat() if first == second else None
    except (ValueError, OverflowError, dateutil.parser.UnknownTimezoneWarning):
        return None
