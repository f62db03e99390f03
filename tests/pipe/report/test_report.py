"""report.html, and the advice that goes with it."""

import re
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import featcore as fc
import featpipe
from browser import chromium, fits
from featpipe._report import page as page_module
from featpipe._report import review
from featpipe._report.usage_picture import has_no_looks
from oracles import planted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*did not converge")]

CHARTS = {
    "Atom usage",
    "Near-duplicates",
    "Error against untrained atoms",
    "Errors",
    "Eigenvalue spectrum",
    "Row norms",
}
RANDOM = np.random.default_rng(0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.charts, self.text = set(), [], set(), ""
        self.source = path.read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.charts |= {value.split(".")[0] for name, value in attributes if name == "aria-label"}
        assert not any(re.search(r"\b(nan|inf)\b", value) for name, value in attributes if name in ("points", "x", "y"))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("learner", "curves"),
    [
        ({"method": "dictionary", "n_components": 16, "max_epochs": 1}, 3),
        ({"method": "pca", "n_components": 4}, 0),
        ({"method": "ica", "max_iter": 5}, 1),
        ({"method": "rica", "max_iter": 5}, 1),
        ({"method": "autoencoder", "n_components": [8, 4], "max_iter": 20}, 1),
        ({"method": "autoencoder", "n_components": 16, "penalty": "topk", "k": 2, "max_epochs": 2}, 3),
    ],
    ids=lambda each: each["method"] if isinstance(each, dict) else "",
)
def test_every_learner_gets_a_whole_page(learner, curves, run, rows, tmp_path):
    metrics = run(rows[:6000], learner=learner, coder=None, whitening={"method": "scale"})
    page = Page(tmp_path / "out" / "report.html")
    assert page.charts >= CHARTS | {"A row and its reconstruction"}
    assert all(link.startswith("data:") for link in page.links) and "script" not in page.tags
    history = re.search(r'aria-label="Objective during training.*?</svg>', page.source, re.DOTALL)
    assert (history[0].count("<polyline") if history else 0) == curves
    assert f"{metrics['held_out']['explained_variance']:.1%}" in page.text
    assert all(stage in page.text for stage in metrics["seconds"])


def test_the_untrained_figure_is_that_of_random_rows(run, tmp_path):
    X = planted(0, 8_000, 12, 16, 2, snr=15)[0].astype(np.float32)
    metrics = run(X, learner={"n_components": 16, "max_epochs": 5})

    def error(atoms):
        return np.square(X - fc.encode(X, atoms, fc.OMP(2)) @ atoms).sum()

    untrained = np.mean([error(X[RANDOM.choice(len(X), 16)]) for _ in range(8)])
    assert metrics["untrained"]["nonzeros"] == 2 and metrics["advice"] == []
    assert_allclose(metrics["untrained"]["error_share"], error(fc.load(tmp_path / "out").atoms) / untrained, rtol=0.3)
    assert len(metrics["history"]["held_out_rows"]) > 6


@pytest.mark.parametrize("keys", [{}, {"codes": False}, {"rows": {"labels": "word", "norm_ratio": 9}}])
def test_atoms_are_named_by_the_rows_that_use_them_most(keys, run, tmp_path):
    which, signs = RANDOM.integers(0, 6, 20_000), RANDOM.choice([-1, 1], 20_000)
    X = np.eye(6, dtype=np.float32)[which] * (signs * RANDOM.uniform(1, 2, 20_000))[:, None]
    words = [f"<{'ab'[int(sign < 0)]}{number}>" for number, sign in zip(which, signs, strict=True)]
    pq.write_table(pa.table({"word": words, "x": list(X)}), tmp_path / "rows.parquet")
    learner, coder = {"init": np.eye(6), "max_epochs": 0.1}, {"method": "omp", "n_nonzero": 1}
    run(tmp_path / "rows.parquet", learner=learner, coder=coder, **{"rows": {"labels": "word"}} | keys)
    lines = re.findall(r"<tr><td class=\"number\">(\d)</td>.*?(<bdi.*)", (tmp_path / "out" / "report.html").read_text())
    assert len(lines) == 6
    for atom, cells in lines:
        found = set(re.findall(r'class="([a-z ]+)">&lt;(..)&gt;', cells))
        assert found and found <= {("label", f"a{atom}"), ("label negative", f"b{atom}")}


def test_only_atoms_of_many_unordered_features_have_no_looks():
    def of(atoms, **more):
        return has_no_looks(fc.Model(atoms, fc.OMP(1), **more))

    noise = np.random.default_rng(0).normal(size=(40, 1_024))
    assert of(noise[:, :768]) and of(noise)  # the second is as long as a 32×32 patch
    assert not of(noise[:, :20]) and not of(noise.cumsum(axis=1))
    assert not of(np.cos(np.linspace(0, np.pi, 40)[:, None] * np.arange(200)))
    assert not of(noise, settings={"units": {"bands": [400, 900]}})


@pytest.mark.parametrize("is_labelled", [True, False])
def test_atoms_without_looks_are_pictured_by_their_use_and_labels(is_labelled, run, tmp_path, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *to, **how: figures.append(self) or save(self, *to, **how))
    atoms, which = np.random.default_rng(0).normal(size=(3, 200)), np.arange(1_000) % 4 % 3
    np.savez(tmp_path / "rows.npz", x=atoms[which], word=np.array([" cat", "$x$", "猫"])[which])
    keys = {"array": "x", "rows": {"labels": "word"} if is_labelled else {}, "coder": {"method": "omp", "n_nonzero": 1}}
    run(tmp_path / "rows.npz", learner={"init": atoms, "max_epochs": 0.1, "replace_atoms": False}, **keys)
    [figure] = figures
    assert_allclose([bar.get_width() for bar in figure.axes[0].patches], [0.5, 0.25, 0.25])
    assert [text.get_text() for text in figure.axes[-1].texts] == ["␣cat ×8", "$x$ ×8", "猫 ×8"] * is_labelled
    assert 'class="atoms"' not in (tmp_path / "out" / "report.html").read_text()


def spiked(X):
    return X * np.where(np.arange(len(X)) % 200 == 7, 80, 1)[:, None]


@pytest.mark.parametrize(
    ("change", "keys", "advice"),
    [
        (spiked, {}, "A few rows hold most of the variance"),
        (lambda X: X + 10, {}, "The mean row is"),
        (lambda X: X * [1, 1, 1, 90, *[1] * 8], {}, "Column 3 holds"),
        (lambda X: X, {"coder": {"method": "omp", "tol": 1.0}}, "of the codes are all zeros"),
        (lambda X: RANDOM.normal(size=(4000, 64)), {}, "serve about as well"),
        (lambda X: RANDOM.normal(size=(4000, 64)), {}, "explains only"),
        (lambda X: RANDOM.normal(size=(300, 32)), {"learner": {"n_components": 128}}, "Give more rows"),
        (lambda X: X, {"learner": {"n_components": 16, "max_epochs": 0.5}}, "still fell by"),
        (lambda X: X[:, :2], {"learner": {"n_components": 16, "max_epochs": 1}}, "nearly equal another"),
        (lambda X: X * (np.arange(12) < 6), {"learner": {"method": "pca"}, "coder": None}, "No row uses 6 of the 12"),
    ],
)
def test_advice_names_what_is_wrong(change, keys, advice, run, tmp_path):
    metrics = run(change(planted(0, 4_000, 12, 16, 2, snr=30)[0]).astype(np.float32), **keys)
    assert any(advice in text for text in metrics["advice"]), metrics["advice"]
    assert advice in Page(tmp_path / "out" / "report.html").text


def test_one_huge_row_among_many_is_found_and_the_advice_mends_it(run, tmp_path):
    X = planted(0, 60_000, 12, 16, 2, snr=30)[0].astype(np.float32)
    X[41_234] *= 1e4
    assert "1 of 60,000 have 100%" in run(X, codes=False)["advice"][0]
    assert re.search(r"The largest rows.*?41,234", Page(tmp_path / "out" / "report.html").text, re.DOTALL)
    assert run(tmp_path / "rows.npy", rows={"norm_ratio": 5})["advice"] == []


def test_a_model_from_memory_is_reported_on_rows_with_holes(rows, tmp_path, client):
    model = fc.DictionaryLearning(16, coder=fc.OMP(2), max_epochs=1).fit(rows)
    X = np.where(RANDOM.random((500, 12)) < 0.1, np.nan, rows[:500])
    np.save(tmp_path / "rows.npy", X)
    metrics = featpipe.report(model, tmp_path / "rows.npy", tmp_path / "new" / "r.html", client, mask_nan=True)
    left = X - model.inverse_transform(model.transform(X, mask=~np.isnan(X)))
    assert_allclose(metrics["held_out"]["squared_error"], np.nansum(left**2) / 500, rtol=1e-4)
    assert Page(tmp_path / "new" / "r.html").charts >= CHARTS
    with pytest.raises(fc.InputError, match="already exists"):
        featpipe.report(model, tmp_path / "rows.npy", tmp_path / "new" / "r.html", client)


def test_a_fault_in_the_report_does_not_lose_the_model(run, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "examine", lambda *arguments: np.linalg.inv([[0]]))
    with pytest.warns(fc.FeatcoreWarning, match="lacks some of its charts"):
        metrics = run(rows)
    assert fc.load(tmp_path / "out").id == metrics["model"]
    assert "Singular matrix" in Page(tmp_path / "out" / "report.html").text


def test_nor_does_a_fault_in_the_page(run, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "figures", lambda metrics: {}["<b>"])
    assert "could not be drawn" in run(rows)["warnings"][0]
    assert "'<b>'" in Page(tmp_path / "out" / "report.html").text and fc.load(tmp_path / "out")


def test_vanishing_rows_and_rows_of_one_norm(run, tmp_path):
    X = RANDOM.normal(size=(350, 6))
    X *= 1.05 / np.linalg.norm(X, axis=1, keepdims=True)
    X[::7] *= 1e-160
    assert run(X, dtype="float64")["warnings"] == []
    assert re.search(r"the largest 15[01] hold half", Page(tmp_path / "out" / "report.html").text)


@pytest.fixture
def hostile(run, photos, tmp_path):
    (photos / "a1.png").rename(photos / "<script>.png")
    (photos / "<img src=x onerror=alert(1)>.png").write_text("not a photo")
    with pytest.warns(fc.FeatcoreWarning, match="skipped"):
        run(photos, "<b>&amp;", patches={"size": 6, "color": True}, skip_unreadable=True)
    return tmp_path / "<b>&amp;" / "report.html"


def test_names_stay_text(hostile):
    page = Page(hostile)
    assert all(name in page.text for name in ("<script>.png", "<img src=x onerror=alert(1)>.png", "<b>&amp;"))
    assert not page.tags & {"script", "b"} and "x" not in page.links


def test_in_a_browser(hostile):
    with chromium() as opened:
        for width in (360, 1280):
            page = opened(hostile.as_uri(), width)
            assert fits(page)
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            heights = page.evaluate("[...document.querySelectorAll('text')].map(t => t.getBoundingClientRect().height)")
            assert min(heights) >= 11
            assert "<script>.png" in page.inner_text("#files")
