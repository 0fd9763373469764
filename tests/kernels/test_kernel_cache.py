"""Numba's cache only saves time. Each test runs a small kernel that calls a helper in another file."""

import importlib
import shutil
import sys

import numba
import pytest

from tests.support import ROOT

KERNEL = """
from copied.compiling import kernel
from copied.helpers import answer

@kernel
def answered():
    return answer()
"""
HELPERS = """
from copied.compiling import helper

@helper
def answer():
    return 42
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    package = tmp_path / "copied"
    package.mkdir()
    shutil.copy(ROOT / "fmfm_keras/kernels/compiled/compiling.py", package)
    (package / "helpers.py").write_text(HELPERS)
    (package / "example.py").write_text(KERNEL)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.syspath_prepend(tmp_path)
    (package / "__init__.py").touch()
    return package


def run():
    """The kernel's result and the hits in its cache, when it is imported anew as in another process."""
    try:
        kernel = importlib.import_module("copied.example").answered
        return kernel(), sum(kernel.stats.cache_hits.values())
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "copied"]:
            del sys.modules[name]


def test_a_change_to_a_helper_in_another_file_is_compiled(folder):
    assert [run(), run()] == [(42, 0), (42, 1)]
    (folder / "helpers.py").write_text(HELPERS.replace("42", "43"))
    assert [run(), run()] == [(43, 0), (43, 1)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_files_that_were_cut_short_are_written_anew(folder, pattern, kept_bytes):
    run()
    (path,) = folder.rglob(pattern)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert [run(), run()] == [(42, 0), (42, 1)]


def test_a_file_that_cannot_be_written_is_done_without(folder):
    run()
    (path,) = folder.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert [run(), run()] == [(42, 0), (42, 0)]


def test_the_kernels_are_cached_elsewhere_for_a_read_only_install_or_not_at_all(folder, monkeypatch):
    """Files stand where the folders would be made, which stops a superuser too."""
    (folder / "__pycache__").touch()
    assert [run(), run()] == [(42, 0), (42, 1)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "__pycache__"))
    assert run() == (42, 0)
