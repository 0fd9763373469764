"""What every command does around its call: the config, a quiet start, the result and the errors."""

import contextlib
import importlib
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import fmfm_keras
from fmfm_keras.cli import formatting, streams
from fmfm_keras.cli.config import Config
from fmfm_keras.cli.values import KeyAndValue
from fmfm_keras.errors import GateError, WorseModelError

REFUSED_BY_THE_GATE = 3
INTERRUPTED = 130


class Command(click.Command):
    """Its function takes the `Config` and the options that were set, and returns the result to show.

    Args:
        needs: The parameters that the command line or the config must give.
        replaces: For an option, the keys of the config that it cannot go with. Typing it sets those aside.
    """

    def __init__(
        self,
        *args: Any,
        needs: Collection[str] = (),
        replaces: Mapping[str, Collection[str]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.needs, self._replaces = needs, replaces or {}
        config_file = click.Path(exists=True, dir_okay=False, path_type=Path)
        self.params += [
            click.Option(["--config"], type=config_file, help="A TOML file of the run. The command line overrides it."),
            click.Option(["--json"], is_flag=True, help="Print the result as JSON."),
            click.Option(["--import", "modules"], multiple=True, help="A module with layers or fields of your own."),
            click.Option(["--traceback"], is_flag=True, help="Show where in the code an error came from."),
        ]

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """Of a repeated option click keeps the last. Whoever names two columns or configs wants both, so refuse."""
        _, _, typed = self.make_parser(context).parse_args(list(args))
        for option in typed:
            is_meant_to_add = option.metavar == "COLUMN" or option.name == "config"
            if is_meant_to_add and not option.multiple and typed.count(option) > 1:
                raise click.UsageError(f"{option.opts[0]} is given more than once, and takes only one value.", context)
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> None:
        group = context.find_root().command
        assert isinstance(group, click.Group) and self.callback is not None
        config = Config(context.params["config"], group.commands)
        options = self._options(context, config)
        as_json, modules, shows_traceback = (options.pop(name, ()) for name in ("json", "modules", "traceback"))
        streams.open_closed_streams()
        with _errors_as_messages(bool(as_json), bool(shows_traceback)), streams.progress_on_stderr():
            _load_package(modules)
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                result = self.callback(config, **options)
        streams.print_result(formatting.as_json(result) if as_json else formatting.as_text(result))

    def _options(self, context: click.Context, config: Config) -> dict[str, Any]:
        """Those that nobody set are left out, so that the defaults are those of the Python call."""
        typed = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE and value != ()
        }
        config.set_aside(str(self.name), [key for name in typed for key in self._replaces.get(name, ())])
        configured = config.options(self)
        options = configured | typed
        for parameter in self.params:
            name = str(parameter.name)
            if isinstance(parameter.type, KeyAndValue) and name in typed:
                options[name] = configured.get(name, {}) | dict(typed[name])
            elif name in self.needs and name not in options:
                raise click.MissingParameter(ctx=context, param=parameter)
        options.pop("config", None)
        return options


def _load_package(modules: Sequence[str]) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with streams.no_stderr():  # TensorFlow writes some lines as it loads, whatever its log level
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
def _errors_as_messages(as_json: bool, shows_traceback: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        streams.print_message("Interrupted.")
        sys.exit(INTERRUPTED)
    except click.ClickException:
        raise
    except Exception as error:
        is_explained = isinstance(
            error, ValueError | TypeError | OSError | MemoryError | ArithmeticError | RuntimeError
        )
        message = str(error) if is_explained else f"{error!r}. Add --traceback to see where."
        if as_json:
            figures = {"gate": error.report} if isinstance(error, GateError) else {}
            streams.print_result(formatting.as_json({"error": message, **figures}))
        streams.print_message(traceback.format_exc().rstrip() if shows_traceback else f"Error: {message}")
        sys.exit(REFUSED_BY_THE_GATE if isinstance(error, WorseModelError) else 1)
