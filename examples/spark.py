"""Scores a Spark DataFrame with `mapInArrow`. It needs Java and the [spark] extra.

python examples/spark.py model.keras rows.parquet scores [COLUMN TO KEEP ...]

On a cluster, install this package on the executors, and leave out the settings for a local session.
"""

import os
import sys
from pathlib import Path

import keras
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import FloatType, StructField, StructType

import fmfm_keras as fk


def scored(rows: DataFrame, model_file: str, keep: list[str]) -> DataFrame:
    """The `keep` columns, in their own types, and the predictions."""
    outputs = fk.encoder_of(keras.saving.load_model(model_file)).schema.output_names
    rows.sparkSession.sparkContext.addFile(model_file)
    name = Path(model_file).name

    def score_partition(batches):
        model = keras.saving.load_model(SparkFiles.get(name))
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
