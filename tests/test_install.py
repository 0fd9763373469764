import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from tests.support import ROOT, python

TRAIN_AND_EXPORT = """
import sys, keras
before = set(sys.modules)
import fmfm_keras as fk
assert "installed" in fk.__file__
assert not {"matplotlib", "tensorflow_io", "tensorflow_serving", "polars", "duckdb"} & (set(sys.modules) - before)
model = fk.train("log.csv", "click", epochs=1, verbose=False)
model.save("model.keras")
fk.export(model, "served")
"""

THREE_DAYS = """
set -eu
sh daily.sh day0.csv day1.csv
sh daily.sh day1.csv day2.csv
fmfm-keras train flipped.csv --label click --out new.keras --epochs 3 --quiet
fmfm-keras export new.keras served --unless-worse-on day2.csv || echo "stopped with $?"
fmfm-keras predict served day2.csv --keep id --out scores.csv
"""


def install(way, tmp_path):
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
    assert (installed / "fmfm_keras/py.typed").exists()
    assert (installed / "bin/fmfm-keras").exists()
    return installed


def test_an_install_from_git_trains_and_exports(tmp_path):
    installed, log = install("git", tmp_path), fk.synthetic_log(1000)
    log.write_csv(tmp_path / "log.csv")
    assert python("-c", TRAIN_AND_EXPORT, cwd=tmp_path, env={"PYTHONPATH": str(installed)}).stdout == ""
    served, saved = (fk.predict(tmp_path / name, log.table) for name in ("served", "model.keras"))
    np.testing.assert_allclose(served, saved, atol=1e-5)


@pytest.mark.slow
def test_a_shell_script_retrains_gates_and_scores_from_a_wheel(tmp_path):
    installed = install("wheel", tmp_path)
    for day in range(3):
        rows = fk.synthetic_log(5000, day=day).table.to_pandas().assign(id=[f"{number:07}" for number in range(5000)])
        rows.to_csv(tmp_path / f"day{day}.csv", index=False)
    pd.read_csv(tmp_path / "day0.csv").eval("click = 1 - click").to_csv(tmp_path / "flipped.csv", index=False)
    shutil.copy(ROOT / "examples/daily.sh", tmp_path)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment |= {"PYTHONPATH": str(installed), "PATH": f"{installed / 'bin'}:{os.defpath}"}
    done = subprocess.run(["sh", "-c", THREE_DAYS], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "stopped with 3" in done.stdout
    assert "clearly worse than the live version, served/2" in done.stderr
    assert not [noise for noise in ("Traceback", ".cc:", "absl", "WARNING", "\r") if noise in done.stderr]
    assert sorted(path.name for path in (tmp_path / "served").iterdir()) == ["1", "2"]
    scores = pd.read_csv(tmp_path / "scores.csv", dtype={"id": str})
    assert scores["id"].tolist() == rows["id"].tolist()
    np.testing.assert_allclose(scores["probability"], fk.predict(tmp_path / "live.keras", rows), atol=1e-5)
