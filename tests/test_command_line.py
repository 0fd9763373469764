import json

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fmfm_keras as fk
from fmfm_keras.cli.commands import main
from tests.support import ROOT, meta_graph, python, written
from tests.test_docs import blocks

PAGE = ROOT / "docs/production.md"
(RUN,) = blocks(PAGE, "toml")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def result_of(line):
    done = command(f"{line} --json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_help_loads_no_keras():
    printed = python("-X", "importtime", "-m", "fmfm_keras", "train", "--help")
    assert "--warm-start" in printed.stdout
    assert {"click", "keras", "numpy", "pyarrow"} & {line.split()[-1] for line in printed.stderr.splitlines()} == {
        "click"
    }


def test_a_config_holds_a_whole_run_and_the_command_line_overrides_it(tmp_path):
    tables = fk.synthetic_shop(3000)
    tables.log.to_pandas().to_csv("log.csv", index=False)
    tables.items.to_pandas().to_parquet("items.parquet")
    written(tmp_path / "run.toml", RUN)
    trained = command("train --config run.toml --epochs 2 --json")
    assert json.loads(trained.stdout)["epochs"] == 2
    assert [line[:8] for line in trained.stderr.splitlines() if line.startswith("epoch")] == ["epoch 1:", "epoch 2:"]
    model, rows = keras.saving.load_model("model.keras"), fk.join("log.csv", "items.parquet", "item")
    assert fk.History("past_items", of="item") in fk.encoder_of(model).schema.fields
    assert set(fk.cost(model).embedding_dims.values()) == {4}

    assert result_of("evaluate model.keras log.csv --config run.toml") == fk.evaluate(model, rows)
    assert "shelf_3 / bought" in command("evaluate model.keras log.csv --config run.toml --by shelf").stdout
    assert result_of("predict model.keras log.csv --config run.toml --out scores.parquet") == {"out": "scores.parquet"}
    scores = pd.read_parquet("scores.parquet")
    assert scores["user"].tolist() == tables.log["user"].to_pylist()
    np.testing.assert_array_equal(scores["bought"], fk.predict(model, rows)["bought"])

    small = result_of("shrink model.keras log.csv --config run.toml --out small.keras --variance 0.5 --epochs 0")
    assert small["parameters"] < fk.cost(model).parameters
    compared = result_of("compare small.keras model.keras log.csv --config run.toml --group user")
    assert compared == fk.compare("small.keras", model, rows, group="user")
    assert result_of("train --config run.toml --warm-start model.keras --out next.keras --epochs 1")["epochs"] == 1
    assert "rank" in meta_graph(result_of("export next.keras served --config run.toml")["version"]).signature_def


def test_the_manuals_daily_script_is_the_one_that_the_install_test_runs():
    assert (ROOT / "examples/daily.sh").read_text().endswith(blocks(PAGE, "sh")[0])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[train]\nepoch = 3", '[train] has no key "epoch". Did you mean "epochs"?'),
        ("[export]\nquantise = 'int8'", 'Did you mean "quantize"?'),
        ("[trian]", 'Did you mean "train"?'),
        ("[[join]]\ntable = 'x'", '[[join]] needs the key "on"'),
        ("[[fields]]\nkind = 'Numeric'\nname = 'x'\nbukets = 3", 'Did you mean "buckets"?'),
        ("[files]\ndelimeter = ';'", 'Did you mean "delimiter"?'),
        ("[train]\nepochs = 2.5", "not a valid integer"),
        ("[train.options]\nembeding_dim = 3", "takes 'embeding_dim'"),
        ("[train", "is no TOML file"),
        ("", "log.csv"),
    ],
)
def test_bad_input_gets_one_message(config, message, tmp_path):
    written(tmp_path / "run.toml", config)
    done = command("train log.csv --label click --out model.keras --config run.toml")
    assert (done.exit_code in (1, 2), done.stdout, done.stderr.count("Error:")) == (True, "", 1)
    assert message in done.stderr


def test_a_place_that_cannot_be_written_is_refused_before_the_data_is_read():
    assert "There is no folder models" in command("train absent.csv --label click --out models/a.keras").stderr
    assert "Missing option '--out'" in command("train absent.csv --label click").stderr


def test_a_measure_that_does_not_exist_is_null(trained, test_log):
    trained.save("model.keras")
    test_log.table.to_pandas().assign(click=0).to_csv("rows.csv", index=False)
    assert result_of("evaluate model.keras rows.csv")["auc"] is None
