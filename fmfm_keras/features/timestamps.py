"""Each row's place in time, from a column of timestamps or of numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values import cells, numbers
from fmfm_keras.sources.values.cells import Column, matching
from fmfm_keras.sources.values.timestamps import ISO, timestamps


def times_of(column: Column, form: str | None) -> np.ndarray:
    """As numbers, with NaN for missing. `form` is the format of timestamps that are not ISO 8601."""
    text = cells.as_text(column)
    sorts_as_a_number = form is None or not form.startswith("%") or form.startswith(("%Y%m%d", "%y%m%d"))
    times = numeric_times(text) if sorts_as_a_number else None
    return seconds_in(column, form) if times is None else times


def numeric_times(text: pa.DictionaryArray) -> np.ndarray | None:
    """As float64, since float32 is too coarse for epochs. None unless every filled cell is a number."""
    filled = pc.if_else(numbers.is_missing(text.dictionary), None, text.dictionary)
    if not matching(filled.drop_null(), r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$").all():
        return None
    return pc.utf8_ltrim(filled, "+").cast(pa.float64()).to_numpy(zero_copy_only=False)[text.indices]


def seconds_in(column: Column, form: str | None) -> np.ndarray:
    """Of a column of timestamps, since 1970."""
    text = timestamps(column, form)
    return _seconds_of(text.dictionary)[text.indices]


def _seconds_of(iso: pa.Array) -> np.ndarray:
    """Since 1970, in UTC where there is an offset."""
    known = pc.if_else(pc.equal(iso, ""), "1970-01-01", iso)
    days = pc.utf8_slice_codeunits(known, 0, 10).cast(pa.date32()).cast(pa.int32()).to_numpy()
    clock = pc.split_pattern(pc.replace_substring_regex(known, ISO, r"0\4,0\5,\60\7,\60\8"), ",")
    hours, minutes, offset_hours, offset_minutes = clock.flatten().cast(pa.int32()).to_numpy().reshape(-1, 4).T
    seconds = pc.replace_substring_regex(known, r"^(?:.{11}\d\d:\d\d:(\d\d))?.*$", r"0\1").cast(pa.int32()).to_numpy()
    total = 86_400.0 * days + 3_600 * (hours - offset_hours) + 60 * (minutes - offset_minutes) + seconds
    return np.where(np.asarray(pc.equal(iso, ""), bool), np.nan, total)
