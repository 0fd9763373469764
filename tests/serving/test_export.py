import functools
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.serving import versions
from tests.support import (
    EVERY_KIND,
    every_kind,
    job,
    meta_graph,
    op_types,
    python,
    randomized,
    serialized_example,
    serve,
    slow,
)

CONTEXT = ["user", "history", "when", "views"]
MIXED = {"user": 5, "history": 3, "item": 3, "price": 2, "when": 4, "ip": 6, "tags": 5, "views": 2, "score": 1}
MIXED_FMFM = {"embedding_dim": MIXED, "linear": "feature"}
SMALL = {"poly2": {"hash_size": 999}, "wide_and_deep": {"crosses": [("user", "tags")], "hash_size": 99}}
FORBIDDEN = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "XlaLaunch", "XlaCallModule"}


@functools.cache
def ranking(count):
    """A request with `count` candidates, and the same as plain rows."""
    rows = every_kind(count, seed=2, tokens=16)
    rows |= {name: rows[name][:1] * count for name in CONTEXT}
    return {name: values[:1] if name in CONTEXT else [values] for name, values in rows.items()}, rows


def as_examples(columns):
    """As TF Serving's REST API makes them: no key for a missing value, and a whole number as an integer."""

    def feature(name, value):
        if name == "tag_weights":
            return {"float_list": {"value": map(float, value.split(";"))}}
        if isinstance(value, str):
            return {"bytes_list": {"value": value.encode().split(b"|" if name == "history" else b"\0")}}
        return {"int64_list": {"value": [int(value)]}} if value == int(value) else {"float_list": {"value": [value]}}

    rows = (dict(zip(columns, values)) for values in zip(*columns.values()))
    features = ({name: feature(name, v) for name, v in row.items() if v == v and v != ""} for row in rows)
    return [serialized_example(row) for row in features]


def assert_serves_as_predict(model, folder, requests, tolerance=1e-5):
    (one, one_row), (many, many_rows) = ranking(1), ranking(5000)
    results = serve(
        job(folder, requests),
        job(folder, {"inputs": as_examples(requests)}, "classify", "scores"),
        job(folder, one, "rank"),
        job(folder, many, "rank"),
    )
    expected = fk.predict(model, requests)
    assert expected.std() > 0.005
    wanted = [
        expected,
        np.stack([1 - expected, expected], 1),
        *(fk.predict(model, r)[None] for r in (one_row, many_rows)),
    ]
    for result, probabilities in zip(results, wanted):
        assert result.shape == probabilities.shape
        np.testing.assert_allclose(result, probabilities, rtol=0, atol=tolerance)
    assert not op_types(folder) & FORBIDDEN
    assert b"_XlaMustCompile\x12\x02(\x01" not in (folder / "saved_model.pb").read_bytes()


@pytest.fixture(scope="module")
def exported(encoder, tmp_path_factory):
    """Gives a builder's model and the export of its file. Each is made once, so tests leave them as they are."""
    made = {}

    def model_and_version(name, **options):
        key = repr((name, options))
        if key not in made:
            folder = tmp_path_factory.mktemp(name)
            model = randomized(
                fk.models.BUILDERS[name](encoder, **options), 0.2 if name in ("autoint", "mask_net") else 0.1
            )
            model.save(folder / "model.keras")
            made[key] = model, fk.export(folder / "model.keras", folder / "served", context=CONTEXT)
        return made[key]

    return model_and_version


@pytest.fixture(scope="module")
def two_fields():
    """An encoder whose models are quick to export."""
    return fk.FieldEncoder.fit(fk.Schema([fk.Categorical("user"), fk.Categorical("item")], "click"), every_kind(400))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fmfm", MIXED_FMFM),
        ("deep_fm", {}),
        *(slow(name, SMALL.get(name, {})) for name in fk.models.BUILDERS if name != "deep_fm"),
        slow("fmfm", {"activation": "tanh", "order": 3}),
    ],
)
def test_every_builder_reloads_and_serves(name, options, exported, requests):
    model, folder = exported(name, **options)
    reloaded = keras.saving.load_model(folder.parent.with_name("model.keras"))
    np.testing.assert_array_equal(fk.predict(reloaded, requests), fk.predict(model, requests))
    assert fk.cost(reloaded) == fk.cost(model)
    assert_serves_as_predict(model, folder, requests)


@pytest.mark.parametrize(
    ("name", "options", "cache"),
    [
        slow("fm", {}, True),
        slow("fwfm", {"pairs": [("user", "item"), ("tags", "price"), ("ip", "history"), ("score", "user")]}, True),
        slow("fvfm", {"linear": None}, "flops"),
        slow("fmfm", {"embedding_dim": MIXED}, "flops"),
        ("fmfm", {"embedding_dim": MIXED}, "memory"),
    ],
)
def test_the_cache_serves_with_no_matrix_product(name, options, cache, encoder, requests, tmp_path):
    model = randomized(fk.models.BUILDERS[name](encoder, **options))
    folder = fk.export(model, tmp_path, context=CONTEXT, cache=cache)
    assert not [op for op in op_types(folder) if "MatMul" in op or op == "Einsum"]
    assert_serves_as_predict(model, folder, requests)


def stored_bytes(folder, dtype):
    variables = tf.train.load_checkpoint(str(folder / "variables/variables"))
    types = variables.get_variable_to_dtype_map()
    return sum(variables.get_tensor(key).nbytes for key in types if types[key] == dtype and key.startswith("weights"))


def test_each_side_of_the_cache_is_least_in_its_own_measure(encoder, tmp_path):
    model = fk.models.fmfm(encoder, MIXED)
    flops, memory = (stored_bytes(fk.export(model, tmp_path, cache=side), tf.float32) for side in ("flops", "memory"))
    sizes = [len(encoder.vocabulary(name)) for name in encoder.layout.names]
    dims = list(fk.cost(model).embedding_dims.values())
    pairs = [(f, g) for f in range(len(dims)) for g in range(f)]
    least = sum(min(sizes[f] * dims[g], sizes[g] * dims[f]) for f, g in pairs)
    rest = model.get_layer("embedding").count_params() + sum(sizes) + 1
    assert memory == 4 * (least + rest) < flops == fk.cost(model).cached_bytes + 4
    assert fk.cost(model).cached_flops == 2 * len(dims) + sum(2 * min(dims[f], dims[g]) + 1 for f, g in pairs)


@pytest.mark.parametrize(
    ("name", "quantize", "cache", "tolerance"),
    [
        ("fmfm", "int8", False, 0.02),
        ("fm", "float16", False, 1e-3),
        slow("fmfm", "int8", True, 0.03),
        slow("poly2", "int8", False, 0.02),
    ],
)
def test_quantised_tables_stay_close(name, quantize, cache, tolerance, encoder, requests, tmp_path):
    model = randomized(fk.models.BUILDERS[name](encoder, **SMALL.get(name, {})), 0.15)
    folder = fk.export(model, tmp_path, context=CONTEXT, quantize=quantize, cache=cache)
    assert stored_bytes(folder, tf.as_dtype(quantize)) > 0
    assert_serves_as_predict(model, folder, requests, tolerance)


@pytest.mark.parametrize("dim", [2, 16])
def test_weights_are_stored_once_and_int8_takes_under_a_third(dim, log, tmp_path):
    schema = fk.Schema([fk.Categorical("user", hash_buckets=50_000), fk.Categorical("ad")], "click")
    encoder = fk.FieldEncoder.fit(schema, log.table)
    model = fk.models.fmfm(encoder, dim)
    model.compile(fk.optimizers.LazyAdam(), "binary_crossentropy")
    model.fit(fk.dataset(log.table[:100], encoder), verbose=0)
    plain, small = (fk.export(model, tmp_path, quantize=quantize) for quantize in (None, "int8"))
    assert stored_bytes(plain, tf.float32) == pytest.approx(fk.cost(model).bytes, rel=0.01)
    assert 3 * (stored_bytes(small, tf.int8) + stored_bytes(small, tf.float32)) < fk.cost(model).bytes


def test_requests_that_the_server_has_batched_rank_apart(exported):
    rows = every_kind(6, seed=3)
    rows |= {name: [rows[name][0]] * 3 + [rows[name][3]] * 3 for name in CONTEXT}
    request = {name: values[::3] if name in CONTEXT else [values[:3], values[3:]] for name, values in rows.items()}
    models, folders = zip(exported("fmfm", **MIXED_FMFM), exported("deep_fm"))
    results = serve(*(job(folder, request, "rank") for folder in folders))
    for model, result in zip(models, results):
        np.testing.assert_allclose(result, fk.predict(model, rows).reshape(2, 3), atol=1e-5)


def test_names_that_tensorflow_refuses_get_safe_ones(tmp_path):
    names = [
        "user id",
        "user_id",
        "User-ID",
        "城市",
        "地区",
        "C1",
        "c1",
        "class",
        "2nd",
        "_x",
        "self",
        "unknown",
        "inputs",
    ]
    columns = {name: ["a", "b", "ab"[i % 2], "a"] for i, name in enumerate(names)} | {"y": [0, 1, 0, 1]}
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical(name) for name in names], "y"), columns)
    model = randomized(fk.models.fm(encoder))
    folder = fk.export(model, tmp_path, context=["城市"])
    listed = json.loads((folder / "assets.extra/inputs.json").read_bytes())
    inputs = {name: entry["input"] for name, entry in listed.items()}
    assert [name for name in names if inputs[name] == name] == ["user_id", "C1", "unknown", "inputs"]
    assert set(meta_graph(folder).signature_def["serving_default"].inputs) == set(inputs.values())
    loaded = tf.saved_model.load(folder)
    result = loaded.signatures["serving_default"](**{inputs[name]: tf.constant(columns[name]) for name in names})
    np.testing.assert_allclose(result["probability"], fk.predict(model, columns), atol=1e-6)


def test_the_server_reads_other_spellings_as_predict_does(tmp_path):
    columns = {"y": [0, 1] * 3, "a": ["7", "true", "007"] * 2, "b": ["7", "true", "007"] * 2}
    schema = fk.Schema([fk.Categorical("a"), fk.Categorical("b", hash_buckets=50)], "y")
    model = randomized(fk.models.fm(fk.FieldEncoder.fit(schema, columns)))
    spelled = dict.fromkeys("ab", ("7.0", "True", " 007 "))
    (result,) = serve(job(fk.export(model, tmp_path), spelled))
    np.testing.assert_allclose(result, fk.predict(model, columns)[:3], atol=1e-6)
    assert len(set(result)) == 3


@pytest.mark.parametrize("cache", [False, True])
def test_a_malformed_value_scores_nan_and_spares_the_rest_of_the_batch(cache, exported, requests, tmp_path):
    model, folder = exported("fmfm", **MIXED_FMFM)
    if cache:
        folder = fk.export(model, tmp_path, context=CONTEXT, cache=True)
    expected = fk.predict(model, requests)[:2]
    faults = [
        {"when": "17.5.2024"},
        {"when": "2023-02-29T10:00"},
        {"tags": "a;b", "tag_weights": "1"},
        {"tags": "a", "tag_weights": "heavy"},
        {"history": "i1|" * 10_001},
    ]
    rows = {
        name: [*(fault.get(name, requests[name][0]) for fault in faults), *requests[name][:2]]
        for name in EVERY_KIND.input_columns
    }
    ranked = {name: values if name in CONTEXT else [[value] for value in values] for name, values in rows.items()}
    examples = [
        serialized_example({"user": {"bytes_list": {"value": [b"u1", b"u2"]}}}),
        serialized_example({"price": {"bytes_list": {"value": [b"cheap"]}}}),
        *as_examples(requests)[:2],
    ]
    plain, rank, classified = serve(
        job(folder, rows), job(folder, ranked, "rank"), job(folder, {"inputs": examples}, "classify", "scores")
    )
    for scores, faulty in ((plain, 5), (rank[:, 0], 5), (classified[:, 1], 2)):
        np.testing.assert_allclose(scores, [*[np.nan] * faulty, *expected], atol=1e-5)


def test_the_encoder_by_itself_raises_and_names_the_column(encoder, requests):
    row = {name: requests[name][:1] for name in EVERY_KIND.input_columns}
    for change, message in [
        ({"when": ["17.5.2024"]}, "<when> takes ISO"),
        ({"tags": ["a;b"], "tag_weights": ["1"]}, "<tag_weights> needs"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            encoder({name: tf.constant(values) for name, values in (row | change).items()})


def test_warm_up_records_are_the_servers_protos_and_run(exported):
    logs = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    _, folder = exported("fmfm", **MIXED_FMFM)
    assert meta_graph(folder).signature_def["classify"].method_name == "tensorflow/serving/classify"
    loaded, names = tf.saved_model.load(folder), set()
    for record in tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")):
        request = logs.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.constant(tf.make_ndarray(tensor)) for name, tensor in request.inputs.items()}
        assert {len(tensor) for tensor in inputs.values()} == {1}  # more could pass the server's max_batch_size
        assert loaded.signatures[request.model_spec.signature_name](**inputs)
        names.add(request.model_spec.signature_name)
    assert names == {"serving_default", "classify", "rank", "predict_text", "rank_text"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": ["usr"]}, "'usr', but the model's columns"),
        ({"context": EVERY_KIND.input_columns}, "every column"),
        ({"quantize": "int4"}, '"int8" or "float16"'),
    ],
)
def test_wrong_options(options, message, encoder, tmp_path):
    with pytest.raises(ValueError, match=message):
        fk.export(fk.models.fm(encoder), tmp_path, **options)


@pytest.mark.parametrize(
    ("name", "options"), [("deep_fm", {}), ("fmfm", {"activation": "tanh"}), ("fmfm", {"order": 3})]
)
def test_the_cache_is_refused_where_it_does_not_fit(name, options, encoder, tmp_path):
    with pytest.raises(ValueError, match="The cache needs a model that is a quadratic form"):
        fk.export(fk.models.BUILDERS[name](encoder, **options), tmp_path, cache=True)


def test_a_cache_too_large_is_refused_before_it_is_built(encoder, tmp_path, monkeypatch):
    model = fk.models.fmfm(encoder)
    monkeypatch.setattr(fk.limits, "machine_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match=r"cache of .* shrink the model"):
        fk.export(model, tmp_path, cache=True)
    assert not list(tmp_path.iterdir())


def test_a_failed_export_leaves_the_previous_version_whole(two_fields, requests, tmp_path, monkeypatch):
    model = randomized(fk.models.fm(two_fields))
    expected, first = fk.predict(model, requests), fk.export(model, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("The disk is full")))
        fk.export(model, tmp_path)
    model.get_layer("probability").bias.assign([np.nan])
    with pytest.raises(ValueError, match="probability/bias holds NaN"):
        fk.export(model, tmp_path)
    assert list(tmp_path.iterdir()) == [first]
    np.testing.assert_allclose(serve(job(first, requests))[0], expected, atol=1e-5)


def test_a_killed_export_leaves_no_version(two_fields, tmp_path):
    fk.models.lr(two_fields).save(tmp_path / "model.keras")
    script = """
import os, keras, fmfm_keras as fk
os.fsync = lambda _: os.kill(os.getpid(), 9)
fk.export(keras.saving.load_model("model.keras"), "served")"""
    assert python("-c", script, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    (left,) = (tmp_path / "served").iterdir()
    assert (left / "saved_model.pb").exists()
    assert not left.name.isdigit()
    assert fk.export(fk.models.lr(two_fields), tmp_path / "served").name == "1"


def test_exports_at_once_get_different_versions(tmp_path):
    def publish(number):
        return versions.publish(tmp_path, lambda folder: (folder / "saved_model.pb").write_text(str(number)))

    with ThreadPoolExecutor(16) as pool:
        folders = list(pool.map(publish, range(200)))
    assert sorted(int(folder.name) for folder in folders) == list(range(1, 201))
    assert [(folder / "saved_model.pb").read_text() for folder in folders] == list(map(str, range(200)))
    shutil.rmtree(tmp_path / "7")
    assert publish(0).name == "201"
