"""Validating on the latest rows, and learning from them afterwards."""

import keras
import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from fmfm_keras.features import input_layer_of

ROWS = 10_000
MOMENTS = pd.Timestamp("2024-05-17", tz="UTC") + pd.to_timedelta(7 * np.arange(ROWS), "s")


def log_with_a_new_ad():
    """In any order. Only the latest tenth has the ad "new", which is nearly always clicked."""
    random = np.random.default_rng(0)
    ad = np.where((np.arange(ROWS) >= 0.9 * ROWS) & (random.random(ROWS) < 0.5), "new", random.choice(["a", "b"], ROWS))
    clicks = random.random(ROWS) < pd.Series(ad).map({"new": 0.9, "a": 0.1, "b": 0.4})
    return pd.DataFrame({"ad": ad, "site": random.choice(list("xyz"), ROWS), "when": MOMENTS, "click": clicks})


LOG = log_with_a_new_ad()
OFFSETS = np.random.default_rng(1).choice(["Asia/Kolkata", "America/St_Johns", "UTC"], ROWS)
SPELLINGS = {
    "timestamps": MOMENTS,
    "text with offsets": [moment.tz_convert(zone).isoformat() for moment, zone in zip(MOMENTS, OFFSETS)],
    "epoch milliseconds": 1_715_904_000_000 + np.arange(ROWS),
    "days first": (MOMENTS[0] + pd.to_timedelta(np.arange(ROWS) // 500 - 16, "D")).strftime("%d/%m/%Y"),
    "day numbers": np.arange(ROWS) // 1000 + 1,
}


def split_of(model):
    return input_layer_of(model).record.settings["split"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_latest_rows_validate_and_are_then_learned(spelling):
    rows = LOG.assign(when=SPELLINGS[spelling]).sample(frac=1, random_state=0)
    losses = []
    on_latest = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: losses.append(fk.evaluate(on_latest.model, LOG[9000:])["log_loss"])
    )
    options = {"embedding_dim": 16, "epochs": 3, "callbacks": [on_latest], "verbose": False}
    model = fk.train(rows, "click", time="when", ignore=["when"], **options)
    np.testing.assert_allclose(model.history.history["val_log_loss"], losses, rtol=1e-5)
    assert fk.evaluate(model, LOG[9000:])["log_loss"] < min(losses) - 0.1
    new, a, b = fk.predict(model, {"ad": ["new", "a", "b"], "site": ["x"] * 3})
    assert new > b > a


@pytest.mark.parametrize("options", [{}, {"time": False}])
def test_a_timestamp_is_not_taken_for_the_time_unless_it_is_named(options):
    assert split_of(fk.train(LOG, "click", epochs=0, verbose=False, **options))["time"] is None


def test_the_bias_does_not_move_to_the_click_rate_of_the_last_hours():
    def day(date, seed):
        random = np.random.default_rng(seed)
        second, ad = random.integers(86_400, size=30_000), random.integers(50, size=30_000)
        clicks = random.random(30_000) < (0.05 + ad / 500) * np.where(second >= 22 * 3600, 2, 1)
        return {"ad": ad.astype(str), "when": np.datetime64(date, "s") + second, "click": clicks}

    model = fk.train(day("2026-03-02", 0), "click", time="when", epochs=4, verbose=False)
    assert fk.evaluate(model, day("2026-03-09", 1))["calibration"] == pytest.approx(1, abs=0.06)


def test_a_warm_start_validates_only_on_rows_after_those_that_it_has_learned():
    options = {"time": "when", "ignore": ["when"], "model": "lr", "epochs": 1, "verbose": False}
    model, losses = fk.train(LOG[:9700], "click", **options), []
    on_new = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: losses.append(fk.evaluate(on_new.model, LOG[9700:])["log_loss"])
    )
    warm = fk.train(LOG, warm_start=model, callbacks=[on_new], **options)
    np.testing.assert_allclose(warm.history.history["val_log_loss"], losses, rtol=1e-5)
    assert "val_auc" not in fk.train(LOG, warm_start=warm, **options).history.history


def test_so_does_one_that_drops_an_id():
    options, losses = {"time": "when", "model": "lr", "epochs": 1, "verbose": False}, []
    model = fk.train(LOG[:9700], "click", ignore=["when"], **options)
    on_new = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: losses.append(fk.evaluate(on_new.model, LOG[9700:])["log_loss"])
    )
    warm = fk.train(LOG, warm_start=model, ignore=["site"], callbacks=[on_new], **options)
    np.testing.assert_allclose(warm.history.history["val_log_loss"], losses, rtol=1e-5)


def test_a_resumed_run_ends_the_same(tmp_path):
    options = {"negative_rate": 0.5, "time": "when", "verbose": False}
    fk.train(LOG, "click", epochs=1, checkpoint_dir=tmp_path, **options)
    resumed = fk.train(LOG, "click", epochs=2, checkpoint_dir=tmp_path, **options)
    np.testing.assert_equal(resumed.get_weights(), fk.train(LOG, "click", epochs=2, **options).get_weights())
    assert fk.evaluate(resumed, LOG)["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (LOG, {"time": "when", "valid": LOG}, "Pass one of them"),
        (LOG, {"time": True}, "name of a column"),
        (LOG, {"time": "then"}, "then"),
        (LOG, {"time": "site"}, "site"),
        (LOG.assign(when=MOMENTS[0]), {"time": "when"}, "marks off no latest rows"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(ValueError, match=message):
        fk.train(rows, "click", verbose=False, **options)


def test_a_warm_start_is_calibrated_on_the_next_day(trained):
    today, tomorrow = (fk.synthetic_log(20_000, seed=4, day=day).table for day in (1, 2))
    before, after = (fk.evaluate(m, tomorrow) for m in (trained, fk.train(today, warm_start=trained, verbose=False)))
    assert after["log_loss"] < before["log_loss"]
    assert after["calibration"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("has_trained", [False, True])
def test_a_model_of_ones_own_goes_on_after_its_pass_over_the_latest_rows(has_trained, tmp_path):
    model = fk.models.fm(fk.FieldEncoder.fit(fk.Schema.infer(LOG, "click"), LOG))
    if has_trained:
        fk.train(LOG[:5000], model=model, time="when", epochs=1, verbose=False)
    for epochs in (1, 2):
        fk.train(LOG, model=model, time="when", epochs=epochs, checkpoint_dir=tmp_path, verbose=False)
    assert len(model.history.history["loss"]) == 2
