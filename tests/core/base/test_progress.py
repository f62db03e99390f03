"""Progress in words, and estimators that print it."""

import numpy as np
import pytest

import featcore as fc
from featcore._base import ProgressText, progress


def test_the_time_left_and_a_total_that_moves(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    text, lines = ProgressText("rows"), []
    for now[0], *counts in [
        (0, 0, 1_000),
        (60, 100, 1_000, 2.5),
        (70, 200, 1_000),
        (70, 190, 1_000),
        (80, 300, 9_300),
        (80, 300, 9_300),
        (90, 400, 400, 1.0),
    ]:
        text.update(*counts)
        lines.append(text.next_line())
    assert lines == [
        "0 of 1,000 rows (0%)",
        "100 of 1,000 rows (10%), objective 2.5",
        "200 of 1,000 rows (20%), objective 2.5, about 80 s left",
        "200 of 1,000 rows (20%), objective 2.5, about 80 s left",
        "300 of 9,300 rows (3%), objective 2.5, about 15 min left, 830% more work than planned",
        "300 of 9,300 rows (3%), objective 2.5, about 15 min left",
        "400 of 400 rows (100%), objective 1, finished early, after 4% of the planned work",
    ]


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
@pytest.mark.parametrize("kind", [fc.DictionaryLearning, fc.ICA, fc.RICA, fc.SparseAutoencoder, fc.PCA, fc.Whitening])
def test_verbose_prints_and_changes_no_model(kind, capsys):
    X = np.random.default_rng(0).laplace(size=(300, 4))
    quiet = kind(random_state=0).fit(X)
    assert capsys.readouterr().out == ""
    loud = kind(random_state=0, verbose=True).fit(X)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith(f"{kind.__name__}: ") and "(100%)" in last
    assert ("objective" in last) == (kind not in (fc.PCA, fc.Whitening))
    assert loud.to_model().id == quiet.to_model().id
    with pytest.raises(fc.InputError, match="verbose must be"):
        kind(verbose="yes").fit(X)


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_each_start_is_named_and_the_last_line_is_the_kept_one(capsys):
    X = np.random.default_rng(0).laplace(size=(300, 8))
    fitted = fc.DictionaryLearning(6, coder=fc.OMP(2), n_init=4, max_epochs=2, random_state=0, verbose=1).fit(X)
    printed, kept = capsys.readouterr().out, fitted.init_objectives_.argmin()
    assert kept < 3 and all(f", start {number} of 4" in printed for number in range(1, 5))
    assert f"kept start {kept + 1} of 4, objective {fitted.init_objectives_[kept]:.5g}" in printed.splitlines()[-1]
