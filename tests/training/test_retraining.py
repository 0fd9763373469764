"""The daily work: down-sampled negatives, warm starts and checkpoints."""

import random
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

import fmfm_keras as fk
from tests.support import EVERY_KIND, ROOT, every_kind, job, randomized, serve


@pytest.fixture(scope="module")
def rare():
    """Two days of a log with 1% clicks, and rows to test on."""
    return [fk.synthetic_log(400_000, seed, click_rate=0.01) for seed in range(3)]


def assert_calibrated(probabilities, log):
    assert np.mean(probabilities) == pytest.approx(log.probabilities[: len(probabilities)].mean(), rel=0.05)


def down_sampled(log):
    return log.table.filter((log.table["click"].to_numpy() > 0) | (np.random.default_rng(5).random(400_000) < 0.1))


def test_negative_rate_stays_calibrated_everywhere(rare, tmp_path):
    first, second, test = rare
    fk.train(first.table, "click", negative_rate=0.1, verbose=False).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    small = fk.shrink(model, first.table, negative_rate=0.1, verbose=False)
    warm = fk.train(second.table, warm_start=model, negative_rate=0.1, verbose=False)
    for each in (model, small, warm):
        assert_calibrated(fk.predict(each, test.table), test)
    assert_calibrated(serve(job(fk.export(small, tmp_path / "served"), test.table[:20_000].to_pydict()))[0], test)


def test_a_file_that_was_down_sampled_already(rare):
    first, second, test = rare
    model = fk.train(down_sampled(first), "click", sampled_rate=0.1, verbose=False)
    for each in (model, fk.shrink(model, down_sampled(first), verbose=False)):
        assert_calibrated(fk.predict(each, test.table), test)
    kept = down_sampled(test)
    filled_up = kept.take(np.repeat(np.arange(len(kept)), np.where(kept["click"].to_numpy() > 0, 1, 10)))
    assert fk.evaluate(model, kept, sampled_rate=0.1) == pytest.approx(fk.evaluate(model, filled_up), rel=1e-5)
    with pytest.raises(ValueError, match=r"sampled_rate=0.1, or sampled_rate=1"):
        fk.train(second.table, warm_start=model)
    with pytest.raises(ValueError, match="valid_sampled_rate"):
        fk.train(down_sampled(first), "click", sampled_rate=0.1, valid=test.table)


@pytest.mark.parametrize("name", ["fmfm", "ffm", "poly2", "wide_and_deep", "attentive_ffm"])
def test_a_warm_start_predicts_as_yesterday_before_any_step(name, encoder):
    yesterday = randomized(fk.models.BUILDERS[name](encoder), 0.1)
    today = every_kind(400, seed=7, tokens=20)
    today["user"] = [user for user in today["user"] if user != "u3"] * 2
    today = {name: values[:400] for name, values in today.items()} | {"price": [100 * p for p in today["price"]]}
    with pytest.warns(fk.UnknownValuesWarning, match='"price" lie outside'):
        model = fk.train(today, warm_start=yesterday, epochs=0, verbose=False)
    grown = fk.encoder_of(model)
    assert {"u3", "u19"} <= set(grown.vocabulary("user").tokens.to_pylist())
    assert grown.vocabulary("price").edges == encoder.vocabulary("price").edges
    assert grown.schema == EVERY_KIND
    rows = every_kind(400, seed=8, tokens=20)
    with pytest.warns(fk.UnknownValuesWarning, match='"price" lie outside'):  # today's prices are the usual ones now
        np.testing.assert_allclose(fk.predict(model, rows), fk.predict(yesterday, rows), atol=1e-6)


def test_absent_tokens_give_way_past_the_cap():
    schema = fk.Schema([fk.Categorical("a", min_count=1)], "y")
    old = fk.FieldEncoder.fit(schema, {"a": list("aaaabbbccd"), "y": [0, 1] * 5})
    new = fk.FieldEncoder.fit(schema, {"a": list("xxxyyd"), "y": [0, 1] * 3}, previous=old, max_absent=2)
    assert new.vocabulary("a").tokens.to_pylist() == list("abxdy")


def test_on_a_drifting_log_a_warm_start_beats_today_alone(trained):
    today, test = fk.synthetic_log(10_000, 1, day=1).table, fk.synthetic_log(30_000, 2, day=1).table
    before = trained.get_weights()
    warm, alone = fk.train(today, warm_start=trained, verbose=False), fk.train(today, "click", verbose=False)
    aucs = [fk.evaluate(model, test)["auc"] for model in (warm, trained, alone)]
    assert aucs[0] > aucs[1] > aucs[2] + 0.01
    np.testing.assert_equal(trained.get_weights(), before)


RUN = """
import os, sys, numpy as np, fmfm_keras as fk
fk.defaults.CHECKPOINT_SECONDS = 0.02
if len(sys.argv) > 1:  # die with a checkpoint half written
    saves, save = iter(range(5, -1, -1)), np.savez
    def savez(file, **arrays):
        save(file, **arrays)
        if not next(saves):
            file.truncate(1000)
            os.kill(os.getpid(), 9)
    np.savez = savez
table = fk.synthetic_log(8000).table
model = fk.train(table, "click", model="deep_light", epochs=12, checkpoint_dir="run", verbose=False)
model.save("done.keras")
"""


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    path, delays = tmp_path / "run/checkpoint.npz", random.Random(0)
    assert subprocess.run([sys.executable, "-c", RUN, "midway"], cwd=tmp_path).returncode == -9
    for _ in range(3):
        stamp = path.stat().st_mtime_ns
        with subprocess.Popen([sys.executable, "-c", RUN], cwd=tmp_path) as process:
            while path.stat().st_mtime_ns == stamp and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.4 * delays.random())
            process.kill()
        assert process.returncode == -9
    subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, check=True)
    unbroken = fk.train(fk.synthetic_log(8000).table, "click", model="deep_light", epochs=12, verbose=False)
    np.testing.assert_equal(keras.saving.load_model(tmp_path / "done.keras").get_weights(), unbroken.get_weights())


def test_a_checkpoint_refuses_other_settings_or_data(tmp_path):
    def run(**changes):
        return fk.train(
            tmp_path / "log.csv", "click", **{"epochs": 1, "checkpoint_dir": tmp_path, "verbose": False} | changes
        )

    fk.synthetic_log(2000).write_csv(tmp_path / "log.csv")
    np.testing.assert_equal(run().get_weights(), run().get_weights())
    for change, named in [
        ({"embedding_dim": 4}, "model"),
        ({"learning_rate": 0.5}, "optimizer"),
        ({"seed": 1}, "seed"),
    ]:
        with pytest.raises(ValueError, match=f"differs in: .*{named}"):
            run(**change)
    text = (tmp_path / "log.csv").read_text()
    (tmp_path / "log.csv").write_text(text.replace("\n0,", "\n1,", 1))
    with pytest.raises(ValueError, match=r"differs in: .*data"):
        run()


def cross_day(number, rows=4000):
    """Each day brings ten new ads, and a click needs the right pair of ad and slot."""
    random = np.random.default_rng(number)
    ads, slots = random.integers(10 * number, 10 * number + 20, rows), random.integers(4 + number, size=rows)
    clicks = random.random(rows) < np.where((ads + slots) % 2, 0.9, 0.1)
    return {"ad": ads, "slot": slots, "tags": [f"t{ad}|t{ad + 1}" for ad in ads], "click": clicks}


def test_crosses_predict_as_before_and_learn_new_tokens_day_after_day(tmp_path):
    options = {"learning_rate": 0.1, "verbose": False}
    model = fk.train(cross_day(0), "click", model="poly2", hash_size=5000, epochs=3, **options)
    for number in (1, 2):
        day = cross_day(number)
        start = fk.train(day, warm_start=model, epochs=0, **options)
        np.testing.assert_allclose(fk.predict(start, day), fk.predict(model, day), atol=1e-6)
        fk.train(day, warm_start=model, epochs=5, **options).save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert fk.evaluate(start, day)["auc"] < 0.8 < 0.87 < fk.evaluate(model, day)["auc"]
    fk.export(model, tmp_path / "served", quantize="float16")  # which compares it with the model


def with_own_embedding(ids_of):
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("slot"), fk.Categorical("ad")], "click"), cross_day(0))
    inputs, features = encoder.inputs()
    own = keras.layers.Dense(1)(keras.layers.Embedding(21, 4, name="mine")(ids_of(features)))
    return randomized(keras.Model(inputs, fk.layers.ClickProbability()([own])))


@pytest.mark.parametrize("ids_of", [lambda features: features["ad"], lambda features: features["ids"][:, 1]])
def test_a_users_own_embedding_grows(ids_of):
    model, day = with_own_embedding(ids_of), cross_day(1)
    grown = fk.train(day, warm_start=model, epochs=0, verbose=False)
    assert grown.get_layer("mine").input_dim == 31
    np.testing.assert_allclose(fk.predict(grown, day), fk.predict(model, day), atol=1e-6)


@pytest.mark.parametrize("ids_of", [lambda features: features["ad"] % 7, lambda features: 20 - features["ad"]])
def test_an_embedding_that_cannot_grow_is_named(ids_of):
    with pytest.raises(ValueError, match="cannot carry 'mine' over"):
        fk.train(cross_day(1), warm_start=with_own_embedding(ids_of), verbose=False)


def test_a_pruned_model_stays_pruned_whatever_its_name():
    old = keras.saving.load_model(ROOT / "tests/stored/0.2.0/deep_light.keras")
    old.get_layer("pairs").prune({"pairs": 0.8})
    warm = fk.train(every_kind(400), warm_start=old, epochs=2, verbose=False)
    assert np.mean(warm.get_layer("pairs").kernel.numpy() == 0) == 0.8


def test_row_weights_mean_the_same_under_fit_at_any_scale(log):
    rows, weights = log.table[:2000].to_pandas(), []
    for scale in (1, 100):
        keras.utils.set_random_seed(0)
        weighted = rows.assign(w=scale * (1 + rows.index % 3))
        encoder = fk.FieldEncoder.fit(
            fk.Schema([fk.Categorical(n, min_count=1) for n in ("site", "ad")], "click", "w"), weighted
        )
        model = fk.models.fm(encoder, l2=1e-3)
        model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy")
        model.fit(fk.dataset(weighted, encoder, 256), verbose=0)
        weights.append(model.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.fixture(scope="module")
def with_flag(log):
    rows = log.table[:4000].to_pandas()
    rows["mobile"] = np.where(rows.index % 3, np.where(rows.index % 2, "true", "false"), "")
    return fk.train(rows, "click", model="lr", epochs=1, verbose=False), rows


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("price", lambda price: price * 100, "lie outside"),
        ("price", lambda price: price / 100, "lie outside"),
        ("price", lambda price: np.nan, "are missing"),
        ("country", lambda country: "", "are missing"),
        ("mobile", lambda flag: flag.replace({"true": "1", "false": "0"}), "are unknown"),
        ("user", lambda user: user.str.removeprefix("user_"), "are unknown"),
        ("user", lambda user: user.str.replace("_", "-"), "are unknown"),
    ],
)
def test_drift_is_named_in_scoring_in_validation_and_in_a_warm_start(column, change, message, with_flag):
    model, rows = with_flag
    drifted, quick = rows.assign(**{column: change(rows[column])}), {"epochs": 0, "verbose": False}
    for call in (
        lambda: fk.predict(model, drifted),
        lambda: fk.train(rows, "click", valid=drifted, model="lr", **quick),
        lambda: fk.train(drifted, warm_start=model, **quick),
    ):
        with pytest.warns(fk.UnknownValuesWarning, match=f'"{column}" {message}'):
            call()


def test_new_users_raise_no_warning(with_flag):
    model, rows = with_flag
    newcomers = rows.assign(user=[f"user_{10**6 + i // 3}" for i in range(len(rows))], price=rows.price * 1.2)
    assert np.isfinite(fk.predict(model, newcomers)).all()
    assert fk.train(newcomers, warm_start=model, epochs=0, verbose=False)


FALLS_BEHIND = pytest.mark.xfail(strict=True, reason="a pair that no single day is large enough to show is not learned")


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "count"), [(80_000, 3), pytest.param(5_000, 10, marks=FALLS_BEHIND)])
def test_daily_warm_starts_keep_up_with_one_run_on_all_days(rows, count):
    *days, later = (fk.synthetic_log(rows, day=day).table for day in range(count + 1))
    daily = fk.train(days[0], "click", verbose=False)
    for day in days[1:]:
        daily = fk.train(day, warm_start=daily, verbose=False)
    assert fk.compare(daily, fk.train(days, "click", verbose=False), later)["auc"]["difference"] > -0.005
