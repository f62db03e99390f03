"""Finding a coder, a learner or a reader by its name, among featcore's own and those of installed packages."""

import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from featcore._base.checks import check_choice
from featcore._base.errors import InputError, MissingEntryError

T = TypeVar("T")

_import = cache(resolve_name)

_GROUPS = ("featcore.coders", "featcore.learners", "featcore.readers")


class Registry(Generic[T]):
    """Looks up the entries of one entry-point group. An entry's module is imported when the entry is first used.

    The ``built_in`` entries need no installed metadata. They come first, so installing a package never changes what
    one of their names means. Their values, and the ``interface`` that other entries must have, are ``module:name``.
    """

    def __init__(self, group: str, interface: str, built_in: Mapping[str, str], unlisted: Collection[str] = ()) -> None:
        self.group, self._interface, self._built_in, self._unlisted = group, interface, built_in, unlisted

    def __contains__(self, name: str) -> bool:
        return name in self._built_in or name in self._installed()

    def names(self) -> list[str]:
        """List the names that users choose among, the built-in ones first."""
        return [name for name in {**self._built_in, **self._installed()} if name not in self._unlisted]

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    def load(self, name: str) -> T:
        """Return what an entry stands for, or raise `MissingEntryError`."""
        return _import(built_in) if (built_in := self._built_in.get(name)) else self._load_installed(name)

    def choose(self, name: object) -> T:
        """Load the entry that a user has named, which must be a listed one."""
        if not isinstance(name, str) or name in self._unlisted:
            check_choice("method", name, self.names())
        return self.load(str(name))

    def name_of(self, *kinds: type) -> str | None:
        """Return the name of the first of these classes that is registered."""
        built_in = {value: name for name, value in self._built_in.items()}
        for kind in kinds:
            if name := built_in.get(f"{kind.__module__}:{kind.__qualname__}"):
                return name
            for name in self._installed():
                with suppress(InputError):  # another package's broken entry is not this class's fault
                    if self.load(name) is kind:
                        return name
        return None

    def package_of(self, name: str) -> dict[str, str]:
        """Return the name and the version of the package that registers an entry, or nothing for a built-in one."""
        entries = [] if name in self._built_in else self._installed().get(name, [])
        return {entry.dist.name: entry.dist.version for entry in entries if entry.dist}

    def _installed(self) -> dict[str, list[EntryPoint]]:
        return _installed_entries(self.group, tuple(sys.path))

    def _load_installed(self, name: str) -> Any:
        if name not in self._installed():
            _installed_entries.cache_clear()  # a package may have been installed since this process last looked
        if not (entries := self._installed().get(name)):
            raise MissingEntryError(self.group, name, self.names())
        what, entry = f"the entry {name!r} in {self.group}", entries[0]
        if len({each.value for each in entries}) > 1:
            raise InputError(f"{' and '.join(sorted(self.package_of(name)))} each register {what}; uninstall one")
        try:
            found = entry.load()
        except Exception as error:
            raise InputError(f"{what}, {entry.value}, cannot be loaded: {type(error).__name__}: {error}") from error
        interface = _import(self._interface)
        if not issubclass(found if isinstance(found, type) else type(found), interface):
            raise InputError(f"{what}, {entry.value}, is not a {self._interface.replace(':', '.')}")
        return found


def extension_modules() -> set[str]:
    """Return the top-level modules of all installed coders, learners and readers."""
    groups = (_installed_entries(group, tuple(sys.path)) for group in _GROUPS)
    return {entry.module.partition(".")[0] for group in groups for entries in group.values() for entry in entries}


@cache
def _installed_entries(group: str, search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """Read a group from every package's metadata. That is slow, so it is done once for each search path."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        found.setdefault(entry.name, []).append(entry)
    return found
