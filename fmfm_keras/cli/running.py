"""What every command does around its call: the config, a quiet start, the result and the errors."""

import contextlib
import importlib
import logging
import os
import sys
import tomllib
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import fmfm_keras
from fmfm_keras.cli import showing
from fmfm_keras.cli.config import Config
from fmfm_keras.errors import WorseModelError

REFUSED_BY_THE_GATE = 3
INTERRUPTED = 130


class KeyAndValue(click.ParamType):
    """`KEY=VALUE`, where the value is read as TOML if it can be, and else as text."""

    name = "key=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        key, sign, text = value.partition("=")
        if not sign:
            self.fail(f"write it as key=value, not {value!r}.", param, ctx)
        try:
            return key, tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            return key, text


class Command(click.Command):
    """Its function takes the `Config` and the options that were set, and returns the result to show.

    Args:
        needs: The parameters that the command line or the config must give.
    """

    def __init__(self, *args: Any, needs: Collection[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.needs = needs
        config_file = click.Path(exists=True, dir_okay=False, path_type=Path)
        self.params += [
            click.Option(["--config"], type=config_file, help="A TOML file of the run. The command line overrides it."),
            click.Option(["--json"], is_flag=True, help="Print the result as JSON."),
            click.Option(["--import", "modules"], multiple=True, help="A module with layers or fields of your own."),
            click.Option(["--traceback"], is_flag=True, help="Show where in the code an error came from."),
        ]

    def invoke(self, context: click.Context) -> None:
        group = context.find_root().command
        assert isinstance(group, click.Group) and self.callback is not None
        config = Config(context.params["config"], group.commands)
        options = self._options(context, config.section(str(self.name)))
        as_json, modules, shows_traceback = (options.pop(name, ()) for name in ("json", "modules", "traceback"))
        # Only the result goes to stdout.
        with _errors_as_messages(bool(shows_traceback)), contextlib.redirect_stdout(sys.stderr):
            _load_package(modules)
            result = self.callback(config, **options)
        click.echo(showing.as_json(result) if as_json else showing.as_text(result))

    def _options(self, context: click.Context, section: Mapping[str, Any]) -> dict[str, Any]:
        """Those that nobody set are left out, so that the defaults are those of the Python call."""
        options = {}
        for parameter in self.params:
            name = str(parameter.name)
            configured = _from_config(parameter, context, section[name]) if name in section else None
            given = context.params[name]
            is_given = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE and given != ()
            if isinstance(parameter.type, KeyAndValue) and (is_given or configured):
                options[name] = (configured or {}) | dict(given or ())
            elif is_given or configured is not None:
                options[name] = given if is_given else configured
            elif name in self.needs:
                raise click.MissingParameter(ctx=context, param=parameter)
        options.pop("config", None)
        return options


def _from_config(parameter: click.Parameter, context: click.Context, value: Any) -> Any:
    """The value is checked as if it had been typed. A table, such as a label with options, stays as it is."""
    if isinstance(parameter.type, KeyAndValue):
        if not isinstance(value, dict):
            raise click.BadParameter(f"the config must give a table of keys, not {value!r}.", context, parameter)
        return value
    if isinstance(value, bool) and parameter.type is click.STRING:
        advice = " To hold out random rows, write random_holdout = true." if parameter.name == "time" else ""
        raise click.BadParameter(f"the config must give text, not {str(value).lower()}.{advice}", context, parameter)
    takes_several = parameter.multiple or parameter.nargs == -1
    if isinstance(value, list) and not takes_several:
        raise click.BadParameter(f"the config must give one value, not {value!r}.", context, parameter)
    values = [
        own
        if isinstance(own, dict) and parameter.name == "label"
        else parameter.type.convert(str(own), parameter, context)
        for own in (value if isinstance(value, list) else [value])
    ]
    return tuple(values) if takes_several else values[0]


def _load_package(modules: Sequence[str]) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _no_standard_error():  # TensorFlow writes some lines as it loads, whatever its log level
        importlib.import_module("keras")
        if "train" not in vars(fmfm_keras):  # it held its imports back, for the sake of --help
            importlib.reload(fmfm_keras)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if modules:
        sys.path.append(os.getcwd())
    for module in modules:
        importlib.import_module(module)


@contextlib.contextmanager
def _no_standard_error() -> Iterator[None]:
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


@contextlib.contextmanager
def _errors_as_messages(shows_traceback: bool) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            yield
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except Exception as error:
        if shows_traceback or isinstance(error, click.ClickException):
            raise
        is_explained = isinstance(
            error, ValueError | TypeError | OSError | MemoryError | ArithmeticError | RuntimeError
        )
        failure = click.ClickException(str(error) if is_explained else f"{error!r}. Add --traceback to see where.")
        failure.exit_code = REFUSED_BY_THE_GATE if isinstance(error, WorseModelError) else 1  # type: ignore[misc]
        raise failure from None
