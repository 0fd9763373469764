"""The paper's open directions, on data where they should matter."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fmfm_keras as fk


@pytest.mark.slow
def test_order_3_closes_half_the_gap_on_a_three_field_effect():
    train, test = (fk.synthetic_log(rows, seed, triple_effect=2.0) for seed, rows in enumerate((100_000, 30_000)))
    second, third = (
        fk.evaluate(fk.train(train.table, "click", order=order, verbose=False), test.table)["auc"] for order in (2, 3)
    )
    assert third - second > 0.5 * (roc_auc_score(test.table["click"], test.probabilities) - second) > 0.02


def test_attentive_ffm_finds_pairs_in_a_bag_with_no_fields():
    random = np.random.default_rng(0)
    first, second = random.integers(6, size=(2, 6000))
    bags = ["|".join(random.permutation([f"a{a}", f"b{b}"])) for a, b in zip(first, second)]
    columns = {"bag": bags, "click": (first + second) % 2}
    schema = fk.Schema([fk.MultiValued("bag", pooling="sum")], "click")
    model = fk.train(columns, schema=schema, model="attentive_ffm", epochs=10, verbose=False)
    assert fk.evaluate(model, columns)["auc"] > 0.99
