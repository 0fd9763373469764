"""What `train` prints."""

import contextlib
import sys
import time
from collections.abc import Mapping

from tqdm.auto import tqdm


def say(text: str, to_stderr: bool = False) -> None:
    """Print a line. A stream that is closed, or that lacks a character, must not cost a run."""
    if stream := sys.stderr if to_stderr else sys.stdout:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        with contextlib.suppress(OSError, ValueError):
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


class EpochProgress(contextlib.AbstractContextManager["EpochProgress"]):
    """A bar on a terminal or in a notebook. In a log, one line at the end of the epoch."""

    def __init__(self, epoch: int, steps: int, steps_done: int, verbose: bool) -> None:
        self._title, self._verbose, self._start = f"epoch {epoch + 1}", verbose, time.monotonic()
        has_stderr = sys.stderr is not None and not sys.stderr.closed
        is_hidden = None if verbose and has_stderr else True  # None leaves it to tqdm
        self._bar = tqdm(desc=self._title, total=steps, initial=steps_done, unit="step", disable=is_hidden)
        self._measures: dict[str, str] = {}

    def step(self) -> None:
        self._bar.update()

    def show(self, logs: Mapping[str, float]) -> None:
        """Without the training loss, which jumps whenever the penalty is raised."""
        self._measures = {name: f"{value:.4f}" for name, value in logs.items() if name not in ("loss", "val_loss")}
        self._bar.set_postfix(self._measures)

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._verbose and self._bar.disable and error_type is None:
            measures = "".join(f"{name}={value}, " for name, value in self._measures.items())
            say(f"{self._title}: {measures}in {time.monotonic() - self._start:.1f} s", to_stderr=True)
        self._bar.close()
