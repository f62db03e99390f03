"""Telling which package an autoencoder comes from, and handing it to that package's reader."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from featcore import _files
from featcore._base import InputError, add_context
from featcore._model.array_files import Variables, read_variables
from featcore._model.foreign import CONFIG, ForeignAutoencoder, refuse_unknown
from featcore._model.importing import names_atoms
from featcore._model.saelens_format import SAELENS_WEIGHTS
from featcore._model.saelens_reading import read_saelens
from featcore._model.sparsify_reading import SPARSIFY_WEIGHTS, read_sparsify
from featcore._model.weights import network_of

FOLDER_READERS = {SAELENS_WEIGHTS: read_saelens, SPARSIFY_WEIGHTS: read_sparsify}
"""By the name of the weights that lie beside ``cfg.json``."""

_GEMMA_SCOPE_FILE = "params.npz"
_WEIGHTS = ("W_enc", "b_enc", "W_dec", "b_dec")
_MOST_LOOKED_INTO = 200


def autoencoder_in(folder: str) -> ForeignAutoencoder | None:
    """Read the autoencoder that a folder holds, if any. A folder of such folders is refused with their names."""
    if _holds(folder, CONFIG):
        for name, read in FOLDER_READERS.items():
            if _holds(folder, name):
                with _naming(folder):
                    return read(folder)
        names = " nor ".join(FOLDER_READERS)
        raise InputError(f"there is no model in {folder}: it has a {CONFIG}, but neither {names}", path=folder)
    if _holds(folder, _GEMMA_SCOPE_FILE):
        file = _files.join(folder, _GEMMA_SCOPE_FILE)
        return autoencoder_among(file, read_variables(file, ".npz"))
    if inner := _folders_of_autoencoders(folder):
        raise InputError(f"{folder} holds a folder for each autoencoder; name one: {', '.join(inner)}", path=folder)
    return None


def autoencoder_among(file: str, variables: Variables) -> ForeignAutoencoder | None:
    """Read Gemma Scope's arrays, if these are such and none is named as atoms are."""
    if not variables.keys() >= set(_WEIGHTS) or names_atoms(variables):
        return None
    with _naming(file):
        refuse_unknown("array", variables, (*_WEIGHTS, "threshold"))
        if (threshold := variables.get("threshold")) is None:
            raise InputError("it has no threshold, so it does not say how it codes; use Model.from_weights")
        W_enc, b_enc, W_dec, b_dec = (variables[name] for name in _WEIGHTS)
        return ForeignAutoencoder(network_of(W_enc, b_enc, W_dec, b_dec, None, threshold), {"format": "gemma_scope"})


def _holds(folder: str, name: str) -> bool:
    return _files.kind_of(_files.join(folder, name)) == "file"


def _folders_of_autoencoders(folder: str) -> list[str]:
    with suppress(
        InputError, FileNotFoundError, NotADirectoryError, PermissionError
    ):  # not every server lists its folders
        inner = sorted((name for name, is_folder in _files.children(folder).items() if is_folder), key=_by_number)
        return [
            name
            for name in inner[:_MOST_LOOKED_INTO]
            if any(_holds(_files.join(folder, name), each) for each in (*FOLDER_READERS, _GEMMA_SCOPE_FILE))
        ]
    return []


def _by_number(name: str) -> tuple[int, str]:
    return len(name), name


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Put the path into any refusal that lacks one."""
    try:
        yield
    except InputError as error:
        if error.path is None:
            add_context(error, f"the autoencoder at {path} cannot be used: ")
            error.path = path
        raise
