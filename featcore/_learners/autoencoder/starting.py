"""Starting an autoencoder from any model: from its network if that suits, and otherwise from its atoms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from featcore._base import InputError
from featcore._coding import Layer, Network, norms_of, reciprocal
from featcore._engine import Rows, RowsView
from featcore._learners.autoencoder.architecture import Architecture
from featcore._learners.autoencoder.weights import check_layers
from featcore._model import Affine, AffineRows, ContrastNormalizedRows, Model

_PIECEWISE_LINEAR = {"relu", "identity"}


class FirstWeights(NamedTuple):
    """Holds one of the two, for the rows as the learner gets them."""

    network: Network | None = None
    atoms: np.ndarray | None = None


def check_start(model: Model, architecture: Architecture, rows: Rows) -> None:
    """Refuse a model that cannot start this autoencoder on such rows."""
    views = _views(rows)
    if model.n_features != (width := (views[-1].source if views else rows).shape[1]):
        raise InputError(f"init takes rows of {model.n_features:,} features, and these have {width:,}")
    if model.preprocessing.contrast and not any(isinstance(view, ContrastNormalizedRows) for view in views):
        raise InputError("init normalises each row's own mean or contrast, which only a run with [patches] does too")
    if len(architecture.widths) > 1 or (isinstance(model.coder, Network) and len(model.coder.encoder) > 1):
        if not isinstance(model.coder, Network):
            raise InputError("init has one layer of atoms, so it cannot start a stack")
        check_layers(model.coder, architecture)
    elif len(model.atoms) != architecture.widths[0]:
        raise InputError(f"init has {len(model.atoms):,} atoms, and n_components is {architecture.widths[0]:,}")


def first_weights(model: Model, architecture: Architecture, rows: Rows) -> FirstWeights:
    """Express a model of raw rows for these rows, which a run may have whitened in its own way."""
    own = model.preprocessing.affine
    theirs = next((view.affine for view in _views(rows) if isinstance(view, AffineRows)), None)
    network = model.coder
    if not (isinstance(network, Network) and _suits(network, architecture, bool(own or theirs))):
        atoms = model.preprocessing.unwhiten(model.atoms).astype(np.float64)
        atoms = np.dot(atoms, theirs.forward) if theirs else atoms
        return FirstWeights(atoms=atoms * reciprocal(norms_of(atoms))[:, None] if own or theirs else atoms)
    if own:
        network = _wrapped(network, own)
    if theirs:
        network = _wrapped(network, Affine(-np.dot(theirs.mean, theirs.forward), theirs.backward, theirs.forward))
    if not architecture.bias and any(layer.bias.any() for layer in network.encoder + network.decoder):
        raise InputError("init is a stack that has biases or centres its rows, so it cannot go with bias=False")
    if len(network.encoder) == 1 and architecture.unit_atoms:
        network = _with_unit_atoms(network)
    return FirstWeights(network=network)


def _views(rows: Rows) -> list[RowsView]:
    """List the views that make these rows, from the last to be applied, as far as they preprocess."""
    if not isinstance(rows, RowsView):
        return []
    return [rows] * isinstance(rows, AffineRows | ContrastNormalizedRows) + _views(rows.source)


def _suits(network: Network, architecture: Architecture, is_mapped: bool) -> bool:
    if len(network.encoder) > 1:
        return True
    activations = {network.encoder[0].activation, architecture.activation}
    output = network.decoder[0].activation
    is_alike = len(activations) == 1 or (activations <= _PIECEWISE_LINEAR and not architecture.has_thresholds)
    has_room = architecture.bias and not architecture.tied
    return (
        is_alike and has_room and output == architecture.output_activation and (output == "identity" or not is_mapped)
    )


def _wrapped(network: Network, affine: Affine) -> Network:
    """Return the network for rows that go through an affine map before it, and back after it."""
    first, last = network.encoder[0], network.decoder[-1]
    weight = np.dot(affine.forward, first.weight)
    first = replace(first, weight=weight, bias=first.bias - affine.mean @ weight)
    last = Layer(
        np.dot(last.weight, affine.backward), np.dot(last.bias, affine.backward) + affine.mean, last.activation
    )
    return Network((first, *network.encoder[1:]), (*network.decoder[:-1], last))


def _with_unit_atoms(network: Network) -> Network:
    """Move the atoms' lengths into the encoder."""
    [encoder], [decoder] = network.encoder, network.decoder
    lengths = norms_of(decoder.weight)
    scaled = encoder.converted(lambda values: values * np.where(lengths > 0, lengths, 1))
    return Network((scaled,), (replace(decoder, weight=decoder.weight * reciprocal(lengths)[:, None]),))
