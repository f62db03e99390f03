"""`SparseAutoencoder.partial_fit`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._learners.autoencoder import stream
from featcore._learners.descent import Reservoir
from oracles import planted

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")

ALL = (5 * planted(0, 22_000, 16, 24, 2, snr=25)[0] + 300).astype(np.float32)
UNSEEN, ROWS = ALL[:2_000], ALL[2_000:]


def autoencoder(n_components=24, **arguments):
    return fc.SparseAutoencoder(n_components, **arguments, random_state=0, n_jobs=1)


def streamed(learner, rows, size):
    for start in range(0, len(rows), size):
        assert learner.partial_fit(rows[start : start + size]) is learner
    return learner


def error(learner, rows=UNSEEN):
    """As a share of the variance."""
    return -learner.score(rows) / rows.var(axis=0, dtype=np.float64).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"n_components": 8},
        {"n_components": 8, "activation": "identity", "tied": True},
        {"n_components": (12, 6)},
        {"penalty": "kl"},
        {"penalty": "l1"},
        {"penalty": "topk", "k": 2},
        {"n_components": 1_100, "penalty": "topk", "k": 2},
    ],
    ids=str,
)
def test_a_stream_ends_near_the_fit_and_keeps_what_a_fit_has_learned(arguments):
    fitted, learner = autoencoder(**arguments, solver="adam").fit(ROWS), streamed(autoencoder(**arguments), ROWS, 300)
    best = error(fitted)
    assert error(learner) < 1.1 * best + 0.02
    assert np.abs(learner.transform(UNSEEN)).sum() < 1.1 * np.abs(fitted.transform(UNSEEN)).sum() or not learner.penalty
    assert learner.history_["objective"][-1] < learner.history_["objective"][0]
    assert error(streamed(fitted, ROWS[:6], 1)) == pytest.approx(best, rel=0.01)
    assert error(streamed(fitted, ROWS[:6_000], 500)) < 1.05 * best


@pytest.mark.slow
def test_the_size_of_the_batches_and_blank_first_rows_do_not_matter():
    def learned(rows, size):
        return error(streamed(autoencoder(penalty="l1"), rows, size))

    whole = learned(ROWS[:5_000], 5_000)
    assert learned(ROWS[:5_000], 1) == pytest.approx(whole, rel=0.1)
    assert learned(np.concatenate([np.full((2_500, 16), 300, np.float32), ROWS]), 500) < 1.1 * whole


@pytest.mark.slow
def test_a_sorted_stream_is_not_forgotten_and_units_are_revived_for_new_rows():
    halves = [np.zeros((10_000, 32), np.float32) for _ in range(2)]
    halves[0][:, :16], halves[1][:, 16:] = ROWS[:10_000] - 300, ROWS[10_000:] - 300
    rows, arguments = np.concatenate(halves), {"n_components": 128, "penalty": "topk", "k": 2}
    learner, fitted = streamed(autoencoder(**arguments), rows, 500), autoencoder(**arguments).fit(rows)
    assert learner.n_revived_ > 0
    assert all(error(learner, half) < error(fitted, half) + 0.05 for half in halves)
    assert streamed(autoencoder(**arguments, revive=False), rows[:6_000], 500).n_revived_ == 0


@pytest.mark.slow
def test_it_improves_on_a_short_fit_with_a_bounded_output():
    rows = (ALL - ALL.min()) / np.ptp(ALL)
    learner = autoencoder(8, output_activation="sigmoid", max_iter=3).fit(rows[2_000:3_000])
    before = error(learner, rows[:2_000])
    assert error(streamed(learner, rows[3_000:], 1_000), rows[:2_000]) < 0.7 * before
    assert learner.solver_ == "adam" and not learner.mean_.any()


def quick(**arguments):
    return autoencoder(**{"penalty": "topk", "k": 2, "max_epochs": 1} | arguments)


def test_one_row_gives_a_model_and_no_rows_change_nothing(tmp_path):
    learner = quick().partial_fit(ROWS[:1]).partial_fit(ROWS[:0])
    assert_allclose(learner.inverse_transform(learner.transform(ROWS[:1])), ROWS[:1], rtol=1e-4)
    learner.partial_fit(ROWS[:3_000].astype(np.float64)).save(tmp_path / "model")
    assert_array_equal(fc.load(tmp_path / "model").encode(UNSEEN).toarray(), learner.transform(UNSEEN))
    assert_allclose(np.linalg.norm(learner.components_, axis=1), 1, rtol=1e-5)
    assert learner.components_.dtype == np.float32


def test_a_pickle_a_reused_buffer_threads_and_a_refused_batch_make_no_difference():
    plain, other, buffer = streamed(quick(), ROWS[:4_000], 100), quick().set_params(n_jobs=2), ROWS[:100].copy()
    for start in range(0, 4_000, 100):
        buffer[:] = ROWS[start : start + 100]
        other = pickle.loads(pickle.dumps(other.partial_fit(buffer))) if start % 700 == 0 else other.partial_fit(buffer)
        buffer[7, 3] = np.nan
        with pytest.raises(fc.InputError, match="NaN in row 7"):
            other.partial_fit(buffer)
    assert other.to_model().id == plain.to_model().id


def test_fit_starts_again():
    again = quick().partial_fit(UNSEEN).fit(ROWS[:500]).partial_fit(ROWS[500:900])
    assert again.to_model().id == quick().fit(ROWS[:500]).partial_fit(ROWS[500:900]).to_model().id


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(stream, "sample_rows", lambda n_features: 1)  # which leaves the rows that reviving needs
    learner = streamed(quick(), ROWS[:5_000], 1_000)
    size = len(pickle.dumps(learner))
    assert len(pickle.dumps(streamed(learner, ROWS, 5_000))) < 1.01 * size < 2**19


def test_a_reservoir_holds_all_parts_of_a_stream_alike():
    reservoir, random = Reservoir(np.empty((0, 1)), 4_000), np.random.default_rng(0)
    for part in np.split(np.arange(100_000.0)[:, None], [10, 3_000, 9_000, 9_001, 70_000]):
        reservoir.add(part, random)
    assert len(np.unique(reservoir.rows)) == 4_000
    assert_allclose(np.histogram(reservoir.rows, 5, (0, 100_000))[0], 800, rtol=0.12)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_strengths_may_change_but_not_layers(first):
    learner = getattr(quick(), first)(ROWS[:500])
    with pytest.raises(fc.InputError, match=r"cannot go on learning.*24.*30"):
        learner.set_params(n_components=30).partial_fit(ROWS[:500])
    assert (learner.set_params(n_components=24, k=1).partial_fit(ROWS[:500]).transform(UNSEEN) != 0).sum(1).max() == 1


def test_a_stack_that_is_not_to_be_tuned_is_refused():
    with pytest.raises(fc.InputError, match="fine_tune=False"):
        autoencoder((8, 4), fine_tune=False).partial_fit(ROWS)
