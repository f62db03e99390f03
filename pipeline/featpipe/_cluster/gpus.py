"""Giving each GPU one worker, on this machine or under SLURM."""

import os
import re

from featcore._base import thread_count
from featcore._torch import NATIVE, count_gpus, require_device, wanted_device

_MOST_THREADS = 4
"""One computes while the others read."""


def wants_gpus() -> bool:
    return wanted_device() not in (NATIVE, "torch:cpu")


def gpu_environments(most: int) -> list[dict[str, str]]:
    """Return the environment of each local worker, in which it sees only its own GPU. A missing device is refused."""
    require_device(wanted_device())
    if wanted_device() != "cuda":  # it names one device
        return [{}]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else map(str, range(count_gpus()))
    return [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in names][: min(most, count_gpus())]


def threads_beside_gpu(n_workers: int) -> int:
    return min(max(thread_count(None) // n_workers, 1), _MOST_THREADS)


def with_a_gpu(directives: list[str]) -> list[str]:
    """Ask SLURM for one GPU, unless these directives name theirs."""
    names_one = any(re.match(r"\s*(--gres[= ].*gpu|--gpus|-G)", each) for each in directives)
    return directives if names_one else [*directives, "--gres=gpu:1"]
