"""Validation neither flatters nor starves, and a run keeps no model that it should not."""

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fmfm_keras as fk
from fmfm_keras.data.splits import learned
from fmfm_keras.features import input_layer_of
from fmfm_keras.serving.learned_rows import refuse_learned_rows
from fmfm_keras.training import data as training_data
from fmfm_keras.training.early_stopping import EarlyStopping, Progress
from fmfm_keras.training.hyperparameters import Rules
from tests.support import user_item_log


@pytest.fixture
def split_of(monkeypatch):
    """Trains one step's worth, and gives the model with its training and its held-out rows."""
    stores, row_store = [], training_data.RowStore

    def noting(encoder, batches, seed, workers):
        batches = list(batches)
        stores.append(pd.concat([batch.table.to_pandas().astype(object) for batch in batches] or [pd.DataFrame()]))
        return row_store(encoder, batches, seed, workers=workers)

    def run(source, **options):
        options = {"label": "click", "model": None if "warm_start" in options else "lr"} | options
        stores.clear()
        options["batch_size"] = options.get("batch_size") or len(source)
        return fk.train(source, epochs=1, verbose=False, **options), *stores[:2]

    monkeypatch.setattr(training_data, "RowStore", noting)
    return run


def examples(rows):
    return set(map(tuple, rows.drop(columns=["click", "n"], errors="ignore").to_numpy()))


def frame(rows, **options):
    return fk.synthetic_log(rows, **options).table.to_pandas()


@pytest.mark.parametrize(
    "repeat",
    [
        lambda rows: [rows, rows.sample(frac=0.2, random_state=0)],
        lambda rows: [rows] * 2,
        lambda rows: [rows] * 10,
        lambda rows: [rows, *[rows[rows.click == 1]] * 4],
    ],
    ids=["a fifth", "all", "all ten times", "the clicks"],
)
def test_copies_stay_on_one_side(repeat, split_of):
    rows = pd.concat(repeat(frame(3000)))
    _, training, held = split_of(rows)
    assert not examples(training) & examples(held)
    assert len(training) + len(held) == len(rows)
    assert len(held) / len(rows) == pytest.approx(0.1, abs=0.025)


def test_a_retry_a_second_later_with_another_latency_is_a_copy(split_of):
    rows = frame(2000).assign(when=pd.Timestamp("2024-05-17") + pd.to_timedelta(np.arange(2000), "min"))
    _, training, held = split_of(
        pd.concat([rows, rows.assign(when=rows.when + pd.Timedelta("1s"), price=rows.price + 1)])
    )
    assert not examples(training.drop(columns=["when", "price"])) & examples(held.drop(columns=["when", "price"]))


def test_doubled_rows_train_as_well_as_clean_ones(test_log):
    rows = frame(15_000)
    clean, doubled = (
        fk.evaluate(fk.train(data, "click", verbose=False), test_log.table)["normalized_entropy"]
        for data in (rows, pd.concat([rows, rows.sample(frac=0.2, random_state=0)]))
    )
    assert doubled < clean + 0.03


@pytest.mark.parametrize(("users", "items"), [(3, 2), (30, 20), (80, 40)])
def test_rows_that_repeat_by_nature_are_on_both_sides(users, items, split_of):
    _, training, held = split_of(user_item_log(12_000, 0, users, items))
    assert len(examples(held) - examples(training)) < 0.1 * len(examples(held))


@pytest.mark.parametrize("scale", [1, 1 / 12_000])
def test_a_count_is_divided_between_the_sides(scale, split_of):
    counted = user_item_log(12_000, 0, 30, 20).value_counts().mul(scale).rename("n").reset_index()
    _, training, held = split_of(counted, weight="n")
    assert examples(training) == examples(counted)
    assert (training.n.sum() + held.n.sum(), held.n.sum()) == pytest.approx((12_000 * scale, 1200 * scale), rel=0.08)


@pytest.mark.parametrize(
    "weights", [lambda rows: 1 + 9 * (rows.click == 0), lambda rows: 1 + np.arange(len(rows)) % 50]
)
def test_a_weight_that_is_no_count_is_not_divided(weights, split_of):
    rows = frame(3000)
    _, training, held = split_of(rows.assign(n=weights(rows)), weight="n")
    assert not examples(training) & examples(held)


def test_counted_rows_train_as_well_as_those_written_out():
    rows, test = user_item_log(12_000, 0, 30, 20), user_item_log(5000, 2, 30, 20).assign(n=1)
    counted = fk.train(rows.value_counts().rename("n").reset_index(), "click", weight="n", seed=1, verbose=False)
    plain = fk.train(rows, "click", seed=1, verbose=False)
    assert fk.evaluate(counted, test)["log_loss"] < fk.evaluate(plain, test)["log_loss"] + 0.02


@pytest.mark.parametrize("remembered", [300, 50_000])
@pytest.mark.parametrize("first_run", [{}, {"valid": frame(500, seed=5)}])
def test_a_rolling_window_never_validates_on_what_was_trained_on(
    first_run, remembered, split_of, monkeypatch, tmp_path
):
    monkeypatch.setattr(learned, "_REMEMBERED_EXAMPLES", remembered)
    days = [frame(2000, day=day) for day in range(5)]
    model, training, _ = split_of(pd.concat(days[:3]), **first_run)
    trained_on = examples(training)
    for day in (1, 2):
        model.save(tmp_path / "model.keras")
        model, training, held = split_of(pd.concat(days[day : day + 3]), warm_start=tmp_path / "model.keras", seed=day)
        assert len(held) > 20
        assert not examples(held) & trained_on
        trained_on |= examples(training) | examples(held)


def test_a_window_with_few_new_rows_holds_out_more_of_them(split_of):
    days = [frame(1000, day=day) for day in range(8)]
    model, _, _ = split_of(pd.concat(days[:7]), valid=days[0])
    _, _, held = split_of(pd.concat(days[1:]), warm_start=model)
    assert 350 < len(held) < 450  # four tenths of the one new day


@pytest.mark.parametrize("way", ["joined ids", "numbers in the log"])
def test_nor_does_one_whose_joined_values_have_changed(way, split_of):
    rows = user_item_log(6000, 0, 900, 900)

    def window(start, day):
        items = pd.DataFrame({"item": [f"i{n}" for n in range(900)], "price": np.arange(900) / 7 + day})
        if way == "numbers in the log":
            return rows[start : start + 4000].merge(items)
        return fk.join(rows[start : start + 4000], items.assign(rank=[f"r{(n + day) % 9}" for n in range(900)]), "item")

    model = fk.train(window(0, 0), "click", valid=window(0, 0), model="lr", epochs=1, verbose=False)
    _, _, held = split_of(window(2000, 1), warm_start=model, batch_size=4000)
    assert len(held) > 100
    assert not examples(held[["user", "item"]]) & examples(rows[:4000])


@pytest.mark.parametrize("first_run", ["on the same rows", "on few ids", "by fit"])
def test_a_warm_start_with_no_row_that_is_sure_to_be_new_trains_without_validation(first_run):
    rows, test = (
        user_item_log(4000, seed, *((30, 20) if first_run == "on few ids" else (300, 200))) for seed in (0, 1)
    )
    if first_run == "by fit":
        model = fk.models.fmfm(fk.FieldEncoder.fit(fk.Schema.infer(rows, "click"), rows))
    else:
        model = fk.train(rows, "click", valid=test, learning_rate=1e-4, epochs=1, verbose=False)
    warm = fk.train(rows, warm_start=model, verbose=False)
    assert [(name, len(values)) for name, values in warm.history.history.items()] == [("loss", 2), ("learning_rate", 2)]
    assert fk.evaluate(warm, test)["log_loss"] < fk.evaluate(model, test)["log_loss"] - 0.03


def test_copies_among_rows_that_repeat_by_nature_stay_on_one_side(split_of):
    rows = user_item_log(6000, 0, 80, 60)
    _, training, held = split_of(pd.concat([rows, rows.sample(frac=0.2, random_state=0)]))
    assert len(examples(training) & examples(held)) < 0.01 * len(examples(held))


@pytest.mark.parametrize(
    "rows", [frame(2000).assign(day=np.arange(2000)), user_item_log(2000, 0, 5, 5).assign(day=np.arange(2000))]
)
def test_shrink_does_not_validate_on_the_latest_rows_which_the_model_has_learned(rows):
    model = fk.train(rows, "click", time="day", ignore=["day"], model="fm", epochs=1, verbose=False)
    assert "val_auc" not in fk.shrink(model, rows, epochs=1, verbose=False).history.history


def test_the_gate_refuses_learned_rows_in_any_order_and_takes_fresh_ones_that_equal_them():
    days = [frame(3000, day=day) for day in range(3)]
    model = fk.train(days[0], "click", model="lr", epochs=1, verbose=False)
    model = fk.train(days[1], warm_start=model, epochs=1, verbose=False)
    for rows in (days[0], days[1].sample(frac=0.1, random_state=0), pd.concat([days[2], days[1][:300]])):
        with pytest.raises(fk.DataError, match="has trained on rows of the DataFrame"):
            refuse_learned_rows(model, rows)
    refuse_learned_rows(model, days[2])
    for users, items in ((3, 2), (30, 20), (90, 60)):
        rows, fresh = (user_item_log(4000, seed, users, items) for seed in (0, 1))
        model = fk.train(rows, "click", model="lr", epochs=1, verbose=False)
        refuse_learned_rows(model, fresh)
        with pytest.raises(fk.DataError, match="has trained on"):
            refuse_learned_rows(model, rows)


@pytest.mark.parametrize("rows", [frame(2000), user_item_log(2000, 0, 9, 9)])
def test_shrink_holds_out_the_rows_that_train_did(rows, split_of):
    model, _, held = split_of(rows, model="fm", seed=3)
    small = fk.shrink(model, rows, epochs=1, verbose=False)
    np.testing.assert_array_equal(*(input_layer_of(each).record.seen.positions for each in (small, model)))
    assert fk.evaluate(small, held)["auc"] == pytest.approx(max(small.history.history["val_auc"]), abs=0.02)


def test_a_clearly_lower_log_loss_beats_a_noisy_auc_and_a_ruined_one_loses():
    selection, progress = EarlyStopping([], Rules()), Progress({}, constant_loss=0.69)
    kept = [selection.judge(auc, loss, progress) for auc, loss in [(0.8, 0.6), (0.79, 0.598), (0.79, 0.55), (0.9, 2.0)]]
    assert kept == [True, False, True, False]


def test_weights_that_have_become_worse_than_a_constant_lose():
    selection, progress = EarlyStopping([], Rules()), Progress({}, constant_loss=0.52)
    assert [selection.judge(auc, loss, progress) for auc, loss in [(0.65, 0.52), (0.66, 0.68)]] == [True, False]


def test_flat_scores_of_the_first_epoch_are_not_kept():
    rows = user_item_log(6000, 0, 60, 40)
    assert fk.evaluate(fk.train(rows[:4000], "click", model="ffm", verbose=False), rows[4000:])["log_loss"] < 0.54


def test_a_run_that_diverges_raises_and_leaves_a_given_model_as_it_began():
    rows = user_item_log(3000, 0, 60, 40)
    with pytest.raises(FloatingPointError, match=r"diverged.*Lower learning_rate"):
        fk.train(rows, "click", learning_rate=100.0, epochs=2, verbose=False)
    for rate in (100.0, 1e30):
        model = fk.models.fmfm(fk.FieldEncoder.fit(fk.Schema.infer(rows, "click"), rows))
        before = model.get_weights()
        with pytest.raises(FloatingPointError):
            fk.train(rows, model=model, learning_rate=rate, epochs=2, verbose=False)
        np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize(
    "leak",
    [
        lambda click, noise: np.where(click, noise, np.nan),
        lambda click, noise: np.where(click & (noise > 0), noise, 0),
        lambda click, noise: np.where(click & (noise > 0), "purchase", "none"),
        lambda click, noise: np.where(click & (noise > 0), noise, -1),
        lambda click, noise: 10 * click + noise,
        lambda click, noise: np.where(click, "landing", "feed"),
        lambda click, noise: np.where(click, [f"2024-05-17T09:{i // 60 % 60:02}:{i % 60:02}" for i in range(3000)], ""),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(leak):
    rows = frame(3000)
    rows["after"] = leak(rows.click.to_numpy() == 1, np.random.default_rng(0).normal(size=3000))
    with pytest.warns(UserWarning, match='"after" alone gives the label "click" away') as caught:
        fk.train(rows, "click", model="lr", epochs=0, verbose=False)
    assert [warning.filename for warning in caught] == [__file__]


def test_evaluate_gives_what_is_defined_for_a_single_class(trained, test_log):
    for label in (0, 1):
        rows = test_log.table.filter(pa.compute.equal(test_log.table["click"], label))
        found, probabilities = fk.evaluate(trained, rows), fk.predict(trained, rows).astype(float)
        assert found["log_loss"] == pytest.approx(-np.log(probabilities if label else 1 - probabilities).mean())
        assert np.isnan([found["auc"], found["normalized_entropy"]]).all()
        assert found["calibration"] == pytest.approx(probabilities.mean() if label else np.nan, nan_ok=True)


def test_a_users_callback_is_left_as_it_was():
    stopping = keras.callbacks.EarlyStopping("val_auc")
    fk.train(frame(500), "click", model="lr", epochs=1, callbacks=[stopping], verbose=False)
    assert stopping.mode == "auto"
