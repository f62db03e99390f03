"""Which device the present work is for. Threads and Dask tasks inherit it from the code that starts them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from featcore._base import InputError

NATIVE = "cpu"

_NAMES = re.compile(r"cpu|cuda(:[0-9]+)?|mps|torch:cpu")

_ASSUMED_BYTES = 2**30
"""The memory of a device that has none of its own, or that is on another machine."""

_WORKING_SHARE = 4
"""One batch may take one part in so many of a device's memory."""

_MOST_BATCH_BYTES = 2**27
"""Of rows. They are gathered in the host's memory first."""

_chosen: ContextVar[tuple[str | None, bool]] = ContextVar("device", default=(None, False))


class OnDevice:
    """Is the base of `DeviceArray`, by which one is known without importing PyTorch."""

    tensor: Any


def is_on_device(*arrays: Any) -> bool:
    """Say whether any of these is a `DeviceArray`."""
    return any(isinstance(each, OnDevice) for each in arrays)


def to_host(value: Any) -> Any:
    """Copy a `DeviceArray` back. Anything else stays as it is."""
    return np.asarray(value) if isinstance(value, OnDevice) else value


def check_device(name: object) -> None:
    """Refuse what is no device's name. A ``torch.device`` counts as its name."""
    if not _NAMES.fullmatch(str(name)):
        raise InputError(f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'torch:cpu', not {name!r}")


def require_device(name: str) -> None:
    """Refuse a device that this process lacks."""
    if name != NATIVE:
        torch_device(name)


@contextmanager
def using_device(name: object, here: bool = True) -> Iterator[None]:
    """Do the work inside on a device; or if it is not ``here``, only the tasks that go to workers.

    ``"cpu"`` changes nothing, so that a call with default arguments stays on its caller's device.
    """
    check_device(name)
    with ExitStack() as stack:
        if here and str(name) != NATIVE:  # the caller may be in the middle of running a model, in modes of its own
            kind, torch = torch_device(str(name)).type, import_torch("a device")
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.autocast(kind, enabled=False))
            if str(name) == "cuda" and torch.cuda.is_initialized() and (index := torch.cuda.current_device()):
                name = f"cuda:{index}"  # each thread has a current GPU of its own, which starts as the first
        stack.callback(_chosen.reset, _chosen.set(_chosen.get() if str(name) == NATIVE else (str(name), here)))
        yield


def current_device() -> str | None:
    """Name the device that this process is to work on. None stands for the native kernels."""
    name, here = _chosen.get()
    return name if here else None


def wanted_device() -> str:
    """Name the device that tasks are to work on, wherever they run."""
    return _chosen.get()[0] or NATIVE


def import_torch(what: str) -> Any:
    try:
        return import_module("torch")
    except ImportError:
        raise InputError(f"{what} needs PyTorch: pip install '.[torch]'") from None


def count_gpus() -> int:
    return import_torch("device 'cuda'").cuda.device_count()


@cache
def torch_device(name: str) -> Any:
    """Return a ``torch.device``, or say in one line why there is none."""
    torch = import_torch(f"device {name!r}")
    device = torch.device(name.removeprefix("torch:"))
    if device.type == "cuda" and (device.index or 0) >= (count := count_gpus()):
        found = f"PyTorch finds {count or 'no'} GPU{'s' * (count > 1)} here"
        reason = found if torch.version.cuda or torch.version.hip else "this PyTorch was built without CUDA"
        raise InputError(f"there is no device {name!r}: {reason}")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("there is no device 'mps': PyTorch finds no Apple GPU here")
    return device


def rows_that_fit(row_bytes: int, device: Any = None) -> int:
    """Return the rows of a batch, if work on each takes so many bytes of a ``torch.device`` or of the current one.

    It goes by the whole memory and not by what is free, so that a job's batches are always the same.
    """
    if device is None and (name := current_device()):
        device = torch_device(name)
    has_own = device is not None and device.type == "cuda"
    memory = import_torch("a GPU").cuda.get_device_properties(device).total_memory if has_own else _ASSUMED_BYTES
    return max(memory // _WORKING_SHARE // row_bytes, 1)


def batch_rows(n_features: int) -> int:
    """Return how many rows are worth sending to the current device at once."""
    return max(min(rows_that_fit(32 * n_features), _MOST_BATCH_BYTES // (4 * n_features)), 1)
