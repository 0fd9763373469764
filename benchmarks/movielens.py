"""The walk-through's recipe on MovieLens-100k, split by time, beside LightGBM."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fmfm_keras as fk
from benchmarks.tools import print_table

SCRIPT = Path(__file__).parent / "peer_scripts/run_trees.py"
SEEDS, HISTORY_LENGTH = range(3), 20
LIKED, RATING = fk.Label("liked"), fk.Label("rating", kind="number")


def read(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    return frame.rename(columns=lambda name: name.split(":")[0])


def tables(folder: Path) -> tuple[list[pd.DataFrame], pd.DataFrame, pd.DataFrame]:
    """The log's three parts, the users and the films. A history holds the films liked before that second."""
    log = read(folder / "ml-100k.inter").astype({"rating": float, "timestamp": int})
    log = log.sort_values("timestamp", kind="stable", ignore_index=True)
    log["liked"] = (log["rating"] >= 4).astype(int)
    log["past"] = ""
    for _, own in log.groupby("user_id"):
        liked = own[own["liked"] == 1]
        films, ends = liked["item_id"].tolist(), np.searchsorted(liked["timestamp"], own["timestamp"])
        log.loc[own.index, "past"] = ["|".join(films[max(end - HISTORY_LENGTH, 0) : end]) for end in ends]
    items = read(folder / "ml-100k.item")
    items["genres"] = list(items["class"].str.get_dummies(" ").to_numpy(np.float32))
    items = items[["item_id", "release_year", "genres"]]
    return [log[:80_000], log[80_000:90_000], log[90_000:]], read(folder / "ml-100k.user"), items


def ours(parts, users, items, without: list[str], model: str) -> list[float]:
    train, valid, test = (fk.join(fk.join(part, users, "user_id"), items, "item_id") for part in parts)
    history = [] if "past" in without else [fk.History("past", of="item_id")]
    options = {"overrides": [*history, fk.Categorical("release_year")], "ignore": ["timestamp", *without]}
    results = []
    for seed in SEEDS:
        trained = fk.train(train, [LIKED, RATING], valid=valid, model=model, seed=seed, verbose=False, **options)
        both = [fk.evaluate(trained, part) for part in (valid, test)]
        results.append([value for own in both for value in (own["liked"]["auc"], own["rating"]["rmse"])])
    return np.mean(results, axis=0).tolist()


def lightgbm(python: str, parts, users, items, label: str) -> float:
    """It gets the genres as 19 numbers, and the age as one."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(3)]
        for part, path in zip(parts, paths):
            frame = part[["user_id", "item_id", label]].merge(users, how="left").merge(items, how="left")
            genres = pd.DataFrame(np.stack(frame.pop("genres"))).add_prefix("genre")
            frame.astype({"age": float}).join(genres).to_parquet(path)
        return float(subprocess.check_output([python, SCRIPT, "lightgbm", "0", label, *paths], text=True).split()[-2])


def rows(arguments):
    data = tables(arguments.movielens)
    for name, without, model in [
        ("`mmoe`, with the history and the vector", [], "mmoe"),
        ("`ple`, with both", [], "ple"),
        ("`mmoe` without the history", ["past"], "mmoe"),
        ("`mmoe` without the vector", ["genres"], "mmoe"),
        ("`fmfm`, with both", [], "fmfm"),
    ]:
        yield name, *(f"{value:.4f}" for value in ours(*data, without, model))
    if arguments.trees:
        yield "LightGBM", "", "", *(f"{lightgbm(arguments.trees, *data, label):.4f}" for label in ("liked", "rating"))


def run(arguments) -> None:
    warnings.simplefilter("ignore", fk.UnknownValuesWarning)
    print_table("MovieLens-100k", ["Model", "Validation AUC", "RMSE", "Test AUC", "RMSE"], rows(arguments))
