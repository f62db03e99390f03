"""The arrays and groups below a Zarr group, each from its own metadata.

Consolidated metadata is a copy, which nothing updates when an array grows or another is added. It serves only to name
the members on a web server, which may list no folders. So does OME's metadata.
"""

import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import zarr

from featcore import _files
from featcore._base import DamagedFileError
from featpipe._storage import store_at

ZarrNode = zarr.Array | zarr.Group

_CHUNK = re.compile(r"(c\.)?[0-9]+(\.[0-9]+)*")


def open_node(path: str) -> ZarrNode:
    try:
        return zarr.open_array(store_at(path), mode="r")
    except (zarr.errors.NodeTypeValidationError, FileNotFoundError):
        return zarr.open_group(store_at(path), mode="r", use_consolidated=False)


def nodes_in(path: str, root: zarr.Group, wanted: Sequence[str]) -> dict[str, ZarrNode]:
    """Return the root and all below it, by their paths. ``wanted`` are looked for even if nothing lists them."""
    nodes: dict[str, ZarrNode] = {"": root}
    hinted = {name.strip("/") for name in (*wanted, *_consolidated_names(root))} if _files.is_web(path) else set()

    def visit(group: zarr.Group) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of stray files in the group
            members = list(_web_members(path, group, hinted) if _files.is_web(path) else group.members())
        for _, node in members:
            nodes[node.path] = node
            if isinstance(node, zarr.Group):
                form = node.metadata.zarr_format
                visit(zarr.open_group(root.store, path=node.path, mode="r", zarr_format=form, use_consolidated=False))

    visit(root)
    return dict(sorted(nodes.items()))


def check_no_lost_array(path: str, nodes: dict[str, ZarrNode]) -> None:
    """Refuse a group with a folder of chunks that has lost its metadata, since another array would be taken for it."""
    for group in (name for name, node in nodes.items() if isinstance(node, zarr.Group) and not _files.is_web(path)):
        for name, is_folder in _files.children(_files.join(path, group)).items():
            if is_folder and (inner := posixpath.join(group, name)) not in nodes:
                found = _files.children(_files.join(path, inner))
                if "c" in found or any(_CHUNK.fullmatch(each) and not is_deeper for each, is_deeper in found.items()):
                    raise DamagedFileError(path, f"has the chunks of {inner}, but not its metadata")


def ome_images(node: ZarrNode) -> list[Any]:
    """Return the entries of OME's ``multiscales``. Some writers leave out the list around a single one."""
    images = _ome(node).get("multiscales", [])
    return [images] if isinstance(images, dict) else images


def levels_of(image: Any) -> list[str]:
    """Return the paths of an OME image's arrays within its group, the largest first."""
    return [posixpath.normpath(str(level["path"])).strip("/") for level in image["datasets"]]


def _ome(node: ZarrNode) -> Any:
    return node.attrs.get("ome", node.attrs)


def _consolidated_names(root: zarr.Group) -> list[str]:
    with suppress(ValueError):  # it has none, or they are damaged
        group = zarr.open_group(root.store, mode="r", zarr_format=root.metadata.zarr_format, use_consolidated=True)
        return [name for name, _ in group.members(max_depth=None)]
    return []


def _web_members(path: str, group: zarr.Group, hinted: set[str]) -> Iterator[tuple[str, ZarrNode]]:
    """Yield the members that a listing, OME's metadata or a hint names. ``hinted`` gains those that lie deeper."""
    about, below = _ome(group), f"{group.path}/".lstrip("/")
    parts = [*about.get("plate", {}).get("wells", ()), *about.get("well", {}).get("images", ())]
    hinted |= {below + part["path"] for part in parts}
    hinted |= {below + level for image in ome_images(group) for level in levels_of(image)}
    names = {name.removeprefix(below).partition("/")[0] for name in hinted if name.startswith(below)}
    with suppress(FileNotFoundError, PermissionError):
        names |= {name for name, is_folder in _files.children(_files.join(path, below)).items() if is_folder}
    for name in sorted(names - {"", ".", ".."}):
        if (node := group.get(name)) is not None:
            yield name, node
    for name in map(str, count()) if "bioformats2raw.layout" in about else ():  # its images are numbered
        if (node := group.get(name)) is None:
            break
        yield name, node
