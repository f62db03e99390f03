"""Where a TIFF's pixels lie: its resolution, ImageJ's and OME's metadata, and GeoTIFF's tags."""

from typing import Any
from xml.etree import ElementTree

import tifffile
from tifffile import PHOTOMETRIC, RESUNIT

from featcore._images import Geometry, in_millimetres
from featpipe._data.formats.tiff_nodata import marker_of

_PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
"""GeoTIFF's pixel scale, tie points, transformation and three tables of keys; and a satellite's camera model."""

_GDAL_TAGS = (42112, 42113)
"""GDAL's metadata, such as each band's name, scale and offset; and its marker of missing values."""

_IMAGEJ_LAYOUT = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
"""What tifffile writes from the array's shape."""

_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}

_SCREEN = ((1, 1), (72, 72), (96, 96))
"""Resolutions that programs write when they know none."""


def tiff_geometry(file: tifffile.TiffFile, page: Any, is_sideways: bool) -> Geometry:
    """Read a page's geometry. Its ``header`` holds arguments for `tifffile.imwrite`, and the marker as ``nodata``."""
    header: dict[str, Any] = {}
    parts, spacing, per_unit = list[str](), dict[str, float](), (1.0, 1.0)
    unit = page.resolutionunit if page.resolutionunit in _UNITS else RESUNIT.NONE
    resolution = [page.tags.valueof(code, (0, 0)) for code in (282, 283)][:: -1 if is_sideways else 1]
    if all(isinstance(each, tuple) and len(each) == 2 and all(each) for each in resolution):
        header |= {"resolution": tuple(resolution), "resolutionunit": unit}
        per_unit = resolution[0][0] / resolution[0][1], resolution[1][0] / resolution[1][1]
    steps = {"x": 1 / per_unit[0], "y": 1 / per_unit[1]}
    if per_unit not in _SCREEN:
        spacing = in_millimetres(steps, _UNITS.get(unit))
    if file.is_ome:
        header |= {"ome": True, "metadata": (about := _ome_metadata(file.ome_metadata or ""))}
        for axis in "XYZ":
            size = {axis.lower(): about.get(f"PhysicalSize{axis}")}
            spacing |= in_millimetres(size, about.get(f"PhysicalSize{axis}Unit", "µm"))
        parts += ["time step"] * ("TimeIncrement" in about)
    elif file.is_imagej:
        about = {key: value for key, value in (file.imagej_metadata or {}).items() if key not in _IMAGEJ_LAYOUT}
        header |= {"imagej": True, "metadata": {key: _escaped(key, value) for key, value in about.items()}}
        for axis, step in (steps | {"z": about.get("spacing")}).items():
            spacing |= in_millimetres({axis: step}, about.get(f"{axis}unit", about.get("unit")))
        parts += ["time step"] * ("finterval" in about)
    parts[:0] = ["pixel size"] if spacing else ["resolution"] * (per_unit not in _SCREEN)
    parts += ["place on the map"] * any(code in page.tags for code in _PLACE_TAGS)
    is_as_stored = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    tags = [page.tags[code] for code in _PLACE_TAGS + _GDAL_TAGS * is_as_stored if code in page.tags]
    header["extratags"] = [(tag.code, tag.dtype, tag.count, _as_written(file, tag), True) for tag in tags]
    header["nodata"] = marker_of(page) if is_as_stored else None
    return Geometry("TIFF", header, tuple(parts), spacing)


def _as_written(file: tifffile.TiffFile, tag: Any) -> Any:
    """Return a tag's value. Text stays bytes: it may be in any encoding, and GeoTIFF's keys count into it."""
    if tag.dtype != tifffile.DATATYPE.ASCII:
        return tag.value
    file.filehandle.seek(tag.valueoffset)
    return file.filehandle.read(tag.count)


def _escaped(key: str, value: Any) -> Any:
    """Write the text in ImageJ's description in ASCII, as ImageJ does. ``Info`` and ``Labels`` are kept elsewhere."""
    if not isinstance(value, str) or key in ("Info", "Labels"):
        return value
    return "".join(each if each.isascii() else f"\\u{ord(each):04X}" for each in value)


def _ome_metadata(xml: str) -> dict[str, Any]:
    """Return the first image's name, sizes, channels and planes, as tifffile takes them."""
    try:
        image = ElementTree.fromstring(xml.encode()).find("{*}Image")
    except ElementTree.ParseError:  # the pages are still read, as a plain TIFF's
        return {}
    if image is None or (pixels := image.find("{*}Pixels")) is None:
        return {}
    about: dict[str, Any] = {"Name": image.get("Name", "Image0")}
    about |= {key: text for key in ("AcquisitionDate", "Description") if (text := image.findtext(f"{{*}}{key}"))}
    about |= {key: value for key, value in pixels.items() if key.startswith(("PhysicalSize", "TimeIncrement"))}
    about["Channel"] = [
        {key: value for key, value in channel.items() if key not in ("ID", "SamplesPerPixel")}
        for channel in pixels.findall("{*}Channel")
    ]
    order = pixels.get("DimensionOrder", "XYCZT")[:1:-1]
    planes = sorted(pixels.findall("{*}Plane"), key=lambda plane: [int(plane.get(f"The{axis}", 0)) for axis in order])
    about["Plane"] = [{key: value for key, value in plane.items() if not key.startswith("The")} for plane in planes]
    return about
