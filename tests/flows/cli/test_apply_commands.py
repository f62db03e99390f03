"""The commands that put a model to work. They run in this process, since each start costs seconds."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from typer.testing import CliRunner

import featcore as fc
from featcore._base import Hint
from featflows._text import literal
from featflows.cli import app
from featflows.cli.hints import with_flags


@pytest.fixture
def command(tmp_path, monkeypatch, photos):
    def command(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    fc.Model(np.random.default_rng(0).normal(size=(30, 20)), fc.OMP(2)).save("model")
    return command


def read(path):
    with Image.open(path) as photo:
        return np.asarray(photo)


@pytest.mark.slow
def test_denoise_and_inpaint(command):
    said = command("denoise photos -o clean --sigma 5 --model dct --patch-size 6x5 --channel-axis none")
    assert len(said.splitlines()) == 4 and "a10.jpg: sigma 5\n" in said
    assert_array_equal(read("clean/a1.png"), fc.denoise(read("photos/a1.png"), 5, "dct", patch_size=(6, 5)))
    Image.fromarray(missing := np.eye(60, 80, dtype=bool)).save("mask.png")
    assert "1.2% filled in" in command("inpaint photos/a1.png -o whole.png --mask mask.png --missing white --seed 3")
    assert_array_equal(read("whole.png"), fc.inpaint(read("photos/a1.png"), ~missing, random_state=3))
    with pytest.raises(fc.InputError, match="--sigma takes a number"):
        command("denoise photos -o more --sigma 25dB")
    with pytest.raises(fc.InputError) as refusal:
        command("denoise photos/a1.png photos/b.jpeg -o clean")
    assert with_flags(refusal.value, ["--skip-existing"]).endswith(
        "would be replaced; remove it or name a new output, or keep it with --skip-existing"
    )


@pytest.mark.slow
def test_deblur(command):
    np.save("psf.npy", psf := np.ones((3, 2)))
    assert "sharp.png: sigma 3\n" in command("deblur photos/a1.png --psf psf.npy -o sharp.png --sigma 3 --recipe fast")
    assert_array_equal(read("sharp.png"), fc.deblur(read("photos/a1.png"), psf, sigma=3, recipe="fast"))


def test_a_run_file_is_asked_for_only_if_none_was_given():
    error = fc.InputError("it holds two arrays", hint=Hint("array", "name one in the run file"))
    assert (
        with_flags(error, ["--run-file"])
        == "it holds two arrays; name one in the run file (give that file as --run-file)"
    )
    for typed in (["--run-file", "a.toml"], ["--run-file=a.toml"]):
        assert with_flags(error, ["--run-file"], typed) == "it holds two arrays; name one in the run file"


@pytest.mark.slow
def test_features_export_and_report(command):
    assert "120 features for each of 4" in command("features model photos -o f.npz --patch-size 4,5 --grid 1,2")
    expected = fc.features([read("photos/a1.png")], "model", patch_size=(4, 5), grid=(1, 2))
    assert_allclose(np.load("f.npz")["features"][:1], expected)

    np.save("rows.npy", rows := np.random.default_rng(1).normal(size=(50, 20)))
    command("export model -o m.onnx --soft-threshold 2")
    codes = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"]).run(None, {"rows": rows})[0]
    assert_allclose(codes, fc.encode(rows, fc.load("model").atoms, fc.SoftThreshold(2)).toarray(), atol=1e-12)
    with pytest.raises(fc.InputError, match="already exists"):
        command("export model -o f.npz")
    assert "On 50 given rows: 2.0 non-zeros" in command("report model rows.npy -o r.html")


def test_markdown_takes_a_name_as_text():
    assert literal("[a](b)\n``<c>") == "``` [a](b)\\n``<c> ```"
