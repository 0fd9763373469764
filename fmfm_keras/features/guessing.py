"""The kind of one column, from its name and a sample of its values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.fields import Categorical, Field, MultiValued, Numeric, Timestamp
from fmfm_keras.sources import cells, numbers, timestamps
from fmfm_keras.sources.cells import Column

_ID_WORDS = set("id ids uid uuid guid key code zip zipcode postcode sku hash version idx unnamed".split())
_ENTITY_WORDS = set("user item ad movie product customer session device campaign advertiser site app".split())
_QUANTITY_WORDS = set(
    "age amount balance bid bytes cents clicks cnt cost count days distance duration height income length "
    "minutes ms price quantity qty revenue salary score seconds size spend sum total views weight width".split()
)
_TIME_WORDS = set("time timestamp ts date datetime dt day hour at created epoch".split())
_COMPACT_DATES = {8: ("%y%m%d%H", "%Y%m%d"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}
_DATE = "(?i)" + "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}T\d{4}",  # the year first
        r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d",  # the year last
        r"\d\d?[ -][a-z]{3,9},?[ -]\d{2,4}|[a-z]{3,9}\.? +\d\d?,? .*\d{4}",  # the month by its name
    ]
)
_SERVER_LOG_TIME = r"^\d\d/\w{3}/\d{4}(:\d\d){3} [-+]\d{4}$"
_DRESSED_FRACTION = r"^[-+−($€£]?\pN{1,3}([\pZ']?\pN{3})*[.,．]\pN+([-)%]|\pZ?[€$£]|\pZ\pL{1,3})?$"
_FEW = 50  # so few integers lose nothing as categories
_MOST = 0.9  # the rest are faults, which reading reports with their line


@dataclass(frozen=True)
class Profile:
    """The distinct values of a sample that are not missing, and their counts."""

    values: pa.Array
    counts: np.ndarray
    rows: int
    listed: bool  # a column of lists; `values` are then their items
    longest: int

    @classmethod
    def of(cls, parts: Sequence[Column]) -> "Profile":
        lists = [part for part in parts if part.is_list]
        texts = [cells.as_text(part.items() if part.is_list else part).dictionary_decode() for part in parts]
        counted = pc.value_counts(cells.canonical(pa.concat_arrays(texts)))
        counted = counted.filter(pc.invert(numbers.is_missing(counted.field("values"))))
        longest = max((part.lengths().max() for part in lists), default=1)
        rows = sum(len(part.array) for part in parts)
        return cls(counted.field("values"), counted.field("counts").to_numpy(), rows, bool(lists), longest)

    def matching(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.values, pattern), bool)


def guess(name: str, profile: Profile) -> tuple[Field, str]:
    """A field for the column, and the reason for it."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    distinct = f"{len(profile.values):,} distinct values in {profile.rows:,} sampled rows"
    if profile.longest > 1:
        separator = "\x1f" if profile.matching(r"\|").any() else "|"
        return MultiValued(name, separator=separator), "lists"
    if not len(profile.values):
        return Categorical(name), "empty in the sample"
    if profile.matching(_SERVER_LOG_TIME).mean() >= _MOST:
        return Timestamp(name, format="%d/%b/%Y:%H:%M:%S %z"), "dates"
    if profile.matching(_DATE).mean() >= _MOST and timestamps.share_of_dates(_spread(profile.values, 50)) >= _MOST:
        return Timestamp(name, format=_day_order(profile)), "dates"
    if profile.matching(r"^\d{3}(,\d{3})*$").all() and profile.matching(",.*,").any():  # no thousands marks
        return MultiValued(name, separator=","), "items separated by ','"
    numeric, coded = profile.matching(numbers.NUMBER), words[-1] in _ID_WORDS
    if numeric.mean() >= _MOST:
        field, why = _guess_number(name, words, profile, numeric)
        return field, f"{why}; {distinct}"
    dressed = profile.matching(_DRESSED_FRACTION)
    if dressed.mean() >= 0.5 and np.average(numeric | dressed, weights=profile.counts) >= _MOST and not coded:
        return Numeric(name), "fractions"  # so that reading names the odd ones, rather than making them categories
    if mark := _separator(profile):
        return MultiValued(name, separator=mark), f"items separated by {mark!r}"
    return Categorical(name), f"text; {distinct}"


def _day_order(profile: Profile) -> str | None:
    """The one format that fits dates such as 25/12/2024. With none, reading refuses the ambiguous ones."""
    first = re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d+)(.*)", profile.values[0].as_py())
    if not first:
        return None
    mark, year = first[1], "%Y" if len(first[2]) == 4 else "%y"
    clock = ["", " %H:%M", " %H:%M:%S"][min(first[3].count(":"), 2)]
    clock = clock.replace("%H", "%I") + " %p" if first[3].upper().endswith("M") else clock
    forms = [mark.join([*order, year]) + clock for order in (("%d", "%m"), ("%m", "%d"))]
    return _only_fit(forms, profile.values)


def _spread(values: pa.Array, most: int) -> pa.Array:
    return values.take(np.unique(np.linspace(0, len(values) - 1, most).astype(int)))


def _only_fit(forms: Sequence[str], values: pa.Array) -> str | None:
    if not len(values):
        return None
    spread = _spread(values, 2_000)
    fits = [form for form in forms if not timestamps.parse(spread, form).null_count]
    return fits[0] if len(fits) == 1 else None


def _guess_number(name: str, words: list[str], profile: Profile, numeric: np.ndarray) -> tuple[Field, str]:
    if words[-1] in _ID_WORDS or (words[0] == "id") or re.search(r"(?i)(user|item|session|ad)id$", name):
        return Categorical(name), "named as an id"
    if numeric.all() and _TIME_WORDS & set(words) and (form := _numeric_time(profile)):
        return Timestamp(name, format=form), "named as a time"
    if profile.matching(r"^0\d").any() or profile.matching(r"^-?\d{16,}$").any():
        return Categorical(name), "digits that are no quantity"
    whole = profile.matching(r"^[-+]?\d+$")
    if (numeric & ~whole & profile.matching("[.,]")).any():
        return Numeric(name), "fractions"
    if len(profile.values) <= _FEW or not whole.any():
        return Categorical(name), "few integers"
    if _QUANTITY_WORDS & set(words) or words[0] in ("n", "num"):
        return Numeric(name), "named as a quantity"
    if words[-1] in _ENTITY_WORDS or not numeric.all():
        return Categorical(name), "named as an id" if numeric.all() else "integers and text"
    values = pc.utf8_ltrim(profile.values.filter(whole), "+").cast(pa.float64()).to_numpy()
    if _are_quantities(values, profile.counts[whole], words):
        return Numeric(name), "integers spread like a quantity"
    return Categorical(name), "integers spread like ids"


def _numeric_time(profile: Profile) -> str | None:
    digits = pc.utf8_length(pc.replace_substring_regex(profile.values, r"[.,]\d+$", ""))
    if len(lengths := pc.unique(digits).to_pylist()) > 1 and sorted(lengths) != [9, 10]:
        return None
    compact = _only_fit(_COMPACT_DATES.get(max(lengths), ()), profile.values.filter(profile.matching("^[12]")))
    if compact and profile.matching("^(19|2)" if compact.startswith("%Y") else "^[12]").all():
        return compact
    return {9: "epoch", 10: "epoch", 13: "epoch_ms", 16: "epoch_us", 19: "epoch_ns"}.get(max(lengths))


def _are_quantities(values: np.ndarray, counts: np.ndarray, words: list[str]) -> bool:
    """For many distinct integers under a name that tells nothing."""
    order = np.argsort(values)
    values, counts = values[order], counts[order]
    if np.sum(values < 0) > 2:  # one or two may stand for "none"
        return True
    if len(values) >= 0.99 * counts.sum():  # none repeats: a measurement, unless it numbers the rows
        return not (words[-1] in ("index", "row", "no", "number", "") or np.all(np.diff(values) == 1))
    if np.sum(counts[counts > 2]) >= 0.8 * counts.sum():  # they repeat enough to be learned one by one
        return False
    # Ids cover their range evenly, and a popular one may lie anywhere; a quantity crowds in one part of it.
    low, high = np.quantile(values, [0.25, 0.75])
    crowded = high - low < 0.35 * (values[-1] - values[0])
    spikes = counts[1:-1] > 10 * (counts[:-2] + counts[2:])
    return bool(crowded and not spikes.any())


def _separator(profile: Profile) -> str | None:
    """A mark that parts items which recur more than the cells do."""
    for mark in "|;,^":
        held = np.asarray(pc.match_substring(profile.values, mark), bool)
        prose = profile.matching(r"\w \w|, ").any() and mark == ","
        if held.mean() >= 0.3 and not prose:
            items = pc.split_pattern(profile.values, mark).flatten()
            if pc.count_distinct(items).as_py() <= 0.6 * len(items):
                return mark
    return None
