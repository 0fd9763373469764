"""DeepCTR and xLearn, each in its own environment, on the same cores, rows and sizes."""

import json
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import fmfm_keras as fk
from benchmarks.builders import SHRUNK_DIMS
from benchmarks.tools import CRITEO, fit_rate, print_table, scoring_rate, seconds, train_rate

SCRIPTS = Path(__file__).parent / "peer_scripts"
DEEPCTR_MODELS = ["deep_fm", "xdeep_fm", "fibinet", "fmfm", "fwfm"]  # it takes minutes to trace each of the last two
ROWS, ROUNDS, TARGET_AUC = 300_000, 3, 0.975
SMALLER_DIMS = [2 + (3 * f) % 7 for f in range(39)]  # from 2 to 8, 5 in the mean


def against_deepctr(python: str, folder: Path):
    np.savez(folder / "ids.npz", sizes=CRITEO.sizes, ids=CRITEO.ids(4096), labels=np.arange(4096) % 4 == 0)
    for name in DEEPCTR_MODELS:
        command = [python, SCRIPTS / "run_deepctr.py", name, folder / "ids.npz"]
        theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:]
        model = fk.models.BUILDERS[name](CRITEO.encoder, 16)
        for task, ours, rate in zip(
            ("training", "scoring"), (fit_rate(model, CRITEO)[0], scoring_rate(model, CRITEO)), theirs
        ):
            yield f"`{name}`, {task}", ours, "DeepCTR", float(rate), ours / float(rate)


def write_libffm(path: Path, labels, ids: np.ndarray) -> None:
    """`ids` are distinct across the fields."""
    cells = [
        pc.binary_join_element_wise(str(f), pa.array(part).cast(pa.string()), "1", ":") for f, part in enumerate(ids.T)
    ]
    lines = pc.binary_join_element_wise(pa.array(labels).cast(pa.string()), *cells, " ")
    pyarrow.csv.write_csv(
        pa.table([lines], ["line"]), path, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    )


def xlearn(python: str, parameters: dict, *paths: Path) -> tuple[np.ndarray, float]:
    """A row of figures for each epoch, ending in its seconds, and the seconds that it took to read."""
    for cached in paths[0].parent.glob("*.bin"):  # its parse of an earlier run
        cached.unlink()
    command = [python, SCRIPTS / "run_xlearn.py", json.dumps(parameters), *paths]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=paths[0].parent).stdout
    printed = re.sub(r"\x1b\[[\d;]*m", "", printed)
    epochs = [line.split() for line in re.findall(r"%\s*\](.*)", printed)]
    return np.array(epochs, float), float(re.search(r"reading problem: ([\d.]+)", printed)[1])


def against_xlearn(python: str, folder: Path):
    offsets = np.cumsum(CRITEO.sizes) - CRITEO.sizes
    write_libffm(folder / "a.ffm", (np.arange(ROWS) % 4 == 0).astype(int), CRITEO.ids(ROWS) + offsets)
    table, encoder = CRITEO.table(ROWS), CRITEO.encoder
    ffm, fm = ("xLearn's FFM, k=4", {"k": 4}), ("xLearn's FM, K=16", {"k": 16, "model": "fm"})
    contests = {
        "`fmfm`, the defaults": (lambda: fk.models.fmfm(encoder), *ffm),
        "`fmfm`, mean size 5": (lambda: fk.models.fmfm(encoder, SMALLER_DIMS), *ffm),
        "`fmfm`, mean size 8": (lambda: fk.models.fmfm(encoder, SHRUNK_DIMS), *ffm),
        "`ffm`, k=4": (lambda: fk.models.ffm(encoder, 4), *ffm),
        "`fm`, K=16": (lambda: fk.models.fm(encoder), *fm),
    }
    for name, (build, peer, parameters) in contests.items():
        rates = []
        for _ in range(ROUNDS):  # in turns, since the machine's speed drifts
            epochs, _ = xlearn(python, parameters | {"epoch": 3, "nthread": 1}, folder / "a.ffm")
            rates.append((train_rate(table, model=build()), 2 * ROWS / np.median(epochs[:, -1])))
        ours, theirs = sorted(rates, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]
        yield f"{name}, training", ours, peer, theirs, ours / theirs
    for count in (1, 10):
        epochs, reading = xlearn(python, {"k": 4, "epoch": count, "nthread": 1}, folder / "a.ffm")
        options = {"model": "ffm", "epochs": count, "patience": count, "verbose": False}
        ours = count * ROWS / seconds(partial(fk.train, folder / "a.ffm", "label", **options))
        theirs = count * ROWS / (reading + epochs[:, -1].sum() / 2)
        yield f"`ffm`, the whole call on xLearn's file, epochs={count}", ours, ffm[0], theirs, ours / theirs


def convert_for_xlearn(source: Path, folder: Path) -> None:
    """train.csv and valid.csv, whose columns are categories and a "label", as libffm files."""
    tables = [pyarrow.csv.read_csv(source / f"{name}.csv") for name in ("train", "valid")]
    both = pa.concat_tables(tables).combine_chunks().to_batches()[0]
    codes = [column.dictionary_encode() for column in both.drop_columns("label").columns]
    sizes = [len(column.dictionary) for column in codes]
    ids, cut = np.stack([column.indices for column in codes], 1) + (np.cumsum(sizes) - sizes), len(tables[0])
    write_libffm(folder / "train.ffm", both["label"][:cut], ids[:cut])
    write_libffm(folder / "valid.ffm", both["label"][cut:], ids[cut:])


def race(python: str, frappe: Path, folder: Path):
    """From the raw files, without the imports. xLearn gets the best of four settings."""
    converting, times = seconds(lambda: convert_for_xlearn(frappe, folder)), []
    for k, rate in ((4, 0.2), (4, 1.0), (16, 0.2), (16, 1.0)):
        parameters = {"k": k, "lr": rate, "lambda": 2e-6, "epoch": 25, "metric": "auc"}
        epochs, reading = xlearn(python, parameters, folder / "train.ffm", folder / "valid.ffm")
        times += [converting + reading + spent for spent in np.cumsum(epochs[:, -1])[epochs[:, -2] >= TARGET_AUC]]
    reached, start = [], time.perf_counter()

    def watch(epoch, logs) -> None:
        if logs["val_auc"] >= TARGET_AUC:
            reached.append(time.perf_counter() - start)
            callback.model.stop_training = True

    callback = keras.callbacks.LambdaCallback(on_epoch_end=watch)
    fk.train(frappe / "train.csv", "label", valid=frappe / "valid.csv", callbacks=[callback], verbose=False)
    theirs = min(times, default=np.nan)
    yield f"Frappe to AUC {TARGET_AUC}, seconds", reached[0], "xLearn's FFM", theirs, reached[0] / theirs


def rows(arguments, folder: Path):
    if arguments.xlearn and arguments.data:  # first, so that nothing of ours is warm
        yield from race(arguments.xlearn, arguments.data / "frappe", folder)
    if arguments.xlearn:
        yield from against_xlearn(arguments.xlearn, folder)
    if arguments.deepctr:
        yield from against_deepctr(arguments.deepctr, folder)


def run(arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            "Rows a second at Criteo shape", ["What", "Ours", "Peer", "Theirs", "Ratio"], rows(arguments, Path(folder))
        )
