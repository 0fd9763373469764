"""The CPU time of two local workers against that of one process, and the bytes that a step exchanges."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pyarrow.csv

import fmfm_keras as fk
from benchmarks.tools import Shape, print_table
from fmfm_keras.runtime import tf
from fmfm_keras.workers import WorkerGroup

SHAPE, FILES, ROWS_A_FILE = Shape(39, 200_000), 4, 100_000


def work(folder: str, builder: str) -> None:
    """Prints the CPU seconds before the first step and in the second epoch, and the bytes it hands over in a step."""
    strategy = tf.distribute.MultiWorkerMirroredStrategy() if "TF_CONFIG" in os.environ else None
    marks, sent, exchange = [time.process_time()], [], WorkerGroup._collective

    def counted(workers, operation, tensor, **options):
        if not tf.executing_eagerly():  # the step, as it is traced
            sent.append(tensor.shape.num_elements() * tensor.dtype.size)
        return exchange(workers, operation, tensor, **options)

    WorkerGroup._collective = counted

    def note(*_) -> None:
        marks.append(time.process_time())

    clock = keras.callbacks.LambdaCallback(on_train_begin=note, on_epoch_end=note)
    options = {"model": builder, "memory": False, "epochs": 2, "callbacks": [clock], "verbose": False}
    fk.train(folder, "click", strategy=strategy, **options)
    print(marks[1] - marks[0], marks[3] - marks[2], sum(sent))


def measured(folder: Path, builder: str, workers: int) -> np.ndarray:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (one, two)]}
    configs = [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})} for i in (0, 1)]
    command = [sys.executable, "-m", "benchmarks.workers", folder, builder]
    started = [
        subprocess.Popen(command, env=os.environ | own, stdout=subprocess.PIPE)
        for own in (configs if workers == 2 else [{}])
    ]
    return np.max([np.array(process.communicate()[0].split(), float) for process in started], axis=0)


def rows(folder: Path):
    for number in range(FILES):
        pyarrow.csv.write_csv(SHAPE.table(ROWS_A_FILE, number), folder / f"{number}.csv")
    for builder in ("fmfm", "dcn"):
        alone, each = (measured(folder, builder, workers) for workers in (1, 2))
        yield f"`{builder}`", alone[0], each[0] / alone[0], alone[1], each[1] / alone[1], each[2] / 1e6


def run(arguments) -> None:
    header = ["Builder", "Alone, to the first step", "Each of two", "Alone, an epoch", "Each of two", "MB a step"]
    with tempfile.TemporaryDirectory() as folder:
        print_table("CPU seconds, and a worker's share of those", header, rows(Path(folder)))


if __name__ == "__main__":
    work(*sys.argv[1:])
