"""A request may hold what the training file held, and needs no NaN."""

import datetime
import json

import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests import shop
from tests.c_loader import Session
from tests.support import ids_of, job, randomized

MOMENTS = [
    datetime.datetime(1999, 12, 25, 0, 0, 7) + datetime.timedelta(minutes=int(minutes))
    for minutes in np.random.default_rng(0).integers(15_000_000, size=200)
]
EAST = datetime.timezone(datetime.timedelta(hours=2))


def seconds(moment):
    return int(moment.replace(tzinfo=datetime.UTC).timestamp())


def in_the_east(format):
    return lambda moment: moment.replace(tzinfo=datetime.UTC).astimezone(EAST).strftime(format)


def encoder_of(field, **columns):
    return fk.FieldEncoder.fit(fk.Schema([field], "y"), columns | {"y": np.arange(len(columns["x"])) % 2})


OWN_FORMATS = ["%y%m%d%H", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%Y-%d-%m %H:%M:%S.%f", "%A, %d. %B %Y (%Hh)"]
UNAMBIGUOUS = ["%Y/%m/%d %H:%M", "%Y%m%dT%H%M%SZ", "%a %b %d %H:%M:%S %Y", "%b %d, %Y %I:%M %p", "%d-%b-%Y %H:%M"]


@pytest.mark.parametrize(
    ("format", "spell"),
    [
        ("epoch", seconds),
        ("epoch", lambda moment: seconds(moment) + 0.5),
        ("epoch_ms", lambda moment: seconds(moment) * 10**3),
        ("epoch_ns", lambda moment: seconds(moment) * 10**9),
        ("spreadsheet", lambda moment: 25_569 + seconds(moment) / 86_400),
        ("%d/%b/%Y:%H:%M:%S %z", in_the_east("%d/%b/%Y:%H:%M:%S %z")),
        (None, in_the_east("%a, %d %b %Y %H:%M:%S %z")),
        (None, in_the_east("%a %b %d %Y %H:%M:%S GMT%z (Central European Summer Time)")),
        (None, in_the_east("%Y-%m-%d %H:%M UTC+2")),
        *((format, lambda moment, format=format: moment.strftime(format)) for format in OWN_FORMATS),
        *((None, lambda moment, format=format: moment.strftime(format)) for format in UNAMBIGUOUS),
    ],
)
def test_a_timestamp_may_be_sent_as_the_file_has_it_or_as_iso(format, spell):
    cells = [*(str(spell(moment)) for moment in MOMENTS), MOMENTS[0].isoformat(), "", "NULL"]
    encoder = encoder_of(fk.Timestamp("x", format=format), x=cells)
    expected = [*([moment.isoweekday(), moment.hour + 1] for moment in (*MOMENTS, MOMENTS[0])), [0, 0], [0, 0]]
    assert encoder({"x": tf.constant(cells)})["ids"].numpy().tolist() == expected
    assert ids_of({"x": cells}, encoder)["ids"].tolist() == expected


@pytest.mark.parametrize(
    ("format", "cell"),
    [("epoch", "1700000000000"), ("epoch", "soon"), ("%d/%m/%Y", "30/02/2024"), (None, "05/06/2024"), (None, "17000")],
)
def test_a_timestamp_that_the_reader_refuses_is_malformed(format, cell):
    with pytest.raises(tf.errors.InvalidArgumentError, match="<x> takes ISO"):
        encoder_of(fk.Timestamp("x", format=format), x=["", ""])({"x": tf.constant([cell])})


def test_a_list_may_be_sent_in_brackets():
    cells = [str(["it's", "x, y", None]), '["é", 7]', "[1. 2.]", "{3,4}", " [] ", "set()", "(7, -1.5e3)", "a|b"]
    cells += ["[UNK]", "[np.str_('a'), np.int64(7)]", "['a' 'b']", "[True, nan]"]
    encoder = encoder_of(fk.MultiValued("x", min_count=1), x=cells)
    served = encoder({"x": tf.constant(cells)})
    np.testing.assert_equal({key: np.asarray(tensor) for key, tensor in served.items()}, ids_of({"x": cells}, encoder))
    for unreadable in ("[a, b]", "['a|b']", json.dumps(["é"])):
        with pytest.raises(tf.errors.InvalidArgumentError, match="in brackets"):
            encoder({"x": tf.constant([unreadable])})
    weighted = encoder_of(fk.MultiValued("x", weights="w", pooling="sum"), x=["a|b"] * 2, w=["1|1"] * 2)
    values = weighted({"x": tf.constant(["['a', 'b']"]), "w": tf.constant(["[0.5, 2]"])})["list0_values"]
    assert values.numpy().tolist() == [[0.5, 2]]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = randomized(fk.models.fmfm(shop.encoder_for(*shop.LABELS), 4), 0.15)
    return model, fk.export(model, tmp_path_factory.mktemp("served"), context=["user", "price"])


def test_the_text_signatures_take_missing_numbers_and_report_bad_rows_without_nan(exported):
    model, folder = exported
    signatures, rows = tf.saved_model.load(folder).signatures, shop.requests(["user", "price"], 6)
    rows["price"] = [np.nan] * 6
    expected = fk.predict(model, rows)
    vectors = ["", *map(json.dumps, rows["text_vector"][1:4]), "[0.5]", "1 2 3 4 5 6 7 eight"]
    texts = rows | {"price": [""] * 6, "text_vector": vectors}
    ranking = {name: values[:1] if name in ("user", "price") else [values] for name, values in texts.items()}

    def ask(signature, inputs):
        reply = signatures[signature](**{name: tf.constant(values) for name, values in inputs.items()})
        return json.loads(json.dumps({name: np.ravel(x).tolist() for name, x in reply.items()}, allow_nan=False))

    for reply in (ask("predict_text", texts), ask("rank_text", ranking)):
        assert reply.pop("is_valid") == [True] * 4 + [False] * 2
        for name, scores in expected.items():
            np.testing.assert_allclose(reply[name], [*scores[:4], -1, -1], rtol=1e-4, atol=1e-5)
    assert ask("rank_text", ranking | {"price": ["cheap"]})["is_valid"] == [False] * 6
    reply = ask("predict_text", {name: values[:1] for name, values in texts.items()} | {"past_items": ["[a, b]"]})
    assert (reply["is_valid"], reply["click"]) == ([False], [-1])


def test_the_servers_loader_gives_no_score_for_a_tensor_of_the_wrong_shape(exported):
    folder, rows = exported[1], shop.requests(["user", "price"], 4)
    ranking = {name: values[:1] if name in ("user", "price") else [values] for name, values in rows.items()}
    vectors, session = np.array(rows["text_vector"]), Session(folder)

    def run(inputs, signature):
        request = job(folder, inputs, signature, "click")
        feeds = {
            name: np.array(x, np.float32 if kind == "float" else object) for name, (x, kind) in request["feeds"].items()
        }
        return session.prepare(feeds, request["fetch"])()

    np.testing.assert_allclose(run(ranking, "rank")[0], run(rows, "serving_default"), atol=1e-5)
    for inputs, signature in [
        (rows | {"text_vector": vectors[:, :1]}, "serving_default"),
        (rows | {"past_items": rows["past_items"][:2]}, "serving_default"),
        (ranking | {"text_vector": vectors.T[None]}, "rank"),
        (ranking | {"text_vector": vectors[:, None]}, "rank"),
    ]:
        with pytest.raises(RuntimeError, match=r"not compatible with expected shape|differ in their numbers of rows"):
            run(inputs, signature)
