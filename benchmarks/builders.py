"""Every builder, in training and scoring."""

import time

import keras

import fmfm_keras as fk
from benchmarks.limit import einsum_rate
from benchmarks.tools import CRITEO, Shape, fit_rate, print_table, scoring_rate

SHRUNK_DIMS = [2 + (7 * f) % 13 for f in range(39)]  # from 2 to 14, 8 in the mean
VARIANTS = {
    "fmfm, K=16": lambda encoder: fk.models.fmfm(encoder, 16),
    "fmfm, mean size 8": lambda encoder: fk.models.fmfm(encoder, SHRUNK_DIMS[: len(encoder.layout.fields)]),
    "fmfm, tanh": lambda encoder: fk.models.fmfm(encoder, activation="tanh"),
    "fmfm, order 3": lambda encoder: fk.models.fmfm(encoder, order=3),
}
SLOW = ("autoint", "attentive_ffm", "opnn", "fmfm, tanh", "poly2", "fibinet", "xdeep_fm")


def rows():
    unit, narrow = einsum_rate(), Shape(10, 100_000)
    for name, builder in (fk.models.BUILDERS | VARIANTS).items():
        cells = []
        for shape in (CRITEO, narrow):
            encoder, start = shape.encoder, time.perf_counter()
            model = builder(encoder)
            training, first = fit_rate(model, shape, steps=8 if name in SLOW else 40)
            cells += [training, scoring_rate(model, shape)] + (
                [training / unit, first - start] if shape is CRITEO else []
            )
            keras.backend.clear_session()
        yield name, *cells


def run(arguments) -> None:
    header = [
        "Builder",
        "`fit`",
        "Scoring",
        "`fit` over the einsum",
        "To first step, s",
        "`fit`, 10 fields",
        "Scoring, 10 fields",
    ]
    print_table("Rows a second at Criteo shape, and with 10 fields", header, rows())
