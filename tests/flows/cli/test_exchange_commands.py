"""The commands, on other packages' autoencoders."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import featcore as fc
import featpipe
from autoencoders import ROWS, network
from featflows.cli import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    def command(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    network("relu", None, True).save("model")
    np.save("rows.npy", ROWS)
    return command


def test_export_replaces_a_folder_only_when_told_to(command, tmp_path):
    command("export model -o sae --format saelens")
    with pytest.raises(fc.InputError, match="already exists"):
        command("export model -o sae --format saelens")
    command("export sae -o sae --format saelens --replace")
    with pytest.raises(fc.InputError, match="holds other things"):
        command("export model -o . --format saelens --replace")
    command("export sae -o back.onnx --format onnx-decoder")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["back.onnx", "model", "rows.npy", "sae"]


@pytest.mark.slow
@pytest.mark.parametrize("normalization", ["none", "layer_norm"])
def test_inspect_encode_and_report(normalization, command, tmp_path):
    command("export model -o sae --format saelens")
    config = json.loads((file := tmp_path / "sae" / "cfg.json").read_text())
    config["metadata"]["hook_name"] = "blocks.3.hook_resid_pre"
    file.write_text(json.dumps(config | {"normalize_activations": normalization, "apply_b_dec_to_input": True}))
    assert "blocks.3.hook_resid_pre" in command("inspect sae")
    command("encode sae rows.npy -o codes.zarr")
    assert_allclose(featpipe.read_codes("codes.zarr").toarray(), fc.load("sae").encode(ROWS).toarray(), atol=1e-5)
    assert "On 40 given rows" in command("report sae rows.npy -o r.html")
