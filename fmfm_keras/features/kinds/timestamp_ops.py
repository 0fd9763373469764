"""Timestamps as ISO 8601, in TensorFlow ops. `sources.timestamps` does the same for files."""

import re
from collections.abc import Sequence

from fmfm_keras.features.kinds.text_ops import is_missing_text
from fmfm_keras.runtime import tf
from fmfm_keras.sources.values.timestamps import EPOCH_UNITS, ISO, NUMBER, SPREADSHEET, SPREADSHEET_DAY_OF_1970
from fmfm_keras.tensor import Tensor

_MONTHS = "january february march april may june july august september october november december".split()
_MONTH_NAME = "(?P<month>" + "|".join(f"{name}|{name[:3]}" for name in _MONTHS) + ")"
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"

_DIRECTIVES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d\d)",
    "%m": r"(?P<month>1[0-2]|0?[1-9])",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%d": r"(?P<day>3[01]|[12]\d|0?[1-9])",
    "%a": _WEEKDAY,
    "%A": _WEEKDAY,
    "%H": r"(?P<hour>2[0-3]|[01]?\d)",
    "%I": r"(?P<hour>1[0-2]|0?[1-9])",
    "%p": r"(?P<half>[ap]m)",
    "%M": r"(?P<minute>[0-5]?\d)",
    "%S": r"(?:6[01]|[0-5]?\d)",
    "%f": r"\d{1,6}",
    "%z": r"(?:(?P<offset>[-+]\d\d:?[0-5]\d)|Z)",
    "%Z": "(?:UTC|GMT)",
    "%%": "%",
    " ": r"\s+",
}

# What a field with no format takes besides ISO 8601: regular expressions, with the directives above in them.
_ZONE = r"\s*(?:(?:GMT|UTC?)?\s*(?P<offset>[-+]\d\d?(?::?\d\d)?)\s*(?:\(.*\)|\[.*\]|[A-Z]{3,5})?|GMT|UTC|Z)?"
_CLOCK = rf"%H:%M(?::%S(?:[.,]\d+)?)?\s*%p?{_ZONE}"
_UNAMBIGUOUS = (
    rf"%Y[-/.]%m[-/.]%d(?:(?:T| ){_CLOCK})?",
    rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)T(?P<hour>\d\d)(?P<minute>\d\d)(?:\d\d(?:\.\d+)?)?{_ZONE}",
    rf"(?:%a,? )?%d(?:-| )%b(?:-|,? )%Y(?:,? {_CLOCK})?",
    rf"(?:%a,? )?%b\.? %d,? %Y(?:,? {_CLOCK})?",
    rf"(?:%a,? )?%b %d {_CLOCK} %Y",
)

# Any spelling is first rewritten as one record of its parts, of which some may be empty.
_PARTS = ("year", "month", "day", "hour", "minute", "half", "offset")
_MARK = "\x1f"
_RECORD = _MARK.join([r"\d{0,4}", r"(?:\d\d?|[A-Za-z]*)", *[r"\d{0,2}"] * 3, r"\w*", r"[-+:\d]*"])


def as_iso(text: Tensor, format: str | None) -> Tensor:
    """ISO 8601 with the same weekday and hour, and "" for a missing value. What cannot be read stays as it is."""
    text = tf.strings.strip(text)
    is_ready = (text == "") | tf.strings.regex_full_match(text, ISO)
    if format:  # one such as "%Y-%d-%m" gives another meaning to a date that looks like ISO 8601
        is_ready &= tf.strings.regex_full_match(text, r"|.*\dT\d.*")

    def converted() -> Tensor:
        if format in EPOCH_UNITS or format == SPREADSHEET:
            read = _from_number(text, format)
        elif format:
            read = _from_patterns(tf.strings.regex_replace(text, r"^(\d+)\.0$", r"\1"), _patterns_of(format))
        else:
            read = _from_patterns(text, _UNAMBIGUOUS)
        return tf.where(is_ready, text, tf.where(is_missing_text(text), "", read))

    return tf.cond(tf.reduce_all(is_ready), lambda: text, converted)


def _from_number(text: Tensor, format: str) -> Tensor:
    plain = tf.strings.regex_replace(text, ",", ".")
    is_number = tf.strings.regex_full_match(plain, NUMBER) & (tf.strings.length(plain) < 32)  # the op's limit
    counts = tf.strings.to_number(tf.where(is_number, plain, "0"), tf.float64)
    if format == SPREADSHEET:
        seconds = tf.round((counts - SPREADSHEET_DAY_OF_1970) * 86_400)
    else:
        seconds, text = counts / EPOCH_UNITS[format], tf.where(text == "-1", "", text)
    is_number &= seconds < 1e10
    hours = tf.cast(tf.floor(tf.minimum(seconds, 1e10)), tf.int64) // 3600
    in_first_week = tf.strings.join(["1970-01-", _digits(1 + hours // 24 % 7), "T", _digits(hours % 24)])
    return tf.where(is_number, in_first_week, text)


def _patterns_of(format: str) -> list[str]:
    """The pattern of a `strptime` format, or none for a rare one: with the day of the year, or half a 12-hour clock."""
    pieces = re.findall(r"%.|.", " ".join(format.split()))
    if any(piece.startswith("%") and piece not in _DIRECTIVES for piece in pieces):
        return []
    parts = re.findall(r"<(\w+)>", "".join(_DIRECTIVES.get(piece, "") for piece in pieces))
    if len(set(parts)) < len(parts) or ("%I" in pieces) != ("%p" in pieces):
        return []
    return ["".join(piece if piece in _DIRECTIVES else re.escape(piece) for piece in pieces)]


def _from_patterns(text: Tensor, patterns: Sequence[str]) -> Tensor:
    records = text
    for pattern in patterns:
        expanded = "(?i)^" + re.sub(r"%.| ", lambda found: _DIRECTIVES[found[0]], pattern) + "$"
        groups = {name: f"\\{number}" for name, number in re.compile(expanded).groupindex.items()}
        records = tf.strings.regex_replace(records, expanded, _MARK.join(groups.get(name, "") for name in _PARTS))
    is_read = tf.strings.regex_full_match(records, _RECORD)
    records = tf.where(is_read, tf.strings.lower(records), _MARK * (len(_PARTS) - 1))
    year, month, day, hour, minute, half, offset = tf.io.decode_csv(
        records, [[1900], ["1"], [1], [0], [0], [""], [""]], _MARK
    )
    year += tf.where(year < 69, 2000, tf.where(year < 100, 1900, 0))
    is_named = tf.strings.substr(month, 0, 3)[:, None] == tf.constant([name[:3] for name in _MONTHS])
    month = tf.where(tf.reduce_any(is_named, 1), tf.strings.as_string(1 + tf.argmax(is_named, 1)), month)
    hour = tf.where(half == "", hour, hour % 12 + tf.where(half == "pm", 12, 0))
    date = tf.strings.join([_digits(year, 4), tf.strings.regex_replace(month, r"^\d$", r"0\0"), _digits(day)], "-")
    offset = tf.strings.regex_replace(offset, r"^([-+])(\d(?::?\d\d)?)$", r"\10\2")
    return tf.where(is_read, tf.strings.join([date, "T", _digits(hour), ":", _digits(minute), offset]), text)


def _digits(numbers: Tensor, width: int = 2) -> Tensor:
    return tf.strings.as_string(numbers, width=width, fill="0")
