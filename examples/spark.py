"""Scores a Spark DataFrame with `mapInArrow`. It needs Java and the [spark] extra.

python examples/spark.py model.keras rows.parquet scores [COLUMN TO KEEP ...]

On a cluster, install this package on the executors, and leave out the settings for a local session.
"""

import atexit
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import keras
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import FloatType, StructField, StructType

import fmfm_keras as fk


def shipped(spark: SparkSession, model_file: str) -> Path:
    """A copy of the file as it is now, which the executors get. Spark takes each file name only once in a session."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)  # an executor may fetch the copy until the session ends
    copy = Path(folder, f"{uuid.uuid4().hex}.keras")
    shutil.copyfile(model_file, copy)
    spark.addArtifacts(str(copy), file=True)
    return copy


def scored(rows: DataFrame, model_file: str, keep: list[str]) -> DataFrame:
    """The `keep` columns, in their own types, and the predictions."""
    copy = shipped(rows.sparkSession, model_file)
    outputs = fk.encoder_of(keras.saving.load_model(copy)).schema.output_names

    def score_partition(batches):
        model = keras.saving.load_model(SparkFiles.get(copy.name))
        for batch in batches:
            predictions = fk.predict(model, batch, keep=[])
            result = batch.select(keep)
            for column in outputs:
                result = result.append_column(column, predictions[column].combine_chunks())
            yield result

    types = StructType([*rows.select(keep).schema, *(StructField(column, FloatType()) for column in outputs)])
    return rows.mapInArrow(score_partition, types)


if __name__ == "__main__":
    model_file, source, target, *keep = sys.argv[1:]
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # else the workers run the python3 on the PATH
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
    with builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", 100_000).getOrCreate() as spark:
        scored(spark.read.parquet(source), model_file, keep).write.parquet(target)
