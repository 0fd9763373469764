import io
import sys

import keras
import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras import defaults
from fmfm_keras.core import tensorflow_only
from fmfm_keras.training.early_stopping import EarlyStopping, Progress
from fmfm_keras.training.hyperparameters import Rules
from tests.support import EVERY_KIND, every_kind, randomized


def quick(source, **options):
    return fk.train(source, **{"label": "click", "verbose": False, "epochs": 2} | options)


def test_the_defaults_find_the_planted_pairs(trained, log, test_log):
    truth = metrics.roc_auc_score(test_log.table["click"], test_log.probabilities)
    ours, linear = (fk.evaluate(model, test_log.table) for model in (trained, quick(log.table, model="lr", epochs=30)))
    assert ours["auc"] - linear["auc"] > 0.4 * (truth - linear["auc"]) > 0.02
    assert ours["calibration"] == pytest.approx(1, abs=0.06)


def test_evaluate_measures_what_predict_gives(trained, test_log):
    probabilities, clicks = (
        fk.predict(trained, test_log.table.drop_columns("click"), 777),
        test_log.table["click"].to_numpy(),
    )
    slots = np.array(test_log.table["slot"])
    within = [
        metrics.roc_auc_score(clicks[slots == s], probabilities[slots == s]) * np.mean(slots == s) for s in set(slots)
    ]
    found = fk.evaluate(trained, test_log.table.append_column("page", test_log.table["slot"]), group="page")
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(clicks, probabilities), abs=1e-6)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(clicks, probabilities), abs=1e-6)
    assert found["group_auc"] == pytest.approx(sum(within), abs=1e-6)
    assert fk.predict(trained, test_log.table[:0]).shape == (0,)


def test_early_stopping_restores_the_best_weights(log, test_log):
    model = quick(log.table[:3000], valid=test_log.table, epochs=50, patience=2, l2=0.0, dropout=0.0, memory=False)
    history = model.history.history["val_auc"]
    assert np.argmax(history) < len(history) - 1 < 49
    assert fk.evaluate(model, test_log.table)["auc"] == pytest.approx(max(history), abs=1e-6)  # its bias has moved


def test_the_same_seed_gives_the_same_model_from_a_file_or_a_table(log, tmp_path):
    log.write_csv(tmp_path / "log.csv")
    first, second, other = (
        quick(source, seed=seed, model="deep_fm").get_weights()
        for source, seed in ((log.table, 1), (tmp_path / "log.csv", 1), (log.table, 2))
    )
    np.testing.assert_equal(first, second)
    assert not np.array_equal(first[0], other[0])


def test_it_shows_the_schema_and_the_progress(log, capsys):
    quick(log.table[:2000], verbose=True, overrides=[fk.Numeric("price", buckets=4)], ignore=["slot"])
    printed = capsys.readouterr()
    assert "Numeric('price', buckets=4)" in printed.out
    assert "slot" not in printed.out
    assert "val_auc" in printed.err


def test_unknown_is_trained_where_no_token_is_rare(log):
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("slot"), fk.Categorical("device")], "click"), log.table)
    model = fk.models.fmfm(encoder, l2=0.0)
    before = model.get_layer("embedding").tables.get_rows()[0][0]
    assert encoder.vocabulary("slot").counts[0] == 0
    assert np.all(quick(log.table, model=model).get_layer("embedding").tables.get_rows()[0][0] != before)


def test_row_weights_reach_the_loss_and_the_metrics():
    columns = {"click": [1, 0, 1, 0] * 500, "ad": ["a", "a", "b", "b"] * 500, "rows": [1, 9, 3, 2] * 500}
    model = quick(columns, valid=columns, weight="rows", model="lr", epochs=40, learning_rate=0.03, monitor="log_loss")
    np.testing.assert_allclose(fk.predict(model, {"ad": ["a", "b"]}), [0.1, 0.6], atol=0.02)
    expected = metrics.roc_auc_score([1, 0, 1, 0], [0.1, 0.1, 0.6, 0.6], sample_weight=[1, 9, 3, 2])
    assert fk.evaluate(model, columns)["auc"] == pytest.approx(expected)


@pytest.mark.parametrize("name", fk.models.BUILDERS)
def test_every_builder_learns_from_every_kind_of_field(name):
    columns = every_kind(1500)
    columns["click"] = [
        "i1" in history.split("|") or score > 5 for history, score in zip(columns["history"], columns["score"])
    ]
    model = quick(columns, schema=EVERY_KIND, model=name, epochs=4, learning_rate=0.05)
    assert fk.evaluate(model, columns)["auc"] > 0.85


@pytest.mark.parametrize("jit", [False, True])
def test_plain_compile_and_fit(jit, log, test_log):
    encoder = fk.FieldEncoder.fit(fk.Schema.infer(log.table, "click"), log.table)
    model = fk.models.fmfm(encoder)
    model.compile(fk.optimizers.LazyAdam(), "binary_crossentropy", metrics=[fk.metrics.AUC()], jit_compile=jit)
    data, valid = fk.dataset(log.table, encoder, 500, shuffle=True), fk.dataset(test_log.table, encoder, 5000)
    history = model.fit(data, validation_data=valid, epochs=3, verbose=0).history
    assert history["val_auc"][-1] == pytest.approx(fk.evaluate(model, test_log.table)["auc"], abs=1e-4)
    assert history["val_auc"][-1] > 0.72


def test_keras_callbacks(log, tmp_path):
    pytest.importorskip("tensorboard")
    callbacks = [
        keras.callbacks.TensorBoard(tmp_path / "board", write_graph=False),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (epoch + 1)),
        keras.callbacks.EarlyStopping("val_auc", min_delta=1, patience=1),
    ]
    history = quick(log.table[:3000], valid=log.table[-3000:], epochs=9, callbacks=callbacks).history.history
    assert history["learning_rate"][0] == pytest.approx(0.01)
    assert len(history["loss"]) == len((tmp_path / "log.csv").read_text().split()) - 1 == 2
    assert any(b"epoch_auc" in path.read_bytes() for path in (tmp_path / "board/validation").iterdir())
    saved = keras.saving.load_model(tmp_path / "best.keras")
    assert fk.evaluate(saved, log.table[-3000:])["log_loss"] == pytest.approx(min(history["val_loss"]), rel=1e-7)


def test_large_data_is_validated_within_an_epoch(log, monkeypatch):
    monkeypatch.setattr(defaults, "ROWS_BETWEEN_CHECKS", 30_000)
    checks = []
    quick(
        log.table,
        valid=log.table[:500],
        epochs=1,
        callbacks=[keras.callbacks.LambdaCallback(on_test_end=checks.append)],
    )
    assert len(checks) == 3


def test_a_column_that_is_nearly_all_unknown_is_named(trained, test_log):
    upper = pa.compute.utf8_upper(test_log.table["site"])
    with pytest.warns(fk.UnknownValuesWarning, match='100% of the values of "site"') as caught:
        fk.predict(trained, test_log.table.drop_columns("site").append_column("site", upper))
    assert [warning.filename for warning in caught] == [__file__]


def test_errors(log, encoder):
    table = log.table[:1000]
    with pytest.raises(fk.DataError, match='"click" holds a single class in the training data'):
        quick(table.filter(table["click"].to_numpy() == 0))
    with pytest.raises(FloatingPointError, match=r"loss became (nan|inf) in epoch 1.*Lower learning_rate"):
        quick(table, learning_rate=1e30)
    with pytest.raises(ValueError, match="one of lr, poly2"):
        quick(table, model="xgboost")
    with pytest.raises(TypeError, match=r"'dim'.*embedding_dim"):
        quick(table, dim=4)
    with pytest.raises(ValueError, match="Name the label column"):
        fk.train(table)
    with pytest.raises(ValueError, match="does not carry an encoder"):
        fk.predict(keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), table)
    with pytest.raises(ValueError, match="lost its vocabularies"):
        fk.predict(keras.models.clone_model(randomized(fk.models.fm(encoder))), table)


def test_a_model_saved_in_mid_run_has_the_l2_that_it_began_with(log, tmp_path):
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    rates = quick(log.table[:600], l2=0.01, epochs=30, patience=2, callbacks=[saving]).history.history["learning_rate"]
    assert rates[-1] < rates[0]  # it has stalled, which also raises the penalty
    assert keras.saving.load_model(tmp_path / "last.keras").get_layer("embedding").l2 == 0.01


def test_a_short_batch_has_the_loss_of_its_own_rows(log):
    model = randomized(fk.models.lr(fk.FieldEncoder.fit(fk.Schema.infer(log.table, "click"), log.table), l2=0.0))
    model.get_layer("fields").unknown_rate = 0
    model.compile(keras.optimizers.SGD(0.0), "binary_crossentropy")
    rows, losses = log.table[:70], []
    last = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: losses.append(logs["loss"]))
    fk.train(rows, model=model, valid=rows, batch_size=64, epochs=1, callbacks=[last], verbose=False)
    full, short = losses[0], 2 * losses[1] - losses[0]  # Keras shows the mean so far
    assert (64 * full + 6 * short) / 70 == pytest.approx(fk.evaluate(model, rows)["log_loss"], rel=1e-5)


@pytest.mark.parametrize(("l2", "dim"), [(0.0, 64), (1e-4, 64), (0.0, 4)])
def test_lists_train_to_the_same_weights_without_the_tensorflow_shortcuts(l2, dim, monkeypatch):
    rows, weights = every_kind(1500, tokens=300), []
    encoder = fk.FieldEncoder.fit(EVERY_KIND, rows)
    for shortcuts in (tensorflow_only.SHORTCUTS, set()):
        monkeypatch.setattr(tensorflow_only, "SHORTCUTS", shortcuts)
        model = randomized(fk.models.fm(encoder, dim, linear=None, l2=l2, dropout=0.0), scale=0.05)
        model.get_layer("fields").unknown_rate = 0
        model.compile(fk.optimizers.LazyAdam(epsilon=1e-4), "binary_crossentropy")
        model.fit(fk.dataset(rows, encoder, 750), epochs=2, verbose=0)
        weights.append(model.get_layer("embedding").get_weights()[0])
    assert (weights[0].size > 1 << 15) == (dim == 64)  # only a large table's update is compiled
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_training_goes_on_while_the_auc_is_level_and_the_log_loss_falls():
    random, rates = np.random.default_rng(0), np.array([0.5, 0.1, 0.02])
    kinds = random.integers(3, size=5000)
    rows = {"ad": kinds, "click": random.random(5000) < rates[kinds]}
    observed = np.bincount(kinds, rows["click"]) / np.bincount(kinds)
    model = fk.train(rows, "click", model="lr", verbose=False)
    np.testing.assert_allclose(fk.predict(model, {"ad": [0, 1, 2]}), observed, atol=0.025)
    with pytest.raises(ValueError, match=r'only field is "ad"\. Use model="lr"'):
        fk.train(rows, "click", verbose=False)


def test_a_swinging_log_loss_does_not_trade_the_auc_away():
    selection, progress = EarlyStopping([], Rules()), Progress({}, constant_loss=0.55)
    for auc, loss in [(0.8, 0.45), (0.8001, 0.5), (0.798, 0.45), (0.7981, 0.5), (0.796, 0.45)]:
        selection.judge(auc, loss, progress)
    assert (progress.best, progress.stale_checks) == (0.8, 4)


def test_weights_that_a_callback_sets_at_the_end_of_an_epoch_stay():
    def clear_linear_term(epoch, logs):
        kernel = clearing.model.get_layer("linear").kernel
        kernel.assign(np.zeros(kernel.shape))

    found, rows = [], fk.synthetic_log(1000).table
    clearing = keras.callbacks.LambdaCallback(
        on_epoch_end=clear_linear_term,
        on_epoch_begin=lambda epoch, logs: found.append(clearing.model.get_layer("linear").kernel.numpy().any()),
    )
    model = fk.train(rows, "click", epochs=2, callbacks=[clearing], verbose=False)
    assert not found[1]
    assert not model.get_layer("linear").kernel.numpy().any()


@pytest.mark.parametrize("rate", [0, -0.1, float("nan")])
def test_a_learning_rate_that_cannot_train_is_refused(rate):
    with pytest.raises(ValueError, match="learning_rate must be above 0"):
        fk.train("unread.csv", "click", learning_rate=rate)


@pytest.mark.parametrize("fault", ["narrow", "closed", "absent"])
def test_a_stream_that_cannot_be_printed_to_costs_no_run(fault, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    if fault == "closed":
        stream.close()
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, None if fault == "absent" else stream)
    rows = {"\u57ce\u5e02": [f"c{i % 5}" for i in range(1000)], "click": [i % 5 == 0 for i in range(1000)]}
    assert fk.evaluate(fk.train(rows, "click", model="lr", epochs=1), rows)["auc"] == 1
    assert fault != "narrow" or rb"\u57ce\u5e02" in stream.buffer.getvalue()
