"""A feed-forward encoder or a decoder as an ONNX graph, in the model's own type, since many runtimes lack float64."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import featcore
from featcore._base import InputError
from featcore._coding import Coder, Layer, Network, SoftThreshold
from featcore._model.affine import Affine
from featcore._model.contrast import ChannelNormalization, ContrastNormalization, OffsetNormalization
from featcore._model.model import Model

_OPSET, _IR_VERSION = 17, 8


class _Graph:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and name its output. An input is such a name, or a constant."""
        names = [each if isinstance(each, str) else self.constant(np.asarray(each, self.dtype)) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name := f"value{len(self.nodes)}"], **attributes))
        return name

    def constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, name := f"constant{len(self.constants)}"))
        return name


def encoder_graph(model: Model, description: str) -> bytes:
    """Serialise the graph from raw ``rows`` to dense ``codes``."""
    if type(model.coder) not in _CODERS:
        raise InputError(
            f"{model.coder} searches for each code, which an ONNX graph does not. Export to .npz, "
            "or put a soft threshold in its place (coder=SoftThreshold(alpha), or --soft-threshold ALPHA)"
        )
    graph, rows = _Graph(model.atoms.dtype), "rows"
    if model.preprocessing.contrast is not None:
        rows = _contrast_normalized(graph, rows, model.preprocessing.contrast, model.n_features)
    if model.preprocessing.affine is not None:
        rows = _mapped(graph, rows, model.preprocessing.affine)
    _CODERS[type(model.coder)](graph, rows, model.coder, model.atoms)
    return _serialised(graph, "featcore_encoder", _ends(model), description)


def decoder_graph(model: Model, description: str) -> bytes:
    """Serialise the graph from dense ``codes`` to ``rows``, as `Model.decode` gives them without ``like``."""
    graph, coder = _Graph(model.atoms.dtype), model.coder
    if isinstance(coder, Network):
        rows = reduce(partial(_layer, graph), coder.decoder, "codes")
    else:
        rows = graph("MatMul", "codes", model.atoms)
    if (affine := model.preprocessing.affine) is not None:
        graph("Add", graph("MatMul" if affine.backward.ndim else "Mul", rows, affine.backward), affine.mean)
    return _serialised(graph, "featcore_decoder", _ends(model)[::-1], description)


def _serialised(graph: _Graph, title: str, widths: list[tuple[str, int]], description: str) -> bytes:
    """Finish a graph whose last node gives its output. ``widths`` names its input, and then that output."""
    graph.nodes[-1].output[0] = widths[1][0]
    kind = helper.np_dtype_to_tensor_dtype(graph.dtype)
    ends = [[helper.make_tensor_value_info(name, kind, ["n_rows", width])] for name, width in widths]
    whole = helper.make_model(
        helper.make_graph(graph.nodes, title, *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="featcore",
        producer_version=featcore.__version__,
    )
    helper.set_model_props(whole, {"featcore": description})
    return whole.SerializeToString()


def _ends(model: Model) -> list[tuple[str, int]]:
    return [("rows", model.n_features), ("codes", len(model.atoms))]


def _contrast_normalized(graph: _Graph, rows: str, contrast: ContrastNormalization, width: int) -> str:
    if isinstance(contrast, ChannelNormalization):
        rows = graph("Reshape", rows, graph.constant(np.array([-1, width // contrast.channels, contrast.channels])))
    for _ in range(2 if contrast.remove_mean else 0):  # the second takes away the first one's rounding
        rows = graph("Sub", rows, graph("ReduceMean", rows, axes=[1]))
    if isinstance(contrast, ChannelNormalization):
        rows = graph("Reshape", rows, graph.constant(np.array([-1, width])))
    if contrast.epsilon is None:
        return rows
    energy = graph("Add", graph("ReduceMean", graph("Mul", rows, rows), axes=[1]), contrast.epsilon)
    if isinstance(contrast, OffsetNormalization):
        return graph("Div", rows, graph("Add", graph("Sqrt", energy), contrast.offset))
    return graph("Div", rows, graph("Sqrt", graph("Max", energy, np.finfo(graph.dtype).tiny)))


def _mapped(graph: _Graph, rows: str, affine: Affine) -> str:
    rounded = affine.mean.astype(graph.dtype)  # and then the rest of it, which counts beside a large offset
    rows = graph("Sub", graph("Sub", rows, rounded), affine.mean - rounded)
    return graph("MatMul" if affine.forward.ndim else "Mul", rows, affine.forward)


def _layer(graph: _Graph, rows: str, layer: Layer) -> str:
    def activated(values: str) -> str:
        return values if layer.activation in ("identity", "signed") else graph(layer.activation.capitalize(), values)

    values = graph("Add", graph("MatMul", rows, layer.weight), layer.bias)
    if layer.k is None and layer.threshold is None:
        return activated(values)
    scores = graph("Abs", values) if layer.activation == "signed" else values
    if layer.k is None:
        codes = activated(values)
    else:
        kept = graph("TopK", scores, graph.constant(np.array([layer.k], np.int64)))
        graph.nodes[-1].output.append(places := f"{kept}_places")
        kept = kept if scores == values else graph("GatherElements", values, places, axis=1)
        codes = graph("ScatterElements", graph("Sub", values, values), places, activated(kept), axis=1)
    return codes if layer.threshold is None else graph("Where", graph("Greater", scores, layer.threshold), codes, 0)


def _network(graph: _Graph, rows: str, coder: Network, atoms: np.ndarray) -> str:
    return reduce(partial(_layer, graph), coder.encoder, rows)


def _soft_threshold(graph: _Graph, rows: str, coder: SoftThreshold, atoms: np.ndarray) -> str:
    rows, alpha = graph("MatMul", rows, atoms.T), coder._alpha()
    return graph("Sub", rows, graph("Max", graph("Min", rows, alpha), -alpha)) if alpha else rows


_CODERS: dict[type[Coder], Callable[..., str]] = {Network: _network, SoftThreshold: _soft_threshold}
"""The coders that need no search, each with the function that adds its nodes."""
