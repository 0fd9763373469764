"""Small worlds with one planted effect each. Every function gives a table and the true probabilities."""

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def share_of_best(clicks, found, truth):
    """Of the AUC above 0.5 that the true probabilities have."""
    return (roc_auc_score(clicks, found) - 0.5) / (roc_auc_score(clicks, truth) - 0.5)


def new_items(rows, seed, size=16, scale=1.0):
    """Each user likes a direction among the items' vectors. Each seed has items of its own."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    tastes = world.normal(size=(50, 4)) @ world.normal(size=(4, size)) / np.sqrt(4 * size)
    vectors = random.normal(size=(2000, size))
    users, items = random.integers(50, size=rows), random.integers(2000, size=rows)
    truth = sigmoid(1.5 * np.sum(tastes[users] * vectors[items], axis=1) - 1)
    columns = {
        "click": random.random(rows) < truth,
        "user": np.char.add("u", users.astype(str)),
        "item": np.char.add(f"i{seed}_", items.astype(str)),
        "vector": pa.FixedSizeListArray.from_arrays(np.ravel(scale * (3 + vectors[items])).astype(np.float32), size),
    }
    return pa.table(columns), truth


def one_related_item(rows, seed, items=300, family=3, length=20, shift=0):
    """Half of the histories have one item of the row's own family, or of the one `shift` further, and none has two."""
    random, families = np.random.default_rng(seed), items // family
    own = random.integers(items, size=rows)
    related = (own // family + shift) % families
    past = (related[:, None] + random.integers(1, families, size=(rows, length))) % families
    has_one = random.random(rows) < 0.5
    past[has_one, random.integers(length, size=has_one.sum())] = related[has_one]
    past = past * family + random.integers(family, size=past.shape)
    truth = sigmoid(np.where(has_one, 0.5, -2.0))
    names = np.char.add("i", np.arange(items).astype(str))
    columns = {
        "click": random.random(rows) < truth,
        "slot": random.choice(list("abcd"), rows),
        "item": names[own],
        "past": list(map("|".join, names[past].tolist())),
    }
    return pa.table(columns), truth


def funnel(rows, seed):
    """Those who click most buy least, so the clicked rows are no fair sample. The truth is P(bought | click)."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    keen, appeal, value = world.normal(size=40), world.normal(size=30), world.normal(size=30)
    users, items = random.integers(40, size=rows), random.integers(30, size=rows)
    clicks = random.random(rows) < sigmoid(keen[users] + 0.5 * appeal[items] - 1)
    truth = sigmoid(-0.8 * keen[users] + 0.5 * value[items] - 0.5)
    columns = {
        "click": clicks,
        "bought": clicks & (random.random(rows) < truth),
        "user": np.char.add("u", users.astype(str)),
        "item": np.char.add("i", items.astype(str)),
    }
    return pa.table(columns), truth
