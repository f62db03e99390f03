"""EDF, EDF+ and BDF. edfio takes only whole files from a stream, so it is given a few records under their header."""

import re
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.instruments.recording import Recording, Signal, choose_signals

_EDF, _BDF = b"0       ", b"\xffBIOSEMI"

_BLOCK = 256
"""The header has so many bytes, and as many again for each signal."""

_N_RECORDS, _N_SIGNALS = slice(236, 244), slice(252, 256)

_BATCH_BYTES = 2**20


class _DataRecords:
    """Reads a file's records, each of which holds a stretch of every signal."""

    def __init__(self, file: IO[bytes]) -> None:
        start = file.read(_BLOCK)
        if len(start) < _BLOCK or not start.startswith((_EDF, _BDF)):
            raise ValueError("it does not begin with an EDF or a BDF header")
        count = int(start[_N_SIGNALS])
        self._file, self.is_bdf, self.header = file, start.startswith(_BDF), start + file.read(_BLOCK * count)
        if len(self.header) < _BLOCK * (count + 1):
            raise ValueError("it is cut short")
        self._labels = np.frombuffer(self.header, "S16", count, _BLOCK).tolist()
        samples = np.frombuffer(self.header, "S8", count, _BLOCK + 216 * count).tolist()
        self._edges = np.cumsum([0, *map(int, samples)]) * (3 if self.is_bdf else 2)
        self.record_bytes = int(self._edges[-1])
        self.batch = max(_BATCH_BYTES // self.record_bytes, 1)

    def count(self) -> int:
        """Count the records. A recorder that was not stopped properly leaves −1 in the header."""
        held, rest = divmod(self._file.seek(0, 2) - len(self.header), self.record_bytes)
        declared = int(self.header[_N_RECORDS])
        if held < declared or (rest and declared < 0):
            raise ValueError("it is cut short")
        return held

    def parsed(self, start: int, stop: int) -> Any:
        import edfio

        header = bytearray(self.header)
        header[_N_RECORDS] = b"%-8d" % (stop - start)
        content = bytes(header) + self._content(start, stop)
        if self.is_bdf:
            return edfio.read_bdf(content, header_encoding="latin-1")
        return edfio.read_edf(content, lazy_load_data=False, header_encoding="latin-1")

    def onset(self, record: int) -> float:
        """Return the second at which a record of EDF+ begins. Its first annotation says so."""
        at = next(at for at, label in enumerate(self._labels) if label[1:].startswith(b"DF Annotations"))
        return float(re.split(b"[\x14\x15]", self._content(record, record + 1)[self._edges[at] :])[0])

    def _content(self, start: int, stop: int) -> bytes:
        self._file.seek(len(self.header) + start * self.record_bytes)
        if len(content := self._file.read(n_bytes := (stop - start) * self.record_bytes)) < n_bytes:
            raise ValueError("it is cut short")
        return content


@dataclass(frozen=True)
class EdfRecording(Recording):
    per_record: int  # samples of each channel
    is_bdf: bool

    def read(self, box: Box) -> np.ndarray:
        first, past, numbers = box[0].start // self.per_record, -(-box[0].stop // self.per_record), self.numbers[box[1]]
        values = np.empty(((past - first) * self.per_record, len(numbers)))
        with _files.open_file(self.path, 2**16) as file:
            records = _DataRecords(file)
            for start in range(first, past, records.batch):
                signals = records.parsed(start, min(start + records.batch, past)).signals
                part = np.column_stack([signals[number].data for number in numbers])
                values[(start - first) * self.per_record :][: len(part)] = part
        return values[box[0].start - first * self.per_record :][: box[0].stop - box[0].start]

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.per_record * max(2**14 // self.per_record, 1), self.shape[1]

    @property
    def copy_suffixes(self) -> tuple[str, ...]:
        return (".bdf",) if self.is_bdf else (".edf",)

    def write_copy(self, path: str, values: Any) -> None:
        """The header, the annotations and the other signals stay as they are."""
        count = self.shape[0] // self.per_record
        with _files.open_file(self.path) as file, open(path, "wb") as copy:
            records = _DataRecords(file)
            copy.write(records.header[: _N_RECORDS.start] + b"%-8d" % count + records.header[_N_RECORDS.stop :])
            for start in range(0, count, records.batch):
                part = records.parsed(start, stop := min(start + records.batch, count))
                new = values[slice(start * self.per_record, stop * self.per_record), self.whole[1]]
                for number, channel in zip(self.numbers, new.T, strict=True):
                    _replace_samples(part.signals[number], channel)
                copy.write(part.to_bytes()[len(records.header) :])


def _replace_samples(signal: Any, values: np.ndarray) -> None:
    """Put values in a signal's own steps. edfio's way refuses those beyond its range, or changes the range."""
    (low, high), (bottom, top), old = signal.digital_range, signal.physical_range, signal.digital
    if low != high and bottom != top:
        values = (values - bottom) * ((high - low) / (top - bottom)) + low
    old[:] = np.clip(np.rint(values), min(low, high, old.min()), max(low, high, old.max()))


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    with _files.open_file(path, 2**16) as file:
        records = _DataRecords(file)
        if not (count := records.count()):
            raise ValueError("it holds no record")
        first = records.parsed(0, 1)
        signals = [
            Signal(at, each.label.strip(), each.physical_dimension.strip(), each.sampling_frequency)
            for at, each in enumerate(first.signals)
        ]
        if records.is_bdf:  # BioSemi keeps its triggers as the bits of this channel
            signals = [signal._replace(is_measured=signal.name != "Status") for signal in signals]
        chosen = choose_signals(path, signals, options)
        if first.reserved[3:5] == "+D":
            pauses = records.onset(count - 1) - records.onset(0) - (count - 1) * first.data_record_duration
            if abs(pauses) * chosen[0].rate > 0.5:
                advice = "save each stretch in a file of its own"
                raise InputError(f"{path} has gaps of {pauses:g} s in all between its records; {advice}", path=path)
    per_record = first.signals[chosen[0].number].samples_per_data_record
    numbers, labels = tuple(signal.number for signal in chosen), tuple(signal.label for signal in chosen)
    shape, dtype = (count * per_record, len(chosen)), np.dtype(np.float64)
    return [EdfRecording(path, shape, dtype, chosen[0].rate, numbers, labels, per_record, records.is_bdf)]


EDF = SecondaryReader("EDF", describe, "sound")
