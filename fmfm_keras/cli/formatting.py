"""A command's result, for a program and for a person."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def as_json(result: Mapping[str, Any]) -> str:
    """Strict JSON has no NaN, so a measure that does not exist is null."""
    without_nan = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
    return json.dumps(without_nan, indent=2)


def as_text(result: Mapping[str, Any]) -> str:
    """A flat result has a line for each value. A nested one is a table, with a row for each innermost dict.

    Reports within a flat result are too long for a line, and are only in the JSON.
    """
    if not all(isinstance(value, Mapping) for value in result.values()):
        return _aligned([[key, _cell(value)] for key, value in result.items() if not _is_report(value)])
    rows = list(_innermost(result, ()))
    columns = list(dict.fromkeys(key for _, values in rows for key in values))
    lines = [[" / ".join(path), *(_cell(values.get(column, "")) for column in columns)] for path, values in rows]
    return _aligned([["", *columns], *lines])


def _is_report(value: Any) -> bool:
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return any(isinstance(part, Mapping | list) for part in parts)


def _innermost(result: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
    for key, value in result.items():
        own_path = (*path, key if key and key.isprintable() else repr(key))
        if all(isinstance(inner, Mapping) for inner in value.values()):
            yield from _innermost(value, own_path)
        else:
            yield own_path, value


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_cell(own)}" for key, own in value.items())
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in lines)
