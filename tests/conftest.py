import gc
import os

# Before TensorFlow and pyarrow load: no log lines, and an S3 client that stays on this machine.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
}

import keras
import pytest

import fmfm_keras as fk
from tests.support import EVERY_KIND, every_kind

# Tracing makes millions of objects, which the collector would walk again and again.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _seed():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def encoder():
    """With every kind of field."""
    return fk.FieldEncoder.fit(EVERY_KIND, every_kind(400))


@pytest.fixture(scope="session")
def requests():
    """Rows with known, unseen and empty values."""
    return every_kind(60, seed=1, tokens=16)


@pytest.fixture(scope="session")
def log():
    return fk.synthetic_log(100_000)


@pytest.fixture(scope="session")
def test_log():
    return fk.synthetic_log(20_000, seed=1)


@pytest.fixture(scope="session")
def trained(log):
    """An FmFM with the defaults. Tests leave it as it is."""
    return fk.train(log.table, label="click", verbose=False)
