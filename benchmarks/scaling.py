"""Time and peak memory from 1 to 10 million rows. Each figure comes from a process of its own."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import fmfm_keras as fk
from benchmarks.memory import measured
from benchmarks.tools import Shape, print_table

SHAPE, MILLION = Shape(10, 20_000), 1_000_000


def job(name: str, paths: list[Path]) -> tuple[float, float, float]:
    model, scores = paths[0].with_name("model.keras"), paths[0].with_name("scores.parquet")
    calls = {
        "`predict` to a file": lambda: fk.predict(model, paths, keep=["c9"], to=scores),
        "`FieldEncoder.fit`": lambda: fk.FieldEncoder.fit(SHAPE.schema, paths),
        "`train`, one epoch": lambda: fk.train(paths, "click", epochs=1, verbose=False),
        "Counting distinct ids": lambda: fk.FieldEncoder.fit(fk.Schema([fk.Categorical("id")], "click"), paths),
    }
    return measured(calls[name])


def rows(folder: Path):
    logs, ids = ([folder / f"{kind}{i}.csv" for i in range(10)] for kind in ("log", "ids"))
    for i in range(10):
        table = SHAPE.table(MILLION, i)
        pyarrow.csv.write_csv(table, logs[i])
        pyarrow.csv.write_csv(
            pa.table({"click": table["click"], "id": 10**15 + i * MILLION + np.arange(MILLION)}), ids[i]
        )
    fk.models.fmfm(fk.FieldEncoder.fit(SHAPE.schema, logs[0])).save(folder / "model.keras")
    on_logs = dict.fromkeys(["`FieldEncoder.fit`", "`train`, one epoch", "`predict` to a file"], logs)
    for name, paths in (on_logs | {"Counting distinct ids": ids}).items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            few, many = (pool.submit(job, name, paths[:count]).result() for count in (1, 10))
        yield name, few[0], many[0], few[1], many[1], many[1] / few[1], many[2]


def run(arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        header = ["Call", "1M rows, s", "10M rows, s", "1M, peak MB", "10M, peak MB", "Ratio", "10M, MB added"]
        print_table("CSV files of 10 fields, with one vocabulary", header, rows(Path(folder)))
