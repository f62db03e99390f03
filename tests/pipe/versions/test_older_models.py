"""A model whose settings record less than today's is still the same sort of model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import featcore as fc
from featcore._model import patch_mismatch, recorded_patch_shape

V1 = Path(__file__).parents[2] / "fixtures" / "v1"


@pytest.mark.parametrize(
    ("recorded", "shape", "channels", "rate", "mismatch"),
    [
        ({"shape": [4, 4]}, [4, 4], 1, None, None),
        ({"shape": [4, 4, 3]}, [4, 4, 3], 3, None, None),
        ({"shape": [4, 4, 3]}, [4, 4, 3], 1, None, "it takes patches of 4×4 with 3 channels, and these are 4×4×3"),
        ({"shape": [8, 2], "channels": 1}, [8, 2], 2, None, "it takes patches of 8×2, and these are 8 with 2 channels"),
        ({"shape": [16], "channels": 1}, [16], 1, 8_000, None),
        (
            {"shape": [16], "channels": 1, "sample_rate": 100},
            [16],
            1,
            200,
            "it was learned at 100 Hz, and the other rate is 200 Hz; resample to one rate",
        ),
    ],
)
def test_a_mismatch_of_patches_shows_what_differs(recorded, shape, channels, rate, mismatch):
    model = fc.Model(np.eye(np.prod(shape)), fc.OMP(1), settings={"patches": recorded})
    found = patch_mismatch(model, {"shape": shape, "channels": channels} | ({"sample_rate": rate} if rate else {}))
    assert found == mismatch
    area, count = recorded_patch_shape(model)
    assert np.prod(area) * count == model.n_features


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_a_run_goes_on_from_the_first_format(run, photos, tmp_path):
    old = fc.load(shutil.copytree(V1, tmp_path / "out"))
    (tmp_path / "out" / ".featcore").mkdir()
    (tmp_path / "out" / ".featcore" / "published").touch()  # empty, as that release left it
    assert list(old.settings["patches"]) == ["shape"]
    whitening = {key: value for key, value in old.settings["whitening"].items() if key != "random_state"}
    patches, gate = {"size": old.settings["patches"]["shape"][0], "count": 2_000}, {"max_error_ratio": 9.0}
    metrics = run(photos, patches=patches, whitening=whitening, learner={"max_epochs": 1}, warm_start={}, gate=gate)
    assert metrics["drift"]["from_version"] == metrics["gate"]["old"]["version"] == 1
