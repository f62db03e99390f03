"""A model together with its stored codes, and with whatever says where their rows came from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore import _files
from featcore._base import Hint, InputError
from featcore._convolution import ConvolutionalModel
from featpipe._storage import (
    CODES,
    FILES,
    ORIGINS,
    PATCHES,
    FileCounts,
    describe_codes,
    has_origins,
    is_codes,
    is_dataset,
    is_zarr,
    key_of,
    label_names_of,
    read_origins,
)
from featpipe._versions import ModelOrPath, TrainedModel, parked_patches


@dataclass(frozen=True)
class StoredCodes:
    """Names one model's codes. It goes to the workers."""

    store: str
    model_id: str
    group: str
    shape: tuple[int, int]
    piece_rows: int
    label_names: tuple[str, ...]
    has_sequences: bool  # whether each row is a position in a sequence
    has_origins: bool
    are_patches: bool  # whether their origins are those of patches
    datasets: FileCounts  # that hold the rows, in order, if they are patches which have been kept

    def pieces(self) -> list[tuple[int, int]]:
        return [(at, min(at + self.piece_rows, self.shape[0])) for at in range(0, self.shape[0], self.piece_rows)]

    def in_datasets(self, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
        """Yield the datasets that hold these rows, each with its own range of them."""
        edges = np.cumsum([0, *self.datasets.counts]).tolist()
        for path, first, last in zip(self.datasets.names, edges, edges[1:], strict=False):
            if first < stop and start < last:
                yield path, max(start, first) - first, min(stop, last) - first

    def origins(self, start: int, stop: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return these rows' files and positions. If nothing records them, a row has only its number."""
        if not self.has_origins:
            return np.full(stop - start, "", object), list(np.arange(start, stop)[:, None])
        parts = [read_origins(*part) for part in self.in_datasets(start, stop)]
        parts = parts or [read_origins(self.store, start, stop, model=self.model_id)]
        return np.concatenate([part.files for part in parts]), [each for part in parts for each in part.positions]


@dataclass(frozen=True)
class CodedModel:
    trained: TrainedModel
    codes: StoredCodes
    is_the_runs: bool  # whether the codes are those that its run stored

    @classmethod
    def open(cls, run: ModelOrPath, codes: str | os.PathLike[str] | None) -> Self:
        """Find the codes that a model's run stored, or else take the given ones, which must be that model's."""
        trained = TrainedModel.open(run)
        own, model_id = trained.output and _files.join(trained.output, CODES), trained.whole.id
        if codes is None and not (own and is_codes(own)):
            hint = Hint("codes", "code some rows with featpipe.encode(model, source, store), and pass codes=store")
            raise InputError(f"{trained.name} has no stored codes", hint=hint)
        store = own if codes is None else _files.absolute(codes)
        assert store
        group, about = describe_codes(store, model_id)
        is_the_runs = own is not None and _files.real(store) == _files.real(own)
        has_files, cut_by_encode = bool(_files.kind_of(_files.join(group, FILES))), is_zarr(_files.join(group, ORIGINS))
        datasets, are_positions = FileCounts([], []), isinstance(trained.whole, ConvolutionalModel)
        if has_files and not (cut_by_encode or are_positions) and trained.model.settings.get("patches"):
            datasets = _datasets_among(FileCounts.load(group))
        elif not has_files and is_the_runs:
            datasets = _own_patches(trained, about["shape"][0])
        stored = StoredCodes(
            store,
            model_id,
            group,
            tuple(about["shape"]),
            about["piece_rows"],
            tuple(label_names_of(group, about)),
            has_sequences=ORIGINS in about and not are_positions,
            has_origins=has_files or bool(datasets.names),
            are_patches=are_positions or cut_by_encode or bool(datasets.names),
            datasets=datasets,
        )
        return cls(trained, stored, is_the_runs)

    @contextmanager
    def unchanged_meanwhile(self) -> Iterator[None]:
        """Refuse what was read, if a run has put other codes or patches in place meanwhile."""
        keys = list(map(key_of, self.codes.datasets.names))
        try:
            yield
        except InputError:
            self._check(keys)
            raise
        self._check(keys)

    def _check(self, keys: list[str | None]) -> None:
        codes = self.codes
        with suppress(InputError):
            if describe_codes(codes.store, codes.model_id)[0] == codes.group and keys == list(
                map(key_of, codes.datasets.names)
            ):
                return
        raise InputError(f"a run replaced the codes at {codes.store} while they were being read; try again")


def _datasets_among(files: FileCounts) -> FileCounts:
    """Return the files if all are datasets of patches that still hold the rows which were coded."""
    with suppress(InputError):
        pairs = zip(files.names, files.counts, strict=True)
        if all(has_origins(name) and is_dataset(name) and sum(FileCounts.load(name).counts) == n for name, n in pairs):
            return files
    return FileCounts([], [])


def _own_patches(trained: TrainedModel, n_rows: int) -> FileCounts:
    """Find the patches that a version's run cut: in place, or where they wait while another version is current."""
    assert trained.output
    key = trained.version.keys.get("patches") if trained.version else None
    places = [_files.join(trained.output, PATCHES), *([parked_patches(trained.output, key)] if key else [])]
    found = [place for place in places if key_of(place) == key][:1]
    return _datasets_among(FileCounts(found, [n_rows] * len(found)))
