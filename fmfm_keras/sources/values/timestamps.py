"""Any Arrow column as ISO 8601 timestamps."""

import contextlib
import datetime
import re

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values.cells import Column, as_text, canonical, matching, with_values
from fmfm_keras.sources.values.numbers import is_missing

ISO = (
    r"^(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"(?:[T ]([01]\d|2[0-3])(?::([0-5]\d)(?::[0-6]\d(?:[.,]\d+)?)?)?"
    r" ?(?:Z|UTC|(?:\+|(-))(\d\d)(?::?(\d\d))?)?)?$"
)
"""Groups: year, month, day, hour, minute, and the offset's minus sign, hours and minutes."""

EPOCH_UNITS = {"epoch": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}

SPREADSHEET = "spreadsheet"
"""The format of a date that a spreadsheet has written as its number of days since 30 December 1899."""

SPREADSHEET_DAY_OF_1970 = 25_569
NUMBER = r"^\d{1,19}(\.\d+)?(e\+\d\d)?$"
_OFFSET = r"[-+]\d\d?(?::?\d\d)?"


def timestamps(column: Column, format: str | None) -> pa.DictionaryArray:
    """ISO 8601 stays as it is. Other spellings are read by `format`, or else where they are unambiguous."""
    column = column.single()
    kind = column.array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        column = Column(column.array.cast(pa.timestamp(kind.unit, "UTC")), column.name, column.batch)
    text = as_text(column)
    values = pc.if_else(is_missing(text.dictionary), "", text.dictionary)
    if format in EPOCH_UNITS:
        values = pc.if_else(pc.equal(values, "-1"), "", values)  # which stands for "never"
    iso = matching(values, ISO)
    if format and _contradicts_iso(format) and not pa.types.is_temporal(kind):
        iso &= matching(values, r"\dT\d") & ("T" not in format)  # only what the format cannot mean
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
            else "is not a timestamp, its zone is no offset such as +02:00, or its day and month could be either way "
            f'round. Give its format: Timestamp("{column.name}", format="%d/%m/%Y %H:%M"), format="epoch" for Unix '
            f'seconds, or format="{SPREADSHEET}" for a number of days.',
        )
        values = pc.replace_with_mask(values, other, parsed)
    return with_values(text, values)


def _contradicts_iso(format: str) -> bool:
    """Whether `format`, as "%Y-%d-%m" does, gives another meaning to text that looks like ISO 8601."""
    text = datetime.datetime(2001, 2, 3, 4, 5, 6, tzinfo=datetime.UTC).strftime(format)
    return bool(re.match(ISO, text)) and _parse_one(text, format) != _parse_one(text, None)


def parse(values: pa.Array, format: str | None) -> pa.Array:
    """Strings as ISO 8601, with null for those that cannot be read."""
    if format not in (*EPOCH_UNITS, SPREADSHEET):
        return pa.array([_parse_one(value, format) for value in canonical(values).to_pylist()], pa.string())
    values = pc.replace_substring(values, ",", ".")
    counts = pc.if_else(matching(values, NUMBER), values, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    if format == SPREADSHEET:
        seconds = np.round((counts - SPREADSHEET_DAY_OF_1970) * 86_400)
    else:
        seconds = counts / EPOCH_UNITS[format]
    valid = seconds < 1e10  # past that the unit is wrong
    return pa.array(np.where(valid, seconds, 0).astype("datetime64[s]"), mask=~valid).cast(pa.string())


def share_of_dates(values: pa.Array) -> float:
    """How many of the strings are dates in some reading, though perhaps in more than one."""
    dates = 0
    for value in values.to_pylist():
        with contextlib.suppress(ValueError, OverflowError):
            dates += dateutil.parser.parse(_with_bare_offset(value), ignoretz=True).year > 1800
    return dates / len(values)


def _parse_one(value: str, format: str | None) -> str | None:
    try:
        if format:
            return datetime.datetime.strptime(value, format).isoformat()
        if re.fullmatch(r"[\d,]+|\d+\.\d+", value):
            return None
        # Two readings that differ in all that the text leaves open must agree.
        value, day_first = _with_bare_offset(value), not re.match(r"\d{4}", value)
        first = dateutil.parser.parse(value, default=datetime.datetime(2001, 1, 1), tzinfos=_zone)
        second = dateutil.parser.parse(value, default=datetime.datetime(2002, 3, 2), dayfirst=day_first, tzinfos=_zone)
        return first.isoformat() if first == second else None
    except ValueError, OverflowError:
        return None


def _with_bare_offset(value: str) -> str:
    """Without the names around an offset. dateutil takes GMT+2 to be behind, and drops the offset of UTC +2."""
    value = re.sub(rf"(?i)(?:GMT|UTC|UT)\s*(?={_OFFSET})", "", value.replace("−", "-"))
    return re.sub(rf"(:\d\d(?:\.\d+)?\s*(?:{_OFFSET}|Z))\s*(?:\(.*\)|\[.*\]|[A-Z]{{3,5}})$", r"\1", value)


def _zone(name: str | None, offset: int | None) -> int | None:
    """Refuses a zone's name, which means different offsets in different countries."""
    if name not in (None, "UTC", "GMT", "Z") or (name and offset):
        raise ValueError(f"unknown zone {name}")
    return offset
