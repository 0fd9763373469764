"""What the package raises and warns of."""

import inspect
import warnings
from typing import Any


class DataError(ValueError):
    """The data cannot be read as asked. The message names the place, the cause and the way out."""


class UnknownValuesWarning(UserWarning):
    """Most values of a column are unlike those of training: written in another way, in other units, or missing."""


class UnmatchedKeysWarning(UserWarning):
    """Some rows of a log have no row in a table that was joined to it."""


class GateError(ValueError):
    """The gate has stopped an export, and nothing was published.

    Attributes:
        report: The gate's figures.
    """

    def __init__(self, message: str = "", report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


class WorseModelError(GateError):
    """The new version is clearly worse than the live one or than a constant, or would fail the live one's clients."""


class TooFewRowsError(GateError, DataError):
    """The gate's data cannot tell whether the new version is worse."""


class WorkerError(RuntimeError):
    """Another worker of a training run has failed or stopped."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that called the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("fmfm_keras"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def attach_model(error: BaseException, model: object, what: str = "The model with the best weights so far") -> None:
    """So that a run which ends in an error does not lose what it has trained."""
    error.model = model  # type: ignore[attr-defined]
    error.add_note(f"{what} is this error's .model.")
