"""A recording of named signals as (samples, channels), and which of its signals those are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from featcore._base import DamagedFileError, Hint, InputError
from featcore._images import Geometry
from featpipe._base import AmbiguousFileError, abbreviate
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray


class Signal(NamedTuple):
    number: int  # in the file
    name: str
    unit: str
    rate: float
    is_measured: bool = True  # unlike a channel of triggers

    @property
    def rate_text(self) -> str:
        return f"{self.rate:g} Hz"

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


@dataclass(frozen=True)
class Recording(StoredArray):
    """Reads some of a file's signals, in their physical units."""

    rate: float
    numbers: tuple[int, ...]  # of each channel, among the file's signals
    labels: tuple[str, ...]

    kind = "sound"
    axes = ("t", "c")

    @property
    def sample_rate(self) -> float:
        rate = float(f"{self.rate:.12g}")  # as 100 samples in 0.1 s are 1,000 Hz
        return int(rate) if rate.is_integer() else rate

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self.labels

    def in_channel_order(self, names: Sequence[str]) -> Self:
        """Order the channels by these names, in any letter case. Those of one name stay in their order."""
        places = {name.casefold(): at for at, name in enumerate(names)}
        if list(map(str.casefold, names)) == list(map(str.casefold, self.labels)):
            return self
        pairs = sorted(zip(self.numbers, self.labels, strict=True), key=lambda pair: places[pair[1].casefold()])
        return replace(self, numbers=tuple(pair[0] for pair in pairs), labels=tuple(pair[1] for pair in pairs))

    def geometry(self) -> Geometry:
        return Geometry("recording", parts=("sample rate", "units", "channel names"))


def choose_signals(path: str, signals: Sequence[Signal], options: ReadOptions) -> list[Signal]:
    """Choose the signals that ``array`` names, or else all that were measured. They must have one rate."""
    if options.array is None:
        chosen = [signal for signal in signals if signal.is_measured]
    else:
        is_one_name = any(signal.name == options.array for signal in signals)
        wishes = [options.array] if is_one_name else [wish.strip() for wish in options.array.split(",")]
        chosen = list(dict.fromkeys(signal for wish in wishes for signal in _matching(path, signals, wish)))
    if not chosen:
        raise DamagedFileError(path, "holds no signal")
    if len({signal.rate for signal in chosen}) > 1:
        samples = Counter[str]()
        for signal in chosen:
            samples[signal.rate_text] += round(1000 * signal.rate)
        most = samples.most_common(1)[0][0]
        message = f"{path} holds signals of several rates: {_by_rate(chosen)}"
        hint = Hint("array", f"choose by rate or by name, such as array = {most!r}", most)
        raise AmbiguousFileError(message, path, hint, {"array": options.array or most})
    return chosen


def _matching(path: str, signals: Sequence[Signal], wish: str) -> list[Signal]:
    """Find the signals that have a name, or else that match it as a pattern or as a rate."""
    text = wish.casefold()
    found = [signal for signal in signals if signal.name.casefold() == text] or [
        signal
        for signal in signals
        if signal.is_measured
        and (fnmatchcase(signal.name.casefold(), text) or f"{signal.rate:g}hz" == text.replace(" ", ""))
    ]
    if not found:
        raise InputError(f"{path} has no signal {wish!r}; it has {_by_rate(signals)}", path=path)
    return found


def _by_rate(signals: Sequence[Signal]) -> str:
    rates = dict.fromkeys(signal.rate_text for signal in signals)
    names = {rate: [signal.name for signal in signals if signal.rate_text == rate] for rate in rates}
    return "; ".join(f"{abbreviate(each, 8)} at {rate}" for rate, each in names.items()) or "none"
