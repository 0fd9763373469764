"""Runs in DeepCTR's environment: prints rows a second in training and in scoring.

python run_deepctr.py MODEL ids.npz
"""

import os
import sys
import time

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import requests

requests.get = None  # so that DeepCTR's import does not ask the network for its latest version

import tensorflow as tf  # noqa: E402
from deepctr import models  # noqa: E402
from deepctr.feature_column import SparseFeat  # noqa: E402

BATCH = 2048
name, stored = sys.argv[1], np.load(sys.argv[2])
columns = [SparseFeat(f"c{f}", int(size), 16) for f, size in enumerate(stored["sizes"])]
x = {column.name: stored["ids"][:BATCH, f] for f, column in enumerate(columns)}
# Without L2 on its tables, which would pass over them once more in each step.
model = {
    "fmfm": lambda: models.DeepFEFM(
        columns, columns, dnn_hidden_units=(), l2_reg_linear=0, l2_reg_embedding_feat=0, l2_reg_embedding_field=0
    ),
    "fwfm": lambda: models.FwFM(
        columns, columns, dnn_hidden_units=(), l2_reg_linear=0, l2_reg_embedding=0, l2_reg_field_strength=0
    ),
    "deep_fm": lambda: models.DeepFM(
        columns, columns, dnn_hidden_units=(256, 128), l2_reg_linear=0, l2_reg_embedding=0
    ),
    "xdeep_fm": lambda: models.xDeepFM(
        columns,
        columns,
        dnn_hidden_units=(256, 128),
        cin_layer_size=(16, 16),
        cin_split_half=False,
        cin_activation="linear",
        l2_reg_linear=0,
        l2_reg_embedding=0,
    ),
    "fibinet": lambda: models.FiBiNET(
        columns, columns, bilinear_type="each", dnn_hidden_units=(256, 128), l2_reg_linear=0, l2_reg_embedding=0
    ),
}[name]()
model.compile("adam", "binary_crossentropy")
tf.get_logger().setLevel("ERROR")


def rate(call) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return BATCH / np.median(times[2:])


print(rate(lambda: model.train_on_batch(x, stored["labels"][:BATCH])), rate(lambda: model.predict_on_batch(x)))
