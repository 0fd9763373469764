"""Any Arrow column as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values.cells import Column, as_text, matching, may_hold

MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"])

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_FORMS = {
    ".": rf"{_PLAIN}|^[-+]?([1-9]\d{{0,2}}(,\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d*)?$",  # 1,234.5 and 1,23,456
    ",": r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)([eE][-+]?\d+)?$",  # 1.234,5
}
NUMBER = "|".join(_FORMS.values())

_CURRENCY = "[$€£¥₹]"
_FORMATTING = (
    ("−", "-"),
    (r"^\pZ+|\pZ+$|\pZ?%$", ""),
    (rf"^([-+(]?){_CURRENCY}\pZ*|\pZ*{_CURRENCY}(\)?)$", r"\1\2"),
    (r"^\((\d[^()]*)\)$|^(\d[^-]*)-$", r"-\1\2"),  # how accountants write a negative amount
)
_GROUP_MARK = r"[\pZ'’]"
_GROUPED = rf"^[-+]?[1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+([.,]\d+)?$"  # 1 234,5

_SAY_WHICH = 'say which is the decimal mark: fk.Files(path, decimal=".") or decimal=",".'


def is_missing(values: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(values), MISSING)


def strip_formatting(values: pa.Array) -> pa.Array:
    """Numbers without a currency or percent sign and without spaces between thousands, and with a plain minus."""
    for pattern, replacement in _FORMATTING:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return pc.if_else(matching(values, _GROUPED), pc.replace_substring_regex(values, _GROUP_MARK, ""), values)


def numbers(column: Column) -> np.ndarray:
    """The cells as float32, with NaN for missing."""
    column = column.single()
    kind = column.array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind) or kind == pa.bool_():
        values = column.array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        text = as_text(column)
        values = _parse(column, text)[text.indices]
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        row = int(np.argmax(huge))
        raise column.error(row, f"{values[row]} is not a finite float32. Leave the cell empty, or cap it.")
    return values.astype(np.float32)


def _parse(column: Column, text: pa.DictionaryArray) -> np.ndarray:
    """The distinct values as floats."""
    values = pc.if_else(is_missing(text.dictionary), None, text.dictionary)
    try:
        floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        _require_one_currency(column, text)
        return _parse_marked(column, text, strip_formatting(values)) / np.where(matching(values, "%$"), 100, 1)
    if may_hold(values, b".") and not np.isinf(floats).any() and not _surely_has_points(column):
        return _parse_marked(column, text, values)
    return floats


def _parse_marked(column: Column, text: pa.DictionaryArray, values: pa.Array) -> np.ndarray:
    """Numbers that may have a decimal comma, or marks between thousands."""
    fits = {mark: matching(values, form) for mark, form in _FORMS.items()}
    column.refuse(
        text,
        np.asarray(values.is_valid(), bool) & ~fits["."] & ~fits[","],
        "is not a number. Write it plainly, leave the cell empty, or declare the column Categorical or MultiValued.",
    )
    mark = _decimal_mark(column, text, fits, ambiguous=fits["."] & fits[","] & matching(values, "[.,]"))
    other = "," if mark == "." else "."
    column.refuse(
        text,
        fits[other] & ~fits[mark],
        f'is not a number with the decimal mark "{mark}", which the rest of the column has. '
        f"Write them alike, or {_SAY_WHICH}",
    )
    values = pc.replace_substring(pc.if_else(fits[mark], values, None), other, "")
    return pc.replace_substring(values, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _marks_so_far(column: Column) -> dict[str, str]:
    findings = column.batch.findings
    return findings.semicolon_marks if column.batch.decimal == "either" else findings.decimal_marks


def _mark_in_training(column: Column) -> str | None:
    commas = column.batch.conventions.decimal_commas
    return None if commas is None else "," if column.name in commas else "."


def _surely_has_points(column: Column) -> bool:
    """Whether earlier batches have settled that a point is this column's decimal mark."""
    if column.batch.decimal in _FORMS:
        return column.batch.decimal == "."
    return _marks_so_far(column).get(column.name) == "." and _mark_in_training(column) != ","


def _decimal_mark(column: Column, text: pa.DictionaryArray, fits: dict[str, np.ndarray], ambiguous: np.ndarray) -> str:
    """The column's decimal mark, which holds for the rest of the source.

    A value such as 1.234 fits both marks. A model gives it the mark of its training data or refuses it, so its
    reading does not depend on the rows around it. Only a file with semicolons is trusted to have a mark of its own.
    """
    marks, semicolons = _marks_so_far(column), column.batch.decimal == "either"
    if column.batch.decimal in _FORMS:
        column.batch.findings.declared_marks[column.name] = column.batch.decimal
        return column.batch.decimal
    only_point, only_comma = np.sum(fits["."] & ~fits[","]), np.sum(fits[","] & ~fits["."])
    mark, trained = marks.get(column.name), _mark_in_training(column)
    if mark is None and (only_point or only_comma):
        mark = "," if only_comma > only_point else "."
    if mark is None and not ambiguous.any():
        return "."
    if mark is None and not semicolons and trained != "," and not may_hold(text.dictionary, b","):
        mark = "."
    may_be_of_another_file = mark == "," and trained is None and column.batch.findings.has_several_files
    if mark is None or not (semicolons or (trained in (None, mark) and not may_be_of_another_file)):
        column.refuse(text, ambiguous, f"is ambiguous: is that a decimal mark or a thousands mark? Please {_SAY_WHICH}")
    marks[column.name] = mark or "."
    return marks[column.name]


def _require_one_currency(column: Column, text: pa.DictionaryArray) -> None:
    signs = pc.struct_field(pc.extract_regex(text.dictionary, f"(?P<sign>{_CURRENCY})"), "sign")
    if signs.null_count < len(signs):
        first = column.batch.findings.currencies.setdefault(column.name, signs.drop_null()[0].as_py())
        other = pc.not_equal(signs, first).fill_null(False)
        column.refuse(text, other, f"is in another currency than the amounts in {first}. Convert them to one.")
