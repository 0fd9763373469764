"""A click log whose truth is known."""

import os
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

_SIZES = {"user": 1500, "country": 20, "device": 6, "site": 80, "ad": 400, "category": 25, "slot": 5}
_PAIRS = (("user", "category"), ("site", "ad"), ("device", "slot"))
_TRIPLE = ("country", "device", "category")
_RANK = 3


@dataclass(frozen=True)
class SyntheticLog:
    """Rows of raw values with the label `click`, the probability that each was drawn with, and the planted pairs."""

    table: pa.Table
    probabilities: np.ndarray
    planted_pairs: tuple[tuple[str, str], ...] = _PAIRS

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        pyarrow.csv.write_csv(self.table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def synthetic_log(
    rows: int, seed: int = 0, *, click_rate: float = 0.2, day: int = 0, triple_effect: float = 0.0
) -> SyntheticLog:
    """Draw impressions from one fixed world, in which three pairs of fields interact.

    Args:
        rows: How many.
        seed: Decides which rows are drawn. All seeds share the world, so one serves for training and another
            for testing.
        click_rate: The mean probability of a click.
        day: The world drifts from day to day: tastes shift, and new ads take the place of old ones.
        triple_effect: The strength of an effect of country, device and category together.
    """
    random = np.random.default_rng([seed, day])
    ids = {name: (size * random.random(rows) ** 2).astype(int) for name, size in _SIZES.items()}
    ids["ad"] = _SIZES["ad"] - 1 - ids["ad"] + 10 * day
    price = random.lognormal(1.0, 0.6, rows).round(2)

    def effects(name: str, purpose: int, width: int) -> np.ndarray:
        """Each id's hidden numbers, which turn slowly from day to day."""
        world = np.random.default_rng([list(_SIZES).index(name), purpose])
        hidden = world.normal(size=(_SIZES[name] + 10 * day, 2, width))
        return (np.cos(0.1 * day) * hidden[:, 0] + np.sin(0.1 * day) * hidden[:, 1])[ids[name]]

    logit = -0.4 * np.log(price) + sum(0.25 * effects(name, 0, 1)[:, 0] for name in _SIZES)
    for first, second in _PAIRS:
        logit += 0.5 * np.sum(effects(first, 1, _RANK) * effects(second, 1, _RANK), axis=1)
    logit += triple_effect * np.prod([np.sign(effects(name, 2, 1)[:, 0]) for name in _TRIPLE], axis=0)
    probabilities = _with_mean(logit, click_rate)
    columns = {name: np.char.add(f"{name}_", values.astype(str)) for name, values in ids.items()}
    clicks = (random.random(rows) < probabilities).astype(np.int8)
    return SyntheticLog(pa.table({"click": clicks, **columns, "price": price}), probabilities)


def _with_mean(logit: np.ndarray, mean: float) -> np.ndarray:
    low, high = -30.0, 30.0
    for _ in range(30):
        bias = (low + high) / 2
        probabilities = 1 / (1 + np.exp(-logit - bias))
        low, high = (bias, high) if probabilities.mean() < mean else (low, bias)
    return probabilities
