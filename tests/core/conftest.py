import pytest

from featcore._coding import gram_limit


@pytest.fixture(params=["gram", "no gram"])
def either_path(request, monkeypatch):
    """Run a test with a Gram matrix, and again as if the dictionary were too large for one."""
    if request.param == "no gram":
        monkeypatch.setattr(gram_limit, "LEAST_LIMIT", 0)
        monkeypatch.setattr(gram_limit, "usable_memory", lambda: 0)
