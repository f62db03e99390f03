"""For tests that look at all the warnings of a call."""

import warnings
from contextlib import contextmanager

import featcore as fc


@contextmanager
def own_warnings():
    """Collect featcore's warnings alone, and expect at least one.

    `pytest.warns` collects all kinds, even those of an earlier test's objects that happen to be freed meanwhile.
    """
    own = []
    with warnings.catch_warnings(record=True, action="always", category=fc.FeatcoreWarning) as caught:
        yield own
    own += [each for each in caught if issubclass(each.category, fc.FeatcoreWarning)]
    assert own, "featcore gave no warning"
