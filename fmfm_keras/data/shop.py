"""The three tables of a made-up shop, for examples and tests."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

_USERS, _ITEMS, _SHELVES, _VECTOR_SIZE = 400, 300, 12, 8
_HISTORY_LENGTH = 10
_DAYS = 30


@dataclass(frozen=True)
class SyntheticShop:
    """Arrow tables, to be joined on `user` and `item`.

    Attributes:
        log: In the order of time: `when`, `user`, `item`, the user's `past_items`, `click`, `bought` and `seconds`.
        users: `user`, `age` and `country`.
        items: `item`, `shelf`, `price` and `text_vector`.
    """

    log: pa.Table
    users: pa.Table
    items: pa.Table


def synthetic_shop(rows: int, seed: int = 0) -> SyntheticShop:
    """Draw a month of impressions. All seeds share the users and the items.

    A click is likelier where the item's vector suits the user's country, and where the user has lately clicked on the
    same shelf. After a click, cheap items and older users lead to more purchases, and `seconds` are spent on the page.
    """
    world, random = np.random.default_rng(0), np.random.default_rng([seed, 1])
    ages, countries = world.integers(18, 70, _USERS), world.integers(6, size=_USERS)
    shelves, prices = world.integers(_SHELVES, size=_ITEMS), world.lognormal(3, 0.7, _ITEMS).round(2)
    vectors = world.normal(size=(_SHELVES, _VECTOR_SIZE))[shelves] / 2 + world.normal(size=(_ITEMS, _VECTOR_SIZE))
    tastes = world.normal(size=(6, _VECTOR_SIZE)) / np.sqrt(_VECTOR_SIZE)
    user_names, item_names = (
        np.char.add(name, np.arange(count).astype(str)) for name, count in (("u", _USERS), ("i", _ITEMS))
    )

    users, items, draws = random.integers(_USERS, size=rows), random.integers(_ITEMS, size=rows), random.random(rows)
    suits = np.sum(tastes[countries[users]] * vectors[items], axis=1)
    clicked: list[list[int]] = [[] for _ in range(_USERS)]
    clicks, past = np.zeros(rows, bool), []
    for row, (user, item) in enumerate(zip(users, items)):
        latest = clicked[user][-_HISTORY_LENGTH:]
        past.append("|".join(item_names[latest]))
        clicks[row] = draws[row] < _sigmoid(0.8 * suits[row] + 1.5 * (shelves[item] in shelves[latest[-3:]]) - 1.8)
        if clicks[row]:
            clicked[user].append(item)
    buys = clicks & (random.random(rows) < _sigmoid((ages[users] - 45) / 20 - np.log(prices[items] / 10)))
    seconds = np.where(clicks, random.gamma(4, 8 + 3 * np.tanh(suits) + prices[items] ** 0.5).round(1), np.nan)
    timestamps = np.datetime64("2026-03-01", "s") + np.sort(random.integers(_DAYS * 86_400, size=rows))

    log = {"when": timestamps, "user": user_names[users], "item": item_names[items], "past_items": past}
    outcomes = {
        "click": clicks.astype(np.int8),
        "bought": buys.astype(np.int8),
        "seconds": pa.array(seconds, from_pandas=True),
    }
    text_vectors = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), _VECTOR_SIZE)
    return SyntheticShop(
        pa.table(log | outcomes),
        pa.table({"user": user_names, "age": ages, "country": np.char.add("country_", countries.astype(str))}),
        pa.table(
            {
                "item": item_names,
                "shelf": np.char.add("shelf_", shelves.astype(str)),
                "price": prices,
                "text_vector": text_vectors,
            }
        ),
    )


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
