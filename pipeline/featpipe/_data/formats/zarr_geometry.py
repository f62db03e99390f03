"""What a Zarr group says of where one of its arrays lies: OME's scale and translation, or xarray's coordinates."""

import posixpath

import zarr

from featcore import _files
from featcore._images import Geometry, in_millimetres
from featpipe._data.formats.zarr_groups import levels_of, ome_images, open_node


def zarr_geometry(path: str, inner: str, axes: tuple[str, ...]) -> Geometry:
    """Read an array's geometry. OME's ``header`` is its group's Zarr format and attributes, for this level alone."""
    if not inner:
        return Geometry()
    folder = inner
    while folder:
        group = open_node(_files.join(path, folder := posixpath.dirname(folder)).rstrip("/"))
        for image in ome_images(group):
            for name, level in zip(levels_of(image), image["datasets"], strict=True):
                if posixpath.join(folder, name) == inner and level.get("coordinateTransformations"):
                    return _of_level(group, image, level)
    group = open_node(_files.join(path, posixpath.dirname(inner)).rstrip("/"))
    has_coordinates = isinstance(group, zarr.Group) and any(name and name in group for name in axes)
    return Geometry("xarray", parts=("coordinates",) * has_coordinates)


def _of_level(group: zarr.Array | zarr.Group, image: dict, level: dict) -> Geometry:
    about: dict = group.attrs.get("ome", dict(group.attrs))  # type: ignore[assignment]
    about = {key: about[key] for key in ("version", "omero") if key in about}
    about["multiscales"] = [image | {"datasets": [level | {"path": "0"}]}]
    steps = [*level["coordinateTransformations"], *image.get("coordinateTransformations", ())]
    spacing: dict[str, float] = {}
    for at, axis in enumerate(image.get("axes", ())):
        if isinstance(axis, dict) and axis.get("type", "space") == "space":
            size = 1.0
            for step in steps:
                size *= step["scale"][at] if "scale" in step else 1
            spacing |= in_millimetres({axis["name"].lower(): size}, axis.get("unit"))
    is_scaled = any(size != 1 for step in steps for size in step.get("scale", ()))
    parts = ("pixel size",) if spacing else ("scale",) * is_scaled
    parts += ("origin",) * any(any(step.get("translation", ())) for step in steps)
    return Geometry("Zarr", (group.metadata.zarr_format, about), parts, spacing)
