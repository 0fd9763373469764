"""Lets the command line answer `--help` without loading Keras, which takes seconds.

Any other import of the package loads everything, since that registers the layers that a saved model needs.
"""

import sys
from pathlib import Path

_ENTRY_POINT = b"fmfm_keras.cli.commands"


def is_starting_as_a_command() -> bool:
    if "keras" in sys.modules or not sys.argv:
        return False
    if sys.argv[0] == "-m":  # Python is still looking for the module to run
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "fmfm_keras"
    script = Path(sys.argv[0])  # a user's own script may have the command's name
    return script.name in ("fmfm-keras", "fmfm-keras.exe") and script.is_file() and _ENTRY_POINT in script.read_bytes()
