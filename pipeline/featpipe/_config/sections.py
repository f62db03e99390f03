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
    """The side of a square patch, or the length of a window; or a length for each axis, such as ``[8, 8, 8]``.
    ``[1, 8, 8]`` cuts flat patches from each slice of a volume, and so does ``8`` if the file names its axes."""
    count: int | None = Field(default=None, ge=1, le=MAX_COUNT)
    """How many patches to draw, at random and without repeats. By default, up to 1,000,000."""
    stride: PatchLengths | None = None
    """Take patches on a grid with this step, or with a step for each axis. Without ``count``, the whole grid is
    taken."""
    color: bool | None = None
    """Whether to keep the channels. Photos are made grey and sound mono, unless this is true or there is a
    ``channel_axis``. Other arrays keep their channels by default."""
    channel_axis: Name | None = None
    """The axis that holds the channels, by number or by name. An axis that the file calls ``c``, ``channel``,
    ``band`` or ``wavelength`` is found without it."""
    keep_blank: bool = False
    """Keep patches whose pixels are all the same. Otherwise other patches are drawn in their place."""
    remove_mean: Annotated[bool | Literal["channels"], BeforeValidator(_mean_removal)] = False
    """Subtract each patch's mean, taken over all channels. ``"channels"`` subtracts each channel's own mean, which
    suits leads with different baselines."""
    normalize_contrast: bool = False
    """Then divide each patch by √(its mean square + ε)."""
    contrast_epsilon: float | None = Field(default=None, ge=0)
    """That ε. By default, 1% of the patches' mean square."""

    CONTRAST_KEYS: ClassVar = ("remove_mean", "normalize_contrast", "contrast_epsilon")
    """These are applied as patches are read, and stored in the model. The others say how they are cut."""


class RowKeys(Section):
    columns: Names | None = None
    """The columns that are features: names, patterns such as ``"f*"``, or numbers from 0."""
    ignore: Names | None = None
    """The columns that are not features, given in the same way."""
    labels: Annotated[str | int | list[str | int], BeforeValidator(_one_or_several)] | None = None
    """A column, or another array in the same file, that is stored with the codes; or a list of them. In sequences,
    each has a value for every position or one for every sequence."""
    transpose: bool = False
    """Treat each column of an array as a sample, as is usual in MATLAB."""
    norm_ratio: float | None = Field(default=None, gt=1)
    """Leave a row out of training and scoring if its norm is more than this many times above or below the median.
    It is still coded."""
    flatten: bool = False
    """Make a row of each vector along the last axis, or with ``transpose`` along the first. A 2-D array then counts
    as one sequence."""
    mask: str | None = Field(default=None, min_length=1)
    """With ``flatten``: an array or a column of shape (batch, position). A position where it is 0 gives no row, so
    its values may be NaN."""
    skip_positions: Annotated[list[int], BeforeValidator(_listed)] | None = None
    """With ``flatten``: positions to leave out of each sequence, counted among those that the mask keeps. 0 is the
    first token and -1 the last, on whichever side the padding is."""

    @field_validator("mask", "skip_positions")
    @classmethod
    def _with_flatten(cls, value: Any, info: ValidationInfo) -> Any:
        if value and not info.data.get("flatten", True):
            raise PydanticCustomError("flatten", "Input should be left out unless flatten = true")
        return value


class Units(Section):
    """Says what files leave unsaid. It changes no atom: the model keeps it, for the axes of pictures and for times."""

    sample_rate: Annotated[int | float, BeforeValidator(_rate)] | None = None
    """Samples a second, in hertz."""
    channels: Annotated[list[str], Field(min_length=1), BeforeValidator(_listed)] | None = None
    """A name for each channel."""
    values: str | None = None
    """What the values measure, such as ``"reflectance"``."""
    band_name: str | None = None
    """What the bands of a spectrum measure, such as ``"wavelength (nm)"``."""
    bands: Annotated[list[float], Field(min_length=2)] | None = None
    """The position of each band, or only of the first and the last."""


class Csv(Section):
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between cells. By default it is found from the first lines."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, ``"."`` or ``","``. By default it is found from the first lines."""
    header: bool | None = None
    """Whether the first row names the columns. By default it is found from the first lines."""
    skip_lines: int = Field(default=0, ge=0)
    """How many lines to skip at the start of each file."""


class Validation(Section):
    source: Locations | None = None
    """Separate files to hold out, which are read and cut like the others. If they lie inside the run's ``source``,
    it goes without them."""
    files: float | None = Field(default=None, gt=0, lt=1)
    """The share of the files to hold out whole, such as 0.1. Their rows are still coded, and the metrics list them."""


class Gate(Section):
    """Limits the new model's scores, against the current one's and by themselves, and how unlike its data may be."""

    max_error_ratio: float = Field(default=1.05, gt=0)
    """The most that the new model's mean squared error may be, as a multiple of the current model's. It is measured
    after decoding, in the input's units."""
    max_nonzeros_ratio: float = Field(default=1.1, gt=0)
    """The most non-zeros that its codes may have on average, as a multiple of the current model's."""
    max_error: float | None = Field(default=None, gt=0)
    """A fixed limit on that error. It also applies to a first version."""
    max_nonzeros: float | None = Field(default=None, gt=0)
    """A fixed limit on the mean number of non-zeros. It also applies to a first version."""
    max_error_growth: float | None = Field(default=None, gt=0)
    """How many times worse than usual the current model may fit the new data. Without it, the run warns above 1.5."""
    max_data_shift: float | None = Field(default=None, gt=0)
    """How far the new data's second moments may be from the old covariance, relative to its size. Without it, the
    run warns above 0.5."""
    max_lost_variance: float | None = Field(default=None, gt=0)
    """In a warm start, how much more of the variance the frozen whitening may drop than when it was fitted. Without
    it, the run warns above 0.05."""


class WarmStart(Section):
    replace_atoms: bool = False
    """Let a dictionary or an autoencoder put new atoms in the place of unused ones."""
    max_epochs: float | None = Field(default=None, gt=0)
    """The most passes for a warm start, which usually needs fewer than the first run. By default, the learner's."""

    SHARED: ClassVar = ("replace_atoms", "max_epochs")
    """A learner has keys of these names too."""


class Slurm(Section):
    jobs: int = Field(ge=1)
    """How many jobs to ask for."""
    cores: int = Field(default=1, ge=1)
    """Cores for each job. A job runs one worker a core, or one worker for its GPU."""
    memory: str
    """Memory for each job, such as ``"32GB"``."""
    walltime: str | None = None
    """Each job's time limit, as for ``sbatch``. By default, 30 minutes."""
    queue: str | None = None
    """The partition. By default, the site's."""
    account: str | None = None
    """The account to charge. By default, the site's."""
    interface: str | None = None
    """The network interface to use, such as ``"ib0"``."""
    prologue: Annotated[list[str], BeforeValidator(_listed)] = []
    """Lines of shell to run before the worker starts."""
    directives: Annotated[list[str], BeforeValidator(_listed)] = []
    """Further flags for ``sbatch``."""
    folder: Location = "slurm"
    """Where the jobs' logs and the certificate go. All nodes must see it."""
    wait_minutes: float = Field(default=60, gt=0)
    """How long to wait while no job is running."""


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
