import json
import os
import re
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fmfm_keras as fk
from fmfm_keras import launch
from fmfm_keras.cli.commands import main
from fmfm_keras.cli.values import literal
from tests.support import ROOT, meta_graph, python, user_item_log, written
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
    assert len(json.loads(trained.stdout)["history"]["val_bought_auc"]) == 2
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
        ("[train]\nweight = 3", '"weight" in [train]: it must be text'),
        ("[predict]\nkeep = [['a']]", '"keep" in [predict]: it must be text'),
        ("[train]\npretrained = { item = 3 }", "each value text"),
        ("[files]\nquoted = 'no'", '"quoted" in [files] must be true or false'),
        ("[[join]]\ntable = 3\non = 'x'", '"table" in [[join]] must be text in quotes or a list'),
        ("[[fields]]\nkind = 'MultiValued'\nname = 'x'\nseparator = 1", '"separator" in a MultiValued'),
        ("[train.options]\ndropout = '0.1'", '"dropout" must be a number or None'),
        ("[train.options]\nepochs = 3", '"epochs" is no option of a builder'),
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


@pytest.mark.parametrize(
    ("text", "value"),
    [("None", None), (".1", 0.1), ("true", True), ("8,4", (8, 4)), ("{a = 2}", {"a": 2}), ("field", "field")],
)
def test_an_option_is_read_as_python_or_toml(text, value):
    assert literal(text) == value


def test_what_is_typed_sets_aside_what_it_cannot_go_with(tmp_path, monkeypatch):
    def note(source, label, **options):
        calls.append(options)
        raise ValueError("Enough.")

    calls = []
    monkeypatch.setattr(fk, "train", note)
    config = "[train]\nrandom_holdout = true\nvalid = 'v.csv'\nmodel = 'fm'\noptions = { linear = 'None' }"
    written(tmp_path / "run.toml", config)
    for typed in ("--time day --option dropout=.1 --pretrained item=2024", "--warm-start old.keras"):
        assert "Enough." in command(f"train log.csv --label click --out m.keras --config run.toml {typed}").stderr
    expected = {"time": "day", "valid": None, "linear": None, "dropout": 0.1, "pretrained": {"item": "2024"}}
    assert {name: calls[0][name] for name in expected} == expected
    assert not {"time", "model", "linear"} & calls[1].keys()


def test_a_second_column_is_not_dropped():
    done = command("evaluate model.keras log.csv --by country --by device")
    assert (done.exit_code, "--by is given more than once" in done.stderr) == (2, True)


def test_an_evaluator_task_does_not_train(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"task": {"type": "evaluator", "index": 0}}))
    user_item_log(200, 0, 5, 5).to_csv("log.csv", index=False)
    assert '"evaluator"' in command("train log.csv --label click --out m.keras --checkpoint-dir run").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_json_has_the_figures_of_training_and_of_the_gate():
    for name, seed in {"log": 0, "valid": 1, "later": 2}.items():
        user_item_log(2000, seed, 20, 20).to_csv(f"{name}.csv", index=False)
    pd.read_csv("later.csv").eval("click = 1 - click").to_csv("flipped.csv", index=False)
    done = command("train log.csv --label click --valid valid.csv --model lr --epochs 3 --out m.keras --json")
    trained, shown = json.loads(done.stdout), list(map(float, re.findall(r"val_auc=([\d.]+)", done.stderr)))
    assert len(shown) == 3
    assert "val_auc" in trained
    assert trained["history"]["val_auc"] == pytest.approx(shown, abs=1e-4)
    assert trained["val_auc"] == pytest.approx(fk.evaluate("m.keras", "valid.csv")["auc"], abs=1e-6)
    auc = fk.evaluate("m.keras", "later.csv")["auc"]
    stopped = command("export m.keras served --unless-worse-on flipped.csv --json")
    assert stopped.exit_code == 3
    assert json.loads(stopped.stdout)["gate"]["constant"]["auc"]["new"] == pytest.approx(1 - auc, abs=1e-4)
    passed = result_of("export m.keras served --unless-worse-on later.csv")
    assert passed["version"] == "served/1"
    assert passed["gate"]["constant"]["auc"]["new"] == pytest.approx(auc, abs=1e-4)


def test_a_run_that_nobody_reads_saves_its_model():
    """Stdout is closed from the start, and stderr is a pipe whose reader has left."""
    user_item_log(500, 0, 5, 5).to_csv("log.csv", index=False)
    reader, writer = os.pipe()
    os.close(reader)
    line = '"$0" -m fmfm_keras train log.csv --label click --model lr --epochs 1 --out m.keras >&-'
    done = subprocess.run(["sh", "-c", line, sys.executable], stderr=writer, env=os.environ | {"PYTHONPATH": str(ROOT)})
    os.close(writer)
    assert done.returncode == 0
    assert fk.predict("m.keras", "log.csv").shape == (500,)


@pytest.mark.parametrize(
    ("name", "text", "is_command"),
    [
        ("fmfm-keras", "from fmfm_keras.cli.commands import main", True),
        ("fmfm-keras", "import fmfm_keras as fk", False),
        ("fmfm-keras.py", "import fmfm_keras as fk", False),
    ],
)
def test_a_script_with_the_commands_name_gets_the_whole_package(name, text, is_command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(written(tmp_path / name, text))])
    monkeypatch.delitem(sys.modules, "keras")
    assert launch.is_starting_as_a_command() is is_command


def test_events_become_files_that_train_and_a_position_is_held():
    log = fk.synthetic_shop(1500).log.to_pandas().assign(position=np.arange(1500) % 2 + 1)
    log.to_csv("log.csv", index=False)
    made = result_of(
        "events log.csv --user user --item item --time when --where click=1 --split-share 0.8 --history 5 "
        "--negatives 2 --keep position --out rows"
    )
    past, _ = fk.Events("log.csv", user="user", item="item", time="when", where={"click": 1}).split(share=0.8)
    expected = past.examples(5, 2, keep=["position"]).to_arrow().to_pandas().astype(str)
    pd.testing.assert_frame_equal(pd.read_parquet(made["train"]), expected)
    assert pd.read_parquet(made["test"])["when"].min() > expected["when"].max()
    assert "History('history', of='item', max_length=5)" in made["fields"]

    result_of("train rows/train.parquet --label label --ignore history --epochs 1 --out model.keras --quiet")
    result_of("predict model.keras rows/test.parquet --fixed position=2 --out scores.parquet")
    at_2 = fk.predict("model.keras", pd.read_parquet(made["test"]).assign(position=2))
    np.testing.assert_array_equal(pd.read_parquet("scores.parquet")["probability"], at_2)
