"""Each attention on a history that holds one item of the row's own family, which must be found from the clicks."""

import time

import fmfm_keras as fk
from benchmarks.tools import print_table
from tests import planted

ROWS = 150_000
LOGS = {"300 items in families of 3": (300, 3), "1,000 items in families of 20": (1000, 20)}


def rows():
    for attention in ("cosine", "din", "transformer", "mean"):
        cells = []
        for items, family in LOGS.values():
            (train, _), (test, truth) = (planted.one_related_item(ROWS, seed, items, family) for seed in (0, 1))
            start = time.perf_counter()
            model = fk.train(
                train, "click", overrides=[fk.History("past", of="item", attention=attention)], verbose=False
            )
            rate = 0.9 * ROWS * len(model.history.history["loss"]) / (time.perf_counter() - start)
            cells.append(f"{planted.share_of_best(test['click'], fk.predict(model, test), truth):.2f}")
        yield f'`"{attention}"`', *cells, rate


def run(arguments) -> None:
    print_table("The share of the true AUC above 0.5", ["Attention", *LOGS, "Rows/s"], rows())
