"""``.featcore/published``: which version is the current one, and what has been decided of the others."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from featcore._base import FormatVersionError, check_version
from featpipe._storage import PUBLISHED
from featpipe._versions.folders import FORMAT_VERSION, VersionFolders


@dataclass(frozen=True)
class PublishedState:
    current: int | None = None
    previous: int | None = None  # whose codes and patches are kept too
    latest: int = 0  # the last version that was switched to, or passed over by the gate
    next: int | None = None  # during a switch
    withdrawn: Sequence[int] = ()  # those that an operator has gone back from
    barred: dict[str, int] = field(default_factory=dict)  # the models whose rollback stands, and their versions

    @property
    def rolled_back(self) -> list[int]:
        """The versions whose rollback still stands."""
        return sorted({*self.barred.values(), *(number for number in self.withdrawn if number > (self.current or 0))})

    @property
    def standing(self) -> list[int | None]:
        """The versions that say what has been decided, so that the same request is not run again."""
        return [self.current, self.latest, *self.rolled_back]

    @classmethod
    def parsed(cls, content: bytes | None) -> Self | None:
        """Parse the file, or return None if it is damaged."""
        try:
            found = json.loads(content or "")
            check_version(PUBLISHED, found.pop("format_version"), FORMAT_VERSION)
            state = cls(**found)
            return state if state.latest >= max([state.current or 0, state.previous or 0, *state.rolled_back]) else None
        except FormatVersionError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            return None

    @classmethod
    def of(cls, content: bytes | None, versions: VersionFolders) -> Self:
        """Parse the file. If it is damaged, the model in place will say which version is the current one."""
        return cls.parsed(content) or cls(latest=max((each.version for each in versions.all()), default=0))

    def as_file(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}).encode()
