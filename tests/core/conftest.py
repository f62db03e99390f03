import pytest

from featcore._coding import gram_encoder


@pytest.fixture(params=["gram", "no gram"])
def either_path(request, monkeypatch):
    """Run a test with a Gram matrix, and again as if the dictionary were too large for one."""
    if request.param == "no gram":
        monkeypatch.setattr(gram_encoder, "GRAM_LIMIT", 0)
