"""DICOM frames as one array: (times, slices, rows, columns, colours), of which it has those that vary."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from featcore._images import Box, Geometry, in_millimetres
from featpipe._base import reporting_damage
from featpipe._data.formats.base import StoredArray, needing_the_extra
from featpipe._data.formats.instruments.dicom_derived import DerivedSeries
from featpipe._data.formats.instruments.dicom_file import (
    Frame,
    describing,
    frames_of,
    has_palette,
    n_frames,
    read_dataset,
    stored_frames,
)

_TO_RAS = np.diag([-1.0, -1, 1, 1])
"""DICOM's axes point to a patient's left and back."""


class PixelLayout(NamedTuple):
    shape: tuple[int, ...]  # of a frame
    dtype: np.dtype
    is_inverted: bool  # so that its least value is white


def pixel_layout(dataset: Any) -> PixelLayout:
    from pydicom import pixels

    if not all(dataset.get(key) for key in ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")):
        raise ValueError("it is cut short, or does not describe its pixels")
    is_float = "PixelRepresentation" not in dataset and dataset.BitsAllocated >= 32
    dtype = pixels.utils.pixel_dtype(dataset, as_float=is_float).newbyteorder("=")
    if has_palette(dataset):
        dtype = pixels.apply_color_lut(np.zeros((1, 1), dtype), dataset).dtype
    colours = (3,) if has_palette(dataset) or dataset.SamplesPerPixel == 3 else ()
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    return PixelLayout((dataset.Rows, dataset.Columns, *colours), dtype, is_inverted)


@dataclass(frozen=True)
class DicomVolume(StoredArray):
    """Its ``path`` is the first of its files by name. The other tuples have an entry for each frame, in C order."""

    axis_names: tuple[str, ...]
    files: tuple[str, ...]
    numbers: tuple[int, ...]  # within their files
    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    on_disk: np.dtype

    decodes_slowly = True
    copy_suffixes = (".dcm", ".dicom", ".ima")

    def read(self, box: Box) -> np.ndarray:
        depth = self.axes.index("y")
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        planes = values.reshape(-1, *values.shape[depth:])
        frames = np.arange(len(self.files)).reshape(self.shape[:depth])[box[:depth]].ravel().tolist()
        for file, places in self._by_file(frames).items():
            numbers = [self.numbers[frames[at]] for at in places]
            # The series is what is skipped, so the error is its own.
            with reporting_damage(self.path, f" in {os.path.basename(file)}" * (file != self.path)):  # noqa: SIM117
                with needing_the_extra(file):
                    found = stored_frames(file, numbers, is_large=any(self.numbers))
                    for at, (dataset, stored) in zip(places, found, strict=True):
                        part, frame = _upright(stored[box[depth:]], dataset), frames[at]
                        planes[at] = part * self.slopes[frame] + self.intercepts[frame] if self._rescales else part
        return values

    def _by_file(self, frames: list[int]) -> dict[str, list[int]]:
        """Find where each file's frames are in a list."""
        places = defaultdict(list)
        for at, frame in enumerate(frames):
            places[self.files[frame]].append(at)
        return places

    @property
    def _rescales(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def axes(self) -> tuple[str, ...]:
        return self.axis_names

    @property
    def chunks(self) -> tuple[int, ...]:
        depth = self.axes.index("y")
        return (1,) * depth + self.shape[depth:]

    def geometry(self) -> Geometry:
        dataset = read_dataset(self.files[0])
        measures = describing(dataset, self.numbers[0], "PixelMeasuresSequence")
        sizes = measures.get("PixelSpacing") or dataset.get("ImagerPixelSpacing") or (0, 0)
        spacing = in_millimetres(dict(zip("yx", sizes, strict=True)), "mm")
        count = self.shape[self.axes.index("z")] if "z" in self.axes else 1
        datasets = {file: frames_of(file, read_dataset(file)) for file in dict.fromkeys(self.files[:count])}
        frames = [datasets[file][number] for file, number in zip(self.files[:count], self.numbers, strict=False)]
        affine = _affine(frames, spacing, float(measures.get("SliceThickness") or 1))
        if affine is not None:
            spacing["z"] = float(np.linalg.norm(affine[:3, 2]))
        place = ("affine" if affine is not None else "slice positions",) * bool(frames[0].position)
        return Geometry("DICOM", None, ("pixel size",) * bool(spacing) + place, spacing, affine)

    def write_copy(self, path: str, values: Any) -> None:
        """Write a derived series. Each file but the first keeps its name."""
        depth, series = self.axes.index("y"), DerivedSeries()
        for file, frames in self._by_file(list(range(len(self.files)))).items():
            dataset = read_dataset(file, with_pixels=True)
            stored = np.empty((n_frames(dataset), *self.shape[depth:]), self.on_disk)
            for frame in frames:
                place = (slice(at, at + 1) for at in np.unravel_index(frame, self.shape[:depth])) if depth else ()
                plane = values[(*place, *self.whole[depth:])].reshape(self.shape[depth:])
                plane = (plane - self.intercepts[frame]) / self.slopes[frame]
                if self.on_disk.kind != "f":
                    plane = np.clip(np.rint(plane), *_stored_range(dataset, self.on_disk))
                stored[self.numbers[frame]] = _upright(plane.astype(self.on_disk), dataset)
            name = os.path.basename(path if file == self.path else file)
            series.write(os.path.join(os.path.dirname(path), name), dataset, stored)


def _stored_range(dataset: Any, dtype: np.dtype) -> tuple[int, int]:
    bits = 8 * dtype.itemsize if has_palette(dataset) else dataset.BitsStored
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _upright(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Swap the ends of the stored range, if the least value is white. Doing so twice changes nothing."""
    if dataset.PhotometricInterpretation != "MONOCHROME1" or stored.dtype.kind == "f":
        return stored
    return sum(_stored_range(dataset, stored.dtype)) - stored


def _affine(frames: list[Frame], spacing: dict[str, float], thickness: float) -> np.ndarray | None:
    """Return the map from indices to the patient, if the slices are evenly spaced."""
    if len(spacing) < 2 or not all(frame.position for frame in frames):
        return None
    along_x, along_y = np.reshape(frames[0].orientation, (2, 3))
    positions = np.array([frame.position for frame in frames])
    step = np.diff(positions, axis=0).mean(axis=0) if frames[1:] else np.cross(along_x, along_y) * thickness
    if np.abs(positions[0] + np.outer(range(len(frames)), step) - positions).max() >= np.linalg.norm(step) / 10:
        return None
    affine = np.eye(4)
    affine[:3] = np.column_stack([along_x * spacing["x"], along_y * spacing["y"], step, positions[0]])
    return _TO_RAS @ affine


def volume_of(path: str, dataset: Any, frames: list[Frame], stack: dict[str, int]) -> DicomVolume:
    """Describe frames that are stacked along some axes, by the header of one of them."""
    layout = pixel_layout(dataset)
    files, numbers, slopes, intercepts, *_ = zip(*frames, strict=True)
    dtype = layout.dtype
    has_rescale = "RescaleSlope" in describing(dataset, 0, "PixelValueTransformationSequence")
    if len(layout.shape) == 2 and (has_rescale or {*slopes} != {1} or any(intercepts)):
        are_whole = all(each.is_integer() and abs(each) < 2**7 for each in slopes)
        are_whole &= all(each.is_integer() and abs(each) < 2**17 for each in intercepts)
        dtype = np.dtype(np.float32 if are_whole and dtype.itemsize <= 2 else np.float64)  # the least that is exact
    elif len(layout.shape) == 3:
        slopes, intercepts = (1.0,) * len(frames), (0.0,) * len(frames)
    axes = (*stack, *"yxc"[: len(layout.shape)])
    shape = (*stack.values(), *layout.shape)
    return DicomVolume(path, shape, dtype, axes, files, numbers, slopes, intercepts, layout.dtype)
