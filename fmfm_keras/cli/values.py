"""Turns what was typed, and what the config holds, into the values that the Python calls take."""

import ast
import contextlib
import inspect
import tomllib
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click


class KeyAndValue(click.ParamType):
    """`KEY=VALUE`, or a table in the config. `read` makes a value of the text."""

    name = "key=value"

    def __init__(self, read: Callable[[str], Any]) -> None:
        self.read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        key, sign, text = value.partition("=")
        if not sign:
            self.fail(f"write it as key=value, not {value!r}.", param, ctx)
        return key.strip(), self.read(text.strip())


def literal(text: str) -> Any:
    """What the text means in Python, or else in TOML, or else the text itself."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError):
        return ast.literal_eval(text)
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def from_config(parameter: click.Parameter, value: Any) -> Any:
    """The value is checked as if it had been typed. A table, such as a label with options, stays as it is."""
    if isinstance(parameter.type, KeyAndValue):
        takes_text = parameter.type.read is str
        _require_type(value, dict[str, str] if takes_text else dict)
        return {
            key: None if own == "None" and not takes_text else own for key, own in value.items()
        }  # TOML has no null
    if not (parameter.multiple or parameter.nargs == -1):
        return _one_value(parameter, value)
    return tuple(_one_value(parameter, own) for own in (value if isinstance(value, list) else [value]))


def _one_value(parameter: click.Parameter, value: Any) -> Any:
    if isinstance(value, dict) and parameter.name == "label" and parameter.multiple:
        return value
    if parameter.type is click.STRING:
        _require_type(value, str)
    return parameter.type.convert(str(value), parameter, None)


def _require_type(value: Any, annotation: Any) -> None:
    if not has_type(value, annotation):
        raise click.BadParameter(f"it must be {name_of_type(annotation)}, not {value!r}.")


def has_type(value: Any, annotation: Any) -> bool:
    """For the values that TOML has. A list serves for any sequence, and a whole number for a float."""
    if isinstance(annotation, typing.TypeAliasType):
        return has_type(value, annotation.__value__)
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is typing.Union:
        return any(has_type(value, part) for part in parts)
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):  # it says nothing that can be checked
        return True
    if kind in (list, tuple, Sequence):
        items = typing.Union[*(part for part in parts if part is not ...)] if parts else Any
        return isinstance(value, list | tuple) and all(has_type(item, items) for item in value)
    if kind in (dict, Mapping):
        return isinstance(value, dict) and all(has_type(item, parts[1] if parts else Any) for item in value.values())
    if isinstance(value, bool):
        return kind is bool
    return isinstance(value, int | float if kind is float else kind)


def name_of_type(annotation: Any) -> str:
    if isinstance(annotation, typing.TypeAliasType):
        return name_of_type(annotation.__value__)
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is typing.Union:
        return " or ".join(dict.fromkeys(map(name_of_type, parts)))
    if kind in (list, tuple, Sequence):
        return f"a list, with each item {name_of_type(parts[0])}" if parts else "a list"
    if kind in (dict, Mapping):
        return f"a table, with each value {name_of_type(parts[1])}" if parts else "a table"
    names = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false", type(None): "None"}
    return names.get(kind, inspect.formatannotation(kind))
