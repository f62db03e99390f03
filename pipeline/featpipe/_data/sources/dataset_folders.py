"""The folders of Hugging Face's ``datasets``, where not every Arrow file holds rows, and splits lie side by side."""

import json
import re
from functools import partial
from typing import Any, NoReturn

from featcore import _files
from featcore._base import InputError
from featpipe._base import reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats import NO_ROWS, Reader, SecondaryReader

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"

_LEFT_OVER = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
"""What ``map``, ``filter`` and ``shuffle`` write beside a dataset."""

_OF_SPLIT = re.compile(r".+?-(\w+)(-\d{5}-of-\d{5})?\.arrow")
"""How ``load_dataset`` names a split's files in its cache."""


class DatasetFolders:
    """Says what each Arrow file is that one entry of a source leads to."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[set[str], dict[str, Any] | None, str | None]] = {}
        self._first_splits: dict[str, tuple[str, str]] = {}

    def reader_of(self, path: str) -> Reader | None:
        """Return a reader that passes a file over or refuses it, unless it is to be read as it is."""
        folder, _, name = path.rpartition("/")
        names, state, root = self._about(folder)
        if state is not None:
            listed = [each["filename"] for each in state.get("_data_files", ())]
            if lost := [each for each in listed if each not in names]:
                return _refusal(folder, f"lacks {lost[0]}, which its {_STATE} lists")
            if state.get("_indices_data_files"):
                return _refusal(folder, "selects its rows by indices; load it, and write it anew with save_to_disk")
            if name not in listed:
                return NO_ROWS
            return self._second_split(root, folder.rpartition("/")[2], folder) if root else None
        if _LEFT_OVER.fullmatch(name) and _INFO in names:
            return NO_ROWS
        if _INFO in names and (match := _OF_SPLIT.fullmatch(name)):
            return self._second_split(folder, match[1], _files.join(folder, f"*-{match[1]}*.arrow"))
        return None

    def _second_split(self, root: str, split: str, entry: str) -> Reader | None:
        """Refuse to join two splits, since a model would learn from the rows that are meant to test it."""
        first = self._first_splits.setdefault(root, (split, entry))
        if first[0] == split:
            return None
        example = entry if split == "train" else first[1]
        return _refusal(root, f"holds the splits {first[0]} and {split}; name one, such as {example}, or list several")

    def _about(self, folder: str) -> tuple[set[str], dict[str, Any] | None, str | None]:
        """Return a folder's names, its state if it is a saved dataset, and the dict of splits that it belongs to."""
        if folder not in self._folders:
            names, state, above = set(_files.children(folder)), None, folder.rpartition("/")[0]
            if {_STATE, _INFO} <= names:
                with reporting_damage(file := _files.join(folder, _STATE)):
                    state = dict(json.loads(_files.read_bytes(file)))
            is_split = state is not None and _files.kind_of(_files.join(above, _SPLITS))
            self._folders[folder] = names, state, above if is_split else None
        return self._folders[folder]


def _refusal(folder: str, reason: str) -> Reader:
    return SecondaryReader("Arrow", partial(_refuse, folder, reason), "tables")


def _refuse(folder: str, reason: str, path: str, options: ReadOptions) -> NoReturn:
    raise InputError(f"the dataset {folder} {reason}", path=folder)
