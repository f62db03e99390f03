"""A recording of named signals as (samples, channels), and which of its signals those are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import numpy as np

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

    def in_channel_order(self, names: Sequence[str], whose: str) -> Self:
        """Order the channels as another file does, by name in any letter case. A lone channel needs only its unit."""
        mine, theirs = (list(map(_plain, each)) for each in (self.labels, names))
        if mine == theirs or (len(mine) == len(theirs) == 1 and _unit(mine[0]) == _unit(theirs[0])):
            return self
        if sorted(mine) != sorted(theirs):
            extra = [name for name in self.labels if _plain(name) not in theirs]
            lacking = [name for name in names if _plain(name) not in mine]
            if sorted(map(_name, mine)) == sorted(map(_name, theirs)) or len(mine) == len(theirs) == 1:
                raise InputError(
                    f"the units of {self.path} differ from those of {whose}: it has {abbreviate(extra)}, not "
                    f"{abbreviate(lacking)}; convert its values, and save it in those units",
                    path=self.path,
                )
            found = " and ".join(
                f"{verb} {abbreviate(each)}" for verb, each in [("has", extra), ("lacks", lacking)] if each
            )
            raise InputError(
                f"the channels of {self.path} differ from those of {whose}: it {found or 'repeats others'}",
                path=self.path,
                hint=Hint("array", "name the channels that all files have in array, with commas between them"),
            )
        order = np.argsort(mine, stable=True)[np.argsort(np.argsort(theirs, stable=True))]
        numbers, labels = (tuple(each[at] for at in order) for each in (self.numbers, self.labels))
        return replace(self, numbers=numbers, labels=labels)

    def geometry(self) -> Geometry:
        return Geometry("recording", parts=("sample rate", "units", "channel names"))


def _plain(label: str) -> str:
    return label.casefold().replace("μ", "u")


def _name(label: str) -> str:
    return label.rpartition(" (")[0] if _unit(label) else label


def _unit(label: str) -> str:
    return label.rpartition(" (")[2] if label.endswith(")") else ""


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
