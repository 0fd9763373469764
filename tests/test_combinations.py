"""Random combinations of fields, labels and options, in which every way to score a row must give the same score.

Each seed draws a `Plan`. To try more of them, add to `SEEDS`.
"""

import random
import shutil
from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras import defaults

SEEDS = [58, 124, 376, 627, 835]

USERS, ITEMS, PAIRS, ROWS, BATCH_SIZE = 40, 30, 150, 1500, 128

FIELDS = {
    "history": fk.History("history", of="item", max_length=4),
    "when": fk.Timestamp("when"),
    "device": fk.Categorical("device", hash_buckets=16),
    "favourite": fk.Categorical("favourite", share="item"),
    "age": fk.Numeric("age"),
    "price": fk.Numeric("price", encoding="scaled"),
    "tags": fk.MultiValued("tags"),
    "picture": fk.Vector("picture", size=3),
    "counts": fk.Counts("counts", of=["item", ("user", "item"), ("user", "slot")]),
}
IDS = ["user", "slot", "item"]
CONTEXT_COLUMNS = ["user", "slot", "history", "when", "device", "favourite", "age"]
LABELS = {
    "click": "click",
    "funnel": ["click", fk.Label("bought", given="click"), fk.Label("seconds", kind="number", given="click")],
    "gaps": [fk.Label("liked"), fk.Label("spend", kind="number")],
    "rate": fk.Label("click_rate", kind="rate"),
    "number": fk.Label("spend", kind="number"),
}
BUILDERS = {
    "factorized": ["fmfm", "fm", "fwfm", "fvfm"],  # only these can be shrunk and cached
    "shallow": ["lr", "poly2", "ffm"],
    "deep": ["deep_fm", "opnn", "dcn", "autoint", "mmoe", "deep_light", "wide_and_deep", "attentive_ffm"],
}
OPTIONS = ["memory", "time", "weight", "negative_rate", "join"]
LATER_STEPS = ["warm start", "add a field", "drop a field", "shrink"]
EXPORTS = ["none", "plain", "int8", "cache"]  # an export is slow, so not every plan has one


@dataclass(frozen=True)
class Plan:
    """A first run, and the steps that follow it. The last of these runs is also resumed from a checkpoint."""

    seed: int
    family: str
    builder: str
    label: str
    fields: list[str]
    options: list[str]
    steps: list[str]
    added: str
    dropped: str
    export: str

    @classmethod
    def draw(cls, seed):
        pick = random.Random(seed)
        family, label = pick.choice(["factorized", *BUILDERS]), pick.choice(["click", *LABELS])
        added, *fields = pick.sample(list(FIELDS), pick.randint(2, 6))
        impossible = set() if family == "factorized" else {"shrink", "cache"}
        if label in ("rate", "number"):
            impossible.add("negative_rate")
        if "counts" in fields:
            impossible.add("memory")  # it would add nothing
        if added == "favourite":
            impossible.add("add a field")  # it would change the embeddings that it shares

        def possible(names):
            return [name for name in names if name not in impossible]

        options = [name for name in possible(OPTIONS) if pick.random() < 0.5]
        steps = pick.sample(possible(LATER_STEPS), pick.choice([0, 1, 1, 2]))
        builder, dropped = pick.choice(BUILDERS[family]), pick.choice(["user", "slot", *fields])
        return cls(seed, family, builder, label, fields, options, steps, added, dropped, pick.choice(possible(EXPORTS)))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


class Shop:
    """Its users come back to some items, and each such pair has a click rate of its own, which is worth counting."""

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng(seed)
        self.pairs, self.effects = rng.integers([USERS, ITEMS], size=(PAIRS, 2)), 2.5 * rng.normal(size=PAIRS)
        self.items = pd.DataFrame(
            {
                "item": tokens("item", range(ITEMS)),
                "price": np.where(rng.random(ITEMS) < 0.1, np.nan, rng.lognormal(3, 1, ITEMS)),
                "tags": ["|".join(tokens("tag", rng.permutation(12)[:size])) for size in rng.integers(4, size=ITEMS)],
                "picture": list(rng.normal(size=(ITEMS, 3)).astype("float32")),
            }
        )

    def log(self, week, rows=ROWS):
        rng = np.random.default_rng([self.seed, week])
        pair = rng.integers(PAIRS - 30 if week == 0 else PAIRS, size=rows)
        user, item = self.pairs[pair].T
        rate, views = sigmoid(self.effects[pair] - 0.5), rng.integers(1, 20, rows)
        click = rng.random(rows) < rate
        seconds = (week + np.sort(rng.random(rows))) * 7 * 86400
        histories = [rng.integers(ITEMS + 3, size=size) for size in rng.integers(7, size=rows)]
        return pd.DataFrame(
            {
                "user": tokens("user", user),
                "item": tokens("item", item),
                "slot": tokens("slot", rng.integers(20, size=rows)),
                "history": ["|".join(tokens("item", history)) for history in histories],
                "when": (np.datetime64("2026-03-02", "s") + seconds.astype(int)).astype(str),
                "device": tokens("device", rng.integers(30, size=rows)),
                "favourite": tokens("item", user % ITEMS),
                "age": 18.0 + user,
                "views": views,
                "click": click.astype(int),
                "bought": (click & (rng.random(rows) < 0.4)).astype(int),
                "seconds": np.where(click, rng.gamma(4, 8, rows), np.nan),
                "liked": np.where(rng.random(rows) < 0.3, np.nan, click),
                "click_rate": rng.binomial(views, rate) / views,
                "spend": 100 + 10 * self.effects[pair] + 10 * rng.normal(size=rows),
            }
        )

    def with_items(self, log):
        return log.merge(self.items, on="item", how="left")


def tokens(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]


class CheckpointCopy(keras.callbacks.Callback):
    """Copies the checkpoint folder in the middle of a run, which gives what a kill would leave."""

    def __init__(self, folder, copy, step, monkeypatch):
        super().__init__()
        self.folder, self.copy, self.steps_left, self.monkeypatch = folder, copy, step, monkeypatch

    def on_train_batch_begin(self, batch, logs=None):
        self.steps_left -= 1
        self.monkeypatch.setattr(defaults, "CHECKPOINT_SECONDS", 0 if self.steps_left == 2 else np.inf)
        if self.steps_left == 0:
            shutil.copytree(self.folder, self.copy)


def run_step(plan, shop, step, model, week, **options):
    """Trains on the rows of `week`, with half of those of the week before."""
    log = shop.log(0) if week == 0 else pd.concat([shop.log(week - 1)[ROWS // 2 :], shop.log(week)])
    source = fk.join(log, shop.items, on="item") if "join" in plan.options else shop.with_items(log)
    options |= {"epochs": 2, "batch_size": BATCH_SIZE, "seed": plan.seed, "verbose": False}
    if "time" in plan.options:
        options["time"] = "when"
    if "negative_rate" in plan.options:
        options["negative_rate"] = 0.5
    match step:
        case "first run":
            fields = [*map(fk.Categorical, IDS), *(FIELDS[name] for name in plan.fields)]
            schema = fk.Schema(fields, LABELS[plan.label], "views" if "weight" in plan.options else None)
            return fk.train(source, schema=schema, model=plan.builder, memory="memory" in plan.options, **options)
        case "warm start":
            return fk.train(source, warm_start=model, **options)
        case "add a field":
            return fk.train(source, warm_start=model, overrides=[added_field(plan, model)], **options)
        case "drop a field":
            return fk.train(source, warm_start=model, ignore=[plan.dropped], **options)
        case "shrink":
            return fk.shrink(model, source, variance=0.9, **options)


def added_field(plan, model):
    """New counts take the ids that are left, and a name that `memory=True` has not taken."""
    if plan.added != "counts":
        return FIELDS[plan.added]
    ids = [name for name in IDS if name in fk.encoder_of(model).schema.input_columns]
    return fk.Counts("more_counts", of=[ids[0], ids[-2:]])


def trained_and_resumed(plan, shop, folder, monkeypatch):
    """The model of the last step, from an unbroken run and from one that went on from a checkpoint."""
    *earlier_steps, last_step = ["first run", *plan.steps]
    model = None
    for week, step in enumerate(earlier_steps):
        model = run_step(plan, shop, step, model, week)
    last_run = (plan, shop, last_step, model, len(earlier_steps))
    killed_at = random.Random(plan.seed).randint(3, 12)
    copying = CheckpointCopy(folder / "unbroken", folder / "killed", killed_at, monkeypatch)
    unbroken = run_step(*last_run, checkpoint_dir=copying.folder, callbacks=[copying])
    assert copying.copy.exists()
    return unbroken, run_step(*last_run, checkpoint_dir=copying.copy)


def scores_of(model, rows):
    """`(rows, outputs)`"""
    scores = fk.predict(model, rows)
    return np.stack(list(scores.values()), axis=1) if isinstance(scores, dict) else scores[:, None]


def assert_agree(found, expected, tolerance=2e-5):
    """The tolerance of a number grows with its size."""
    assert np.isfinite(expected).all()
    sizes = np.maximum(np.abs(expected).mean(axis=0), 1)
    np.testing.assert_allclose(found / sizes, expected / sizes, rtol=0, atol=tolerance)


def assert_recommends_the_best(model, schema, contexts, candidates):
    k, outputs = 4, list(schema.output_names)
    contexts, candidates = contexts.assign(context=range(len(contexts))), candidates.assign(candidate=range(ITEMS))
    expected = scores_of(model, contexts.merge(candidates, how="cross")).reshape(len(contexts), ITEMS, -1)
    excluded = {"context": [0], "candidate": [int(expected[0, :, 0].argmax())]}
    top = fk.recommend(model, contexts, candidates, k, item="candidate", exclude=excluded).to_pandas()
    assert_agree(top[outputs].to_numpy(), expected[top.context, top.candidate])
    expected[excluded["context"], excluded["candidate"]] = -np.inf
    assert_agree(top[outputs[0]].to_numpy(), -np.sort(-expected[:, :, 0])[:, :k].ravel())


def ranked_by(export, schema, context, candidates):
    """`(candidates, outputs)`, from the signature `rank`."""
    inputs = {name: column.tolist() for name, column in context.items()}
    inputs |= {name: [np.stack(column).tolist()] for name, column in candidates.items()}
    loaded = tf.saved_model.load(str(export))
    scores = loaded.signatures["rank"](**{name: tf.constant(values) for name, values in inputs.items()})
    return np.stack([scores[name][0] for name in schema.output_names], axis=1)


@pytest.mark.parametrize("plan", [Plan.draw(seed) for seed in SEEDS], ids=lambda plan: f"seed {plan.seed}")
def test_predict_resume_reload_recommend_export_and_rank_agree(plan, tmp_path, monkeypatch):
    shop = Shop(plan.seed)
    model, resumed = trained_and_resumed(plan, shop, tmp_path, monkeypatch)
    schema, rows = fk.encoder_of(model).schema, shop.with_items(shop.log(week=5, rows=100))
    if "memory" in plan.options:
        assert any(isinstance(field, fk.Counts) for field in schema.fields)
    expected = scores_of(model, rows)
    assert expected.std(axis=0).min() > 1e-3
    assert_agree(scores_of(resumed, rows), expected)

    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_agree(scores_of(reloaded, rows), expected)
    assert_agree(scores_of(reloaded, rows[:1]), expected[:1])

    context_columns = [name for name in schema.input_columns if name in CONTEXT_COLUMNS]
    contexts = rows[context_columns][:3]
    candidates = shop.items[[name for name in schema.input_columns if name not in context_columns]]
    assert_recommends_the_best(reloaded, schema, contexts, candidates)

    if plan.export != "none":
        quantize, tolerance = ("int8", 0.02) if plan.export == "int8" else (None, 2e-5)
        options = {"context": context_columns, "cache": plan.export == "cache", "quantize": quantize}
        export = fk.export(reloaded, tmp_path / "served", **options)
        assert_agree(scores_of(export, rows), expected, tolerance)
        of_one_context = scores_of(reloaded, contexts[:1].merge(candidates, how="cross"))
        assert_agree(ranked_by(export, schema, contexts[:1], candidates), of_one_context, tolerance)


def test_the_seeds_cover_every_choice():
    plans = [Plan.draw(seed) for seed in SEEDS]
    assert {name for plan in plans for name in plan.fields} == set(FIELDS)
    assert {plan.label for plan in plans} == set(LABELS)
    assert {plan.family for plan in plans} == set(BUILDERS)
    assert {name for plan in plans for name in plan.options} == set(OPTIONS)
    assert {step for plan in plans for step in plan.steps} == set(LATER_STEPS)
    assert {plan.export for plan in plans} == set(EXPORTS)
    assert any(not plan.steps for plan in plans), "no first run is resumed"
