import signal

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from tests import shop
from tests.support import python, randomized, written

IDS = ["007", "7.0", " padded ", "-x_9", 'say "hi", twice', "NA", "1e5", "tr\u00e8s\nbien"]


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "scores.tsv.gz"])
def test_kept_columns_come_back_as_they_were_written(name, trained, test_log, tmp_path):
    rows = test_log.table.to_pandas()
    rows = pd.concat([rows, rows]).assign(id=IDS * 5000, price="2.50")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(fk.UnknownValuesWarning, match='"slot"'):
        rows.assign(slot="").to_csv(tmp_path / "drifted.csv", index=False)
        fk.predict(trained, tmp_path / "drifted.csv", to=tmp_path / name)
    path = fk.predict(trained, tmp_path / "rows.csv", keep=["id", "price"], to=tmp_path / name)
    if name.endswith("parquet"):
        found = pd.read_parquet(path)
    else:
        found = pd.read_csv(path, sep="\t" if "tsv" in name else ",", dtype=str, keep_default_na=False)
    assert list(found) == ["id", "price", "probability"]
    assert found[["id", "price"]].values.tolist() == rows[["id", "price"]].values.tolist()
    np.testing.assert_array_equal(found["probability"].astype("float32"), fk.predict(trained, rows))


@pytest.mark.parametrize("name", ["scores.csv", "scores.tsv", "scores.parquet"])
def test_a_formula_stays_text_where_a_spreadsheet_may_open_it(name, tmp_path):
    formulas = ["=1+1", "@SUM(A1:A2)", "-2+3", "+cmd|' /C calc'!A0", "\t=A1", " =A1"]
    plain = ["-5", "-1.5e+30", "+49 30 1234", "@handle", "-xK9-a", "a=b"]
    rows = {"site": ["a"] * 12, "=note()": formulas + plain, "y": [0, 1] * 6}
    model = fk.models.lr(fk.FieldEncoder.fit(fk.Schema([fk.Categorical("site")], "y"), rows))
    path = fk.predict(model, rows, keep=["=note()"], to=tmp_path / name)
    if name.endswith("parquet"):
        assert pd.read_parquet(path)["=note()"].tolist() == formulas + plain
    else:
        found = pd.read_csv(path, sep="\t" if "tsv" in name else ",", dtype=str)
        assert found["'=note()"].tolist() == [f"'{cell}" for cell in formulas] + plain


def test_each_label_names_its_column_and_any_type_is_kept_as_text():
    model = randomized(fk.models.fm(shop.encoder_for(*shop.LABELS)))
    rows = shop.requests([], 3) | {"n": [2**60 + 1, None, 3], "tags": [["a"], [], ["b", "c"]]}
    found = fk.predict(model, rows, keep=["n", "tags"]).to_pydict()
    assert list(found) == ["n", "tags", "click", "bought", "seconds", "click_and_bought"]
    assert (found["n"], found["tags"]) == ([str(2**60 + 1), None, "3"], ['["a"]', "[]", '["b", "c"]'])


def test_a_failed_run_leaves_the_earlier_file_and_the_source_is_never_overwritten(trained, test_log, tmp_path):
    test_log.write_csv(source := tmp_path / "rows.csv")
    bad = written(tmp_path / "bad.csv", source.read_text().splitlines()[0] + "\n0,u,c,d,s,a,c,s,oops\n")
    earlier = written(tmp_path / "out/scores.csv", "yesterday")
    with pytest.raises(fk.DataError, match="oops"):
        fk.predict(trained, [source, bad], to=earlier)
    assert [path.read_text() for path in earlier.parent.iterdir()] == ["yesterday"]
    for target, message in [(source, "part of the source"), (tmp_path / "scores.xlsx", "must tell its format")]:
        with pytest.raises(ValueError, match=message):
            fk.predict(trained, source, to=target)


KILLED = """
import os, pathlib, signal, fmfm_keras as fk
from fmfm_keras.scoring import predicting

def dying(*arguments, score=predicting.with_predictions):
    yield from score(*arguments)
    assert any(path.stat().st_size for path in pathlib.Path("out").iterdir())
    os.kill(os.getpid(), signal.SIGKILL)

predicting.with_predictions = dying
fk.predict("model.keras", fk.synthetic_log(40_000).table, to="out/scores.csv")
"""


def test_a_killed_run_leaves_nothing_under_the_final_name(trained, tmp_path):
    trained.save(tmp_path / "model.keras")
    (tmp_path / "out").mkdir()
    assert python("-c", KILLED, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    assert [path.name.startswith(".unfinished-") for path in (tmp_path / "out").iterdir()] == [True]
