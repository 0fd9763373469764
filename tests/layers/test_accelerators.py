"""What TensorFlow would run beside a GPU, run on a CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.core import tensorflow_only
from tests.support import EVERY_KIND, every_kind, randomized, sweep

# They make a shape that depends on the data, wait for the host, or need XLA.
UNFIT = {"Unique", "Where", "Assert", "While", "StatelessWhile", "XlaLaunch"}


def as_beside_a_gpu(patch):
    patch.setattr(tensorflow_only, "is_on_cpu", lambda: False)


def ops_in(model, batch):

    graph = tf.function(model.train_step, autograph=False).get_concrete_function(batch).graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert not any(node.attr["_XlaMustCompile"].b for node in nodes if "_XlaMustCompile" in node.attr)
    return nodes


def id_model(size, **options):
    ids = keras.Input((3,), dtype="int32")
    pairs = fk.layers.FieldMatrixInteraction()(fk.layers.FieldEmbedding([size] * 3, 4, l2=0.01)(ids))
    model = randomized(keras.Model(ids, fk.layers.ClickProbability()([pairs])))
    model.compile(
        options.pop("optimizer", None) or fk.optimizers.LazyAdam(epsilon=1e-3), "binary_crossentropy", **options
    )
    random = np.random.default_rng(0)
    return model, (random.integers(50, size=(64, 3), dtype=np.int32), np.float32(random.integers(2, size=(64, 1))))


@pytest.fixture(scope="module")
def expected():
    """The weights after the usual steps on a CPU."""
    return trained(*id_model(5000))


def trained(model, batch):
    for _ in range(3):
        model.train_on_batch(*batch)
    return model.get_weights()


@pytest.mark.parametrize("name", sweep(["fmfm", "deep_fm", "poly2", "attentive_ffm"], quick=["fmfm"]))
def test_a_step_has_fixed_shapes_no_loop_and_the_cpus_result(name, monkeypatch):
    rows, weights = every_kind(600, tokens=200), []
    encoder = fk.FieldEncoder.fit(EVERY_KIND, rows)
    options = {"poly2": {}, "deep_fm": {"dropout": 0.0, "hidden_dropout": 0.0}}.get(name, {"dropout": 0.0})
    for is_gpu in (False, True):
        if is_gpu:
            as_beside_a_gpu(monkeypatch)
        model = randomized(fk.models.BUILDERS[name](encoder, *[] if name == "poly2" else [64], **options), 0.03)
        model.get_layer("fields").unknown_rate = 0
        model.compile(fk.optimizers.LazyAdam(epsilon=1e-3), "binary_crossentropy", metrics=[fk.metrics.AUC()])
        model.optimizer.build(model.trainable_weights)  # else TensorFlow traces the step twice
        (batch,) = fk.dataset(rows, encoder)
        weights.append(trained(model, batch))
    nodes = ops_in(model, batch)
    assert not {node.op for node in nodes} & UNFIT
    # A GPU would copy an integer variable to the host and back, for each scatter.
    scattered = [tf.as_dtype(node.attr["dtype"].type) for node in nodes if node.op.startswith("ResourceScatter")]
    assert scattered and all(dtype.is_floating for dtype in scattered)
    for on_cpu, on_gpu in zip(*weights):
        np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-5)


def test_keras_leaves_xla_off_for_lists_and_turns_it_on_without(encoder, expected, monkeypatch):
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    as_beside_a_gpu(monkeypatch)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [gpu])
    with_lists = fk.models.fmfm(encoder)
    with_lists.compile(fk.optimizers.LazyAdam(), "binary_crossentropy")
    model, batch = id_model(5000)
    assert (with_lists.jit_compile, model.jit_compile) == (False, True)
    for found, weights in zip(trained(model, batch), expected):
        np.testing.assert_allclose(found, weights, atol=1e-5)


@pytest.mark.parametrize("way", ["eager", "no XLA", "a fixed loss scale"])
def test_other_ways_to_run_take_the_same_steps(way, expected, monkeypatch):
    if way == "no XLA":
        monkeypatch.setattr(tensorflow_only, "_has_xla", lambda: False)
    scaled = fk.optimizers.LazyAdam(epsilon=1e-3, loss_scale_factor=128) if way == "a fixed loss scale" else None
    model, batch = id_model(5000, run_eagerly=way == "eager", optimizer=scaled)
    for found, weights in zip(trained(model, batch), expected):
        np.testing.assert_allclose(found, weights, atol=1e-5)
    assert way != "no XLA" or ops_in(model, batch)


@pytest.mark.parametrize("wrapped_by_hand", [False, True])
def test_mixed_float16_keeps_the_update_sparse(wrapped_by_hand, expected, tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        optimizer = fk.optimizers.LazyAdam(epsilon=1e-3)
        model, batch = id_model(
            5000, optimizer=keras.optimizers.LossScaleOptimizer(optimizer) if wrapped_by_hand else optimizer
        )
        for found, weights in zip(trained(model, batch), expected):
            np.testing.assert_allclose(found, weights, atol=1e-3)
        graph = tf.function(model.train_step, autograph=False).get_concrete_function(batch).graph
        tensors = [tensor for op in graph.get_operations() for tensor in op.outputs]
        assert wrapped_by_hand or not [tensor for tensor in tensors if tensor.shape == (15_000, 4)]
        model.save(tmp_path / "model.keras")
        assert int(keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations) == 3
    finally:
        keras.config.set_dtype_policy("float32")
