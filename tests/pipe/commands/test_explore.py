"""Atom statistics, top examples, and the explorer in a browser."""

import base64
import io
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from tokenizers import Tokenizer

import featcore as fc
import featpipe
from browser import chromium, fits
from featcore._coding import from_csr
from featpipe._commands.explore.coded_model import CodedModel
from featpipe._commands.explore.examples import RowInContext
from featpipe._commands.explore.tally import AtomTally, _tally_pieces
from featpipe._commands.explore.tokens import Snippet, snippets
from featpipe._scoring import memory
from featpipe._storage import add_codes, create_codes, write_piece
from oracles import unit
from samples import heartbeats

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="alert(1)">'
WORDS = [MARKUP, *(f"word{number}" for number in range(1, 70))]


def data_of(folder, name):
    text = (Path(folder) / f"{name}.js").read_text()
    return json.loads(text[text.index(",") + 1 : text.rindex(")")])


@pytest.fixture(scope="module")
def tokens(tmp_path_factory, client):
    """A run over two shards of padded sequences, in which each word has its own direction."""
    folder, r = tmp_path_factory.mktemp("tokens"), np.random.default_rng(0)
    directions, ids = unit(r.normal(size=(len(WORDS), 24))), r.integers(0, len(WORDS), (2, 600, 20))
    (folder / "data").mkdir()
    for number, each in enumerate(ids):
        hidden = directions[each] * r.uniform(1, 2, (600, 20, 1)) + r.normal(size=(600, 20, 24)) * 0.02
        mask, words = np.arange(20) < r.integers(10, 21, (600, 1)), np.array(WORDS)[each]
        np.savez(folder / "data" / f"{number}.npz", hidden=hidden.astype("f4"), mask=mask, ids=each, words=words)
    np.save(folder / "directions.npy", directions)
    keys = {"rows": {"flatten": True, "mask": "mask", "labels": ["words", "ids"]}, "array": "hidden"}
    keys |= {"learner": {"init": str(folder / "directions.npy"), "max_epochs": 0.1, "replace_atoms": False}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "_PIECE_BLOCKS", 1)
        coder = {"method": "omp", "n_nonzero": 2}
        featpipe.run(featpipe.Settings(source=folder / "data", output=folder / "out", coder=coder, **keys), client)
    return folder / "out"


def test_statistics_equal_a_brute_force_search(tokens, client):
    table = featpipe.atom_stats(tokens, client).to_pylist()
    codes = featpipe.read_codes(tokens / "codes.zarr").toarray()
    labels, (files, positions) = (
        featpipe.read_labels(tokens / "codes.zarr"),
        featpipe.read_origins(tokens / "codes.zarr"),
    )
    assert len(CodedModel.open(tokens, None).codes.pieces()) > 2
    cosines = np.abs((atoms := unit(fc.load(tokens).atoms)) @ atoms.T)
    for atom, (found, column) in enumerate(zip(table, codes.T, strict=True)):
        used, rows = column[column != 0], np.argsort(-np.abs(column), stable=True)[:12]
        assert [(each["row"], each["value"]) for each in found["top"]] == list(zip(rows, column[rows], strict=True))
        assert (found["atom"], found["count"], found["max"]) == (atom, len(used), np.abs(used).max())
        wanted = len(used) / len(column), (used < 0).mean(), np.abs(used).mean()
        assert_allclose([found["density"], found["negative_share"], found["mean"]], wanted, 1e-5)
        assert_array_equal(found["histogram"], np.histogram(used, found["histogram_edges"])[0])
        assert found["nearest"] == np.argsort(-cosines[atom])[1:7].tolist()
        assert len({each["row"] for each in found["typical"]}) == 6
        for each in found["top"] + found["typical"]:
            row = each["row"]
            assert (each["value"], each["file"], each["position"]) == (column[row], files[row], positions[row].tolist())
            beside = np.flatnonzero((files == files[row]) & (positions[:, 0] == positions[row, 0]))
            assert each["label"] == labels[row]
            assert each["before"] + each["label"] + each["after"] == " ".join(labels[beside[abs(beside - row) <= 8]])
    assert featpipe.top_examples(tokens, 5, client=client) == table[5]["top"]
    typical = [each["row"] for found in table for each in found["typical"]]
    assert np.mean(typical) == pytest.approx(len(codes) / 2, rel=0.1)


def test_tallies_of_any_scale_add_up_exactly():
    r = np.random.default_rng(0)
    codes = sparse.random_array((900, 7), density=0.2, rng=r, data_sampler=r.standard_normal).toarray()
    codes *= np.repeat([1e-30, 1e20, 0, 3], [200, 100, 300, 300])[:, None] ** r.integers(0, 2, 7)
    codes[:, 0], codes[:, 1] = 0, np.sign(codes[:, 1])  # unused, and all ties
    whole, *parts = (
        AtomTally.of(sparse.csr_array(codes[start:stop]), start, np.arange(7), 5, 3)
        for start, stop in [(0, 900), (0, 200), (200, 300), (300, 600), (600, 900)]
    )
    added = parts[0] + (parts[1] + parts[2]) + parts[3]
    assert_array_equal(added.histograms.counts, whole.histograms.counts)
    assert_array_equal(added.strongest.rows[1:], np.argsort(-np.abs(codes), axis=0, stable=True)[:5].T[1:])
    assert_array_equal(added.typical.rows[1:], whole.typical.rows[1:])
    assert added.counts[0] == 0 and not added.strongest.keys[0].any()


def test_memory_does_not_grow_with_the_rows(tmp_path):
    model, peaks = fc.Model(np.eye(300), fc.OMP(1)), []
    piece = from_csr(sparse.random_array((4_096, 300), density=0.05, format="csr", rng=np.random.default_rng(0)))
    for count in (4, 4, 40):
        create_codes(group := str(tmp_path / "group"), (4_096 * count, 300), 4_096, np.dtype("f8"), model.id)
        for number in range(count):
            write_piece(group, number, piece, None)
        add_codes(str(tmp_path / "codes"), group, "attempt", model.id, None)
        codes = CodedModel.open(model, tmp_path / "codes").codes
        tracemalloc.start()
        assert _tally_pieces(codes, codes.pieces(), None, 12, 6).counts.sum() == count * len(piece.data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_tokenizer_turns_ids_into_text(tokens, client, tmp_path):
    vocabulary = {word.upper(): number for number, word in enumerate(WORDS)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "WORD1"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    [plain] = featpipe.top_examples(tokens, 9, 1, client, context=2)
    for tokenizer in (tmp_path, Tokenizer.from_file(str(tmp_path / "tokenizer.json"))):
        [found] = featpipe.top_examples(tokens, 9, 1, client, context=2, tokenizer=tokenizer)
        assert found["label"].strip() == "WORD9"
        assert "{before}{label}{after}".format(**found) == "{before}{label}{after}".format(**plain).upper()
    with pytest.raises(fc.InputError, match="'words' are not whole numbers"):
        featpipe.top_examples(tokens, 9, tokenizer=tmp_path, labels="words")
    with pytest.raises(fc.InputError, match="cannot load the tokenizer"):
        featpipe.top_examples(tokens, 9, tokenizer=tmp_path / "none.json")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_explorer_in_a_browser(width, tokens, client):
    url = Path(featpipe.explore(tokens, client=client)).as_uri()
    counts = (featpipe.read_codes(tokens / "codes.zarr") != 0).sum(axis=0)

    def listed():
        return [int(row.get_attribute("data-atom")) for row in page.locator("#atoms tbody tr").all()]

    with chromium() as opened:
        page = opened(url, width)
        page.wait_for_selector("#atoms tbody tr")
        assert listed() == list(range(50)) and fits(page)
        page.click("text=Next")
        page.wait_for_selector("[data-atom='69']")
        page.click("th >> text=Density")
        page.wait_for_selector("th[aria-sort=descending]")
        assert listed() == np.argsort(-counts, stable=True)[:50].tolist()
        page.select_option("#sort", "")
        page.wait_for_selector("th[aria-sort]", state="detached")
        page.fill("#search", '"WORD6"')
        assert listed()[0] == 6 and {each.split()[0] for each in page.locator(".match").all_inner_texts()} == {"word6"}
        page.fill("#search", "WORD6")
        assert set(listed()) >= {6, *range(60, 70)}
        page.fill("#search", "onerror")
        assert listed()[0] == 0 and "1)" in page.inner_text("#atoms .match")
        page.click("[data-atom='0'] a")
        page.wait_for_selector("h2 >> text=Atom 0")
        assert page.locator("#strongest mark").all_inner_texts() == [MARKUP] * 12
        assert page.locator("img[src=x]").count() == 0 and page.locator("#histogram rect").count() > 3 and fits(page)
        name = page.inner_text("#nearest b")
        page.click("#nearest a")
        page.wait_for_selector(f"h2 >> text='{name}'")
        opened(page.url, width).wait_for_selector(f"h2 >> text='{name}'")
        page.go_back()
        page.wait_for_selector("h2 >> text=Atom 0")
        page.go_back()
        page.wait_for_selector("#search")
        assert page.input_value("#search") == "onerror" and listed()[0] == 0
        assert "There is no atom 70" in opened(f"{url}#atom=70", width).wait_for_selector("#fault").inner_text()


def test_patches_are_shown_in_their_photos(run, photos, client, tmp_path):
    run(photos, patches={"size": 6, "count": 3_000, "remove_mean": True})
    folder = Path(featpipe.explore(tmp_path / "out", client=client)).parent
    top = featpipe.top_examples(tmp_path / "out", 3, client=client)
    for (_, file, _, _, drawing), each in zip(data_of(folder, "atoms-0")[3]["strongest"], top, strict=True):
        (y, x), photo = each["position"], np.asarray(Image.open(photos / file), float)
        above, left = np.clip([y - 12, x - 12], 0, np.subtract(photo.shape, 30))
        wanted = photo[above : above + 30, left : left + 30]
        shown = picture_in(drawing)
        assert_allclose(shown, 255 * (wanted - wanted.min()) / np.ptp(wanted), atol=2)
        assert_allclose(np.multiply(drawing["frame"], shown.shape * 2), [y - above, x - left, 6, 6], atol=0.01)
    with chromium() as opened:
        page = opened(f"{(folder / 'index.html').as_uri()}#atom=3", 360)
        page.wait_for_selector("#strongest .frame")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)") and fits(page)
    Image.open(photos / "a1.png").rotate(180).save(photos / "a1.png")
    (photos / "a2.PNG").unlink()
    with pytest.warns(fc.FeatcoreWarning, match="a1.png, .*a2.PNG lack their surroundings"):
        featpipe.explore(tmp_path / "out", client=client)
    for _, file, _, _, drawing in (each for atom in data_of(folder, "atoms-0") for each in atom["strongest"]):
        assert ("frame" in drawing) == (file not in ("a1.png", "a2.PNG"))


def test_windows_are_shown_in_their_recording(run, client, tmp_path):
    np.save(tmp_path / "ecg.npy", signal := heartbeats())
    patches, units = {"size": [40], "channel_axis": -1, "remove_mean": "channels"}, {"sample_rate": 100}
    run(tmp_path / "ecg.npy", patches=patches, units=units | {"channels": ["I (mV)", "<b>II (mV)"]})
    [top] = featpipe.top_examples(tmp_path / "out", 2, 1, client)
    assert top["seconds"] == top["position"][0] / 100
    folder = Path(featpipe.explore(tmp_path / "out", client=client)).parent
    drawing = data_of(folder, "atoms-0")[2]["strongest"][0][4]
    assert_allclose(drawing["window"], [top["seconds"], top["seconds"] + 0.39])
    first, last = np.round(np.multiply(drawing["x"], 100)).astype(int)
    for trace, (low, high), wanted in zip(
        drawing["traces"], drawing["ranges"], signal[first : last + 1].T, strict=True
    ):
        assert_allclose(low + np.frombuffer(base64.b64decode(trace), "u1") / 254 * (high - low), wanted, atol=0.01)
    with chromium() as opened:
        page = opened(f"{(folder / 'index.html').as_uri()}#atom=2", 360)
        example = page.wait_for_selector("#strongest figure")
        assert len(example.query_selector_all(".trace")) == 2 and fits(page)
        assert {"I (mV)", "<b>II (mV)", "time (s)"} <= {
            each.text_content() for each in example.query_selector_all("text")
        }


def test_every_kind_of_codes_knows_its_places(run, photos, client, tmp_path):
    run(photos, patches={"size": 6, "count": 2_000})
    wanted = featpipe.top_examples(tmp_path / "out", 1, client=client)
    shutil.copytree(tmp_path / "out" / "patches.zarr", tmp_path / "kept.zarr")
    for source in (photos, tmp_path / "kept.zarr"):
        featpipe.encode(tmp_path / "out", source, tmp_path / "codes.zarr", client)
        assert (
            featpipe.top_examples(fc.load(tmp_path / "out"), 1, client=client, codes=tmp_path / "codes.zarr") == wanted
        )
        featpipe.explore(fc.load(tmp_path / "out"), tmp_path / "pages", client, codes=tmp_path / "codes.zarr")
        assert "frame" in data_of(tmp_path / "pages", "atoms-0")[1]["strongest"][0][4]
    run(photos, patches={"size": 5, "count": 2_000})
    assert featpipe.top_examples(tmp_path / "out" / "versions" / "1", 1, client=client) == wanted


def test_plain_rows_are_drawn_while_their_source_is_unchanged(run, rows, client, tmp_path):
    run(rows)
    for is_drawn in (True, False):
        folder = Path(featpipe.explore(tmp_path / "out", client=client)).parent
        _, file, position, _, drawing = data_of(folder, "atoms-0")[0]["strongest"][0]
        row = rows[int(position.removeprefix("row ").replace(",", ""))]
        assert file == "rows.npy" and (drawing is not None) == is_drawn
        assert not is_drawn or drawing["ranges"][0] == pytest.approx([row.min(), row.max()], 1e-5)
        np.save(tmp_path / "rows.npy", rows[::-1])


def test_the_first_format_of_outputs(client, tmp_path):
    output = shutil.copytree(Path(__file__).parents[2] / "fixtures" / "v1", tmp_path / "out")
    assert Path(featpipe.explore(output, client=client)).exists()
    codes = featpipe.read_codes(output / "codes.zarr").toarray()
    assert featpipe.atom_stats(output, client)["max"].to_pylist() == np.abs(codes).max(axis=0).tolist()


def test_refusals(tokens, run, rows, client, tmp_path):
    run(rows, codes=False)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "index.html").write_text("mine")
    for call, words in [
        (lambda: featpipe.explore(tmp_path / "out"), "no stored codes; code some rows with featpipe.encode"),
        (lambda: featpipe.explore(tmp_path / "out", codes=tokens / "codes.zarr"), "holds no codes by the model"),
        (lambda: featpipe.explore(tokens, tmp_path / "mine"), r"no explorer's \(index.html\)"),
        (lambda: featpipe.explore(tokens, labels="nouns"), "no column of labels 'nouns'"),
        (lambda: featpipe.top_examples(tokens, 70), "0 to 69"),
        (lambda: featpipe.atom_stats(tokens, n_top=10**6), "too many"),
    ]:
        with pytest.raises(fc.InputError, match=words):
            call()
    assert (tmp_path / "mine" / "index.html").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_tables_columns_are_named(suffix, run, client, tmp_path):
    names = [MARKUP, *(f"{letter} size" for letter in "abcdefghijklmno")]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 16)).round(2), columns=names)
    (tmp_path / "data").mkdir()
    for name, part in (("a", table[:250]), ("b", table[250:])):
        getattr(part.assign(kind=7), f"to_{suffix}")(tmp_path / "data" / f"{name}.{suffix}", index=False)
    run(tmp_path / "data", rows={"labels": "kind"})
    folder = Path(featpipe.explore(tmp_path / "out", client=client)).parent
    top = featpipe.top_examples(tmp_path / "out", 1, client=client)
    found = [each[4]["values"] for each in data_of(folder, "atoms-0")[1]["strongest"]]
    assert_allclose(found, table.iloc[[each["row"] for each in top]], atol=1e-6)
    order = np.argsort(-np.abs(fc.load(tmp_path / "out").atoms[1]))
    with chromium() as opened:
        page = opened(f"{(folder / 'index.html').as_uri()}#atom=1", 360)
        example = page.wait_for_selector("#strongest figure").inner_text()
        assert page.locator("#picture bdi").all_inner_texts() == [names[at] for at in order] and fits(page)
        page.click("#all")
        assert names[order[0]] in page.wait_for_selector("[data-atom='1'] .leading:not(:empty)").inner_text() and fits(
            page
        )
        assert "kind: 7" in example and f"{names[order[0]]}\t{found[0][order[0]]:g}" in example


def picture_in(drawing):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(drawing["image"].partition(",")[2]))))


def test_a_volumes_principal_components(run, client, tmp_path):
    volume = np.random.default_rng(0).normal(size=(8, 40, 20))
    run(volume, patches={"size": [3, 5, 4]}, learner={"method": "pca", "n_components": 4}, coder=None)
    folder = Path(featpipe.explore(tmp_path / "out", client=client)).parent
    atom, shown = fc.load(tmp_path / "out").atoms[0].reshape(3, 5, 4), picture_in(data_of(folder, "pictures-0")[0])
    slices, gap = 127.5 * (1 + atom / np.abs(atom).max()), np.full((5, 1), 255)
    assert_allclose(shown, np.hstack([slices[0], gap, slices[1], gap, slices[2]]), atol=0.6)
    table, atoms = data_of(folder, "featcore-explorer"), data_of(folder, "atoms-0")
    assert {picture_in(each[4]).shape for atom in atoms for each in atom["strongest"]} == {(29, 20)}
    assert table["slices"].startswith("All 3 slices")
    assert table["about"] == 'Version 1: 4 atoms of 60 features, from the learner "pca"'
    assert table["nearest"] is None and atoms[0]["nearest"] == []


def test_tokens_that_bring_their_spaces_get_no_more_though_the_example_has_none():
    row = RowInContext("a.npz", (0, 2), "w", ("the", " ("), (")", " is"))
    assert snippets({0: row}, None)[0] == Snippet("the (", "w", ") is")


def test_an_ellipsis_stands_for_a_start_that_the_run_left_out(run, client, tmp_path):
    hidden = np.random.default_rng(0).normal(size=(20, 6, 4))
    np.savez(source := tmp_path / "a.npz", hidden=hidden, words=np.tile(list("abcdef"), (20, 1)))
    keys = {"rows": {"flatten": True, "labels": "words", "skip_positions": [0]}, "array": "hidden"}
    run(source, learner={"method": "pca", "n_components": 2}, coder=None, **keys)
    examples = featpipe.top_examples(tmp_path / "out", 0, 100, client=client, context=2)
    wanted = {"b": "…", "c": "…b ", "d": "b c ", "e": "c d ", "f": "d e "}
    assert {each["label"]: each["before"] for each in examples} == wanted
