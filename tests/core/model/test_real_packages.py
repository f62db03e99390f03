"""Import and export against sae-lens and eai-sparsify themselves. They are skipped where those are not installed."""

import json

import numpy as np
import pytest

import featcore as fc
from autoencoders import EXPORTABLE, FEATURES, ROWS, UNITS, exportable, signed_again

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*but not the numbers for it")]

KINDS = {
    "Standard": {},
    "Gated": {},
    "JumpReLU": {},
    "TopK": {"k": 3},
    "AbsTopK": {"k": 3},
    "BatchTopK": {"k": 3},
    "MatryoshkaBatchTopK": {"k": 3, "matryoshka_widths": [4, UNITS]},
}
WITH_RESCALING = [(kind, False) for kind in KINDS] + [(kind, True) for kind in KINDS if "TopK" in kind]
NORMALIZATIONS = ["none", "constant_norm_rescale", "layer_norm", "expected_average_only_in", "covariance_whitening"]


@pytest.fixture
def sae_lens():
    return pytest.importorskip("sae_lens")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def agree(record_property):
    def agree(model, codes, reconstructions):
        found = model.encode(ROWS).toarray()
        faults = found - signed_again(codes, model), model.decode(found, like=ROWS) - reconstructions
        record_property("difference", largest := max(float(np.abs(each).max()) for each in faults))
        assert found.any() and largest < 1e-5

    return agree


@pytest.fixture
def by_saelens(sae_lens, torch):
    def by_saelens(folder):
        sae = sae_lens.SAE.load_from_disk(folder, dtype="float32")
        rows = torch.tensor(ROWS).view(len(ROWS), *((2, -1) if sae.cfg.reshape_activations == "hook_z" else (-1,)))
        with torch.no_grad():
            codes = sae.encode(rows)
            return codes.numpy(), sae.decode(codes).flatten(1).numpy()

    return by_saelens


def shuffled(module, torch):
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        tensor.copy_(0.3 if name == "topk_threshold" else 0.4 * torch.randn(tensor.shape, generator=generator))
    return module


def in_training(sae_lens, torch, kind, **settings):
    config = getattr(sae_lens, f"{kind}TrainingSAEConfig")(d_in=FEATURES, d_sae=UNITS, **KINDS[kind], **settings)
    return shuffled(getattr(sae_lens, f"{kind}TrainingSAE")(config), torch)


@pytest.mark.parametrize("reshape", ["none", "hook_z"])
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize(("kind", "rescales"), WITH_RESCALING)
def test_saelens_both_ways(
    kind, rescales, is_centred, normalization, reshape, sae_lens, torch, by_saelens, agree, tmp_path
):
    settings = {"apply_b_dec_to_input": is_centred, "reshape_activations": reshape}
    sae = in_training(
        sae_lens, torch, kind, **settings, **{"rescale_acts_by_decoder_norm": rescales} if "TopK" in kind else {}
    )
    sae.cfg.normalize_activations = normalization  # its top-k kinds load with values that they do not train with
    sae.cfg.metadata.model_name, sae.cfg.metadata.hook_name = "gpt2", "blocks.0.attn.hook_z"
    sae.save_inference_model(tmp_path / "in")
    agree(model := fc.load(tmp_path / "in"), *by_saelens(tmp_path / "in"))
    fc.export(model, tmp_path / "out", format="saelens")
    agree(model, *by_saelens(tmp_path / "out"))
    assert sae_lens.SAE.load_from_disk(tmp_path / "out").cfg.metadata.hook_name == "blocks.0.attn.hook_z"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("kind", KINDS)
def test_checkpoints_of_saelens(kind, dtype, sae_lens, torch, by_saelens, agree, tmp_path):
    in_training(sae_lens, torch, kind, dtype=dtype).save_model(tmp_path)
    if "Batch" in kind:
        with pytest.raises(fc.InputError, match="save_inference_model"):
            fc.load(tmp_path)
    else:
        agree(fc.load(tmp_path), *by_saelens(tmp_path))


@pytest.mark.parametrize(
    ("kind", "old"),
    [
        ("Standard", {"hook_point": "blocks.0.attn.hook_z", "normalize_activations": False, "lr": 0.1}),
        ("Standard", {"normalize_activations": True, "apply_b_dec_to_input": False}),
        ("Standard", {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3}, "sae_lens_version": "5.1.0"}),
        ("Standard", {"activation_fn": "topk", "activation_fn_kwargs": {"k": 3, "signed": True}}),
        ("Standard", {"architecture": "topk", "activation_fn_kwargs": {"k": 2}, "normalize_activations": None}),
        ("JumpReLU", {"architecture": "jumprelu", "activation_fn_str": "relu", "normalize_activations": "layer_norm"}),
        ("Gated", {"architecture": "gated", "activation_fn_kwargs": {}}),
    ],
)
def test_older_layouts_of_saelens(kind, old, sae_lens, torch, by_saelens, agree, tmp_path):
    in_training(sae_lens, torch, kind).save_inference_model(tmp_path)
    (tmp_path / "cfg.json").write_text(json.dumps({"d_in": FEATURES, "d_sae": UNITS, "dtype": "torch.float32"} | old))
    agree(model := fc.load(tmp_path), *by_saelens(tmp_path))
    fc.export(model, tmp_path, format="saelens")
    agree(model, *by_saelens(tmp_path))


@pytest.mark.parametrize("name", [*EXPORTABLE, "trained"])
def test_saelens_loads_an_export(name, by_saelens, agree, tmp_path):
    if name == "trained":
        model = fc.SparseAutoencoder(UNITS, penalty="topk", k=3, random_state=0).fit(np.tile(ROWS, (20, 1))).to_model()
    else:
        model = exportable(name)
    fc.export(model, tmp_path, format="saelens")
    agree(model, *by_saelens(tmp_path))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "settings",
    [{"k": 3}, {"k": 12, "num_latents": 20}, {"k": 2, "multi_topk": True}, {"k": 1, "activation": "groupmax"}],
)
def test_sparsify(settings, dtype, torch, agree, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    sparsify = pytest.importorskip("sparsify")
    config = sparsify.SparseCoderConfig(expansion_factor=2, **settings)
    shuffled(sparsify.SparseCoder(FEATURES, config, dtype=getattr(torch, dtype)), torch).save_to_disk(tmp_path)
    sae = sparsify.SparseCoder.load_from_disk(tmp_path).float()
    with torch.no_grad():
        values, units, _ = sae.encode(torch.tensor(ROWS))
        reconstructions = sae.decode(values, units)
    codes = torch.zeros(len(ROWS), sae.num_latents).scatter(1, units, values)
    agree(fc.load(tmp_path), codes.numpy(), reconstructions.numpy())
