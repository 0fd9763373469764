"""Any Arrow column as lists. Their raw type is one delimited string a row, which is what a server takes."""

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import limits
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column, matching, may_hold

# A list in a cell, as Python, numpy and JSON write it: its items are quoted, or numbers.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|[Tt]rue|[Ff]alse|None|null|nan|NaN"
_ITEM = rf"(?:np\.\w+\((?:{_QUOTED}|{_BARE})\)|{_QUOTED}|{_BARE})"
_ITEMS = rf"\s*(?:{_ITEM}(?:[\s,]+{_ITEM})*[\s,]*)?"
BRACKETED = rf"^(?:\[{_ITEMS}\]|\{{{_ITEMS}\}}|\({_ITEM},{_ITEMS}\)|(?:set)?\(\))$"
_NEXT_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|{_BARE})")
_HOLDS_SEPARATOR = "holds the separator {!r} within an item. Choose another: MultiValued(..., separator=...)."

UNREADABLE = r"^[\[{](?:[^\[\]{}:]*,[^\[\]{}:]*|.*\s\.\.\.\s[^\[\]]*)[\]}]$"
"""Of the other cells in brackets, those that are lists all the same: with unquoted words, or cut short by numpy."""


def lists(column: Column, separator: str) -> pa.DictionaryArray:
    """Delimited strings, from those, from lists written in brackets, or from a column of lists."""
    if column.is_list:
        items = column.items()
        tokens = cells.categories(items)
        clashes = pc.match_substring(tokens.dictionary, separator)
        is_item = True if column.text_rows is None else ~column.text_rows[items.rows]
        items.refuse(tokens, clashes, _HOLDS_SEPARATOR.format(separator), among=is_item)
        text = joined(column, tokens, separator)
    else:
        text = cells.as_text(column)
    if may_hold(text.dictionary, b"[{(") and not column.batch.conventions.takes_text_as_written:
        text = _without_brackets(column, text, separator)
    column.refuse(
        text,
        pc.count_substring(text.dictionary, separator).to_numpy() >= limits.MAX_LIST_LENGTH,
        f"... has more than {limits.MAX_LIST_LENGTH:,} items, the limit. Keep the most recent ones.",
    )
    return text


def joined(column: Column, items: pa.DictionaryArray, separator: str) -> pa.DictionaryArray:
    """The `items` of a column of lists, as one delimited string a row."""
    lengths = column.lengths()
    if lengths.max(initial=0) <= 1:  # nothing to join, so the items keep their dictionary
        codes = np.full(len(lengths), len(items.dictionary), np.int32)
        codes[lengths == 1] = items.indices
        return pa.DictionaryArray.from_arrays(codes, pa.concat_arrays([items.dictionary, pa.array([""])]), safe=False)
    offsets = cells.list_offsets(column.array)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items.dictionary_decode()), separator).dictionary_encode()


def split(text: pa.DictionaryArray, separator: str) -> pa.ListArray:
    """Delimited strings as lists, whose items are dictionary-encoded. "" has no items."""
    distinct = pc.split_pattern(pc.if_else(pc.equal(text.dictionary, ""), None, text.dictionary), separator)
    return pa.ListArray.from_arrays(distinct.offsets, distinct.values.dictionary_encode()).take(text.indices)


def items_in_brackets(cell: str) -> list[str]:
    """The items of a cell that matches `BRACKETED`."""
    return [_item_text(item) for item in _NEXT_ITEM.findall(cell)]


def _item_text(item: str) -> str:
    if item[0] not in "'\"":
        return "" if item in ("None", "null", "nan", "NaN") else item.removesuffix(".")  # numpy writes 7.0 as 7.
    if "\\" not in item:
        return item[1:-1]
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except ValueError, SyntaxError:  # the backslash is part of the text
        return item[1:-1]


def _without_brackets(column: Column, text: pa.DictionaryArray, separator: str) -> pa.DictionaryArray:
    bracketed = matching(text.dictionary, BRACKETED)
    column.refuse(
        text,
        ~bracketed & matching(text.dictionary, f"(?s){UNREADABLE}"),
        'is a list whose items are not all quoted, or one that was cut short. Write lists as JSON or as "a|b".',
    )
    found = [items_in_brackets(cell) for cell in text.dictionary.filter(bracketed).to_pylist()]
    clashes = np.zeros(len(bracketed), bool)
    clashes[bracketed] = [any(separator in item for item in items) for items in found]
    column.refuse(text, clashes, _HOLDS_SEPARATOR.format(separator))
    delimited = pa.array([separator.join(items) for items in found], pa.string())
    return cells.with_values(text, pc.replace_with_mask(text.dictionary, bracketed, delimited))
