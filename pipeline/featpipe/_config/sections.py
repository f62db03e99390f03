"""The sections of a run file that are not an estimator's own arguments."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from featcore._base import InputError, add_context

MAX_COUNT = 2_000_000_000


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _lengths(value: Any) -> Any:
    if not (each := _listed(value)) or any(type(length) is not int or length < 1 for length in each):
        raise PydanticCustomError("lengths", "Input should be a whole number of at least 1, or a list of them")
    return each if isinstance(value, tuple) else value


def _name_or_number(value: Any) -> Any:
    if type(value) not in (str, int):
        raise PydanticCustomError("name", "Input should be a name or a whole number")
    return value


def _one_or_several(value: Any) -> Any:
    if not (each := _listed(value)) or any(type(name) not in (str, int) for name in each):
        raise PydanticCustomError("names", "Input should be a name or a whole number, or a list of them")
    if len(set(each)) < len(each):
        raise PydanticCustomError("names", "Input should name each column once")
    return each if isinstance(value, tuple) else value


def _mean_removal(value: Any) -> Any:
    if type(value) is not bool and value != "channels":
        raise PydanticCustomError("mean", 'Input should be true, false or "channels"')
    return value


def _rate(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise PydanticCustomError("rate", "Input should be a number above 0")
    return value


Location = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Locations = Annotated[list[Location], Field(min_length=1), BeforeValidator(_listed)]
PatchLengths = Annotated[int | list[int], BeforeValidator(_lengths)]
Name = Annotated[str | int, BeforeValidator(_name_or_number)]
Names = Annotated[list[Name], Field(min_length=1), BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Patches(Section):
    size: PatchLengths = 8
    count: int | None = Field(default=None, ge=1, le=MAX_COUNT)
    stride: PatchLengths | None = None
    color: bool | None = None
    channel_axis: Name | None = None
    keep_blank: bool = False
    remove_mean: Annotated[bool | Literal["channels"], BeforeValidator(_mean_removal)] = False
    normalize_contrast: bool = False
    contrast_epsilon: float | None = Field(default=None, ge=0)

    CONTRAST_KEYS: ClassVar = ("remove_mean", "normalize_contrast", "contrast_epsilon")
    """These are applied as patches are read, and stored in the model. The others say how they are cut."""


class RowKeys(Section):
    columns: Names | None = None
    ignore: Names | None = None
    labels: Annotated[str | int | list[str | int], BeforeValidator(_one_or_several)] | None = None
    transpose: bool = False
    norm_ratio: float | None = Field(default=None, gt=1)
    flatten: bool = False
    mask: str | None = Field(default=None, min_length=1)
    skip_positions: Annotated[list[int], BeforeValidator(_listed)] | None = None

    @field_validator("mask", "skip_positions")
    @classmethod
    def _with_flatten(cls, value: Any, info: ValidationInfo) -> Any:
        if value and not info.data.get("flatten", True):
            raise PydanticCustomError("flatten", "Input should be left out unless flatten = true")
        return value


class Units(Section):
    """Says what files leave unsaid. It changes no atom: the model keeps it, for the axes of pictures and for times."""

    sample_rate: Annotated[int | float, BeforeValidator(_rate)] | None = None
    channels: Annotated[list[str], Field(min_length=1), BeforeValidator(_listed)] | None = None
    values: str | None = None
    band_name: str | None = None
    bands: Annotated[list[float], Field(min_length=2)] | None = None


class Csv(Section):
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_lines: int = Field(default=0, ge=0)


class Validation(Section):
    source: Locations | None = None
    files: float | None = Field(default=None, gt=0, lt=1)


class Gate(Section):
    """Limits the new model's scores, against the current one's and by themselves, and how unlike its data may be."""

    max_error_ratio: float = Field(default=1.05, gt=0)
    max_nonzeros_ratio: float = Field(default=1.1, gt=0)
    max_error: float | None = Field(default=None, gt=0)
    max_nonzeros: float | None = Field(default=None, gt=0)
    max_error_growth: float | None = Field(default=None, gt=0)
    max_data_shift: float | None = Field(default=None, gt=0)
    max_lost_variance: float | None = Field(default=None, gt=0)


class WarmStart(Section):
    replace_atoms: bool = False
    max_epochs: float | None = Field(default=None, gt=0)

    SHARED: ClassVar = ("replace_atoms", "max_epochs")
    """A learner has keys of these names too."""


class Slurm(Section):
    jobs: int = Field(ge=1)
    cores: int = Field(default=1, ge=1)
    memory: str
    walltime: str | None = None
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    prologue: Annotated[list[str], BeforeValidator(_listed)] = []
    directives: Annotated[list[str], BeforeValidator(_listed)] = []
    folder: Location = "slurm"
    wait_minutes: float = Field(default=60, gt=0)


SECTIONS: dict[str, type[Section]] = {
    "patches": Patches,
    "rows": RowKeys,
    "csv": Csv,
    "units": Units,
    "validation": Validation,
    "gate": Gate,
    "warm_start": WarmStart,
    "slurm": Slurm,
}


@contextmanager
def in_section(name: str) -> Iterator[None]:
    """Note on a refusal which section of the run file it is about. The error keeps its type."""
    try:
        yield
    except InputError as error:
        error.section = error.section or name
        add_context(error, f"[{name}] ")
        raise
