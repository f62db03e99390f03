"""What ``events`` and ``encode`` both start from: a convolutional model, and files that it can code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from featcore import _files
from featcore._base import InputError
from featcore._convolution import ConvolutionalModel, SignalReader, TileRows
from featcore._model import patch_mismatch, sample_rate_of
from featpipe._cluster import Workers, check_workers
from featpipe._config import Patches, ReadOptions, ReadSettings, Settings
from featpipe._data import Dataset, NoSuchArrayError, SignalInput, find_source, load_in_stages
from featpipe._storage import SourceState, blaming_changes
from featpipe._versions import TrainedModel


@dataclass(frozen=True)
class ModelAndSignals:
    model: ConvolutionalModel
    source: SignalInput
    state: SourceState  # of its files, before any was read

    @classmethod
    def open(
        cls, trained: TrainedModel, entries: Sequence[str], options: ReadOptions, settings: Settings | None = None
    ) -> Self:
        """Read the first headers: as ``settings`` say, or else as the model's run did, or by its shape."""
        if not isinstance(model := trained.whole, ConvolutionalModel):
            raise InputError(
                f"{trained.name} is a model of rows or patches, and events need a convolutional one; "
                "featcore init --method convolutional writes a run file for that"
            )
        keys = settings or trained.reading
        may_lack_chunks = options.allow_missing_chunks or bool(keys and keys.allow_missing_chunks)
        options, refusals = replace(options, allow_missing_chunks=may_lack_chunks), []
        arrays = [options.array] if options.array or not (keys and keys.array) else [keys.array, None]
        names = model.settings.get("patches", {}).get("channel_names") or ()
        found = find_source(list(entries), True, "a convolutional model codes recordings, images or arrays")
        with blaming_changes([state := found.state()]):
            for array, patches in product(arrays, _layouts_to_try(model, keys)):
                try:
                    source = SignalInput.open(
                        found, ReadSettings(replace(options, array=array), model.atoms.dtype), patches
                    )
                    given = cls(model, source.in_column_order(names, "the model's source"), state)
                    given._check(given.source)
                    return given
                except InputError as error:
                    refusals.append(error)
            raise next((each for each in refusals if not isinstance(each, NoSuchArrayError)), refusals[0])

    def load(self, workers: Workers, scratch: str) -> tuple[Workers, Sequence[SignalReader], float | None]:
        """Check the workers, and return them, the signals and their sample rate. Slow files are copied first."""
        workers = check_workers(workers, [self.source.first_file, scratch], self.source.source.extensions)
        dataset = load_in_stages(self.source, workers, _files.join(scratch, "copies"))
        assert isinstance(dataset.rows, TileRows) and dataset.patch_spec
        self._check(dataset)
        is_scaled = "patches" in self.model.settings  # one that was fitted in memory takes values as they are stored
        signals = [replace(signal, is_scaled=is_scaled) for signal in dataset.rows.signals]
        return workers, signals, dataset.patch_spec.sample_rate or sample_rate_of(self.model.as_patches())

    def _check(self, source: SignalInput | Dataset) -> None:
        if source.patch_spec and (mismatch := patch_mismatch(self.model.as_patches(), source.patch_spec.described())):
            raise InputError(f"the model does not suit the source: {mismatch}")


def _layouts_to_try(model: ConvolutionalModel, keys: Settings | None) -> list[Patches]:
    """List the run's layout, and then those of arrays in memory: channels last, channels first, and a stack."""
    size, color = list(model.size), model.n_channels > 1
    usual = [Patches(size=size, color=color)]
    usual.append(Patches(size=size, color=True, channel_axis=0) if color else Patches(size=[1, *size], color=False))
    return [keys.patches, *usual] if keys and keys.patches else usual
