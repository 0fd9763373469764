"""What each piece of TensorFlow-only code gains `fit`. A piece that gains under 20% everywhere should go."""

import keras
import numpy as np

import fmfm_keras as fk
from benchmarks.tools import BATCH, CRITEO, StepClock, fit_rate, print_table, with_a_list
from fmfm_keras.core import tensorflow_only

ROUNDS = 3


def list_rate() -> float:
    table = with_a_list(30 * BATCH)
    encoder = fk.FieldEncoder.fit(fk.Schema.infer(table, "click"), table)
    model, clock = fk.models.fmfm(encoder), StepClock()
    model.compile(fk.optimizers.LazyAdam(), "binary_crossentropy")
    model.fit(fk.dataset(table, encoder, BATCH), epochs=2, callbacks=[clock], shuffle=False, verbose=0)
    return BATCH / clock.step_seconds


RATES = {
    "`fmfm`": lambda: fit_rate(fk.models.fmfm(CRITEO.encoder), CRITEO, steps=30)[0],
    "`fm`": lambda: fit_rate(fk.models.fm(CRITEO.encoder), CRITEO, steps=30)[0],
    "Five fields and a list": list_rate,
}


def rows():
    every = set(tensorflow_only.SHORTCUTS)
    choices = [every, *(every - {name} for name in sorted(every)), set()]
    for name, rate in RATES.items():
        rates = np.zeros((ROUNDS, len(choices)))
        for turn, choice in np.ndindex(rates.shape):
            tensorflow_only.SHORTCUTS = choices[choice]
            rates[turn, choice] = rate()
            keras.backend.clear_session()
        with_all, *without = np.median(rates, axis=0)
        yield name, with_all, *(with_all / other for other in without)
    tensorflow_only.SHORTCUTS = every


def run(arguments) -> None:
    header = ["Model", "Rows/s", *(f"Gain of {name}" for name in sorted(tensorflow_only.SHORTCUTS)), "Of all"]
    print_table("`fit` with and without the TensorFlow-only code", header, rows())
