import pytest

from devices import DEVICES, present
from featcore._coding import gram_limit, omp
from featcore._torch import using_device


@pytest.fixture(params=["gram", "no gram", "rounded gram", *DEVICES])
def either_path(request, monkeypatch):
    """Run a test with a Gram matrix, as if the dictionary were too large for one or were wide, and on devices."""
    if request.param == "rounded gram":
        monkeypatch.setattr(omp, "_WIDE_ATOMS", 0)
    if request.param == "no gram":
        monkeypatch.setattr(gram_limit, "LEAST_LIMIT", 0)
        monkeypatch.setattr(gram_limit, "usable_memory", lambda: 0)
    with using_device(present(request.param) if "gram" not in request.param else "cpu"):
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    return present(request.param)
