"""A column of a batch, and its cells as categories.

Text is dictionary-encoded first, so that each step sees each distinct value once.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import limits
from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch

WHOLE_FLOAT = r"^(-?(?:0|[1-9][0-9]*))\.0$"
"""How pandas writes an integer column that has a gap. `7.0` is the category `7`."""

# As spreadsheets, Java and Python write floats; of the last two, those from about 2^53 on.
_INEXACT = r"^-?(\d[.,]\d+([eE]\+\d+|E(1[6-9]|[2-9]\d))|(9\d{15}|[1-9]\d{16,})\.0)$"

_WITH_TEXT_ROWS = ["(lists)", "(is text)"]

BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def with_text_rows(lists: pa.Array, is_text: np.ndarray) -> pa.StructArray:
    """Marks the rows of `lists` that stand for a plain string, which may itself be a delimited list.

    A `tf.Example` holds every value in a list, and JSON may have a list in one row and a string in the next.
    """
    return pa.StructArray.from_arrays([lists, pa.array(is_text, pa.bool_())], _WITH_TEXT_ROWS)


def offsets_of(strings: pa.Array) -> np.ndarray:
    """Where each string begins in the data buffer, and where the last one ends."""
    if not len(strings):
        return np.zeros(1, np.int32)
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def may_hold(strings: pa.Array, characters: bytes) -> bool:
    """Whether any of `characters` occurs anywhere. Far faster than a match on each string."""
    data = strings.buffers()[2]
    joined = b"" if data is None else data.to_pybytes()
    return any(character in joined for character in characters)


def matching(strings: pa.Array, pattern: str) -> np.ndarray:
    """Whether each string has a match of `pattern`. A null has none."""
    return np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False), bool)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def list_lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def list_offsets(lists: pa.Array) -> np.ndarray:
    """Where each list begins among the flattened items, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(list_lengths(lists))]).astype(np.int32)


@dataclass(frozen=True)
class Column:
    """A column of a batch, which can name the place of a fault.

    Attributes:
        rows: For the items of lists, the row of each.
        text_rows: For lists, the rows that stand for a plain string, if any do.
    """

    array: pa.Array
    name: str
    batch: Batch
    rows: np.ndarray | None = None
    text_rows: np.ndarray | None = None

    @classmethod
    def of(cls, batch: Batch, name: str) -> Column:
        array = batch.table.column(name)
        if origin := batch.joined.get(name):
            batch = replace(batch, decimal=origin.decimal)
        if pa.types.is_struct(array.type) and [part.name for part in array.type] == _WITH_TEXT_ROWS:
            return cls(array.field(0), name, batch, text_rows=np.asarray(array.field(1), bool))
        return cls(array, name, batch)

    def error(self, position: int, message: str) -> DataError:
        row = position if self.rows is None else self.rows[position]
        joined = f" (joined from {origin.name})" if (origin := self.batch.joined.get(self.name)) else ""
        return DataError(f'{self.batch.where(int(row))}, column "{self.name}"{joined}: {message}')

    def refuse(self, text: pa.DictionaryArray, bad: pa.Array, message: str, among: np.ndarray | bool = True) -> None:
        """Raise for the first of the rows `among` whose distinct value is `bad`; `message` follows the value."""
        flags = np.asarray(bad, bool)
        if flags.any() and (rows := np.flatnonzero(flags[text.indices] & among)).size:
            raise self.error(rows[0], f'"{text[rows[0]].as_py()[:60]}" {message}')

    @property
    def is_list(self) -> bool:
        return is_list(self.array.type)

    def lengths(self) -> np.ndarray:
        return list_lengths(self.array)

    def items(self) -> Column:
        if is_list(self.array.type.value_type):
            raise self.error(0, "lists of lists are not read. Flatten them, or leave the column out with ignore=.")
        return Column(
            self.array.flatten(), self.name, self.batch, np.repeat(np.arange(len(self.array)), self.lengths())
        )

    def single(self) -> Column:
        """One value a row: a column of lists must have at most one item in each."""
        if not self.is_list:
            return self
        lengths, items = self.lengths(), self.items()
        if lengths.max(initial=0) > 1:
            row = int(np.argmax(lengths > 1))
            raise self.error(row, f'{lengths[row]} values, not one. Declare it as MultiValued("{self.name}").')
        places = pa.array(np.cumsum(lengths) - 1, mask=lengths == 0)
        return replace(self, array=items.array.take(places))


def with_values(text: pa.DictionaryArray, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(text.indices, values, safe=False)


def as_text(column: Column) -> pa.DictionaryArray:
    """The cells as trimmed strings, with "" for missing."""
    array = column.single().array
    if pa.types.is_dictionary(array.type) and (array.null_count or len(array.dictionary) > len(array)):
        array = array.dictionary_decode()
    try:
        if pa.types.is_null(array.type):
            array = array.cast(pa.string())
        if not pa.types.is_dictionary(array.type):
            array = array.dictionary_encode(null_encoding="encode")
        values = array.dictionary
        if pa.types.is_floating(values.type):
            values = _floats_as_text(values)
        elif pa.types.is_decimal(values.type) and not column.batch.conventions.takes_text_as_written:
            values = _decimals_as_text(values)
        else:
            values = values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        inner = f', or name a key within it: "{column.name}.key"' if pa.types.is_struct(array.type) else ""
        raise DataError(
            f'Column "{column.name}", of type {array.type}, cannot be read as text ({error}). '
            f"Convert it, or leave it out with ignore={inner}."
        ) from None
    values = pc.ascii_trim_whitespace(values.fill_null("") if values.null_count else values)
    text = pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), values, safe=False)
    too_long = np.diff(offsets_of(values)) > limits.MAX_CELL_BYTES
    column.refuse(text, too_long, f"... is over the limit of {limits.MAX_CELL_BYTES:,} bytes a cell.")
    return text


def _floats_as_text(values: pa.Array) -> pa.Array:
    """Whole floats as integers while those are exact, and past that in the form that `categories` refuses."""
    numbers = values.to_numpy(zero_copy_only=False)
    exact = np.abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    whole = exact & (numbers == np.round(numbers))
    text = pc.if_else(
        whole, pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string()), values.cast(pa.string())
    )
    if (large := ~exact & np.isfinite(numbers)).any():
        text = pc.replace_with_mask(text, large, pa.array([f"{number:.16e}" for number in numbers[large]]))
    return pc.if_else(np.isnan(numbers), "", text)


def _decimals_as_text(values: pa.Array) -> pa.Array:
    """Without the zeros that the type's scale adds, so that 7.0000 is the category 7."""
    text = pc.replace_substring_regex(values.cast(pa.string()), r"^(-?\d+)\.0+$|^(-?\d+\.\d*[1-9])0+$", r"\1\2")
    return pc.replace_substring_regex(text, r"^0E-\d+$", "0")


def canonical(tokens: pa.Array) -> pa.Array:
    """One spelling for the tokens that programs write in several."""
    if may_hold(tokens, b"."):
        tokens = pc.replace_substring_regex(tokens, WHOLE_FLOAT, r"\1")
    if may_hold(tokens, b"TF"):
        tokens = pc.if_else(pc.is_in(tokens, pa.array(list(BOOLEANS))), pc.ascii_lower(tokens), tokens)
    return tokens


def categories(column: Column) -> pa.DictionaryArray:
    text = as_text(column)
    values = text.dictionary
    if may_hold(values, b".,"):
        column.refuse(
            text,
            pc.match_substring_regex(values, _INEXACT),
            "is an id that has passed through a float too large to be exact, so digits are lost. "
            'Load or export the column as text or as integers (pandas: dtype=str or "Int64").',
        )
    return with_values(text, canonical(values))
