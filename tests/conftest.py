import os

import numpy as np
import pytest
from PIL import Image

import featflows  # noqa: F401  (switches Prefect's telemetry off before any test imports it)


def pytest_collection_modifyitems(items):
    """The commands' tests take longest, so one process starts on them at once."""
    items.sort(key=lambda item: "flows" not in item.path.parent.parts[-2:])


@pytest.fixture(scope="session", autouse=True)
def private_prefect(tmp_path_factory):
    """No test may report to a Prefect server that the developer has configured."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PREFECT_API", "PREFECT_PROFILE"))]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    """An estimator with no `random_state` takes its seed from NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture
def photos(tmp_path):
    """Four small photos of stripes."""
    folder, r = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    y, x = np.mgrid[:60, :80]
    for number, name in enumerate(["a1.png", "a2.PNG", "a10.jpg", "b.jpeg"]):
        stripes = np.sin(np.cos(number) * x + np.sin(number) * y) * 80 + 128 + r.normal(size=x.shape) * 5
        Image.fromarray(stripes.astype(np.uint8)).save(folder / name)
    return folder
