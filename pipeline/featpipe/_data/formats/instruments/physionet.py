"""WFDB records, as PhysioNet keeps them: a ``.hea`` that names the files of its signals, or other records."""

import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.copying import copy_file
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.instruments.recording import Recording, Signal, choose_signals

_STORED_BITS = {"8": 8, "80": 8, "310": 10, "311": 10, "212": 12, "16": 16, "61": 16, "160": 16, "24": 24, "32": 32}
"""Of a sample, in each format that is not compressed."""

_WRITTEN_BITS = {"80": 8, "212": 12, "16": 16, "24": 24, "32": 32, "508": 8, "516": 16, "524": 24}

_FIRST_WORD = re.compile(r"^[ \t]*([^#\s]\S*)", re.MULTILINE)


@dataclass(frozen=True)
class WfdbRecording(Recording):
    per_frame: int  # samples of each channel
    is_seekable: bool

    copy_suffixes = (".hea",)

    def read(self, box: Box) -> np.ndarray:
        import wfdb

        first, past = box[0].start // self.per_frame, -(-box[0].stop // self.per_frame)
        span = (first, past) if self.is_seekable else (0, None)
        with _local_record(self.path) as name:
            record = wfdb.rdrecord(name, *span, list(self.numbers[box[1]]), smooth_frames=False)
        values = np.column_stack(record.e_p_signal)
        return values[box[0].start - span[0] * self.per_frame :][: box[0].stop - box[0].start]

    @property
    def chunks(self) -> tuple[int, ...]:
        return (2**16 * self.per_frame, self.shape[1]) if self.is_seekable else self.shape

    def write_copy(self, path: str, values: Any) -> None:
        """Write one segment, with all of the signals in a ``.dat`` of the header's name."""
        import wfdb

        folder, name = os.path.split(path[: -len(".hea")])
        with _local_record(self.path) as source:
            old = wfdb.rdrecord(source, smooth_frames=False)
        signals = list(old.e_p_signal)
        for number, channel in zip(self.numbers, values[self.whole].T, strict=True):
            signals[number] = channel
        own = set(old.fmt or [""])  # segments that differ in their format or their gain leave none
        form = own.pop() if len(own) == 1 and own <= _WRITTEN_BITS.keys() else "32"
        steps = {}
        if old.adc_gain and old.baseline and None not in (*old.adc_gain, *old.baseline):
            # wfdb writes no negative gain. Turning the steps round gives the same values.
            baselines = [at if gain > 0 else -at for at, gain in zip(old.baseline, old.adc_gain, strict=True)]
            steps = {"adc_gain": [abs(gain) for gain in old.adc_gain], "baseline": baselines}
            top = 2 ** (_WRITTEN_BITS[form] - 1) - 1  # one below −top marks a missing sample
            for number in self.numbers:
                ends = sorted((end - old.baseline[number]) / old.adc_gain[number] for end in (-top, top))
                signals[number] = np.clip(signals[number], *ends)
        samples: dict[str, Any] = {"e_p_signal": signals, "samps_per_frame": old.samps_per_frame}
        if set(old.samps_per_frame) == {1}:
            samples = {"p_signal": np.column_stack(signals)}
        about = {key: getattr(old, key) for key in ("comments", "base_time", "base_date")}
        # wfdb writes only names that differ, though many records have one twice, or none.
        names = [f"<{at}>" for at in range(old.n_sig)]
        wfdb.wrsamp(
            name, old.fs, old.units, names, fmt=[form] * len(names), write_dir=folder, **samples, **steps, **about
        )
        lines = Path(path).read_text().splitlines()
        for at, own in enumerate(old.sig_name):
            lines[at + 1] = (lines[at + 1].removesuffix(names[at]) + (own or "")).rstrip()
        Path(path).write_text("\n".join([*lines, ""]))


def _members(path: str, is_segment: bool = False) -> list[str]:
    """List the files that a header names, and those that its segments' headers name.

    Each is the first word of a line. That needs no library, so a source can be listed before anything is parsed.
    """
    with _files.open_file(path, 2**16) as file:
        record, *names = _FIRST_WORD.findall(file.read(2**24).decode("ascii", "ignore")) or [""]
    found = [_files.join(os.path.dirname(path), name) for name in names if re.fullmatch(r"[-\w]+\.?\w*", name)]
    if "/" in record and not is_segment:
        found = [f"{segment}.hea" for segment in found]
        for segment in list(found):
            with suppress(FileNotFoundError):
                found += _members(segment, is_segment=True)
    return list(dict.fromkeys(found))


@contextmanager
def _local_record(path: str, headers_only: bool = False) -> Iterator[str]:
    """Give a record's name on this machine, since wfdb opens its files by itself."""
    if not _files.is_url(path) and path.endswith(".hea"):
        yield path.removesuffix(".hea")
        return
    with tempfile.TemporaryDirectory(prefix="featcore-") as folder:
        copy_file(path, (name := os.path.join(folder, os.path.basename(path)[: -len(".hea")])) + ".hea")
        for member in _members(path):
            if member.endswith(".hea") or not headers_only:
                copy_file(member, os.path.join(folder, os.path.basename(member)))
        yield name


def _check_lengths(path: str, record: Any) -> None:
    """Refuse a segment whose files hold fewer samples than its header says."""
    bits, offsets = Counter[str](), dict[str, int]()
    for at, name in enumerate(record.file_name):
        bits[name] += _STORED_BITS.get(record.fmt[at], 0) * record.samps_per_frame[at] * (record.sig_len or 0)
        offsets.setdefault(name, record.byte_offset[at] or 0)
    for name in bits.keys() - {"~"}:
        with _files.open_file(_files.join(os.path.dirname(path), name), 1) as file:
            if file.seek(0, 2) < offsets[name] + math.ceil(bits[name] / 8):
                raise ValueError(f"{name} is cut short")


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    import wfdb

    if lost := next((member for member in _members(path) if not _files.kind_of(member)), None):
        raise DamagedFileError(path, f"names {os.path.basename(lost)}, which is not beside it")
    with _local_record(path, headers_only=True) as name:
        try:
            record = wfdb.rdheader(name, rd_segments=True)
        except IndexError:
            raise ValueError("it is no WFDB header") from None
    segments = [each for each in getattr(record, "segments", [record]) if each]
    for segment in segments:
        if len(segment.file_name or ()) != segment.n_sig:
            raise ValueError("its header does not describe each of its signals")
        if segment.n_sig:
            _check_lengths(path, segment)
    layout = segments[0]
    signals = [
        Signal(at, layout.sig_name[at] or f"signal {at}", layout.units[at], record.fs * layout.samps_per_frame[at])
        for at in range(layout.n_sig)
    ]
    chosen, n_frames = choose_signals(path, signals, options), record.sig_len
    # The format 8 holds differences, which are summed from the start.
    is_seekable = bool(n_frames) and not _files.is_url(path) and all("8" not in each.fmt for each in segments)
    if n_frames is None:
        with _local_record(path) as name:
            n_frames = wfdb.rdrecord(name, channels=[0], physical=False).sig_len
    if not n_frames:
        raise ValueError("its header describes no samples")
    per_frame = layout.samps_per_frame[chosen[0].number]
    numbers, labels = tuple(signal.number for signal in chosen), tuple(signal.label for signal in chosen)
    shape, dtype = (n_frames * per_frame, len(chosen)), np.dtype(np.float64)
    return [WfdbRecording(path, shape, dtype, chosen[0].rate, numbers, labels, per_frame, is_seekable)]


class _WfdbReader(SecondaryReader):
    def grouped(self, paths: Sequence[str]) -> list[tuple[Reader, tuple[str, ...]]]:
        """Give each header its files. A segment of another record is no record of its own."""
        members = {path: list[str]() for path in paths}
        for path in paths:
            with suppress(DamagedFileError, FileNotFoundError):  # which reading it reports
                members[path] = _members(path)
        segments = {member for path, named in members.items() for member in named if path not in named}
        return [(self, (path, *named)) for path, named in members.items() if path not in segments]


WFDB = _WfdbReader("WFDB", describe, "sound")
