"""The manual's code blocks and requests run as they are written."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests.serving.test_export import as_examples
from tests.support import ROOT, job, serve

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SERVING = ROOT / "docs/serving.md"


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def run(code, folder):
    """In a folder that holds the files which the manual names."""
    for seed, name in enumerate(["train", "valid", "test"]):
        fk.synthetic_log(6000, seed).write_csv(folder / f"{name}.csv")
    names, before = {}, os.getcwd()
    os.chdir(folder)
    try:
        exec("\n".join(code), names)
    finally:
        os.chdir(before)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != SERVING], ids=lambda p: p.name)
def test_code_blocks_run(page, tmp_path):
    assert run(blocks(page), tmp_path)["fk"] is fk


def test_links_lead_somewhere_and_the_reference_is_whole():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower()
    for page, names in {"api": fk.__all__, "layers": fk.layers.__all__, "models": fk.models.BUILDERS}.items():
        text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
        assert not [name for name in names if f"`{name}" not in text]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The page's export, and each of its REST bodies with the probabilities that it should give."""
    folder = tmp_path_factory.mktemp("serving")
    names = run(blocks(SERVING)[:-1], folder)
    predict, rank, classify = (json.loads(body, parse_constant=pytest.fail) for body in blocks(SERVING, "json"))
    missing = dict.fromkeys(predict["instances"][0], "") | {"price": np.nan}
    rows = [
        {name: [value] for name, value in predict["instances"][0].items()},
        {name: value[0] if isinstance(value[0], list) else value * 2 for name, value in rank["inputs"].items()},
        {name: [value] for name, value in (missing | classify["examples"][0]).items()},
    ]
    return folder / names["version"], (predict, rank, classify), rows, [fk.predict(names["small"], r) for r in rows]


def test_the_rest_bodies(served):
    version, (_, rank, _), rows, expected = served
    results = serve(
        job(version, rows[0]),
        job(version, rank["inputs"], rank["signature_name"]),
        job(version, {"inputs": as_examples(rows[2])}, "classify", "scores"),
    )
    for result, probabilities in zip((results[0], results[1][0], results[2][:, 1]), expected):
        np.testing.assert_allclose(result, probabilities, atol=1e-5)


def ask_over_grpc(port):
    names = {}
    exec(blocks(SERVING)[-1].replace("localhost:8500", f"127.0.0.1:{port}"), names)
    return names["probability"]


def test_the_grpc_request(served, monkeypatch):
    import grpc
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    loaded = tf.saved_model.load(served[0])

    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {name: tf.constant(tf.make_ndarray(tensor)) for name, tensor in request.inputs.items()}
            outputs = loaded.signatures[request.model_spec.signature_name](**inputs)
            return predict_pb2.PredictResponse(outputs={name: tf.make_tensor_proto(t) for name, t in outputs.items()})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        np.testing.assert_allclose(ask_over_grpc(port), served[3][0], atol=1e-5)
    finally:
        server.stop(None)


def test_the_model_config_is_the_servers_proto():
    from google.protobuf import text_format
    from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

    config = text_format.Parse((ROOT / "savedmodels/models.config").read_text(), ModelServerConfig())
    assert config.model_config_list.config[0].base_path == "/models/ctr"


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on the PATH")
def test_against_the_real_server(served):
    version, (predict, rank, classify), _, expected = served
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        grpc_port, rest_port = (free.getsockname()[1] for free in (one, two))

    def ask(verb, body):
        url = f"http://127.0.0.1:{rest_port}/v1/models/ctr:{verb}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, json.dumps(body).encode()) as reply:
            return json.load(reply)

    options = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", "--model_name=ctr", "--enable_batching"]
    options += [f"--model_base_path={version.parent}", f"--batching_parameters_file={ROOT}/savedmodels/batching.config"]
    with subprocess.Popen(["tensorflow_model_server", *options]) as server:
        try:
            for _ in range(120):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", rest_port)):
                        break
                time.sleep(0.5)
            np.testing.assert_allclose(ask("predict", predict)["predictions"], expected[0], atol=1e-5)
            np.testing.assert_allclose(ask("predict", rank)["outputs"]["probability"][0], expected[1], atol=1e-5)
            np.testing.assert_allclose(dict(ask("classify", classify)["results"][0])["1"], expected[2][0], atol=1e-5)
            np.testing.assert_allclose(ask_over_grpc(grpc_port), expected[0], atol=1e-5)
        finally:
            server.kill()
