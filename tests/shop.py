"""The made-up shop as one table, with a vector, a history and every kind of label."""

import functools

import numpy as np
import pyarrow as pa

import fmfm_keras as fk
from tests.support import job, serialized_example, serve

FIELDS = [
    fk.Categorical("user"),
    fk.History("past_items", of="item", max_length=6),
    fk.Vector("text_vector", 8),
    fk.Categorical("item"),
    fk.Numeric("price", encoding="scaled"),
    fk.Categorical("country"),
]
FUNNEL = ["click", fk.Label("bought", given="click")]
LABELS = [*FUNNEL, fk.Label("seconds", kind="number")]
CONTEXT = ["user", "past_items", "country"]


@functools.cache
def joined(rows, seed=0):
    """By pandas, so that it does not rest on `fk.join`."""
    shop = fk.synthetic_shop(rows, seed)
    frame = shop.log.to_pandas().merge(shop.users.to_pandas(), on="user", how="left")
    return frame.merge(shop.items.to_pandas(), on="item", how="left").drop(columns="when")


@functools.cache
def encoder_for(*labels):
    return fk.FieldEncoder.fit(fk.Schema(FIELDS, list(labels) if len(labels) > 1 else labels[0]), joined(4000))


def requests(context=CONTEXT, count=12):
    """Rows that share their `context`, with a missing vector, a new item and an empty history among them."""
    rows = joined(4000, seed=1)[-count:].to_dict("list")
    rows["text_vector"] = [[np.nan] * 8, *(vector.tolist() for vector in rows["text_vector"][1:])]
    rows["item"][1], rows["past_items"][2] = "new", ""
    return {
        field.name: rows[field.name][-1:] * count if field.name in context else rows[field.name] for field in FIELDS
    }


def as_example(row):
    features = {
        name: {"bytes_list": {"value": [value.encode()]}}
        if isinstance(value, str)
        else {"float_list": {"value": np.ravel(value)}}
        for name, value in row.items()
    }
    return serialized_example(features)


def assert_all_serve_as_predict(exports):
    """Each is a model, its version's folder, the context and a tolerance. One process of the C loader serves all."""
    jobs, wanted = [], []
    for model, folder, context, tolerance in exports:
        rows, schema = requests(context), fk.encoder_of(model).schema
        expected = fk.predict(model, rows, keep=[]).to_pydict()
        ranking = {name: values[:1] if name in context else [values] for name, values in rows.items()}
        for name, values in expected.items():
            assert np.std(values) > 1e-4
            jobs += [job(folder, rows, output=name), job(folder, ranking, "rank", name)]
            wanted += [(np.array(values), tolerance), (np.array([values]), tolerance)]
        examples = {"inputs": list(map(as_example, pa.table(rows).to_pylist()))}
        columns = np.transpose(list(expected.values()))
        if all(label.is_binary for label in schema.targets):
            jobs.append(job(folder, examples, "classify", "scores"))
            wanted.append((np.hstack([1 - columns, columns]) if len(expected) == 1 else columns, tolerance))
        elif len(expected) == 1:
            jobs.append(job(folder, examples, "regress", "outputs"))
            wanted.append((columns[:, 0], tolerance))
    for result, (values, tolerance) in zip(serve(*jobs), wanted, strict=True):
        assert result.shape == values.shape
        np.testing.assert_allclose(result, values, rtol=0, atol=tolerance * max(np.abs(values).max(), 1))
