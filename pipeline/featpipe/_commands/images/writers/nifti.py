"""NIfTI, under its source's header, or under one that is made from another format's geometry."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.gzipped import gzipped_if_named
from featpipe._commands.images.writers.mapped import MappedValues

_AXES = "xyzitcvw"

_MOST_AXES, _LONGEST_IN_NIFTI1 = 7, 2**15 - 1


class NiftiWriter(Writer):
    name, suffixes, library = "NIfTI", (".nii", ".nii.gz"), "nibabel"

    def check(self, target: str, image: OutputImage) -> None:
        super().check(target, image)
        if len(image.shape) > _MOST_AXES or image.source.kind == "sound" or image.dtype == bool:
            self.refuse(target, image, "a .npy")

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        order = image.order_of(_AXES)
        header, packing = image.geometry.header if image.geometry.form == self.name else (None, None)
        if header is None:
            header = _new_header(image, order)
        elif image.keeps_floats or image.shape != image.source.shape or image.dtype != image.source.dtype:
            header, packing = header.copy(), None
            header.set_data_shape([image.shape[axis] for axis in order])
            header.set_data_dtype(_held(image.dtype))
            header.set_slope_inter(1, 0)
            if image.is_map:
                header["cal_min"] = header["cal_max"] = 0  # the source's display range
        with gzipped_if_named(path) as plain:
            with open(plain, "wb") as file:
                header.write_to(file)
            encode = packing.pack if packing else np.asarray
            yield MappedValues(
                plain, header.get_data_offset(), image.shape, header.get_data_dtype(), order[::-1], encode
            )

    def kept(self, image: OutputImage) -> Collection[str]:
        return "pixel size", "affine"


def _held(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _new_header(image: OutputImage, order: tuple[int, ...]) -> Any:
    import nibabel

    geometry, shape = image.geometry, [image.shape[axis] for axis in order]
    if "x" in image.axes and not {"z", "i"} & set(image.axes):  # time and channels come after three axes of space
        shape[2:2] = [1] * (len(shape) > 2)
    header = nibabel.Nifti1Header() if max(shape) <= _LONGEST_IN_NIFTI1 else nibabel.Nifti2Header()
    header.set_data_shape(shape)
    header.set_data_dtype(_held(image.dtype))
    steps = np.diag([*(geometry.spacing.get(axis, 1) for axis in "xyz"), 1])
    affine, code = (steps, "aligned") if geometry.affine is None else (geometry.affine, "scanner")
    header.set_sform(affine, code)
    header.set_qform(affine, code)
    if not np.allclose(header.get_qform(), affine, rtol=0.01, atol=0.01 * min(header["pixdim"][1:4])):
        header["qform_code"] = 0  # it cannot hold the shear of a tilted gantry, so readers must take the sform
    header.set_xyzt_units("mm" if geometry.spacing else "unknown")
    return header
