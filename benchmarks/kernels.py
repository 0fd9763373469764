"""What the compiled kernels gain in `fk.train` over plain ops, and what they cost at the start."""

import json
import os
import subprocess
import sys
import tempfile
from unittest import mock

import fmfm_keras as fk
from benchmarks.tools import BATCH, CRITEO, Shape, print_table, train_rate, with_a_list

FIRST_STEP = """
import json, sys, time
import fmfm_keras as fk
from benchmarks.kernels import on_plain_ops
from benchmarks.tools import StepClock

rows, clock = fk.synthetic_log(20_000).table, StepClock()
if sys.argv[2] == "plain":
    on_plain_ops().start()
start = time.perf_counter()
fk.train(rows, "click", model=sys.argv[1], epochs=1, callbacks=[clock], verbose=False)
print(json.dumps(clock.ends[0] - start))
"""


def on_plain_ops():
    return mock.patch("fmfm_keras.training.steps.choosing._tables_to_train_in_kernels", return_value=[])


def cases():
    """Each with its rows, and a function that gives the options of a run."""
    rows, ten = CRITEO.table(60 * BATCH), Shape(10, 100_000)
    narrow, wide = Shape(8, 20_000_000), Shape(120, 300_000)
    for name in ("lr", "fm", "fmfm", "deep_fm"):
        yield f"`{name}`", rows, lambda name=name: {"model": fk.models.BUILDERS[name](CRITEO.encoder)}
    yield "`fmfm`, K=16", rows, lambda: {"model": fk.models.fmfm(CRITEO.encoder, 16)}
    yield "`fmfm`, 10 fields", ten.table(150 * BATCH), lambda: {"schema": ten.schema}
    yield "`fmfm`, five fields and a list", with_a_list(100 * BATCH), lambda: {"label": "click"}
    hashed = [fk.Categorical(name, hash_buckets=size) for name, size in zip(narrow.names, narrow.sizes)]
    yield "`fmfm`, 8 fields, 20M features", narrow.table(500 * BATCH), lambda: {"schema": fk.Schema(hashed, "click")}
    yield "`fm`, 120 fields", wide.table(40 * BATCH), lambda: {"schema": wide.schema, "model": "fm"}


def gains():
    for name, rows, options in cases():
        ours = train_rate(rows, **options())
        with on_plain_ops():
            plain = train_rate(rows, **options())
        yield name, ours, plain, ours / plain


def first_steps():
    for name in ("fmfm", "deep_fm"):
        with tempfile.TemporaryDirectory() as cache:
            times = [first_step(name, path, cache) for path in ("kernels", "kernels", "plain")]
        yield f"`{name}`", *times


def first_step(name: str, path: str, cache: str) -> float:
    command, environment = [sys.executable, "-c", FIRST_STEP, name, path], os.environ | {"NUMBA_CACHE_DIR": cache}
    return json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))


def run(arguments) -> None:
    print_table("Rows a second through `fk.train`", ["Model", "Kernels", "Plain ops", "Ratio"], gains())
    header = ["Model", "The first run ever", "Later runs", "Plain ops"]
    print_table("Seconds from the call to the end of the first step, in a new process", header, first_steps())
