from . import checkpoints
from .checkpoint_file import load_checkpoint, save_checkpoint
from .checkpoints import Checkpoints
from .retries import Retries, is_transient
from .shared_copies import SharedCopy, shared_copy
from .work_folder import WorkFolder

__all__ = [
    "Checkpoints",
    "Retries",
    "SharedCopy",
    "WorkFolder",
    "checkpoints",
    "is_transient",
    "load_checkpoint",
    "save_checkpoint",
    "shared_copy",
]
