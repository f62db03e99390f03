"""Where an image's values lie in space or in time, as its file says."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MILLIMETRES = {
    name: length
    for names, length in [
        ("m meter", 1e3),
        ("inch in", 25.4),
        ("cm centimeter", 10.0),
        ("mm millimeter", 1.0),
        (r"µm μm um micron microns micrometer \u00b5m", 1e-3),
        ("nm nanometer", 1e-6),
        ("å angstrom", 1e-7),
    ]
    for name in names.split()
}


@dataclass(frozen=True, eq=False)
class Geometry:
    """Holds a file's geometry in its format's own terms, and as much of it as other formats can hold.

    Attributes
    ----------
    form
        The name of the format whose writer keeps all of it.
    header
        What that writer needs.
    parts
        What it consists of, in words, such as ``"pixel size"``. Each writer lists the parts that it keeps of any form.
    spacing
        The distance in millimetres between neighbours, by the axis's name: ``"x"``, ``"y"`` or ``"z"``.
    affine : (4, 4)
        From the indices along x, y and z to a patient's right, anterior and superior, in millimetres.
    """

    form: str = ""
    header: Any = None
    parts: tuple[str, ...] = ()
    spacing: Mapping[str, float] = field(default_factory=dict)
    affine: np.ndarray | None = None


def in_millimetres(steps: Mapping[str, Any], unit: object) -> dict[str, float]:
    """Convert the steps that are positive numbers, or return none if the unit is no known length."""
    length, found = _MILLIMETRES.get(str(unit).lower(), 0), {}
    for axis, step in steps.items():
        with suppress(TypeError, ValueError):
            found[axis] = float(step) * length
    return {axis: step for axis, step in found.items() if 0 < step < np.inf}
