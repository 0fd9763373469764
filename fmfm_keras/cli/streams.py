"""Stdout and stderr. A command's work does not depend on anyone reading them."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import click


def open_closed_streams() -> None:
    """After `>&-` the next file to be opened, such as the model's, would get that number and what is printed to it."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _send_nowhere(number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


@contextlib.contextmanager
def progress_on_stderr() -> Iterator[None]:
    """Only the result goes to stdout."""
    progress: Any = _Progress(sys.stderr)
    with contextlib.redirect_stdout(progress), contextlib.redirect_stderr(progress):
        yield


def print_message(text: str) -> None:
    _Progress(sys.stderr).write(f"{text}\n")


def print_result(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for a segment's name in a narrow encoding
    try:
        click.echo(text)
    except BrokenPipeError:  # the reader has left, as `head` does
        _send_nowhere(sys.stdout.fileno())


@contextlib.contextmanager
def no_stderr() -> Iterator[None]:
    """Also for what compiled code writes."""
    kept = os.dup(2)
    try:
        _send_nowhere(2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


class _Progress:
    """A stream that drops its text once it cannot be written, as when a pipe or a terminal has closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _send_nowhere(self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _send_nowhere(number: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    if nowhere != number:
        os.dup2(nowhere, number)
        os.close(nowhere)
