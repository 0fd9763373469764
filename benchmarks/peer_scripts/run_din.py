"""Runs in DeepCTR's environment: prints the rows a second of its DIN, in training and in scoring.

python run_din.py ids.npz
"""

import os
import sys
import time

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import requests

requests.get = None  # so that DeepCTR's import does not ask the network for its latest version

from deepctr.feature_column import SparseFeat, VarLenSparseFeat  # noqa: E402
from deepctr.models import DIN  # noqa: E402

stored = np.load(sys.argv[1])
sizes, ids, past = stored["sizes"].tolist(), stored["ids"], stored["past"]
columns = [SparseFeat(f"c{f}", size, 16) for f, size in enumerate(sizes)]
item = columns[-1]
history = SparseFeat(f"hist_{item.name}", sizes[-1], 16, embedding_name=item.name)
x = {column.name: ids[:, f] for f, column in enumerate(columns)}
x |= {history.name: past, "length": np.full(len(past), past.shape[1])}
columns.append(VarLenSparseFeat(history, past.shape[1], length_name="length"))
model = DIN(columns, [item.name], dnn_hidden_units=(256, 128), att_activation="sigmoid", l2_reg_embedding=0)
model.compile("adam", "binary_crossentropy")


def rate(call) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return len(past) / np.median(times[2:])


print(rate(lambda: model.train_on_batch(x, stored["labels"])), rate(lambda: model.predict_on_batch(x)))
