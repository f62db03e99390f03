import pytest

from featcore._coding import gram_limit, omp


@pytest.fixture(params=["gram", "no gram", "rounded gram"])
def either_path(request, monkeypatch):
    """Run a test with a Gram matrix, as if the dictionary were too large for one, and as if it were wide."""
    if request.param == "rounded gram":
        monkeypatch.setattr(omp, "_WIDE_ATOMS", 0)
    if request.param == "no gram":
        monkeypatch.setattr(gram_limit, "LEAST_LIMIT", 0)
        monkeypatch.setattr(gram_limit, "usable_memory", lambda: 0)
