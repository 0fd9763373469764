"""How far a warm start moves each token."""

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from fmfm_keras.training.token_damping import TokenDamping


def day(rows_by_item, seed):
    """Each day has users of its own, so that no row has been learned before."""
    items = np.repeat(list(rows_by_item), list(rows_by_item.values()))
    random = np.random.default_rng(seed)
    users = [f"u{seed}_{number}" for number in random.integers(20, size=len(items))]
    return pd.DataFrame({"user": users, "item": items, "click": random.random(len(items)) < 0.3})


def rows_of(model):
    return fk.embeddings(model, "item").to_pandas().set_index("token")["vector"]


@pytest.mark.parametrize("name", ["fmfm", "ffm"])
def test_a_token_moves_by_todays_share_of_its_count(name, monkeypatch):
    """With no validation and one epoch, the run that is not damped takes the same steps."""
    earlier = day({"popular": 1000, "rare": 100}, seed=0)
    first = fk.train(earlier, "click", model=name, valid=earlier, epochs=1, verbose=False)
    today = day({"popular": 100, "rare": 210, "new": 50}, seed=1)
    monkeypatch.setattr(fk.defaults, "HOLDOUT_SHARE", 0.0)
    start, damped = (rows_of(fk.train(today, warm_start=first, epochs=epochs, verbose=False)) for epochs in (0, 1))
    monkeypatch.setattr(TokenDamping, "pull_back", lambda *_: None)
    free = rows_of(fk.train(today, warm_start=first, epochs=1, verbose=False))
    for item, share in {"popular": 100 / (100 + 700), "rare": 210 / (210 + 70), "new": 1}.items():
        assert np.abs(free[item] - start[item]).max() > 1e-3
        np.testing.assert_allclose(damped[item] - start[item], share * (free[item] - start[item]), atol=1e-6)
