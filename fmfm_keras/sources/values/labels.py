"""Any Arrow column as labels: float32, with NaN for missing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values import cells, numbers, unicode_forms
from fmfm_keras.sources.values.cells import Column

# With the words that spreadsheets write in German, French and Spanish.
_SPELLINGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero"), 1),
    **dict.fromkeys(("0", "-0", "false", "f", "no", "n", "falsch", "faux", "falso"), 0),
    "-1": -1,
}
_WHOLE = r"^(?:\+|(-))?([01])(?:[.,]0*)?(?:e[-+]?0+)?$|^(0)e-\d+$"  # also as 1.0, 1. and 1.000e+00


def binary(column: Column, negatives: dict[str, float]) -> np.ndarray:
    """As 0 and 1. `negatives` remembers whether a column writes 0 or -1, since both would be three classes."""
    text = cells.as_text(column)
    spellings = pc.replace_substring(pc.ascii_lower(text.dictionary), "−", "-")
    known = pc.index_in(pc.replace_substring_regex(spellings, _WHOLE, r"\1\2\3"), pa.array(list(_SPELLINGS)))
    column.refuse(
        text,
        pc.and_not(known.is_null(), numbers.is_missing(spellings)),
        "is not a label. Use 0/1, -1/1 or true/false, or say what the column holds: "
        f'fk.Label("{column.name}", positive=...), or with kind="rate" or kind="number".',
    )
    values = np.array([*_SPELLINGS.values(), np.nan], np.float32)[known.fill_null(len(_SPELLINGS))][text.indices]
    if (no_click := values < 1).any():
        negative = negatives.setdefault(column.name, values[no_click][0])
        if (other := no_click & (values != negative)).any():
            raise column.error(int(np.argmax(other)), "the labels hold both 0 and -1. Use 0/1 or -1/1.")
    return np.maximum(values, 0)


def classes(column: Column, positives: list[str]) -> np.ndarray:
    """1 for the `positives`, which match as tokens do, and 0 for any other class."""
    text = cells.as_text(column)
    tokens, wanted = (
        unicode_forms.composed(cells.canonical(pc.ascii_trim_whitespace(part)))
        for part in (text.dictionary, pa.array(positives, pa.string()))
    )
    is_positive = pc.is_in(tokens, wanted)
    column.refuse(
        text,
        pc.and_not(pc.is_in(_loosely(tokens), _loosely(wanted)), is_positive),
        f"is nearly the positive class {positives[0]!r}. Write them alike, or list both: positive=[...].",
    )
    is_missing = pc.and_(numbers.is_missing(tokens), pc.not_equal(pc.ascii_lower(tokens), "none"))  # which is a class
    return np.where(is_positive, 1, np.where(is_missing, np.nan, 0)).astype(np.float32)[text.indices]


def _loosely(tokens: pa.Array) -> pa.Array:
    """Without letter case, quotes, a full stop, or zeros after the decimal mark."""
    return pc.utf8_trim(pc.replace_substring_regex(pc.utf8_lower(tokens), r"(\d)[.,]0+$", r"\1"), "\"'. ")


def rates(column: Column) -> np.ndarray:
    values = numbers.numbers(column)
    if (is_outside := (values < 0) | (values > 1)).any():
        row = int(np.argmax(is_outside))
        raise column.error(
            row, f'{values[row]:g} is no rate. Divide the clicks by the impressions, or use kind="number".'
        )
    return values
