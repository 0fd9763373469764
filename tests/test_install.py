import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, python

JOB = """
import sys, keras
before = set(sys.modules)
import fmfm_keras as fk
assert "installed" in fk.__file__
assert not {"matplotlib", "tensorflow_io", "tensorflow_serving", "polars", "duckdb"} & (set(sys.modules) - before)
log = fk.synthetic_log(2000).table
fk.export(fk.train(log, "click", epochs=1, verbose=False), "served")
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_main_job_runs_from_an_install_outside_the_checkout(way, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "fmfm_keras", source / "fmfm_keras", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "-q"]
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
        (target,) = tmp_path.glob("*.whl")
    else:
        for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm source"):
            subprocess.run(["git", *command.split()], cwd=source, check=True)
        target = f"git+{source.as_uri()}"
    installed = tmp_path / "installed"
    subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", installed, target], check=True)
    assert python("-c", JOB, cwd=tmp_path, env={"PYTHONPATH": str(installed)}).stdout == ""
    assert (tmp_path / "served/1/saved_model.pb").exists()
    assert (installed / "fmfm_keras/py.typed").exists()
