"""What `train` prints."""

import contextlib
import sys


def say(text: str, to_stderr: bool = False) -> None:
    """Print a line. A stream that is closed, or that lacks a character, must not cost a run."""
    if stream := sys.stderr if to_stderr else sys.stdout:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        with contextlib.suppress(OSError, ValueError):
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
