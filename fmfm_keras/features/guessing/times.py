"""Whether a column holds moments, and in which format."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from fmfm_keras.features.guessing.profile import MOST, Profile
from fmfm_keras.features.kinds import Timestamp
from fmfm_keras.sources.values import timestamps

_DATE = "(?i)" + "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}T\d{4}",  # the year first
        r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d",  # the year last
        r"\d\d?[ -][a-z]{3,9},?[ -]\d{2,4}|[a-z]{3,9}\.? +\d\d?,? .*\d{4}",  # the month by its name
    ]
)
_SERVER_LOG_TIME = r"^\d\d/\w{3}/\d{4}(:\d\d){3} [-+]\d{4}$"

# By the number of digits.
_COMPACT_DATES = {8: ("%y%m%d%H", "%Y%m%d"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}
_EPOCHS = {9: "epoch", 10: "epoch", 13: "epoch_ms", 16: "epoch_us", 19: "epoch_ns"}
_RECENT_EPOCH = r"^(\d{9}([.,]|$)|1|2[01])"  # 1973 to 2039
_RECENT_SPREADSHEET_DAY = r"^([34]\d{4}|5[01]\d{3})([.,]\d+)?$"  # 1982 to 2042


def guess_date(name: str, profile: Profile) -> Timestamp | None:
    """For dates that are written out."""
    if profile.matching(_SERVER_LOG_TIME).mean() >= MOST:
        return Timestamp(name, format="%d/%b/%Y:%H:%M:%S %z")
    dates = profile.matching(_DATE)
    if dates.mean() >= MOST and timestamps.share_of_dates(profile.spread(50)) >= MOST:
        return Timestamp(name, format=_day_order(profile.where(dates)))
    return None


def format_of_numbers(profile: Profile) -> str | None:
    """For numbers under the name of a time: the format in which they are moments, if there is one."""
    digits = pc.utf8_length(pc.replace_substring_regex(profile.values, r"[.,]\d+$", "")).to_numpy()
    digits = np.where(digits == 9, 10, digits)  # Unix seconds had nine digits until 2001
    usual = int(np.argmax(np.bincount(digits, profile.counts)))
    if np.sum(digits != usual) > 1 and not profile.is_odd(digits != usual):  # one may stand for "never"
        return None
    profile = profile.where(digits == usual)
    if profile.matching(_RECENT_SPREADSHEET_DAY).all():
        return timestamps.SPREADSHEET
    compact = _only_fit(_COMPACT_DATES.get(usual, ()), profile)
    if compact and profile.matching("^(19|2)" if compact.startswith("%Y") else "^[12]").all():
        return compact
    return _EPOCHS.get(usual) if profile.matching(_RECENT_EPOCH).mean() >= MOST else None


def _day_order(profile: Profile) -> str | None:
    """The one format that fits dates such as 25/12/2024. With none, reading refuses the ambiguous ones."""
    first = re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d+)(.*)", profile.values[0].as_py())
    if not first:
        return None
    mark, year = first[1], "%Y" if len(first[2]) == 4 else "%y"
    clock = ["", " %H:%M", " %H:%M:%S"][min(first[3].count(":"), 2)]
    clock = clock.replace("%H", "%I") + " %p" if first[3].upper().endswith("M") else clock
    return _only_fit([mark.join([*order, year]) + clock for order in (("%d", "%m"), ("%m", "%d"))], profile)


def _only_fit(formats: Sequence[str], profile: Profile) -> str | None:
    spread = profile.spread(2_000)
    fits = [form for form in formats if not timestamps.parse(spread, form).null_count]
    return fits[0] if len(fits) == 1 else None
