"""Test AUC on MovieLens-1M, by the protocol of AutoInt (Song et al. 2019)."""

import csv
import random
import time
from pathlib import Path

import pandas as pd

import fmfm_keras as fk
from benchmarks.tools import print_table

USERS = [fk.Categorical(name) for name in ("gender", "age", "occupation", "zip_code")]
WITH_IDS = fk.Schema([fk.Categorical("user_id"), fk.Categorical("item_id"), *USERS], "liked")
WITHOUT_IDS = fk.Schema(
    [*USERS, fk.MultiValued("genre", separator=" "), fk.Categorical("release"), fk.Numeric("timestamp")], "liked"
)


def ratings(folder: Path) -> pd.DataFrame:
    """Without the ratings of 3, and with the users' and the films' columns."""

    def read(ending: str) -> pd.DataFrame:
        options = {"dtype": str, "keep_default_na": False, "quoting": csv.QUOTE_NONE, "encoding": "latin-1"}
        frame = pd.read_csv(folder / f"ml-1m.{ending}", sep="\t", **options)
        return frame.rename(columns=lambda name: name.split(":")[0])

    log = read("inter").query("rating != '3'").merge(read("user"), how="left").merge(read("item"), how="left")
    year = pd.to_numeric(log["release_year"], errors="coerce")
    release = year.where(year >= 1970, year // 10 * 10)
    return log.assign(liked=log["rating"] > "3", timestamp=log["timestamp"].astype(int), release=release)


def rows(folder: Path):
    log = ratings(folder)
    order = list(range(len(log)))
    random.Random(2019).shuffle(order)
    first, second = int(0.8 * len(log)), int(0.9 * len(log))
    train, valid, test = (log.iloc[part] for part in (order[:first], order[first:second], order[second:]))
    for fields, schema, model, memory in [
        ("with the ids", WITH_IDS, "fmfm", False),
        ("with the ids", WITH_IDS, "fmfm", True),
        ("without", WITHOUT_IDS, "fmfm", False),
        ("without", WITHOUT_IDS, "dcn", False),
    ]:
        start = time.process_time()
        trained = fk.train(train, schema=schema, valid=valid, model=model, memory=memory, verbose=False)
        seconds = time.process_time() - start
        yield fields, f"`{model}`" + ", `memory=True`" * memory, f"{fk.evaluate(trained, test)['auc']:.4f}", seconds


def run(arguments) -> None:
    print_table("MovieLens-1M", ["Fields", "Model", "Test AUC", "CPU seconds"], rows(arguments.movielens_1m))
