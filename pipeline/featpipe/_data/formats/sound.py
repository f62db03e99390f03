"""WAV and FLAC, from −1 to 1."""

import re
from dataclasses import dataclass

import numpy as np
import soundfile

from featcore import _files
from featcore._images import Box, Geometry
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray

_SHORT_DATA = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7FFF0000
"""A recorder that writes to a pipe claims this many bytes, or more."""


@dataclass(frozen=True)
class Sound(StoredArray):
    """Reads a recording as (samples, channels)."""

    rate: int

    kind = "sound"
    axes = ("t", "c")

    def read(self, box: Box) -> np.ndarray:
        with _files.open_file(self.path, quiet=True) as file:
            return soundfile.read(file, start=box[0].start, stop=box[0].stop, dtype=self.dtype.name, always_2d=True)[0]

    @property
    def sample_rate(self) -> int:
        return self.rate

    @property
    def chunks(self) -> tuple[int, ...]:
        return 2**16, self.shape[1]

    def geometry(self) -> Geometry:
        with _files.open_file(self.path, 2**16, quiet=True) as file:
            return Geometry("sound", soundfile.info(file).subtype, ("sample rate",))


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    with _files.open_file(path, 2**16, quiet=True) as file:
        try:
            about = soundfile.info(file)
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string) from None
    # libsndfile reads what there is of a cut WAV, and says so only in its log.
    if (short := _SHORT_DATA.search(about.extra_info)) and int(short[2]) < int(short[1]) < _UNKNOWN_LENGTH:
        raise ValueError("it is cut short")
    if "does not match value from 'ds64'" in about.extra_info:  # as it says of RF64
        raise ValueError("it is cut short")
    if about.frames > 2**60:
        raise ValueError("its header does not give its length")
    dtype = np.dtype(np.float64 if about.subtype in ("PCM_32", "DOUBLE") else np.float32)
    return [Sound(path, (about.frames, about.channels), dtype, about.samplerate)]


WAV = Reader("WAV", describe, "sound")
FLAC = Reader("FLAC", describe, "sound")
