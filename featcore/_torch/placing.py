"""Sending an array to the current device. PyTorch is imported only if there is one."""

from typing import Any

from featcore._torch.devices import current_device, is_on_device, torch_device


def to_device(array: Any) -> Any:
    """Copy an array to the current device, unless it is there already or there is none."""
    if (name := current_device()) is None or is_on_device(array):
        return array
    from featcore._torch.arrays import DeviceArray, tensor_on

    return DeviceArray(tensor_on(torch_device(name), array))
