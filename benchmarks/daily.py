"""A warm start on each day's rows, against one run on all of those days. Both are measured on the rows that follow."""

import warnings

import fmfm_keras as fk
from benchmarks import movielens_1m
from benchmarks.tools import print_table
from benchmarks.worlds import World

LATER_ROWS = 50_000


def periods(table, rows: int, count: int):
    return [table[day * rows : (day + 1) * rows] for day in range(count)], table[count * rows :][:LATER_ROWS]


def logs(arguments):
    for rows, count in ((5_000, 10), (20_000, 5), (100_000, 4)):
        days = [fk.synthetic_log(rows, seed=7, day=day).table for day in range(count)]
        yield "`synthetic_log`", {"label": "click"}, days, fk.synthetic_log(LATER_ROWS, seed=7, day=count).table
    table = World(200_000, 12, 20_000, drift=0.2).draw(200_000 + LATER_ROWS, seed=7)
    yield "12 sparse fields", {"label": "click"}, *periods(table, 40_000, 5)
    if arguments.movielens_1m:
        log = movielens_1m.ratings(arguments.movielens_1m).sort_values("timestamp", kind="stable")
        for rows, count in ((15_000, 10), (150_000, 4)):
            yield "MovieLens-1M", {"schema": movielens_1m.WITH_IDS}, *periods(log, rows, count)


def rows(arguments):
    for name, meaning, days, later in logs(arguments):
        daily = fk.train(days[0], verbose=False, **meaning)
        for day in days[1:]:
            daily = fk.train(day, warm_start=daily, verbose=False)
        auc = fk.compare(daily, fk.train(days, verbose=False, **meaning), later)["auc"]
        yield name, len(days), len(days[0]), f"{auc['new']:.4f}", f"{auc['old']:.4f}", f"{auc['difference']:+.4f}"


def run(arguments) -> None:
    warnings.simplefilter("ignore", fk.UnknownValuesWarning)
    print_table("AUC", ["Log", "Days", "Rows a day", "Daily", "One run", "Difference"], rows(arguments))
