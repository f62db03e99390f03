"""The examples, as their docstrings say to run them."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import featcore as fc
from files import patches_in

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def figures(tmp_path, monkeypatch, capsys):
    """The numbers that an example prints."""

    def figures(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(line.split(": ")[1]) for line in capsys.readouterr().out.splitlines() if ": " in line]

    return figures


def test_denoising_a_photo(figures):
    sigma, before, after = figures("denoise_photo.py")
    assert 14 < sigma < 16.5 and after > before + 6
    with Image.open("denoised.png") as picture:
        assert picture.size == (512, 256)


def test_features_into_a_classifier(figures):
    pixels, features = figures("classify_digits.py")
    assert features > max(0.97, pixels + 0.03)


def test_a_dictionary_over_embeddings(figures):
    explained, against_untrained = figures("embeddings_dictionary.py")
    assert explained > 0.97 and against_untrained < 0.3
    assert ">swim <small>×8</small>" in Path("tokens-run/report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize(
    "learner",
    [
        {"method": "pca"},
        {"method": "autoencoder", "penalty": "topk", "k": 3, "max_epochs": 5},
        {"method": "autoencoder", "n_components": [9, 5], "max_iter": 30},
    ],
)
def test_a_model_is_read_without_featcore(learner, run, photos, tmp_path):
    patches = {"size": 4, "count": 1000, "remove_mean": True, "normalize_contrast": True}
    run(photos, patches=patches, whitening={}, learner=learner, coder=None)
    np.save(tmp_path / "rows.npy", rows := patches_in(tmp_path / "out" / "patches.zarr"))
    command = [sys.executable, "-X", "importtime", EXAMPLES / "read_model.py", "out/model.safetensors", "rows.npy", "z"]
    imports = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    assert not any(name in imports for name in ("featcore", "scipy"))
    assert_allclose(np.load(tmp_path / "z.npy"), fc.load(tmp_path / "out").encode(rows).toarray(), atol=1e-3)
