"""From each format to encoded batches, and training from a file against training from memory."""

import gzip
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

import fmfm_keras as fk
from benchmarks.tools import BATCH, CRITEO, StepClock, print_table, seconds

ROWS, FEW = 500_000, 30_000


def drain(batches) -> None:
    for _ in batches:
        pass


def sources(table, folder: Path):
    """Each with its number of rows. Formats that are slow to write get fewer."""
    yield "CSV", folder / "a.csv", ROWS
    (folder / "a.csv.gz").write_bytes(gzip.compress((folder / "a.csv").read_bytes(), 1))
    yield "CSV, gzip", folder / "a.csv.gz", ROWS
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    yield "Parquet", folder / "a.parquet", ROWS
    yield "Arrow table", table, ROWS
    yield "pandas frame", table.to_pandas(), ROWS
    few = table[:FEW].to_pylist()
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in few) * 4)
    yield "JSON Lines", folder / "a.jsonl", 4 * FEW
    with tf.io.TFRecordWriter(str(folder / "a.tfrecord")) as writer:
        for row in few[: FEW // 10]:
            features = {name: {"bytes_list": {"value": [str(value).encode()]}} for name, value in row.items()}
            record = tf.train.Example(features={"feature": features}).SerializeToString()
            for _ in range(40):
                writer.write(record)
    yield "TFRecord, each row 40 times", folder / "a.tfrecord", 4 * FEW
    columns = {name: column.to_numpy(False) for name, column in zip(table.column_names, table[: 4 * FEW].columns)}
    dataset = tf.data.Dataset.from_tensor_slices(columns).batch(8192).cache()
    drain(dataset)
    yield "tf.data.Dataset, cached", dataset, 4 * FEW
    lines = (
        " ".join([str(row.pop("click")), *(f"{f}:{token}:1" for f, token in enumerate(row.values()))]) for row in few
    )
    (folder / "a.ffm").write_text(("\n".join(lines) + "\n") * 4)
    yield "libffm", folder / "a.ffm", 4 * FEW


def formats(table, folder: Path):
    usual = tf.data.experimental.make_csv_dataset(
        str(folder / "a.csv"), BATCH, column_defaults=[""] * 40, label_name="click", num_epochs=1, shuffle=False
    )
    unit = 50 * BATCH / seconds(lambda: drain(usual.take(50)))
    yield "`make_csv_dataset`, with no lookup", unit, 1, ""
    drain(fk.dataset(table[:10], CRITEO.encoder))
    for name, source, rows in sources(table, folder):
        schema = fk.Schema.infer(source, "label") if name == "libffm" else CRITEO.schema
        start = time.perf_counter()
        fitted = fk.FieldEncoder.fit(schema, source)
        fitting, encoder = time.perf_counter() - start, fitted if name == "libffm" else CRITEO.encoder
        rate = rows / seconds(lambda source=source, encoder=encoder: drain(fk.dataset(source, encoder, BATCH)))
        yield name, rate, rate / unit, rows / fitting


def epochs(table, path: Path):
    """The first epoch includes the parse."""
    model, clock = fk.models.fmfm(CRITEO.encoder), StepClock()
    model.compile(fk.optimizers.LazyAdam(), "binary_crossentropy")
    held = fk.dataset(table, CRITEO.encoder, BATCH).cache()
    drain(held)

    def fit(data) -> None:
        model.fit(data, callbacks=[clock], shuffle=False, verbose=0)

    fit(fk.dataset(table[: 3 * BATCH + ROWS % BATCH], CRITEO.encoder, BATCH))
    memory, start = [seconds(lambda: fit(held))], time.perf_counter()
    data = fk.dataset(path, CRITEO.encoder, BATCH, shuffle=True)
    fit(data)
    first, later = time.perf_counter() - start, seconds(lambda: fit(data))
    memory = np.mean([*memory, seconds(lambda: fit(held))])
    for name, spent in {"Tensors in memory": memory, "CSV, first epoch": first, "CSV, later": later}.items():
        yield name, ROWS / spent, memory / spent


def run(arguments) -> None:
    table = CRITEO.table(ROWS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pyarrow.csv.write_csv(table, folder / "a.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
        print_table(
            "40 columns, rows a second",
            ["Source", "To encoded batches", "Ratio", "`FieldEncoder.fit`"],
            formats(table, folder),
        )
        print_table("FmFM through `fit`", ["From", "Rows/s", "Ratio"], epochs(table, folder / "a.csv"))
