"""Each call that users make, from start to end, on narrow and wide data."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import keras
import pyarrow.compute as pc
import pyarrow.csv

import fmfm_keras as fk
from benchmarks.memory import measured
from benchmarks.tools import Shape, print_table, seconds

CASES = {
    "5 fields, 1,000 rows": (Shape(5, 500), 1000, False),
    "5 fields, 2M rows": (Shape(5, 200_000), 2_000_000, False),
    "5 and a list, 500k rows": (Shape(5, 200_000), 500_000, True),
    "39 fields, 300k rows": (Shape(39, 300_000), 300_000, False),
    "200 fields, 20k rows": (Shape(200, 100_000), 20_000, False),
}


def calls(shape: Shape, rows: int, listed: bool, folder: Path) -> dict[str, str]:
    table, schema, path, made = shape.table(rows), shape.schema, folder / "a.csv", {}
    if listed:
        items = [shape.table(rows, seed)["c3"] for seed in range(1, 11)]
        table = table.append_column("history", pc.binary_join_element_wise(*items, "|"))
        schema = schema.override(fk.MultiValued("history", share="c3"))
    pyarrow.csv.write_csv(table, path)
    del table
    steps = {
        "`Schema.infer`": lambda: fk.Schema.infer(path, "click"),
        "`FieldEncoder.fit`": lambda: fk.FieldEncoder.fit(schema, path),
        "`train`, one epoch": lambda: made.update(model=fk.train(path, schema=schema, epochs=1, verbose=False)),
        "`predict`": lambda: fk.predict(made["model"], path),
        "`evaluate`": lambda: fk.evaluate(made["model"], path),
        "`predict` to a CSV file": lambda: fk.predict(made["model"], path, keep=["c3"], to=folder / "scores.csv"),
        "`compare`": lambda: fk.compare(made["model"], made["model"], path),
        "`importance`": lambda: fk.importance(made["model"], path, max_rows=10_000),
        "`explain`, importances": lambda: fk.explain(made["model"], path, per_row=False),
        "`shrink`, one epoch": lambda: fk.shrink(made["model"], path, epochs=1, verbose=False),
        "`model.save`": lambda: made["model"].save(folder / "a.keras"),
        "`load_model`": lambda: keras.saving.load_model(folder / "a.keras"),
        "`export`": lambda: fk.export(made["model"], folder / "served"),
    }
    return {name: "{0:.2g} s, {2:,.0f} MB".format(*measured(step)) for name, step in steps.items()}


def builder_calls(name: str, shape: Shape, table) -> tuple:
    start = time.perf_counter()
    model = fk.train(table, schema=shape.schema, model=name, epochs=1, verbose=False)
    training = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        rest = [
            partial(fk.predict, model, table),
            partial(fk.evaluate, model, table),
            partial(fk.export, model, folder),
        ]
        return name, training, *map(seconds, rest)


def builders():
    shape = Shape(20, 50_000)
    table = shape.table(50_000)
    return (builder_calls(name, shape, table) for name in fk.models.BUILDERS)


def imports():
    """The best of three, each after the modules above it."""
    modules = ["keras", "fmfm_keras"]
    script = f"import timeit; print(*(timeit.timeit('import ' + name, number=1) for name in {modules}))"
    runs = [subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.DEVNULL) for _ in range(3)]
    return zip(modules, map(min, zip(*(map(float, printed.split()) for printed in runs))))


def run(arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = [calls(*case, Path(folder)) for case in CASES.values()]
    rows = ((name, *(result[name] for result in results)) for name in results[0])
    print_table("FmFM from a CSV file: time, and memory added at the peak", ["Call", *CASES], rows)
    print_table(
        "Seconds for 50,000 rows of 20 fields",
        ["Builder", "`train`, one epoch", "`predict`", "`evaluate`", "`export`"],
        builders(),
    )
    print_table("Importing", ["Module", "Seconds"], imports())
