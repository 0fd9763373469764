"""An Avro file as a source, through tensorflow-io. It needs the [tfio] extra, and so TensorFlow 2.16.1."""

import json
import tempfile
from pathlib import Path

import fastavro
import tensorflow as tf
import tensorflow_io as tfio

import fmfm_keras as fk

train, test = fk.synthetic_log(30_000).table, fk.synthetic_log(10_000, seed=1).table
types = dict.fromkeys(train.column_names, "string") | {"click": "long", "price": "float"}
avro_schema = {"type": "record", "name": "Impression", "fields": [{"name": n, "type": t} for n, t in types.items()]}
tensor_types = {"string": tf.string, "long": tf.int64, "float": tf.float32}

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "clicks.avro")
    with path.open("wb") as file:
        fastavro.writer(file, avro_schema, train.to_pylist())
    dataset = tfio.experimental.columnar.make_avro_record_dataset(
        file_pattern=[str(path)],
        features={name: tf.io.FixedLenFeature([], tensor_types[kind]) for name, kind in types.items()},
        reader_schema=json.dumps(avro_schema),
        batch_size=4096,
        num_epochs=1,
        shuffle=False,
    )
    model = fk.train(dataset, label="click", verbose=False)  # as any tf.data.Dataset of raw columns
    same = (fk.predict(model, dataset) == fk.predict(model, train)).all()

print(f"Avro: AUC {fk.evaluate(model, test)['auc']:.4f}; predicts as from the table: {same}")
