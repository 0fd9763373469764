"""A field that does not read its column as it was meant is found by its outcome."""

import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.features.encoder import require_known_values
from tests.support import ids_of

RANDOM = np.random.default_rng(0)
ROWS = 1000
ITEMS = RANDOM.integers(1, 61, size=ROWS).tolist()
PASTS = [RANDOM.integers(1, 61, size=RANDOM.integers(1, 9)).tolist() for _ in range(ROWS)]
HISTORY = fk.History("x", of="item")


def log(values):
    return {"item": ITEMS[: len(values)], "x": values, "y": np.arange(len(values)) % 2}


def schema_with(field):
    return fk.Schema([fk.Categorical("item"), field], "y")


def joined(mark="|", spelling="{}", pasts=PASTS):
    return [mark.join(map(spelling.format, past)) for past in pasts]


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        (HISTORY, joined("\x02"), "separator"),
        (HISTORY, joined(",", pasts=PASTS[:50] * 20), "separator"),  # each user's history recurs
        (fk.MultiValued("x"), joined("#"), "separator"),
        (HISTORY, joined(spelling="item_{}"), 'unknown to "item"'),
        (fk.Categorical("x", share="item"), [f"{item:04}" for item in ITEMS], 'unknown to "item"'),
        (fk.Categorical("x"), [f"request{row}" for row in range(ROWS)], "too rare"),
        (fk.Categorical("x", min_count=500), ITEMS, "too rare"),
    ],
)
def test_a_declared_field_that_is_nearly_all_unknown_is_named(field, values, message):
    with pytest.warns(fk.UnknownValuesWarning, match=f'"x".*{message}'):
        encoder = fk.FieldEncoder.fit(schema_with(field), log(values))
    with pytest.raises(fk.DataError, match=f'"x".*{message}'):
        require_known_values(encoder, encoder.read(log(values)), None)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        (fk.Categorical("x"), RANDOM.integers(15_000, size=ROWS)),  # 94% occur once
        (fk.Categorical("x"), [f"user{row}" for row in range(100)]),
        (fk.Categorical("x"), [""] * (ROWS - 9) + list("abcdefghi")),
        (fk.Categorical("x", hash_buckets=50), list(range(ROWS))),
        (HISTORY, [past[:1] for past in PASTS]),
        (HISTORY, [RANDOM.integers(1, 1500, size=5).tolist() for _ in range(ROWS)]),  # a wider catalogue
        (fk.MultiValued("x"), RANDOM.choice(["view", "click"], (ROWS, 6), p=[0.85, 0.15]).tolist()),
        (fk.MultiValued("x"), [sorted(item % 3 for item in past) for past in PASTS]),
    ],
)
def test_sparse_small_and_repetitive_columns_pass(field, values):
    encoder = fk.FieldEncoder.fit(schema_with(field), log(values))
    require_known_values(encoder, encoder.read(log(values)), None)


def test_an_inferred_field_is_not_checked():
    rows = log(ITEMS)
    schema = schema_with(fk.Categorical("x", min_count=500))
    schema.reasons = {"x": "text"}
    encoder = fk.FieldEncoder.fit(schema, rows)
    require_known_values(encoder, encoder.read(rows), None)


def test_a_later_day_may_have_only_new_users_but_no_other_separator():
    schema = fk.Schema([fk.Categorical("item"), HISTORY, fk.Categorical("user")], "y")
    first = fk.FieldEncoder.fit(schema, log(joined()) | {"user": [f"u{1000 + row % 200}" for row in range(ROWS)]})
    users = {"user": [f"u{2000 + row}" for row in range(ROWS)]}
    fk.FieldEncoder.fit(schema, log(joined()) | users, previous=first)
    with pytest.warns(fk.UnknownValuesWarning, match='"x" has the separator'):
        fk.FieldEncoder.fit(schema, log(joined(":")) | users, previous=first)


def test_train_refuses_measurements_in_a_column_that_was_taken_for_categories_while_it_was_empty():
    model = fk.models.lr(fk.FieldEncoder.fit(fk.Schema.infer(log([""] * ROWS), "y"), log([""] * ROWS)))
    with pytest.raises(fk.DataError, match='"x" are unknown'):
        fk.train(log(np.random.default_rng(0).random(ROWS)), warm_start=model, verbose=False)


def test_scoring_warns_of_another_separator_and_of_padding():
    model = fk.models.lr(fk.FieldEncoder.fit(schema_with(HISTORY), log(joined())))
    with pytest.warns(fk.UnknownValuesWarning, match='"x" are unknown'):
        fk.predict(model, log(joined(":")))
    with pytest.warns(fk.UnknownValuesWarning, match="padded with '0'"):
        fk.predict(model, log([(past + [0] * 9)[:9] for past in PASTS]))


@pytest.mark.parametrize(("padding", "at_start"), [(0, False), (-1, True), ("[PAD]", False)])
def test_padding_is_refused_until_it_is_declared_and_is_then_no_item(padding, at_start):
    fills = [[padding] * (10 - len(past)) for past in PASTS]
    padded = joined(pasts=[fill + past if at_start else past + fill for past, fill in zip(PASTS, fills)])
    for field in (HISTORY, fk.MultiValued("x")):
        with pytest.raises(fk.DataError, match=r'"x" are padded with .* padding='):
            fk.FieldEncoder.fit(schema_with(field), log(padded))
    declared = fk.FieldEncoder.fit(schema_with(fk.History("x", of="item", max_length=4, padding=padding)), log(padded))
    plain = fk.FieldEncoder.fit(schema_with(fk.History("x", of="item", max_length=4)), log(joined()))
    expected = ids_of(log(joined()), plain)
    np.testing.assert_equal(ids_of(log(padded), declared), expected)
    served = declared({"item": tf.constant(list(map(str, ITEMS))), "x": tf.constant(padded)})
    np.testing.assert_equal({key: np.asarray(tensor) for key, tensor in served.items()}, expected)
    assert fk.Schema.from_dict(declared.schema.to_dict()).fields == declared.schema.fields
    kept = fk.FieldEncoder.fit(schema_with(fk.MultiValued("x", padding="")), log(padded))
    assert kept.vocabulary("x").tokens[0].as_py() == str(padding)
