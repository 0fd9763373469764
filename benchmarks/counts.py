"""What `memory=True` costs on a million rows, in training, in `predict` and through TensorFlow's C loader."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import fmfm_keras as fk
from benchmarks.tools import print_table, seconds, typical
from benchmarks.worlds import World
from tests.c_loader import Session
from tests.support import meta_graph

ROWS = 1_000_000


def served_ms(version: Path, table: pa.Table, rows: int) -> float:
    definition = meta_graph(version).signature_def["serving_default"]
    feeds = {
        tensor.name: table[name][:rows].cast(pa.string()).to_numpy(False) for name, tensor in definition.inputs.items()
    }
    session = Session(version)
    return 1000 * typical(session.prepare(feeds, definition.outputs["probability"].name), 1)


def costs(table: pa.Table, memory: bool) -> np.ndarray:
    start = time.perf_counter()
    model = fk.train(table, "click", memory=memory, verbose=False)
    training = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        version = fk.export(model, folder)
        megabytes = sum(path.stat().st_size for path in version.rglob("*")) / 1e6
        serving = [served_ms(version, table, rows) for rows in (1, 500)]
    return np.array(
        [training, len(model.history.history["loss"]), seconds(lambda: fk.predict(model, table)), *serving, megabytes]
    )


def run(arguments) -> None:
    table = World(ROWS, 10, 100_000).draw(ROWS, seed=7)
    fk.train(table[:5000], "click", memory=True, epochs=1, verbose=False)  # so that neither pays for loading
    plain, counting = (costs(table, memory) for memory in (False, True))
    names = ["`train`, s", "Its epochs", "`predict`, s", "1 row served, ms", "500 rows served, ms", "The export, MB"]
    print_table(
        "Count features", ["", "Plain", "`memory=True`", "Ratio"], zip(names, plain, counting, counting / plain)
    )
