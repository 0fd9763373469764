"""Lets the command line answer `--help` without loading Keras, which takes seconds.

Any other import of the package loads everything, since that registers the layers that a saved model needs.
"""

import sys
from pathlib import Path


def is_starting_as_a_command() -> bool:
    if "keras" in sys.modules or not sys.argv:
        return False
    if sys.argv[0] == "-m":  # Python is still looking for the module to run
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "fmfm_keras"
    return Path(sys.argv[0]).stem == "fmfm-keras"
