"""EDF and WFDB: physical values, a rate, and channels that are matched by name."""

from importlib.resources import files

import numpy as np
import pyedflib
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featpipe._data import find_source
from instruments import LEADS, WAVES, edf, headers_in, record, volumes_in


@pytest.mark.parametrize(("name", "array"), [("test_generator.edf", None), ("test_generator.bdf", "800 Hz")])
def test_pyedflibs_own_files(name, array):
    (stored,), _ = headers_in(path := files("pyedflib") / "tests" / "data" / name, array=array)
    with pyedflib.EdfReader(str(path)) as file:
        expected = np.column_stack([file.readSignal(number) for number in stored.numbers])
        assert stored.sample_rate == file.getSampleFrequency(stored.numbers[0])
    assert_allclose(volumes_in(path, array=array)[0], expected, atol=1e-9)


def test_signals_of_several_rates_need_a_choice(tmp_path):
    path = edf(tmp_path / "a.edf", slow=True)
    with pytest.raises(fc.InputError, match="Fp1, Cz, O2 at 100 Hz; Resp at 10 Hz") as caught:
        headers_in(path, skip_unreadable=True)
    assert caught.value.keys == {"array": "100 Hz"}
    for array, expected in [("100 Hz", WAVES), ("o2, Fp*", WAVES[:, [2, 0]]), ("Resp", WAVES[::10, :1])]:
        assert_allclose(volumes_in(path, array=array)[0], expected, atol=0.004)
    with pytest.raises(fc.InputError, match="no signal 'Pz'"):
        headers_in(path, array="Cz,Pz")


def test_biosemis_triggers_are_no_channel(tmp_path):
    (stored,), _ = headers_in(edf(tmp_path / "a.bdf", names=("A1", "A2", "Status")))
    assert stored.channel_names == ("A1 (uV)", "A2 (uV)")


def test_a_recorder_that_did_not_count_its_records_and_one_that_paused(tmp_path):
    content = (path := edf(tmp_path / "a.edf")).read_bytes()
    path.write_bytes(content := content[:192] + b"EDF+D".ljust(44) + b"-1".ljust(8) + content[244:])
    assert_allclose(volumes_in(path)[0], WAVES, atol=0.004)
    path.write_bytes(content.replace(b"+5\x14\x14", b"+9\x14\x14"))
    with pytest.raises(fc.InputError, match="gaps of 4 s"):
        headers_in(path)


@pytest.mark.slow
def test_windows_keep_their_channels_which_are_matched_by_name(cut, tmp_path):
    (folder := tmp_path / "data").mkdir()
    (values,) = volumes_in(edf(folder / "a.edf"))
    edf(folder / "b.edf", WAVES[:, [2, 0, 1]], ("O2", "FP1", "Cz"))
    windows = sliding_window_view(values, 20, axis=0)[::20].swapaxes(1, 2)
    assert_allclose(cut(folder, size=20, stride=20), np.tile(windows.reshape(30, 60), (2, 1)), rtol=1e-6)
    assert cut.found["sample_rate"] == 100
    assert_allclose(cut(folder / "a.edf", size=20, stride=20, color=False), windows.mean(axis=2), atol=1e-4)
    edf(folder / "c.edf", names=("Fp1", "Cz", "Pz"))
    with pytest.raises(fc.InputError, match=r"c.edf differ.*has Pz \(uV\) and lacks O2"):
        cut(folder, size=20)
    assert cut(folder, {"array": "Fp1,Cz"}, size=20, stride=20).shape == (90, 40)
    edf(folder / "c.edf", rate=200)
    with pytest.raises(fc.InputError, match="sample rates differ"):
        cut(folder, size=20)


@pytest.mark.slow
def test_a_lone_channel_may_have_any_name_but_not_another_unit(cut, tmp_path):
    (folder := tmp_path / "data").mkdir()
    edf(folder / "a.edf", WAVES[:, :1], ["Cz"])
    other = edf(folder / "b.edf", WAVES[:, :1], ["EEG"])
    assert cut(folder, size=20, stride=20).shape == (60, 20)
    other.write_bytes(other.read_bytes().replace(b"uV  ", b"mV  "))
    with pytest.raises(fc.InputError, match=r"units of .* has EEG \(mV\), not Cz \(uV\)"):
        cut(folder, size=20, stride=20)


@pytest.mark.slow
def test_validation_and_features_match_channels_too(run, tmp_path, client):
    first, second = edf(tmp_path / "a.edf"), edf(tmp_path / "b.edf", WAVES[:, ::-1], LEADS[::-1])
    scores = [
        run(first, name, patches={"size": 8}, validation={"source": held})["held_out"]
        for name, held in [("one", second), ("two", edf(tmp_path / "c.edf"))]
    ]
    assert scores[0] == scores[1]
    featpipe.features(tmp_path / "one", [first, second], tmp_path / "f.npz", client=client)
    assert_array_equal(*np.load(tmp_path / "f.npz")["features"])


@pytest.mark.slow
def test_a_second_run_has_nothing_to_do_until_a_signal_file_changes(run, tmp_path):
    source = record(tmp_path / "a.hea")
    first = run(source, patches={"size": 8})
    assert run(source, patches={"size": 8})["version"] == first["version"]
    (tmp_path / "a.dat").write_bytes((content := (tmp_path / "a.dat").read_bytes())[900:] + content[:900])
    assert run(source, patches={"size": 8})["version"] == first["version"] + 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["16", "212", "24", "516"])
def test_a_wfdb_record_is_one_file_and_its_annotations_are_passed_over(form, tmp_path):
    import wfdb

    record(tmp_path / "100.hea", np.where(WAVES > 90, np.nan, WAVES), form=form)
    wfdb.wrann("100", "atr", np.array([5]), ["N"], write_dir=str(tmp_path))
    assert_array_equal(volumes_in(tmp_path), [wfdb.rdsamp(str(tmp_path / "100"))[0]])
    assert headers_in(tmp_path)[0][0].sample_rate == 62.5
    assert find_source([str(tmp_path)], True, "").passed_over == [str(tmp_path / "100.atr")]
    (tmp_path / "100.dat").unlink()
    with pytest.raises(fc.DamagedFileError, match=r"names 100\.dat, which is not beside it"):
        headers_in(tmp_path)


@pytest.mark.slow
def test_wfdb_in_segments_at_two_rates_and_in_a_mat_file(tmp_path):
    import scipy.io

    for name in ("s", "r", "m"):
        (tmp_path / name).mkdir()
    record(tmp_path / "s" / "a_1.hea", WAVES[:250]), record(tmp_path / "s" / "a_2.hea", WAVES[250:])
    (tmp_path / "s" / "a.hea").write_text("a/2 3 62.5 600\na_1 250\na_2 350\n")
    assert_allclose(volumes_in(tmp_path / "s"), [WAVES], atol=0.051)
    assert len(find_source([str(tmp_path / "s")], True, "").state().paths) == 5

    signals = {"e_p_signal": [WAVES[:, 0], WAVES[::2, 1]], "samps_per_frame": [2, 1]}
    path = record(tmp_path / "r" / "a.hea", names=("II", "ABP"), **signals)
    assert_allclose(volumes_in(path, array="125 Hz")[0], WAVES[:, :1], atol=0.051)

    scipy.io.savemat(tmp_path / "m" / "a.mat", {"val": (steps := WAVES.astype(np.int16)).T}, format="4")
    lines = [f"a.mat 16+24 1000/mV 16 0 0 0 0 {name}\n" for name in LEADS]
    (tmp_path / "m" / "a.hea").write_text("".join(["a 3 500\n", *lines]))
    assert_array_equal(volumes_in(tmp_path / "m" / "*.hea")[0], steps / 1000)
