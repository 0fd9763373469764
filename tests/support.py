"""Data and helpers that several test files share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from fmfm_keras.runtime import tf

ROOT = Path(__file__).parent.parent

EVERY_KIND = fk.Schema(
    [
        fk.Categorical("user"),
        fk.MultiValued("history", share="item", pooling="sqrtn"),
        fk.Numeric("price", buckets=5),
        fk.Timestamp("when"),
        fk.Categorical("item", min_count=1),
        fk.Categorical("ip", hash_buckets=11),
        fk.MultiValued("tags", separator=";", weights="tag_weights", pooling="sum"),
        fk.Numeric("views", encoding="log_squared"),
        fk.Numeric("score", encoding="scaled"),
    ],
    label="click",
)


def sweep(names, quick):
    """Parameters for a test of each builder. Only the `quick` ones run by default."""
    assert set(quick) <= set(names)
    return [name if name in quick else slow(name) for name in names]


def slow(*parameters):
    return pytest.param(*parameters, marks=pytest.mark.slow)


def every_kind(rows, seed=0, tokens=12):
    """Raw columns for `EVERY_KIND`, with empty values. More `tokens` give values that others lack."""
    random = np.random.default_rng(seed)

    def gaps(values, empty):
        return [empty if random.random() < 0.1 else value for value in values]

    def names(prefix, count=rows):
        return [f"{prefix}{number}" for number in random.integers(tokens, size=count)]

    lengths = random.integers(4, size=rows)
    moments = np.datetime64("2024-02-27T00:00") + random.integers(10_000, size=rows)
    return {
        "click": random.integers(2, size=rows).tolist(),
        "user": gaps(names("u"), ""),
        "history": ["|".join(names("i", random.integers(5))) for _ in range(rows)],
        "price": gaps(random.lognormal(size=rows).round(2).tolist(), np.nan),
        "when": gaps([f"{moment}:00{random.choice(['', 'Z', '+05:30'])}" for moment in moments], ""),
        "item": names("i"),
        "ip": gaps(names("10.0.0."), ""),
        "tags": [";".join(names("t", length)) for length in lengths],
        "tag_weights": [";".join(map(str, random.normal(size=length).round(2))) for length in lengths],
        "views": gaps(random.geometric(0.02, size=rows).astype(float).tolist(), np.nan),
        "score": gaps(random.normal(3, 2, size=rows).round(3).tolist(), np.nan),
    }


def serialized_example(features):
    messages = {name: tf.train.Feature(**feature) for name, feature in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=messages)).SerializeToString()


def randomized(model, scale=0.2, seed=0):
    """With weights far from their start, so that every one bears on the output."""
    random = np.random.default_rng(seed)
    model.set_weights([random.normal(0, scale, weights.shape) for weights in model.get_weights()])
    return model


def logit(probabilities):
    probabilities = np.asarray(probabilities, np.float64)
    return np.log(probabilities / (1 - probabilities))


def ids_of(source, encoder):
    """All features of a source, as one batch of arrays."""
    (batch,) = fk.dataset(source, encoder, batch_size=1 << 20, labelled=False).as_numpy_iterator()
    return batch


def python(*arguments, check=True, **options):
    """Run another Python, with the checkout on its path."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment, **options
    )
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def meta_graph(folder):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes()).meta_graphs[0]


def op_types(folder):
    graph = meta_graph(folder).graph_def
    return {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}


def job(folder, inputs, signature="serving_default", output="probability"):
    """A request for `serve`. It takes those of `inputs` that the signature names."""
    definition, feeds = meta_graph(folder).signature_def[signature], {}
    for name, tensor in definition.inputs.items():
        values = np.array(inputs[name], object).tolist()
        if isinstance(values[0], bytes):
            feeds[tensor.name] = ([value.hex() for value in values], "hex")
        else:
            feeds[tensor.name] = (values, "float" if tensor.dtype == 1 else "text")
    return {"folder": str(folder), "feeds": feeds, "fetch": definition.outputs[output].name}


def serve(*jobs):
    """The results of the jobs, from the C loader in a process of its own."""
    printed = python(ROOT / "tests/c_loader.py", input=json.dumps(jobs)).stdout
    return [np.array(result) for result in json.loads(printed)]


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_as(field, source):
    """The raw values of one field."""
    batches = fk.Schema([field], "y").read(source, labelled=False)
    return [value for batch in batches for value in batch.table[field.name].to_pylist()]


def user_item_log(rows, seed, users, items):
    """A log of two fields, whose effects are the same for every seed."""
    effects, random = np.random.default_rng(99).normal(size=(2, 1000)), np.random.default_rng(seed)
    user, item = random.integers(users, size=rows), random.integers(items, size=rows)
    logits = effects[0][user] + effects[1][item] - 0.05 * random.gamma(2, 5, rows).round(2) - 0.7
    clicks = (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(int)
    return pd.DataFrame({"user": [f"u{x}" for x in user], "item": [f"i{x}" for x in item], "click": clicks})
