"""Vectors, histories and several labels through each call; DeepCTR's DIN; joins; and `recommend`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import fmfm_keras as fk
from benchmarks.tools import BATCH, Shape, print_table, seconds, train_rate, typical
from tests.c_loader import Session
from tests.support import meta_graph

SHAPE, ROWS, LENGTH, SIZE, CANDIDATES = Shape(10, 100_000), 100_000, 50, 128, 500
ITEM, CONTEXT = SHAPE.names[-1], [*SHAPE.names[:7], "past"]
HISTORY, VECTOR = fk.History("past", of=ITEM), fk.Vector("vector", SIZE)
LABELS = ["click", fk.Label("bought", given="click"), fk.Label("seconds", kind="number")]
SCRIPT = Path(__file__).parent / "peer_scripts/run_din.py"


def log() -> pa.Table:
    table, random = SHAPE.table(ROWS), np.random.default_rng(1)
    items = table[ITEM].combine_chunks().take(random.integers(ROWS, size=ROWS * LENGTH))
    more = {
        "past": pc.binary_join(pa.ListArray.from_arrays(np.arange(ROWS + 1) * LENGTH, items), "|"),
        "vector": pa.FixedSizeListArray.from_arrays(random.normal(size=ROWS * SIZE).astype(np.float32), SIZE),
        "bought": random.random(ROWS) < 0.2,
        "seconds": random.gamma(2, 9, ROWS),
    }
    return pa.table(dict(zip(table.column_names, table.columns)) | more)


def served_milliseconds(folder: Path, table: pa.Table, signature: str) -> float:
    definition, feeds = meta_graph(folder).signature_def[signature], {}
    for name, tensor in definition.inputs.items():
        values = np.array(table[name][:CANDIDATES].to_pylist(), np.float32 if name == "vector" else object)
        feeds[tensor.name] = values if signature != "rank" else values[:1] if name in CONTEXT else values[None]
    return 1000 * typical(
        Session(folder).prepare(feeds, min(output.name for output in definition.outputs.values())), 0.5
    )


def calls(table: pa.Table, folder: Path):
    for name, fields, label, builder in [
        ("10 fields", [], "click", "fmfm"),
        (f"with a vector of {SIZE}", [VECTOR], "click", "fmfm"),
        (f"with a history of {LENGTH}", [HISTORY], "click", "fmfm"),
        ("a number", [], LABELS[2], "fmfm"),
        ("three labels", [], LABELS, "fmfm"),
        ("all of those, `mmoe`", [VECTOR, HISTORY], LABELS, "mmoe"),
    ]:
        schema = fk.Schema([*SHAPE.schema.fields, *fields], label)
        rate = train_rate(table, schema=schema, model=builder)
        model = fk.models.BUILDERS[builder](fk.FieldEncoder.fit(schema, table))
        scoring = ROWS / typical(lambda model=model: fk.predict(model, table), 0)
        version = fk.export(
            model, folder / "served", context=[name for name in CONTEXT if name in schema.input_columns]
        )
        yield name, rate, scoring, *(served_milliseconds(version, table, each) for each in ("serving_default", "rank"))


def against_din(python: str, table: pa.Table, folder: Path):
    ids = SHAPE.ids(BATCH)
    past = 1 + np.random.default_rng(0).choice(ids[:, -1], (BATCH, LENGTH))  # 0 is its padding
    np.savez(folder / "ids.npz", sizes=np.add(SHAPE.sizes, 1), ids=ids, past=past, labels=np.arange(BATCH) % 4 == 0)
    theirs = float(subprocess.check_output([python, SCRIPT, folder / "ids.npz"], stderr=subprocess.DEVNULL).split()[-2])
    for builder in ("wide_and_deep", "fmfm"):
        ours = train_rate(
            table, embedding_dim=16, schema=fk.Schema([*SHAPE.schema.fields, HISTORY], "click"), model=builder
        )
        yield f"`{builder}`", ours, theirs, ours / theirs


def joins(folder: Path):
    """A log of 10 fields, and a table with 8 more for each item."""
    table = SHAPE.table(1_000_000)
    keys = table[ITEM].unique()
    side = Shape(8, 20_000).table(len(keys)).drop(["click"]).rename_columns([f"side{n}" for n in range(8)])
    joined = table
    for name, column in zip(side.column_names, side.take(pc.index_in(table[ITEM], keys)).columns):
        joined = joined.append_column(name, column)
    encoder = fk.FieldEncoder.fit(fk.Schema(list(map(fk.Categorical, joined.column_names[1:])), "click"), joined)
    for ending, write in {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}.items():
        paths = [folder / f"{name}.{ending}" for name in ("log", "items", "joined")]
        for rows, path in zip((table, side.append_column(ITEM, keys), joined), paths):
            write(rows, path)
        sources = [fk.join(paths[0], paths[1], ITEM), paths[2]]
        times = [[seconds(lambda source=source: fk.dataset(source, encoder)) for source in sources] for _ in range(3)]
        with_join, without = np.median(times, axis=0)
        yield ending, with_join, without, with_join / without


def recommendations(table: pa.Table):
    items = table.select(SHAPE.names[7:])[:10_000]
    for name, fields, builder, count in [
        ("`fmfm`", [], "fmfm", 10_000),
        (f"`fmfm`, with a history of {LENGTH}", [HISTORY], "fmfm", 500),
        ("`deep_fm`", [], "deep_fm", 200),
    ]:
        model = fk.models.BUILDERS[builder](
            fk.FieldEncoder.fit(fk.Schema([*SHAPE.schema.fields, *fields], "click"), table)
        )
        rate = (
            count
            * len(items)
            / seconds(lambda model=model, count=count: fk.recommend(model, table.select(CONTEXT)[:count], items))
        )
        yield name, count, rate, rate * typical(lambda model=model: fk.predict(model, table), 0) / ROWS


def run(arguments) -> None:
    table = log()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header = ["Model", "`train`, rows/s", "`predict`, rows/s", f"{CANDIDATES} rows served, ms", "`rank`, ms"]
        print_table("Through each call", header, calls(table, folder))
        if arguments.deepctr:
            header = ["Builder", "Ours", "DeepCTR's DIN", "Ratio"]
            print_table(f"Training with a history of {LENGTH}", header, against_din(arguments.deepctr, table, folder))
        print_table("Seconds to encoded rows", ["Format", "`fk.join`", "The joined file", "Ratio"], joins(folder))
    print_table(
        "The top 10 of 10,000", ["Model", "Contexts", "Pairs a second", "Over `predict`"], recommendations(table)
    )
