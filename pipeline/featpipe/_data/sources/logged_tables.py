"""Delta Lake and its kin, whose folders keep deleted and superseded rows. Only a log says which rows are current."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import NoReturn

from featcore import _files
from featcore._base import InputError
from featpipe._config import ReadOptions
from featpipe._data.formats import Reader
from featpipe._data.sources.dataset_folders import DatasetFolders

_LOGS = {
    "_delta_log": ("a Delta Lake table", None),
    ".hoodie": ("a Hudi table", None),
    "_spark_metadata": ("the output of a Spark stream", None),
    "metadata": ("an Iceberg table", r"v?\d+(-.+)?(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text"),
    "snapshot": ("a Paimon table", r"snapshot-\d+"),
    "_versions": ("a Lance table", r"\d+\.manifest"),
}
"""For the folder of each log: what it belongs to, and if anyone might use its name, what a file in it is called."""

_DUCKLAKE = re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet")
"""Its log is in a database, so only its files' names tell."""


class LoggedTables:
    """Finds the table that a Parquet file belongs to, in any folder above it."""

    def __init__(self) -> None:
        self._listed: dict[str, list[str]] = {}
        self._refusals: dict[str, Reader | None] = {}
        self._datasets = DatasetFolders()

    def note(self, folder: str, names: Collection[str]) -> None:
        """Note a folder's listing, which spares asking for each log."""
        self._listed[folder.rstrip("/")] = [log for log in _LOGS if log in names]

    def refusal_of(self, path: str, reader: Reader | None) -> Reader | None:
        """Return a reader that refuses a file, if it is part of such a table. Arrow files have rules of their own."""
        if reader and reader.name == "Arrow":
            return self._datasets.reader_of(path)
        if reader is None or reader.name != "Parquet":
            return None
        folder, _, name = path.rpartition("/")
        if _DUCKLAKE.fullmatch(name):
            return _refusal(folder, "a DuckLake table")
        return self._at_or_above(folder) or self._at_or_above(_files.real(folder))

    def _at_or_above(self, folder: str) -> Reader | None:
        if not folder or folder.endswith(":/"):
            return None
        if folder not in self._refusals:
            log = next((log for log in self._listed.get(folder, _LOGS) if _is_log(folder, log)), None)
            above = folder.rpartition("/")[0]
            self._refusals[folder] = _refusal(folder, _LOGS[log][0]) if log else self._at_or_above(above)
        return self._refusals[folder]


def _is_log(folder: str, name: str) -> bool:
    with suppress(PermissionError):  # a user may be allowed only a part of a bucket
        if _files.kind_of(log := _files.join(folder, name)) == "folder":
            pattern = _LOGS[name][1]
            return pattern is None or any(re.fullmatch(pattern, inner) for inner in _files.children(log))
    return False


def _refusal(table: str, what: str) -> Reader:
    return Reader("Parquet", partial(_refuse, table, what), "tables")


def _refuse(table: str, what: str, path: str, options: ReadOptions) -> NoReturn:
    raise InputError(
        f"{table} is {what}, whose files may hold deleted or superseded rows, and its log is not read; "
        "export its rows to plain Parquet in another folder, or list its current files in source",
        path=table,
    )
