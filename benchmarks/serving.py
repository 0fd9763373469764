"""Each form of the export at Criteo shape, from raw strings through TensorFlow's C loader."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import fmfm_keras as fk
from benchmarks.builders import SHRUNK_DIMS
from benchmarks.tools import CRITEO, print_table, seconds, typical
from tests.c_loader import Session
from tests.support import meta_graph

SIZES = (1, 32, 500, 4096)
CONTEXT = CRITEO.names[:31]


def request(folder: Path, session: Session, signature: str, rows: int):
    definition, table = meta_graph(folder).signature_def[signature], CRITEO.table(rows)
    columns = {name: table[name].to_numpy(False) for name in CRITEO.names}
    if signature == "rank":
        columns = {name: values[:1] if name in CONTEXT else values[None] for name, values in columns.items()}
    else:
        columns |= {name: columns[name][:1].repeat(rows) for name in CONTEXT}
    feeds = {tensor.name: columns[name] for name, tensor in definition.inputs.items()}
    return session.prepare(feeds, definition.outputs["probability"].name)


def idle_export(folder: Path) -> Path:
    """The same inputs, and no work."""
    specs = [tf.TensorSpec([None], tf.string, name) for name in CRITEO.names]
    idle = tf.function(lambda *columns: {"probability": tf.zeros(tf.shape(columns[0]))}, autograph=False)
    tf.saved_model.save(tf.Module(), str(folder / "idle"), idle.get_concrete_function(*specs))
    return folder / "idle"


def pruned(model):
    pruning = fk.callbacks.Prune()
    pruning.set_model(model)
    pruning.on_train_begin()
    pruning.on_train_end()
    return model


def forms(folder: Path):
    yield "nothing", idle_export(folder), "serving_default"
    encoder = CRITEO.encoder
    model, small = fk.models.fmfm(encoder), fk.models.fmfm(encoder, SHRUNK_DIMS)
    plain = fk.export(model, folder, context=CONTEXT)
    yield "plain", plain, "serving_default"
    yield "`rank`", plain, "rank"
    for name, each, options in [
        ("K=16", fk.models.fmfm(encoder, 16), {}),
        ("float16", model, {"quantize": "float16"}),
        ("int8", model, {"quantize": "int8"}),
        ("cache", model, {"cache": True}),
        ("shrunk", small, {}),
        ("shrunk, cache", small, {"cache": True}),
        ('shrunk, `cache="flops"`', small, {"cache": "flops"}),
        ("90% of pairs pruned", pruned(fk.models.fmfm(encoder)), {}),
        ("`deep_light`, unpruned", fk.models.deep_light(encoder), {}),
        ("`deep_light`", pruned(fk.models.deep_light(encoder)), {}),
    ]:
        version = fk.export(each, folder, **options)
        yield name, version, "serving_default"
        shutil.rmtree(version)


def rows(folder: Path):
    for name, version, signature in forms(folder):
        session, cells = Session(version), []
        for size in SIZES:
            run, times = request(version, session, signature, size), []
            run(), run()
            end = time.perf_counter() + 1
            while time.perf_counter() < end:
                times.append(1000 * seconds(run))
            cells.append(f"{np.median(times):.3g} / {np.percentile(times, 99):.3g} / {size / np.mean(times):,.0f}")
        yield name, sum(path.stat().st_size for path in version.rglob("*")) / 1e6, *cells


def from_python(folder: Path):
    """500 candidates, through `tf.saved_model.load`."""
    table = CRITEO.table(500)
    columns = {name: tf.constant(table[name].to_pylist()) for name in CRITEO.names}
    ranking = {name: values[:1] if name in CONTEXT else values[None] for name, values in columns.items()}
    for name, size in (("The defaults", None), ("K=16", 16)):
        served = tf.saved_model.load(fk.export(fk.models.fmfm(CRITEO.encoder, size), folder, context=CONTEXT))
        by_rows = typical(partial(served.signatures["serving_default"], **columns))
        ranked = typical(partial(served.signatures["rank"], **ranking))
        yield name, 1000 * by_rows, 1000 * ranked, by_rows / ranked


def run(arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        header = ["Form", "MB", *(f"{size:,} row{'s' * (size > 1)}" for size in SIZES)]
        print_table("p50 ms / p99 ms / thousand rows a second", header, rows(Path(folder)))
        print_table("From Python, ms", ["Sizes", "500 rows", "`rank`", "Ratio"], from_python(Path(folder)))
