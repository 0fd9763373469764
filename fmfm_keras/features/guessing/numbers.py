"""Whether a column of numbers holds quantities, ids or moments."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features.guessing import times
from fmfm_keras.features.guessing.profile import FEW, MOST, Profile
from fmfm_keras.features.kinds import Categorical, Field, Numeric, Timestamp
from fmfm_keras.sources.values import numbers, timestamps

_ID_WORDS = set("id ids uid uuid guid key code zip zipcode postcode sku hash version idx unnamed by".split())
_ENTITY_WORDS = set("user item ad movie product customer session device campaign advertiser site app".split())
_UNIT_WORDS = set("bytes cents days hours minutes months ms seconds weeks years".split())
_QUANTITY_WORDS = _UNIT_WORDS | set(
    "age amount balance bid clicks cnt cost count distance duration height income length loss price "
    "quantity qty revenue salary score size spend sum total views weight width".split()
)
_TIME_WORDS = set("time timestamp ts date datetime dt day hour at created epoch when".split())
_ROW_WORDS = {"index", "row", "no", "number", ""}

REPEATING_AMOUNTS = "amounts that repeat"

_RECURRING = 10  # rows for each distinct value
_PLACEHOLDERS = 3  # so many words among integers stand for "none". More make them ids.
_STRAYS = 3  # so many values at each end may stand for "none"
_FEWEST_VALUES = 12  # with fewer, their spread says nothing
_WITH_UNIT = r"^-?\pN{1,3}([\pZ',]?\pN{3})*([.,．]\pN+(\pZ?\pL{1,3})?|\pZ\pL{1,3})$"
_FRACTION = r"[.,]|[eE]-"
_GROUPS_OF_THREE = r"^\d{3}([, ]\d{3})*$"
_IDS_WITH_COMMAS = r"^(0|[1-9]\d*)(,(0|[1-9]\d*))*$"


def guess_number(name: str, words: list[str], profile: Profile) -> tuple[Field, str] | None:
    """None for a column that does not hold numbers."""
    if profile.matching(r"\d").mean() < 0.5 or profile.matching(r"^\(").all():  # no accountant has only debts
        return None
    if profile.matching(_GROUPS_OF_THREE).all() and profile.matching("[, ].*[, ]").any():
        return None  # lists of ids, since amounts would not all begin with three digits
    if profile.matching(numbers.NUMBER).mean() < 1 and profile.matching(r"\pL").mean() < 0.5:
        profile = replace(profile, values=numbers.strip_formatting(profile.values))
    numeric = profile.matching(numbers.NUMBER)
    if not numeric.all() and len(numeric) <= FEW and profile.counts.sum() >= _RECURRING * len(numeric):
        return None  # categories, such as the sizes 8, 8.5 and L
    if profile.matching(",").any() and _commas_part_ids(name, words, profile):
        return None
    if numeric.mean() >= MOST or (np.sum(~numeric) <= _PLACEHOLDERS and np.sum(numeric) > 2 * _PLACEHOLDERS):
        return _of_numbers(name, words, profile.where(numeric), has_words=np.sum(~numeric) > _PLACEHOLDERS)
    with_unit = profile.matching(_WITH_UNIT)
    units = pc.count_distinct(pc.replace_substring_regex(profile.values.filter(with_unit), r"\PL", "")).as_py()
    varied = len(profile.values) > FEW or profile.matching(r"[.,．]\pN+(\pZ|$)").any()
    if (numeric | with_unit).mean() >= MOST and units <= _PLACEHOLDERS and varied and words[-1] not in _ID_WORDS:
        return Numeric(name), "numbers with a unit"  # so that reading names one, rather than making them categories
    return None


def _is_named_as_id(name: str, words: list[str]) -> bool:
    return words[-1] in _ID_WORDS or words[0] == "id" or bool(re.search(r"(?i)(user|item|session|ad)id$", name))


def _is_named_as_quantity(words: list[str]) -> bool:
    return bool(_QUANTITY_WORDS & set(words)) or words[0] in ("n", "num")


def _commas_part_ids(name: str, words: list[str], profile: Profile) -> bool:
    """Whether "39,6" is two ids rather than 39.6. Raises if nothing tells."""
    if not profile.matching(_IDS_WITH_COMMAS).all() or profile.decimal == ",":
        return _is_named_as_id(name, words) and not _are_measurements(profile)
    if _is_named_as_id(name, words) or not profile.matching(numbers.NUMBER).all():
        return True
    has_thousands = profile.matching(r"^\d{1,3}(,\d{3})*$").all()
    has_fixed_decimals = profile.matching(r",\d$").all() or profile.matching(r",\d\d$").all()
    if has_thousands or has_fixed_decimals or _is_named_as_quantity(words) or profile.decimal == "either":
        return False
    raise DataError(
        f'Column "{name}" holds cells such as {profile.values.filter(profile.matching(","))[0].as_py()!r}, which may '
        f'be lists of ids or have a decimal comma. Say which: overrides=[fk.MultiValued("{name}", separator=",")], '
        f'or fk.Numeric("{name}"), or fk.Categorical("{name}") if each cell is one category.'
    )


def _are_measurements(profile: Profile) -> bool:
    """Fractions that have many digits or rarely recur, unlike version 4.10 or category 1.2."""
    rows = profile.counts.sum()
    if profile.counts[profile.matching(r"\.\d{3}|[eE]-")].sum() >= rows / 2:
        return True
    are_fractions = profile.counts[profile.matching(_FRACTION)].sum() >= MOST * rows
    return bool(are_fractions and len(profile.values) > max(FEW, rows / 3))


def guess_time(name: str, words: list[str], profile: Profile) -> Timestamp | None:
    """For numbers whose name says that they are moments."""
    if _is_named_as_id(name, words):
        return None
    ends_as_time = words[-1] in _TIME_WORDS
    if not ends_as_time and (not _TIME_WORDS & set(words) or (_QUANTITY_WORDS - {"ms", "seconds"}) & set(words)):
        return None
    form = times.format_of_numbers(profile)
    named_as_date = (ends_as_time or "date" in words) and not _UNIT_WORDS & set(words)
    if form is None or (form == timestamps.SPREADSHEET and not named_as_date):  # any quantity may be about 45,000
        return None
    return Timestamp(name, format=form)


def _of_numbers(name: str, words: list[str], profile: Profile, has_words: bool) -> tuple[Field, str]:
    if _is_named_as_id(name, words) and not _are_measurements(profile):
        return Categorical(name), "named as an id"
    if not has_words and (time := guess_time(name, words, profile)):
        return time, "named as a time"
    if profile.matching(r"^0\d|^-?\d{16,}$|\d[eE]\+?\d{3}").any():
        return Categorical(name), "digits that are no quantity"
    if profile.matching(_FRACTION).any():
        return Numeric(name), "fractions"
    return _of_integers(name, words, profile, has_words)


def _of_integers(name: str, words: list[str], profile: Profile, has_words: bool) -> tuple[Field, str]:
    """Amounts or ids, by their name and their spread. In doubt they are ids, which loses less."""
    is_few, named_as_quantity = len(profile.values) <= FEW, _is_named_as_quantity(words)
    if named_as_quantity and not is_few:
        is_lopsided = len(profile.values) <= defaults.MOST_LEVELS and profile.counts.max() > profile.counts.sum() / 2
        return Numeric(name, encoding="levels" if is_lopsided else "quantile"), "named as a quantity"
    if words[-1] in _ENTITY_WORDS and not named_as_quantity:
        return Categorical(name), "named as an id"
    if has_words:
        return Categorical(name), "integers and text"
    values = pc.utf8_ltrim(profile.values, "+").cast(pa.float64()).to_numpy()
    values, counts = np.sort(values), profile.counts[np.argsort(values)]
    if not is_few and _are_quantities(values, counts, may_number_rows=words[-1] in _ROW_WORDS):
        return Numeric(name), "integers spread like a quantity"
    if (named_as_quantity and len(values) > 2) or _are_repeating_amounts(values, counts):
        are_many_and_dense = not is_few and np.median(np.diff(values)) <= 1
        return Numeric(name, encoding="quantile" if are_many_and_dense else "levels"), REPEATING_AMOUNTS
    return Categorical(name), "few integers" if is_few else "integers spread like ids"


def _are_quantities(values: np.ndarray, counts: np.ndarray, may_number_rows: bool) -> bool:
    """For many distinct integers, in rising order, that are too rare to be learned one by one."""
    if np.sum(values < 0) > 2:  # one or two may stand for "none"
        return True
    if len(values) >= 0.99 * counts.sum():  # none repeats: a measurement, unless it numbers the rows
        return not (may_number_rows or np.sum(np.diff(values) != 1) <= 2 * _STRAYS)
    if np.sum(counts[counts > 2]) >= 0.8 * counts.sum():
        return False
    # A quantity crowds in one part of its range. So do ids by rank, but they count up from 1 and end with no tail.
    low, high, nearly_top = np.quantile(values, [0.25, 0.75, 0.99])
    top = values[-1 - _STRAYS]
    are_ranks = values[_FEWEST_VALUES] <= 2 * _FEWEST_VALUES and nearly_top > 0.8 * top
    spikes = counts[1:-1] > 10 * (counts[:-2] + counts[2:])
    return bool(high - low < 0.35 * (top - values[_STRAYS]) and not are_ranks and not spikes.any())


def _are_repeating_amounts(values: np.ndarray, counts: np.ndarray) -> bool:
    if not _FEWEST_VALUES <= len(values) <= defaults.MOST_LEVELS or len(values) >= 0.99 * counts.sum():
        return False
    are_round = np.mean(np.diff(values) % 5 == 0) >= 0.9  # as 250 and 1,500 are, or 499 and 1,299
    return bool(are_round or _thin_out(values) or _rise_and_fall(counts))


def _thin_out(values: np.ndarray) -> bool:
    """Amounts lie ever further apart as they grow. So do ids by rank, but there the first ones have no gaps."""
    gaps, middle = np.diff(values), np.median(values)
    lowest, highest = np.median(gaps[: len(gaps) // 4]), np.median(gaps[-len(gaps) // 4 :])
    return bool(1 < lowest < highest / 2 and 2 * values[1] < middle < 0.3 * values[-2])


def _rise_and_fall(counts: np.ndarray) -> bool:
    """Smoothly, as those of an age do. The counts of ids are level or jagged, or only fall."""
    is_smooth = np.sum(np.diff(counts) ** 2) < 0.05 * np.sum(counts**2)
    ends = max(np.median(counts[:_STRAYS]), np.median(counts[-_STRAYS:]))
    return bool(is_smooth and ends < 0.7 * np.quantile(counts, 0.9) and counts[-_STRAYS:].sum() < counts.max())
