"""Test AUC and CPU time on real data, beside CatBoost and LightGBM. Nobody is tuned, and all stop on validation."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import fmfm_keras as fk
from benchmarks.accuracy import SEEDS, data_sets
from benchmarks.tools import print_table

SCRIPT = Path(__file__).parent / "peer_scripts/run_trees.py"
COUNTS = {"adult": ["education_num"], "bank": ["day", "campaign", "pdays", "previous"]}  # numbers, for the trees


def ours(options: dict, meaning: dict, paths: list[Path]) -> np.ndarray:
    results = []
    for seed in SEEDS:
        start = time.process_time()
        trained = fk.train(paths[0], valid=paths[1], **options, seed=seed, verbose=False, **meaning)
        seconds = time.process_time() - start
        results.append((fk.evaluate(trained, paths[2])["auc"], seconds))
    return np.mean(results, axis=0)


def theirs(python: str, name: str, meaning: dict, paths: list[Path]):
    """One seed of each library."""
    schema = meaning.get("schema") or fk.Schema.infer(paths[0], meaning["label"])
    schema = schema.override(*map(fk.Numeric, COUNTS.get(name, [])))
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, f"{path.stem}.parquet") for path in paths]
        for path, copy in zip(paths, copies):
            pyarrow.parquet.write_table(pa.Table.from_batches([batch.table for batch in schema.read(path)]), copy)
        for library in ("catboost", "lightgbm"):
            printed = subprocess.check_output([python, SCRIPT, library, "0", schema.label, *copies], text=True)
            yield np.array(printed.split()[-2:], float)


def rows(arguments):
    def cells(results):
        return [f"{auc:.4f} ({seconds:,.0f})" for auc, seconds in results]

    table = []
    for name, meaning, paths in data_sets(arguments.data):
        results = [ours(options, meaning, paths) for options in ({}, {"memory": True}, {"model": "auto"})]
        table.append([*results, *theirs(arguments.trees, name, meaning, paths)])
        yield name, *cells(table[-1])
    yield "mean (sum)", *cells(np.mean(table, axis=0) * [1, len(table)])


def run(arguments) -> None:
    print_table(
        "Test AUC (CPU seconds)",
        ["Data", "`fk.train`", "`memory=True`", '`model="auto"`', "CatBoost", "LightGBM"],
        rows(arguments),
    )
