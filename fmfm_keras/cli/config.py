"""The TOML file that holds a run. Its top says what the data is, and each command has a section of its options."""

import dataclasses
import difflib
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fmfm_keras as fk
from fmfm_keras.cli import values

if TYPE_CHECKING:
    from fmfm_keras.features import Field
    from fmfm_keras.sources import Source

_ABOUT_THE_DATA = ("files", "join", "fields")
_FILES = {
    "format": str,
    "delimiter": str,
    "columns": list[str],
    "quoted": bool,
    "encoding": str,
    "decimal": str,
}
_JOIN = {"table": str | list[str], "on": str | list[str] | dict[str, str], "prefix": str, "files": dict}


class Config:
    """The keys and their types are checked as the file is read, also in the sections of other commands."""

    def __init__(self, path: Path | None, commands: Mapping[str, click.Command]) -> None:
        self._name = str(path)
        try:
            self._content = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise click.ClickException(f"{path} is no TOML file in UTF-8: {error}") from None
        self._check(self._content, [*_ABOUT_THE_DATA, *commands], "the top")
        for name, command in commands.items():
            keys = [str(parameter.name) for parameter in command.params if parameter.name != "config"]
            self._check(self.section(name), keys, f"[{name}]")
            self.options(command)
        self._check_types(self.section("files"), _FILES, "[files]")
        for table in self._tables("join"):
            self._check_types(table, _JOIN, "[[join]]", required=("table", "on"))
            self._check_types(table.get("files", {}), _FILES, "files of [[join]]")

    def section(self, name: str) -> Mapping[str, Any]:
        return self._content.get(name, {})

    def options(self, command: click.Command) -> dict[str, Any]:
        """Its section, as if it had been typed."""
        section, options = self.section(str(command.name)), {}
        for parameter in command.params:
            if parameter.name in section:
                try:
                    options[parameter.name] = values.from_config(parameter, section[parameter.name])
                except click.BadParameter as error:
                    place = f'"{parameter.name}" in [{command.name}]'
                    raise click.ClickException(f"{self._name}: {place}: {error.message}") from None
        return options

    def set_aside(self, command: str, keys: Iterable[str]) -> None:
        """Forget these keys of the command's section, or of the top."""
        for key in keys:
            table = self._content if key in _ABOUT_THE_DATA else self._content.get(command, {})
            table.pop(key, None)

    def source(self, paths: Sequence[str], joined: bool = True) -> Source:
        """The files, read as `[files]` says, and if `joined` with every `[[join]]`."""
        source: Source = self._files(paths, self.section("files"))
        for join in self._tables("join") if joined else ():
            table = self._files(join["table"], join.get("files", {}))
            source = fk.join(source, table, join["on"], prefix=join.get("prefix", ""))
        return source

    def fields(self) -> list[Field]:
        from fmfm_keras.features.kinds.base import kind_named

        fields = []
        for table in self._tables("fields"):
            kind, options = kind_named(table.get("kind")), {key: table[key] for key in table.keys() - {"kind"}}
            fields.append(self._made(kind, options, f"a {kind.__name__} of [[fields]]"))
        return fields

    def labels(self, given: Sequence[str | Mapping[str, Any]]) -> list[str | fk.Label]:
        return [label if isinstance(label, str) else self._made(fk.Label, label, "a label") for label in given]

    def _files(self, paths: str | Sequence[str], options: Mapping[str, Any]) -> list[fk.Files]:
        return [fk.Files(path, **options) for path in ([paths] if isinstance(paths, str) else paths)]

    def _tables(self, key: str) -> list[Mapping[str, Any]]:
        tables = self._content.get(key, [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise click.ClickException(f"{self._name}: begin each entry of {key} with the line [[{key}]].")
        return tables

    def _made(self, kind: type, options: Mapping[str, Any], place: str) -> Any:
        known = dataclasses.fields(kind)
        required = [option.name for option in known if option.default is dataclasses.MISSING]
        self._check_types(options, {option.name: option.type for option in known}, place, required)
        return kind(**options)

    def _check_types(self, table: Any, types: Mapping[str, Any], place: str, required: Iterable[str] = ()) -> None:
        self._check(table, types, place, required)
        for key, value in table.items():
            if not values.has_type(value, types[key]):
                raise click.ClickException(
                    f'{self._name}: "{key}" in {place} must be {values.name_of_type(types[key])}, not {value!r}.'
                )

    def _check(self, table: object, known: Collection[str], place: str, required: Iterable[str] = ()) -> None:
        if not isinstance(table, Mapping):
            raise click.ClickException(f"{self._name}: {place} must be a table of keys, not {table!r}.")
        for key in table:
            if key not in known:
                hint = "".join(f' Did you mean "{close}"?' for close in difflib.get_close_matches(key, known, n=1))
                raise click.ClickException(
                    f'{self._name}: {place} has no key "{key}".{hint} Its keys are {", ".join(known)}.'
                )
        for key in required:
            if key not in table:
                raise click.ClickException(f'{self._name}: {place} needs the key "{key}".')
