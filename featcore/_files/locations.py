"""Locations: local paths and URLs as plain text, with no secret in them."""

import os
import re
from pathlib import Path

from featcore._base import InputError

_SECRET = re.compile(r"://[^/@]*:(?!\d*(/|$)).*@|^https?://[^/]*@|://.*\?.*=", re.IGNORECASE)
"""A password, a token in a user name's place, or a query, such as a signed URL has."""


def is_url(location: str) -> bool:
    return "://" in location


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def refuse_secret(text: str) -> None:
    if _SECRET.search(text):
        raise InputError(
            "a URL with a password, a token or a query is refused, since logs and tasks would hold it; give the plain "
            "URL, and put credentials in the environment (for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
        )


def absolute(location: str | os.PathLike[str], folder: Path = Path()) -> str:
    """Turn what a user typed into a location that means the same to every worker."""
    text = os.fspath(location).removeprefix("file://")
    refuse_secret(text)
    if any(character < " " for character in text):
        raise InputError(f"the path {text!r} holds a control character; write paths with / or in single quotes")
    if is_url(text):
        if "::" in text.split("://")[0] or text.count("://") > 1:
            raise InputError(f"{text} chains several file systems; give one plain URL")
        return text.rstrip("/")
    path = (folder / os.path.expanduser(text)).absolute()
    return str(path.resolve() if ".." in path.parts else path)  # after a link, ".." is not the folder before it


def real(location: str) -> str:
    """Resolve the links in a local path."""
    return location if is_url(location) else os.path.realpath(location)


def join(folder: str, *names: object) -> str:
    return "/".join([folder.rstrip("/"), *map(str, names)])


def is_within(location: str, folder: str) -> bool:
    """Say whether a location is the folder itself, or lies below it."""
    return f"{location}/".startswith(f"{folder.rstrip('/')}/")
