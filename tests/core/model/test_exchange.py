"""Other packages' autoencoders, in folders that the tests write, against plain formulas."""

import dataclasses
import json
import runpy
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import featcore as fc
from autoencoders import EXPORTABLE, FEATURES, ROWS, UNITS, exportable, network, signed_again, weights
from featcore._model import ContrastNormalization, ModelFile, Preprocessing

ROOT = Path(__file__).parents[3]
ARCHITECTURES = ["standard", "topk", "abstopk", "jumprelu", "gated"]


def saelens_folder(folder, architecture="standard", tensors=None, is_old=False, **settings):
    found = weights(architecture) | (tensors or {})
    config = {"architecture": architecture, "d_in": FEATURES, "d_sae": UNITS, "dtype": "float32"}
    if not is_old:
        config |= {"metadata": {"sae_lens_version": "6.1.0", "model_name": "gpt2", "hook_name": "blocks.0.attn.hook_z"}}
        config |= {"k": 3} if "topk" in architecture else {}
    folder.mkdir(exist_ok=True, parents=True)
    save_file({name: each for name, each in found.items() if each is not None}, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps(config | settings))
    return folder


def sparsify_folder(folder, tensors=None, **settings):
    w = weights()
    found = {
        "encoder.weight": w["W_enc"].T.copy(),
        "encoder.bias": w["b_enc"],
        "W_dec": w["W_dec"],
        "b_dec": w["b_dec"],
    }
    folder.mkdir(exist_ok=True, parents=True)
    save_file(found | (tensors or {}), folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": FEATURES, "expansion_factor": 2, "k": 3} | settings))
    return folder


def plainly(w, architecture, k=3, apply_b_dec_to_input=True, normalize_activations="none", rows=ROWS, **others):
    """The codes and the reconstructions, in float64."""
    x, mean, spread = rows.astype(np.float64), 0, 1
    if normalize_activations == "constant_norm_rescale":
        x = x / (spread := np.linalg.norm(x, axis=1, keepdims=True) / np.sqrt(FEATURES))
    if normalize_activations == "layer_norm":
        mean, spread = x.mean(axis=1, keepdims=True), x.std(axis=1, ddof=1, keepdims=True)
        x = (x - mean) / (spread + 1e-5)
    product = (x - w["b_dec"] * apply_b_dec_to_input) @ w["W_enc"]
    norms = np.linalg.norm(w["W_dec"], axis=1) if others.get("rescale_acts_by_decoder_norm") else 1
    if architecture == "gated":
        codes = (product + w["b_gate"] > 0) * np.maximum(product * np.exp(w["r_mag"]) + w["b_mag"], 0)
    else:
        values = (product + w["b_enc"]) * norms
        codes, scores = (values, abs(values)) if architecture == "abstopk" else (np.maximum(values, 0), values)
        if "topk" in architecture:
            codes = codes * (scores >= np.sort(scores)[:, [-k]])
        codes = codes * (scores > w.get("threshold", -np.inf))
    return codes, (codes / norms @ w["W_dec"] + w["b_dec"]) * spread + mean


def assert_gives(model, codes, reconstructions, rows=ROWS):
    assert_allclose(found := model.encode(rows).toarray(), codes, atol=1e-5)
    assert_allclose(model.decode(found, like=rows), reconstructions, atol=1e-5)
    assert found.any()


def exported(folder):
    return plainly(load_file(folder / "sae_weights.safetensors"), **json.loads((folder / "cfg.json").read_text()))


@pytest.mark.parametrize("normalization", ["none", "constant_norm_rescale", "layer_norm"])
@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_saelens_there_and_back(architecture, is_centred, normalization, tmp_path):
    settings = {"apply_b_dec_to_input": is_centred, "normalize_activations": normalization}
    settings |= {"rescale_acts_by_decoder_norm": is_centred} if "topk" in architecture else {}
    folder = saelens_folder(tmp_path / "in", architecture, reshape_activations="hook_z", **settings)
    assert_gives(model := fc.load(folder), *(expected := plainly(weights(architecture), architecture, **settings)))
    for name in ("m.safetensors", "m.npz", "m.mat"):
        (fc.save if name == "m.safetensors" else fc.export)(model, tmp_path / name)
        assert fc.load(tmp_path / name).id == model.id == ModelFile.read(folder).id
    read_model = runpy.run_path(str(ROOT / "examples" / "read_model.py"))["encode"]
    assert_allclose(read_model(tmp_path / "m.safetensors", ROWS), expected[0], atol=1e-5)

    fc.export(model, tmp_path / "out", format="saelens")
    codes, reconstructions = exported(tmp_path / "out")
    assert_gives(model, signed_again(codes, model), reconstructions)
    config = json.loads((tmp_path / "out" / "cfg.json").read_text())
    assert config["metadata"]["model_name"] == "gpt2" and config["reshape_activations"] == "hook_z"


def test_layer_norm_is_exact_for_faint_and_flat_rows(tmp_path):
    rows = np.vstack([ROWS * 1e-5, np.ones((1, FEATURES), np.float32)])
    model = fc.load(saelens_folder(tmp_path, normalize_activations="layer_norm"))
    assert_gives(model, *plainly(weights(), "standard", normalize_activations="layer_norm", rows=rows), rows)
    assert_allclose(through_onnx(model, rows, tmp_path), model.encode(rows).toarray(), atol=1e-5)
    assert ModelFile.read(tmp_path).description["format_version"] == 5


@pytest.mark.parametrize("normalization", ["expected_average_only_in", "covariance_whitening"])
def test_a_normalisation_without_its_numbers_is_warned_of_and_written_back(normalization, tmp_path):
    with pytest.warns(fc.FeatcoreWarning, match=normalization):
        model = fc.load(saelens_folder(tmp_path, normalize_activations=normalization))
    assert_gives(model, *plainly(weights(), "standard"))
    fc.export(model, tmp_path, format="saelens")
    assert normalization in (tmp_path / "cfg.json").read_text()


def test_the_layout_of_before_version_6(tmp_path):
    old = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3}, "normalize_activations": False, "lr": 0.1}
    ones = {"scaling_factor": np.ones(UNITS, np.float32)}
    model = fc.load(saelens_folder(tmp_path, "standard", ones, True, hook_point="blocks.1.attn.hook_z", **old))
    assert_gives(model, *plainly(weights(), "topk"))
    assert model.settings["imported"]["metadata"]["hook_name"] == "blocks.1.attn.hook_z"
    assert model.settings["imported"]["reshape_activations"] == "hook_z"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "skip_transcoder"}, "'skip_transcoder' predicts other"),
        ({"architecture": "temporal"}, "not 'temporal'"),
        ({"architecture": "batchtopk"}, "save_inference_model"),
        ({"normalize_activations": "rms"}, "normalize_activations must be"),
        ({"reshape_activations": "heads"}, "reshape_activations must be"),
        ({"apply_b_dec_to_input": "no"}, "apply_b_dec_to_input must be"),
        ({"clip_inputs": 3}, "setting clip_inputs"),
        ({"rescale_acts_by_decoder_norm": True}, "setting rescale_acts"),
        ({"metadata": []}, "metadata must"),
        ({"d_in": None}, "d_in must be"),
        ({"d_sae": 5}, "W_enc has the shape"),
        ({"architecture": "topk", "k": 99}, "only 16 units"),
        ({"is_old": True, "activation_fn_str": "tanh-relu"}, "not 'tanh-relu'"),
        ({"is_old": True, "activation_fn": "topk"}, "k must be"),
        ({"tensors": {"scaling_factor": np.full(UNITS, 2.0)}}, "tensor scaling_factor"),
        ({"tensors": {"b_enc": None}}, "b_enc is missing"),
        ({"tensors": {"b_enc": np.zeros(UNITS, np.int8)}}, "type I8"),
        ({"tensors": {"b_dec": np.full(FEATURES, np.nan)}}, "b_dec has NaN"),
    ],
)
def test_what_cannot_be_reproduced_is_named(changes, message, tmp_path):
    with pytest.raises(fc.InputError, match=message) as caught:
        fc.load(saelens_folder(tmp_path, **changes))
    assert caught.value.path == str(tmp_path) and str(tmp_path) in str(caught.value)


@pytest.mark.parametrize("name", ["cfg.json", "sae_weights.safetensors"])
def test_damaged_and_partial_folders(name, tmp_path):
    with pytest.raises(fc.InputError, match="name its folder"):
        fc.load(saelens_folder(tmp_path) / "sae_weights.safetensors")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-5])
    with pytest.raises(fc.DamagedFileError, match=name):
        fc.load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(fc.InputError, match="there is no model"):
        fc.load(tmp_path)


def test_bfloat16_loads_without_torch(tmp_path):
    upper = {name: (each.view(np.uint32) >> 16).astype(np.uint16) for name, each in weights().items()}
    file = saelens_folder(tmp_path, tensors=upper, dtype="bfloat16") / "sae_weights.safetensors"
    length = int.from_bytes((content := file.read_bytes())[:8], "little")
    header = content[8 : 8 + length].replace(b'"U16"', b'"BF16"')
    file.write_bytes(len(header).to_bytes(8, "little") + header + content[8 + length :])
    rounded = {name: (each.astype(np.uint32) << 16).view(np.float32) for name, each in upper.items()}
    assert_gives(fc.load(tmp_path), *plainly(rounded, "standard"))
    code = "import sys, featcore; featcore.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_sparsify_and_a_folder_of_hookpoints(tmp_path):
    sparsify_folder(tmp_path / "layers.10", {"W_skip": np.zeros((FEATURES, FEATURES))}, skip_connection=True)
    sparsify_folder(tmp_path / "layers.2", num_latents=UNITS, expansion_factor=32, multi_topk=True)
    (tmp_path / "config.json").write_text(json.dumps({"model": "pythia", "hookpoints": ["layers.2", "layers.10"]}))
    for name in ("layers.2", "layers.10"):
        assert_gives(model := fc.load(tmp_path / name), *plainly(weights(), "topk"))
        assert model.settings["imported"]["metadata"] == {"model_name": "pythia", "hookpoint": name}
    with pytest.raises(fc.InputError, match=r"name one: layers\.2, layers\.10"):
        fc.load(tmp_path)
    with pytest.raises(fc.InputError, match="skip_connection"):
        fc.load(sparsify_folder(tmp_path / "skip", {"W_skip": np.eye(FEATURES)}, skip_connection=True))
    for key, value in {"transcode": True, "activation": "groupmax", "signed": True, "novelty": 1}.items():
        with pytest.raises(fc.InputError, match=key):
            fc.load(sparsify_folder(tmp_path / "other", **{key: value}))


def test_gemma_scope(tmp_path):
    np.savez(file := tmp_path / "params.npz", **(w := weights("jumprelu")))
    for path in (file, tmp_path):
        assert_gives(fc.load(path), *plainly(w, "jumprelu", apply_b_dec_to_input=False))
    for arrays, message in [(w | {"W_skip": np.eye(FEATURES)}, "array W_skip"), (weights(), "no threshold")]:
        np.savez(file, **arrays)
        with pytest.raises(fc.InputError, match=message):
            fc.load(file)
    np.savez(file, **w, atoms=w["W_dec"])
    assert isinstance(fc.load(file).coder, fc.OMP)


def test_urls(tmp_path):
    model = fc.load(saelens_folder(tmp_path / "sae", "jumprelu"))
    for _ in range(2):
        fc.export(model, url := f"memory://{tmp_path.name}/sae/", format="saelens")
    assert_array_equal(fc.load(url).encode(ROWS).toarray(), model.encode(ROWS).toarray())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert fc.load(f"http://127.0.0.1:{server.server_port}/sae/").id == model.id
            with pytest.raises(fc.InputError, match="there is no model"):
                fc.load(f"http://127.0.0.1:{server.server_port}/nothing")
        finally:
            server.shutdown()


def test_a_folder_starts_a_dictionary(tmp_path):
    learner = fc.DictionaryLearning(UNITS, coder=fc.OMP(2), init=saelens_folder(tmp_path), max_epochs=1)
    assert learner.fit(np.tile(ROWS, (8, 1))).components_.shape == (UNITS, FEATURES)


@pytest.mark.parametrize(("architecture", "k"), [("standard", None), ("topk", 3), ("jumprelu", None)])
def test_plain_weights(architecture, k):
    model = fc.Model.from_weights(**(w := weights(architecture)), k=k)
    w["W_enc"][:] = w["W_dec"][:] = 0
    assert_gives(model, *plainly(weights(architecture), architecture, apply_b_dec_to_input=False))


def test_plain_weights_as_tensors():
    torch = pytest.importorskip("torch")
    tensors = {name: torch.nn.Parameter(torch.tensor(each).bfloat16()) for name, each in weights().items()}
    w = {name: each.detach().float().numpy() for name, each in tensors.items()} | {"threshold": 0.5}
    model = fc.Model.from_weights(**tensors, threshold=torch.tensor(0.5))
    assert_gives(model, *plainly(w, "jumprelu", apply_b_dec_to_input=False))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"W_enc": np.ones((UNITS, FEATURES))}, "W_enc must .* give its transpose"),
        ({"W_dec": np.ones((FEATURES, UNITS))}, "W_dec must .* give its transpose"),
        ({"b_enc": np.ones(3)}, r"the biases make \(8, 3\)"),
        ({"b_dec": 0}, "b_dec must be a vector"),
        ({"b_dec": None}, "b_dec must be a dense array"),
        ({"W_enc": np.full((FEATURES, UNITS), np.nan)}, r"W_enc has NaN at \[0, 0\]"),
        ({"threshold": np.inf}, "threshold has a value too large"),
        ({"threshold": [1, 2]}, "threshold must be one number"),
        ({"k": 0}, "k must be"),
    ],
)
def test_wrong_weights(changes, message):
    with pytest.raises(fc.InputError, match=message):
        fc.Model.from_weights(**weights() | changes)


@pytest.mark.parametrize("name", EXPORTABLE)
def test_an_export_has_the_preprocessing_in_its_weights(name, tmp_path):
    fc.export(model := exportable(name), tmp_path, format="saelens")
    codes, reconstructions = exported(tmp_path)
    assert_gives(model, signed_again(codes, model), reconstructions)
    assert_gives(fc.load(tmp_path), codes, reconstructions)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fc.Model(ROWS, fc.OMP(2)), "init=model, freeze_atoms=True"),
        (fc.Model(ROWS, fc.SoftThreshold()), "needs its alpha"),
        (network("sigmoid"), "no sigmoid"),
        (network("identity", 3), "even if they are negative"),
        (network("relu", 3, True), "both k and thresholds"),
        (dataclasses.replace(network(), preprocessing=Preprocessing(ContrastNormalization(True, 0.1))), "contrast"),
    ],
)
def test_what_saelens_cannot_hold_writes_nothing(model, message, tmp_path):
    with pytest.raises(fc.InputError, match=message):
        fc.export(model, tmp_path / "out", format="saelens")
    assert not list(tmp_path.iterdir())


def test_an_export_spares_other_files(tmp_path):
    (saelens_folder(tmp_path / "notes") / "notes.txt").write_text("mine")
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings" / "cfg.json").write_text("{}")
    sparsify_folder(tmp_path / "sparsify")
    before = {file: file.read_bytes() for file in tmp_path.glob("*/*")}
    for name in ("notes", "settings", "sparsify", "notes/notes.txt", "."):
        with pytest.raises(fc.InputError, match="name a new or empty folder"):
            fc.export(network(), tmp_path / name, format="saelens")
    for format, message in [("sae", "format must be"), ("onnx-decoder", r"end in \.onnx"), (None, "format saelens")]:
        with pytest.raises(fc.InputError, match=message):
            fc.export(network(), tmp_path / "new", format=format)
    assert before == {file: file.read_bytes() for file in tmp_path.glob("*/*")}


def through_onnx(model, values, folder, format=None):
    fc.export(model, path := folder / "m.onnx", format=format)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [found] = session.run(None, {"codes" if format else "rows": values})
    assert session.get_outputs()[0].name == ("rows" if format else "codes")
    return found


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_thresholds", [False, True])
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("activation", ["relu", "signed", "sigmoid"])
def test_onnx_follows_every_rule_of_a_layer(activation, k, has_thresholds, dtype, tmp_path):
    model, rows = network(activation, k, has_thresholds, dtype), ROWS.astype(dtype)
    assert_allclose(through_onnx(model, rows, tmp_path), model.encode(rows).toarray(), atol=1e-5)


@pytest.mark.parametrize("name", [*EXPORTABLE, "omp"])
def test_the_onnx_decoder(name, tmp_path):
    model = fc.Model(ROWS, fc.OMP(2)) if name == "omp" else exportable(name)
    codes = model.encode(ROWS).toarray()
    assert_allclose(through_onnx(model, codes, tmp_path, "onnx-decoder"), model.decode(codes), atol=1e-5)


def test_format_5_still_opens():
    folder = ROOT / "tests" / "fixtures" / "v5"
    model, stored = fc.load(folder), np.load(folder / "expected.npz")
    assert_gives(model, stored["codes"], stored["decoded"], stored["rows"])
    assert ModelFile.read(folder).description["format_version"] == 5 and model.id == ModelFile.read(folder).id
    read_model = runpy.run_path(str(ROOT / "examples" / "read_model.py"))["encode"]
    assert_allclose(read_model(folder / "model.safetensors", stored["rows"]), stored["codes"], atol=1e-5)
