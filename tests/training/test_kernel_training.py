"""`fk.train` on the kernels does what it does on plain ops."""

import math
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import keras
import numba
import numpy as np
import psutil
import pytest

import fmfm_keras as fk
from fmfm_keras.kernels import memory, threads
from fmfm_keras.kernels.items import Items
from fmfm_keras.training import snapshots, trainer
from fmfm_keras.training.steps import choosing
from tests.support import EVERY_KIND, every_kind, randomized, sweep

ROWS = every_kind(500) | {"weight": np.random.default_rng(0).uniform(0, 3, 500)}
OPTIONS = {"epochs": 2, "batch_size": 128, "verbose": False}


@pytest.fixture(scope="module")
def weighted():
    return fk.FieldEncoder.fit(fk.Schema(EVERY_KIND.fields, "click", weight="weight"), ROWS)


@pytest.fixture
def steppers(monkeypatch):
    """The names of the classes that took the steps of each run."""
    names = []

    def noted(*arguments):
        stepper = choosing.stepper_for(*arguments)
        names.append(type(stepper).__name__)
        return stepper

    monkeypatch.setattr(trainer, "stepper_for", noted)
    return names


def last_weights(model):
    """After the last step, whichever weights the run would keep."""
    found = []
    fk.features.input_layer_of(model).unknown_rate = 0
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: found.append(model.get_weights()))
    fk.train(ROWS, model=model, valid=ROWS, callbacks=[watch], **OPTIONS)
    return found[-1], model.history.history


def assert_same_on_both_paths(build, steppers, monkeypatch, stepper="KernelStepper"):
    start = randomized(build(), scale=0.1).get_weights()
    weights, history = last_weights(randomized(build(), scale=0.1))
    monkeypatch.setattr(choosing, "_tables_to_train_in_kernels", lambda model: [])
    plain_weights, plain_history = last_weights(randomized(build(), scale=0.1))
    assert steppers == [stepper, "PlainStepper"]
    assert max(np.abs(before - after).max() for before, after in zip(start, weights)) > 1e-3
    for ours, plain in zip(weights, plain_weights, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)
    assert history.keys() == plain_history.keys()
    for name in history.keys() - {"val_auc"}:
        np.testing.assert_allclose(history[name], plain_history[name], rtol=1e-5)


@pytest.mark.parametrize("name", sweep(sorted(fk.models.BUILDERS), quick=["fmfm", "deep_fm"]))
def test_every_builder_takes_the_same_steps(name, weighted, steppers, monkeypatch):
    def build():
        # Few units, since one whose input rounds to the other side of 0 sends the two runs apart.
        options = {"hidden_units": (16, 8)} if "hidden_units" in fk.models.options_of(name) else {}
        model = fk.models.BUILDERS[name](weighted, **options)
        for layer in model.layers:
            if hasattr(layer, "dropout"):
                layer.dropout = 0.0
        return model

    stepper = "EngineStepper" if name in ("fm", "ffm", "fmfm") else "KernelStepper"
    assert_same_on_both_paths(build, steppers, monkeypatch, stepper)


def mixed_sizes(encoder):
    dims = {name: 2 + len(name) % 4 for name in encoder.layout.names} | {"history": 3, "item": 3}
    return fk.models.dcn(encoder, dims, dropout=0.0, hidden_units=())


def compiled_ffm(encoder):
    model = fk.models.ffm(encoder, dropout=0.0)
    model.compile(
        fk.optimizers.LazyAdam(0.01, beta_1=0.5), "binary_crossentropy", weighted_metrics=["mean_squared_error"]
    )
    return model


def with_tables_of_its_own(encoder):
    inputs, features = encoder.inputs()
    frozen = fk.layers.FieldEmbedding(encoder, 2, trainable=False)(features)
    ours = fk.layers.FieldEmbedding(encoder, 3, l2=0.001)(features)
    own = keras.layers.Embedding(len(encoder.vocabulary("user")), 2)(features["user"])
    terms = [fk.layers.FMInteraction()(part) for part in (frozen, ours)]
    dense = keras.layers.Dense(1, kernel_regularizer="l2")(own)
    return keras.Model(inputs, fk.layers.ClickProbability()([*terms, dense]))


@pytest.mark.parametrize("build", [mixed_sizes, compiled_ffm, with_tables_of_its_own])
def test_other_models_take_the_same_steps(build, weighted, steppers, monkeypatch):
    assert_same_on_both_paths(lambda: build(weighted), steppers, monkeypatch)


def reads_twice(encoder):
    inputs, features = encoder.inputs()
    table = fk.layers.FieldEmbedding(encoder, 3)
    return keras.Model(inputs, fk.layers.ClickProbability()([fk.layers.FMInteraction()(table(features)) for _ in "ab"]))


def changes_the_features(encoder):
    inputs, features = encoder.inputs(by_name=False)
    embeddings = fk.layers.FieldEmbedding(encoder, 3)(features | {"values": 2 * features["values"]})
    return keras.Model(inputs, fk.layers.ClickProbability()([fk.layers.FMInteraction()(embeddings)]))


def with_keras_adam(encoder):
    model = fk.models.fm(encoder)
    model.compile("adam", "binary_crossentropy")
    return model


@pytest.mark.parametrize("build", [reads_twice, changes_the_features, with_keras_adam])
def test_what_the_kernels_cannot_serve_takes_the_plain_path(build, weighted, steppers):
    fk.train(ROWS, model=build(weighted), **OPTIONS)
    assert steppers == ["PlainStepper"]


def test_callbacks_read_and_change_the_true_weights(weighted, tmp_path):
    model, copies, tensors = fk.models.fm(weighted, l2=0.0), [], []
    (table,) = model.get_layer("embedding").tables

    def after_step(step, logs):
        copies.append(table.numpy().copy())
        tensors.append(table.value.read_value())  # which later steps must leave as it is
        if len(copies) == 2:
            model.save(tmp_path / "model.keras")
            table.assign(np.full(table.shape, 0.0625))

    fk.train(
        ROWS,
        model=model,
        valid=ROWS,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=after_step)],
        **OPTIONS,
    )
    assert not np.array_equal(copies[0], copies[1])
    np.testing.assert_array_equal(copies, [tensor.numpy() for tensor in tensors])
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras").get_weights()[0], copies[1])
    assert 0 < np.abs(copies[2] - 0.0625).max() < 0.05


@pytest.mark.parametrize(("name", "stepper"), [("fmfm", "EngineStepper"), ("fwfm", "KernelStepper")])
def test_a_run_that_is_stopped_within_an_epoch_resumes_to_the_same_weights(
    name, stepper, steppers, monkeypatch, tmp_path
):
    monkeypatch.setattr(fk.defaults, "CHECKPOINT_SECONDS", 0)
    options, steps = {"schema": EVERY_KIND, "model": name, **OPTIONS}, []

    def stop_in_the_second_epoch(batch, logs):
        steps.append(batch)
        if len(steps) == 7:
            raise KeyboardInterrupt

    stopping = keras.callbacks.LambdaCallback(on_train_batch_end=stop_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        fk.train(ROWS, checkpoint_dir=tmp_path, callbacks=[stopping], **options)
    resumed, unbroken = fk.train(ROWS, checkpoint_dir=tmp_path, **options), fk.train(ROWS, **options)
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())
    assert resumed.history.history["val_loss"] == unbroken.history.history["val_loss"]
    assert steppers == [stepper] * 3


def test_weights_that_are_averaged_in_place_and_in_chunks_give_the_same_run(monkeypatch):
    options = {"schema": EVERY_KIND, **OPTIONS, "epochs": 4}
    by_copies = fk.train(ROWS, **options).get_weights()
    monkeypatch.setattr(snapshots, "_CHUNK_NUMBERS", 50)
    monkeypatch.setattr(threads, "_NUMBERS_PER_THREAD", 1)
    monkeypatch.setattr(memory, "_FEWEST_SHARED", 1)
    np.testing.assert_equal(fk.train(ROWS, **options).get_weights(), by_copies)


def test_ctrl_c_while_weights_are_swapped_loses_neither_side(monkeypatch):
    weights, arrays = [keras.Variable(np.zeros(3)) for _ in "ab"], [np.ones(3, np.float32) for _ in "ab"]
    signals, in_chunks = [signal.SIGINT], snapshots._in_chunks

    def interrupted(*arguments):
        in_chunks(*arguments)
        while signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
            time.sleep(0.05)

    monkeypatch.setattr(snapshots, "_in_chunks", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    with pytest.raises(KeyboardInterrupt), snapshots.swapped(weights, arrays):
        pass
    signal.signal(signal.SIGINT, handler)
    np.testing.assert_equal([weight.numpy() for weight in weights], np.zeros((2, 3)))
    np.testing.assert_equal(arrays, np.ones((2, 3)))


def bytes_held_in_training(name, encoder, folder):
    """Those of the model's and the optimizer's variables, and the most that NumPy and Python held beside them."""
    variables = []

    def note_variables(*_):
        variables[:] = [*noting.model.variables, *noting.model.optimizer.variables]

    noting = keras.callbacks.LambdaCallback(on_epoch_end=note_variables)
    model = fk.models.BUILDERS[name](encoder, embedding_dim=16)
    tracemalloc.start()
    try:
        fk.train(ROWS, model=model, callbacks=[noting], checkpoint_dir=folder, **OPTIONS)
        _, most_beside = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return most_beside + sum(4 * math.prod(variable.shape) for variable in variables)


@pytest.mark.parametrize("name", ["fmfm", "ffm"])
def test_the_memory_guard_refuses_only_a_machine_that_is_too_small(name, tmp_path, monkeypatch):
    fields = [fk.Categorical(name, hash_buckets=400_000) for name in ("user", "item")]
    encoder = fk.FieldEncoder.fit(fk.Schema(fields, "click"), ROWS)
    fk.train(ROWS, model=name, schema=encoder.schema, **OPTIONS)  # loads the kernels
    with monkeypatch.context() as short_of_memory:  # where Keras writes a model through a file, and not through a copy
        state = psutil.virtual_memory()._replace(available=1)
        short_of_memory.setattr(psutil, "virtual_memory", lambda: state)
        held = bytes_held_in_training(name, encoder, tmp_path)
    model = fk.models.BUILDERS[name](encoder, embedding_dim=16)
    monkeypatch.setattr(fk.limits, "machine_memory", lambda: 0.9 * held)
    with pytest.raises(MemoryError, match=r"Training [\d,]+ weights would take.*Lower embedding_dim"):
        fk.train(ROWS, model=model, **OPTIONS)
    monkeypatch.setattr(fk.limits, "machine_memory", lambda: 1.5 * held)
    assert fk.train(ROWS, model=model, **OPTIONS).history.history["loss"]


@pytest.mark.parametrize("name", ["fmfm", "ffm", "fwfm"])
def test_the_number_of_threads_does_not_change_the_model(name, monkeypatch):
    log, weights = fk.synthetic_log(6000).table, []
    monkeypatch.setattr(threads, "_NUMBERS_PER_THREAD", 1)
    for count in (1, 2, 5):
        with ThreadPoolExecutor(max(count - 1, 1)) as pool:
            monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
            monkeypatch.setattr(threads, "_pool", lambda pool=pool: pool)
            weights.append(fk.train(log, "click", model=name, epochs=2, batch_size=512, verbose=False).get_weights())
    np.testing.assert_equal(weights[1:], weights[:1] * 2)


def test_runs_in_threads_give_the_model_of_a_run_alone():
    log, start = fk.synthetic_log(600).table, threading.Barrier(3)

    def weights():  # at a batch size of its own, so that no other test has traced the layers' graphs
        return fk.train(log, "click", epochs=1, batch_size=53, verbose=False).get_weights()

    def with_the_others(_):
        start.wait()
        return weights()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(with_the_others, range(3)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_equal(together, [weights()] * 3)


@pytest.mark.parametrize("name", ["fm", "ffm"])
def test_without_numbas_compiler_plain_ops_train_and_score(name, steppers, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    monkeypatch.setattr(Items, "of", None)  # every kernel takes these
    log = fk.synthetic_log(3000).table
    model = fk.train(log, "click", model=name, **OPTIONS)
    assert steppers == ["PlainStepper"]
    assert fk.evaluate(model, log)["auc"] > 0.65


def test_a_number_is_not_trained_by_cross_entropy_because_its_model_ends_in_a_sigmoid(steppers):
    rows = {"a": np.arange(300) % 7, "b": np.arange(300) % 5, "y": np.random.default_rng(0).random(300)}
    schema = fk.Schema([fk.Categorical("a"), fk.Categorical("b")], fk.Label("y", kind="number"))
    encoder = fk.FieldEncoder.fit(schema, rows)
    inputs, features = encoder.inputs(by_name=False)
    pairs = fk.layers.FMInteraction()(fk.layers.FieldEmbedding(encoder, 3)(features))
    fk.train(rows, model=keras.Model(inputs, fk.layers.ClickProbability()([pairs])), **OPTIONS)
    assert steppers == ["KernelStepper"]
