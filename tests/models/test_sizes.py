"""The default size of each field's embedding."""

import numpy as np
import pytest

import fmfm_keras as fk
from fmfm_keras.core.layout import FieldLayout, FieldSpec
from fmfm_keras.models.sizes import field_sizes


def layout_of(counts):
    fields = tuple(FieldSpec(f"f{number}", number, number) for number in range(len(counts)))
    return FieldLayout(fields, tuple(map(len, counts)), tuple(map(np.array, counts)), rows=1000)


def test_a_field_with_few_ids_is_small():
    counts = [np.ones(ids) for ids in (2, 4, 5, 8, 9, 100_000)]
    assert field_sizes(layout_of(counts)) == [8, 8, 8, 8, 16, 16]


def test_in_a_wide_table_ids_with_few_examples_get_fewer_numbers():
    well_seen, rare = np.full(1000, 100), np.full(1000, 2)
    assert field_sizes(layout_of([well_seen] * 10 + [rare] * 10)) == [16] * 20
    assert field_sizes(layout_of([well_seen] * 10 + [rare] * 20)) == [16] * 10 + [8] * 20


@pytest.mark.parametrize("fields", [21, 39, 200])
def test_property_the_sum_is_bounded_and_follows_the_ids(fields):
    ids = np.sort(np.random.default_rng(fields).integers(17, 5000, fields))
    sizes = field_sizes(layout_of([np.full(count, 60) for count in ids]))
    assert max(320, 8 * fields) - 8 < sum(sizes) <= max(320, 8 * fields)
    assert sizes == sorted(sizes)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fmfm", {}, [16, 8, 8]),
        ("dcn", {}, [16, 8, 8]),
        ("deep_fm", {"interaction": "fmfm"}, [16, 8, 8]),
        ("deep_fm", {}, [16, 16, 16]),
        ("fmfm", {"embedding_dim": 6}, [6, 6, 6]),
    ],
)
def test_builders_that_allow_mixed_sizes_have_them_unless_a_size_is_passed(name, options, expected):
    rows = {"user": np.arange(200) % 50, "device": np.arange(200) % 2, "price": np.arange(200.0), "y": [0, 1] * 100}
    fields = [fk.Categorical("user"), fk.Categorical("device"), fk.Numeric("price", encoding="scaled")]
    model = fk.models.BUILDERS[name](fk.FieldEncoder.fit(fk.Schema(fields, "y"), rows), **options)
    assert list(fk.cost(model).embedding_dims.values()) == expected


def test_a_small_fields_own_vectors_leave_the_other_sizes_as_they_are():
    log, options = fk.synthetic_log(1000).table, {"epochs": 1, "verbose": False}
    first = fk.train(log, "click", **options)
    second = fk.train(log, "click", pretrained={"device": fk.embeddings(first, "device")}, **options)
    assert fk.cost(second).embedding_dims == fk.cost(first).embedding_dims
    assert set(fk.cost(second).embedding_dims.values()) == {8, 16}
