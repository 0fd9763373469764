"""Writes the files of a release, which every later release must open: `python -m tests.stored.write FOLDER`.

Run it once, on the release itself. A release's files are never written again.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import fmfm_keras as fk
from fmfm_keras.models.blending import blend
from tests import shop
from tests.support import EVERY_KIND, every_kind, randomized

DEEP = {"embedding_dim": 2, "hidden_units": (4, 3)}
MODELS = {
    "lr": {},
    "poly2": {"hash_size": 99},
    **{name: {"embedding_dim": 2} for name in ("fm", "ffm", "fwfm", "fvfm")},
    "fmfm": {"embedding_dim": 4},
    "fmfm-tanh-order3": {"embedding_dim": 2, "activation": "tanh", "order": 3},
    "attentive_ffm": {"embedding_dim": 2, "key_dim": 2, "slots": 2},
    "wide_and_deep": DEEP | {"crosses": [("user", "tags")], "hash_size": 99},
    **dict.fromkeys(("deep_fm", "deep_light", "opnn", "dcn"), DEEP),
    "autoint": {"embedding_dim": 2, "heads": 2, "head_dim": 2},
    "mmoe": {"embedding_dim": 2, "experts": 2, "expert_units": 3, "hidden_units": (3,)},
}

# Text whose reading a later release may improve on. A stored model must go on reading it as it did.
SPELLINGS = {
    "click": [0, 1, 1, 0] * 5,
    "city": ["Z\u00fcrich", "Zu\u0308rich", "Gene\u0300ve", "Bern"] * 5,
    "hashed": ["Z\u00fcrich", "Zu\u0308rich", "Gene\u0300ve", "Bern"] * 5,
    "tags": ['["a","b"]', '["b"]', '["b","a"]', "[]"] * 5,
}

# The arguments of the unfinished runs, whose paths are relative to the release's folder.
RUNS = {
    "held_out": {"source": "log", "label": "click", "embedding_dim": 2},
    "with_valid": {"source": "log/part-1.csv", "label": "click", "valid": "log/part-2.csv", "model": "lr"},
    "warm": {"source": "today.csv", "warm_start": "fm.keras"},
    "by_time": {"source": "today.csv", "label": "click", "ignore": ["tag_weights"], "embedding_dim": 2},
    "ffm": {"source": "log", "label": "click", "model": "ffm", "negative_rate": 0.8},
    "memory": {"source": "habits.csv", "label": "click", "embedding_dim": 2},
    "warm_memory": {"source": "habits.csv", "warm_start": "memory.keras", "valid": "more_habits.csv"},
    "labels": {"source": "shop.parquet", "label": ["click", "bought"], "ignore": ["seconds"], "embedding_dim": 2},
    "auto": {"source": "log", "label": "click", "model": "auto"},
}
RUN_OPTIONS = {"epochs": 4, "verbose": False}


class Stopped(Exception):
    pass


class StopInThirdEpoch(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == (2, 1):
            raise Stopped


def located(options, folder):
    """The arguments of a run, with its paths below `folder`."""
    return options | {name: folder / options[name] for name in ("source", "valid", "warm_start") if name in options}


def habits(rows, seed):
    """Each pair of a user and an item has a click rate of its own, so their counts are worth keeping."""
    rates, random = np.random.default_rng(77).beta(0.3, 0.3, (30, 20)), np.random.default_rng(seed)
    user, item = random.integers(30, size=rows), random.integers(20, size=rows)
    clicks = (random.random(rows) < rates[user, item]).astype(int)
    return pd.DataFrame({"user": [f"u{x}" for x in user], "item": [f"i{x}" for x in item], "click": clicks})


def models_of_every_kind(folder):
    rows = every_kind(400)
    encoder = fk.FieldEncoder.fit(EVERY_KIND, rows)
    EVERY_KIND.save(folder / "schema.json")
    encoder.save(folder / "encoder")
    models = {
        name: randomized(fk.models.BUILDERS[name.split("-")[0]](encoder, **options), 0.3)
        for name, options in MODELS.items()
    }
    models["shrunk"] = fk.shrink(models["fmfm"], rows, variance=0.7, epochs=1, verbose=False)
    models["compiled"] = compiled = randomized(fk.models.deep_fm(encoder, interaction="fmfm", **DEEP), 0.3)
    compiled.compile(fk.optimizers.LazyAdam(0.01), "binary_crossentropy", metrics=[fk.metrics.AUC()])
    compiled.fit(fk.dataset(rows, encoder, 100), shuffle=False, verbose=0)
    models["blend"] = blend([models["fmfm"], models["dcn"]])
    dropped = ["price", "tags", "user"]
    models["dropped"] = fk.train(rows, warm_start=models["fmfm"], ignore=dropped, epochs=1, verbose=False)
    models["fm"].save_weights(folder / "fm.weights.h5")
    return models


def models_of_the_shop(folder):
    """With vectors, histories, levels, frozen tables and every kind of label."""
    rows = shop.joined(4000)[:600]
    rows.to_parquet(folder / "shop.parquet")
    options = {"epochs": 1, "verbose": False}
    vectors = {"token": rows["item"].unique(), "vector": np.eye(rows["item"].nunique(), 2, dtype=np.float32)}
    labels = fk.Schema(shop.FIELDS, shop.LABELS)
    rates = rows.assign(rate=rows["click"] * 0.75, views=4.0, price=rows["price"].round())
    rate = fk.Schema(
        [fk.Categorical("item"), fk.Numeric("price", encoding="levels")], fk.Label("rate", kind="rate"), "views"
    )
    return {
        "labels": fk.train(rows, schema=labels, embedding_dim=2, **options),
        "labels-mmoe": fk.train(rows, schema=labels, model="mmoe", **MODELS["mmoe"], **options),
        "rate": fk.train(rates, schema=rate, embedding_dim=2, **options),
        "frozen": fk.train(
            rows, schema=fk.Schema(shop.FIELDS, "click"), pretrained={"item": vectors}, freeze=True, **options
        ),
    }


def model_with_a_memory(folder):
    habits(4000, 1).to_csv(folder / "habits.csv", index=False)
    habits(1500, 2).to_csv(folder / "more_habits.csv", index=False)
    return fk.train(
        habits(4000, 3), "click", valid=habits(1500, 4), memory=True, embedding_dim=2, epochs=3, verbose=False
    )


def write_models(folder):
    """Returns the rows that were scored, and each model's scores on its own."""
    requests = {
        "every_kind": every_kind(30, seed=1, tokens=16),
        "shop": shop.requests(context=[]),
        "habits": habits(30, 5).to_dict("list"),
    }
    models = {
        "every_kind": models_of_every_kind(folder),
        "shop": models_of_the_shop(folder),
        "habits": {"memory": model_with_a_memory(folder)},
    }
    scores = {}
    for rows, named in models.items():
        for name, model in named.items():
            model.save(folder / f"{name}.keras")
            scores[name] = {"rows": rows, "scores": fk.predict(model, requests[rows], keep=[]).to_pydict()}
    fk.export(models["every_kind"]["fmfm"], folder / "exports/fmfm", context=["user"])
    fk.export(models["shop"]["labels"], folder / "exports/labels")
    fk.export(models["habits"]["memory"], folder / "exports/memory")
    return {"requests": requests, "models": scores}


def write_spellings(folder):
    fields = [fk.Categorical("city"), fk.Categorical("hashed", hash_buckets=50), fk.MultiValued("tags", separator=",")]
    model = randomized(fk.models.fm(fk.FieldEncoder.fit(fk.Schema(fields, "click"), SPELLINGS), 2), 0.5)
    model.save(folder / "spellings.keras")
    return fk.predict(model, SPELLINGS).tolist()


def write_checkpoints(folder):
    """Returns each unbroken run's scores on the first rows of its source."""
    (folder / "log").mkdir()
    log = fk.synthetic_log(500).table.select(["click", "country", "device", "slot", "price"]).to_pandas()
    log = pd.concat([log, log[:100]])
    for number, start in ((1, 0), (2, 200), (10, 400)):
        log[start : start + 200].to_csv(folder / f"log/part-{number}.csv", index=False)
    pd.DataFrame(every_kind(200, seed=5, tokens=16)).to_csv(folder / "today.csv", index=False)
    fk.defaults.CHECKPOINT_SECONDS = 0  # so that a checkpoint is written in the middle of an epoch
    scores = {}
    for name, options in RUNS.items():
        options = located(options, folder) | RUN_OPTIONS
        scores[name] = fk.predict(fk.train(**options), options["source"], keep=[])[:40].to_pydict()
        try:
            fk.train(**options, checkpoint_dir=folder / "checkpoints" / name, callbacks=[StopInThirdEpoch()])
        except Stopped:
            continue
        raise RuntimeError(f"The run {name} was not stopped.")
    return scores


def main(folder):
    folder.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    stored = write_models(folder)
    stored |= {"spellings": write_spellings(folder), "runs": write_checkpoints(folder)}
    (folder / "scores.json").write_text(json.dumps(stored))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
