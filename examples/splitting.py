"""The FmFM paper's random 80/10/10 split, for the examples that take a whole data set."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import fmfm_keras as fk


@contextmanager
def split(source, schema: fk.Schema, seed: int = 0) -> Iterator[list[Path]]:
    """Stream `source` into temporary Parquet files for training, validation and testing."""
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.parquet") for name in ("train", "valid", "test")]
        with ExitStack() as stack:
            writers = []
            for batch in schema.read(source):
                writers = writers or [stack.enter_context(pq.ParquetWriter(p, batch.table.schema)) for p in paths]
                parts = random.choice(3, len(batch), p=[0.8, 0.1, 0.1])
                for part, writer in enumerate(writers):
                    writer.write_batch(batch.table.filter(parts == part))
        yield paths
