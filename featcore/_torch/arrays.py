"""A tensor that NumPy's operators and functions accept, so that a learner's arithmetic is written only once."""

from typing import Any, Self

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin

from featcore._torch.devices import OnDevice, to_host
from featcore._torch.numpy_protocol import FUNCTIONS, UFUNCS


class DeviceArray(OnDevice, NDArrayOperatorsMixin):
    """Lives on a device, and stays there through the functions that `numpy_protocol` lists.

    Any other function gets a copy on the host. So do ``np.asarray`` and pickle, which is why a checkpoint or a task's
    result is the same as on a CPU.
    """

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    @property
    def T(self) -> Self:
        return type(self)(self.tensor.T)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        return type(self)(self.tensor.to(tensor_type(dtype, self.tensor.device), copy=copy))

    def copy(self) -> Self:
        return type(self)(self.tensor.clone())

    def reshape(self, *shape: Any) -> Self:
        return type(self)(self.tensor.reshape(*shape))

    def ravel(self) -> Self:
        return self.reshape(-1)

    def sum(self, axis: int | None = None, dtype: Any = None, keepdims: bool = False) -> Self:
        kind = dtype and tensor_type(dtype, self.tensor.device)
        return type(self)(self.tensor.sum(axis, keepdims, dtype=kind))

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Self:
        return type(self)(self.tensor.mean(axis, keepdims))

    def __len__(self) -> int:
        return len(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.tensor[_unwrapped(index, self.tensor.device)])

    def __setitem__(self, index: Any, values: Any) -> None:
        device = self.tensor.device
        self.tensor[_unwrapped(index, device)] = _operand(device, values, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.to("cpu", copy=True).numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _call_ufunc(self.tensor.device, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call_function(self.tensor.device, function, arguments, options)


def tensor_type(dtype: Any, device: torch.device) -> torch.dtype:
    """Translate a NumPy type. Apple's GPUs have no float64."""
    kind = getattr(torch, np.dtype(dtype).name)
    return torch.float32 if kind == torch.float64 and device.type == "mps" else kind


def tensor_on(device: torch.device, values: Any, dtype: Any = None) -> torch.Tensor:
    """Return any array as a tensor on a device. What comes from the host is always a copy."""
    if isinstance(values, DeviceArray):
        return values.tensor.to(device, tensor_type(values.dtype if dtype is None else dtype, device))
    array = np.asarray(values, dtype)
    array = np.require(array, requirements="W") if min(array.strides, default=0) >= 0 else array.copy()
    return torch.from_numpy(array).to(device, tensor_type(array.dtype, device), copy=True)


def _unwrapped(value: Any, device: torch.device) -> Any:
    """Turn the arrays in an argument or an index into tensors."""
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(each, device) for each in value)
    return tensor_on(device, value) if isinstance(value, DeviceArray | np.ndarray) else value


def _call_ufunc(device: torch.device, ufunc: np.ufunc, method: str, inputs: tuple, options: dict[str, Any]) -> Any:
    """Compute in the types that NumPy would."""
    [out] = options.pop("out", [None])
    if ufunc not in UFUNCS or method != "__call__" or options.keys() - {"casting"}:
        return _stored(getattr(ufunc, method)(*map(to_host, inputs), **options), out)
    kinds = [getattr(each, "dtype", type(each)) for each in inputs]
    *wanted, result = ufunc.resolve_dtypes((*kinds, None))
    operands = [_operand(device, each, kind) for each, kind in zip(inputs, wanted, strict=True)]
    if isinstance(out, DeviceArray) and out.dtype == result:
        UFUNCS[ufunc](*operands, out=out.tensor)
        return out
    return _stored(DeviceArray(UFUNCS[ufunc](*operands)), out)


def _operand(device: torch.device, value: Any, dtype: np.dtype) -> torch.Tensor:
    if np.isscalar(value):  # filling waits for nothing, as a copy from the host would
        return torch.full((), np.asarray(value).item(), dtype=tensor_type(dtype, device), device=device)
    return tensor_on(device, value, dtype)


def _stored(result: Any, out: Any) -> Any:
    if out is not None:
        out[...] = result
    return result if out is None else out


def _call_function(device: torch.device, function: Any, arguments: tuple, options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    if function not in FUNCTIONS:
        return _stored(
            function(*map(_on_host, arguments), **{key: _on_host(each) for key, each in options.items()}), out
        )
    found = FUNCTIONS[function](*_unwrapped(arguments, device), **options)
    return tuple(map(DeviceArray, found)) if isinstance(found, tuple) else _stored(DeviceArray(found), out)


def _on_host(value: Any) -> Any:
    return type(value)(map(_on_host, value)) if isinstance(value, list | tuple) else to_host(value)
