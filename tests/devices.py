"""The devices that tests run on. Each is skipped where it is absent."""

import pytest

DEVICES = [pytest.param(name, marks=pytest.mark.slow) for name in ("torch:cpu", "cuda")]


def present(name):
    torch = pytest.importorskip("torch")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    torch.set_num_threads(1)  # the arrays are tiny, and other tests run beside these
    return name
