"""The top 10 on MovieLens-1M by time, from the likes alone, and what ten million events cost."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import fmfm_keras as fk
from benchmarks.memory import measured
from benchmarks.tools import print_table
from fmfm_keras import sources

HISTORY, NEGATIVES = 50, 4


def likes(folder: Path) -> fk.Events:
    ratings = fk.Files(folder / "ml-1m.inter", format="csv", delimiter="\t", quoted=False, encoding="latin-1")
    columns = {"user": "user_id:token", "item": "item_id:token", "time": "timestamp:float"}
    return fk.Events(ratings, **columns, where={"rating:float": [4, 5]})


def top_10(past: fk.Events, future: fk.Events, attention: str) -> dict:
    history = fk.History("history", of=past.item, attention=attention)
    model = fk.train(past.examples(HISTORY, NEGATIVES), "label", overrides=[history], verbose=False)
    return future.evaluate(fk.recommend(model, past.contexts(HISTORY), past.items(), exclude=past))


def accuracy(folder: Path):
    past, future = likes(folder).split(share=0.9)
    for attention in ("cosine", "mean"):
        start = time.perf_counter()
        found = top_10(past, future, attention)
        yield f'`attention="{attention}"`', *figures(found), time.perf_counter() - start
    yield f"Popularity, for the same {found['users']:,} users", *figures(found["popularity"]), ""


def figures(found: dict) -> list[str]:
    return [f"{found[name]:.3f}" for name in ("ndcg@10", "recall@10", "coverage")]


def costs(count: int, folder: Path):
    with pyarrow.parquet.ParquetWriter(folder / "log.parquet", pa.schema(dict.fromkeys("uit", pa.int64()))) as writer:
        for start in range(0, count, 500_000):
            users, items = np.random.default_rng(start).random((2, 500_000))
            columns = [(users * count / 50).astype(int), (100_000**items).astype(int), start + np.arange(500_000)]
            writer.write(pa.table(columns, list("uit")))
    made = []
    reading = measured(lambda: made.append(fk.Events(folder / "log.parquet", user="u", item="i", time="t")))
    rows = made[0].examples(HISTORY, NEGATIVES)
    making = measured(lambda: sum(map(len, sources.read(rows, sources.Request((), others=True)))))
    return count, reading[0], making[0], max(reading[1], making[1])


def run(arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        header = ["Events", "Reading, s", "All examples, s", "Peak MB"]
        print_table("Events", header, (costs(count, Path(folder)) for count in (1_000_000, 10_000_000)))
    if arguments.movielens_1m:
        header = ["Model", "NDCG@10", "Recall@10", "Coverage", "Seconds"]
        print_table("MovieLens-1M", header, accuracy(arguments.movielens_1m))
