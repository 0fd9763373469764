"""Test AUC with the defaults on real data, and what shrinking and int8 cost. Each is the mean of three seeds."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import fmfm_keras as fk
from benchmarks.tools import BATCH, print_table, typical
from fmfm_keras.scoring.measures import auc

SEEDS = range(3)


def data_sets(folder: Path):
    meanings = {
        "frappe": {"label": "label"},
        "coupon": {"label": "Y"},
        "criteo": {"schema": fk.Schema.criteo()},
        "avazu": {"schema": fk.Schema.avazu()},
        "adult": {"label": "label"},
        "bank": {"label": "label"},
        "amazon": {"label": "ACTION"},
    }
    for name, meaning in meanings.items():
        yield name, meaning, [next((folder / name).glob(f"{part}.*")) for part in ("train", "valid", "test")]


def served_auc(model, test: Path, **options) -> float:
    schema = fk.encoder_of(model).schema
    with tempfile.TemporaryDirectory() as folder:
        served = tf.saved_model.load(fk.export(model, folder, **options))
    labels, scores = [], []
    for batch in schema.read(test):
        inputs = {name: tf.constant(batch.table[name].to_pylist()) for name in schema.input_columns}
        scores += list(served.signatures["serving_default"](**inputs)["probability"].numpy())
        labels += batch.table[schema.label].to_pylist()
    return auc(np.array(labels), np.array(scores), np.ones(len(labels)))


def scoring_seconds(model, source: Path) -> float:
    features = next(iter(fk.dataset(source, fk.encoder_of(model), 4 * BATCH, labelled=False)))
    score = tf.function(model, autograph=False).get_concrete_function(features)
    return typical(lambda: score(features), 0.5)


def rows(folder: Path):
    for name, meaning, (train, valid, test) in data_sets(folder):
        results = []
        for seed in SEEDS:
            model = fk.train(train, valid=valid, embedding_dim=16, seed=seed, verbose=False, **meaning)
            small = fk.shrink(model, train, valid=valid, seed=seed, verbose=False)
            aucs = [
                fk.evaluate(model, test)["auc"],
                served_auc(model, test, quantize="int8"),
                fk.evaluate(small, test)["auc"],
            ]
            size = np.mean(list(fk.cost(small).embedding_dims.values()))
            results.append([*aucs, size, scoring_seconds(small, train) / scoring_seconds(model, train)])
        means = np.mean(results, axis=0)
        yield name, *(f"{value:.4f}" for value in means[:3]), *means[3:]


def run(arguments) -> None:
    header = ["Data", "`fmfm`", "int8", "Shrunk at 95%", "Its mean size", "Its scoring time"]
    print_table("Test AUC", header, rows(arguments.data))
