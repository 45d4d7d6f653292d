"""Running a frozen network in onnxruntime. It is converted once, and the result is kept in the cache."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from tasksets.common.cache import DiskCache

# From a network and pictures `[n, channels, size, size]` to tensors `[n, ...]`. Its `repr` must name all that it does.
Reader = Callable[[Any, Tensor], list[Tensor]]
VERSION = 1  # Raise this when conversion changes, so that old graphs and features are not used.
OPSET = 20
_MOST_ERROR = 0.2  # Of an output's spread, on a probe. DINOv2-S has 0.1, which costs no accuracy.
_GRAPHS, _SESSIONS, _LOCK = DiskCache("networks"), LRUCache[str, Any](4), Lock()


def session_for(key: str, convert: Callable[[], bytes]) -> Any:
    """The graph cached under `key`, ready to run; None if the network does not convert."""
    with _LOCK:
        if key not in _SESSIONS:
            graph = cached_graph(key, convert)
            _SESSIONS[key] = _session(graph) if graph else None
        return _SESSIONS[key]


def cached_graph(key: str, convert: Callable[[], bytes]) -> bytes:
    if (graph := _GRAPHS.get([key]).get(key)) is None:
        _GRAPHS.put({key: (graph := convert())})
    return graph


def run(session: Any, pictures: Tensor) -> list[Tensor]:
    """One picture a call, since int8's scales would otherwise depend on the batch."""
    if torch.onnx.is_in_onnx_export():
        return [each.movedim(-1, 1) for each in _Embedded.apply(pictures, session)]
    found = [session.run(None, {"picture": each.contiguous().numpy()}) for each in pictures.float().split(1)]
    # The graph puts the width last, as transformers hold it, which spares it a copy.
    return [torch.cat([*map(torch.from_numpy, each)]).movedim(-1, 1) for each in zip(*found, strict=True)]


def converted(network: nn.Module, read: Reader, probe: Tensor) -> bytes:
    """The graph in int8 if that is faithful on the `probe`, else in float32; empty if neither is."""
    import onnx

    from metamed.backbones.int8 import quantised

    with suppress(Exception), warnings.catch_warnings(), torch.no_grad():  # Exporters fail in many ways.
        warnings.simplefilter("ignore")
        expected, file = read(network, probe), io.BytesIO()
        options: dict[str, Any] = {"input_names": ["picture"], "opset_version": OPSET, "dynamo": False}
        torch.onnx.export(_WidthLast(network, read).eval(), (probe,), file, **options)  # type: ignore[arg-type]
        for graph in quantised(onnx.load_from_string(file.getvalue())).SerializeToString(), file.getvalue():
            pairs = zip(run(_session(graph), probe), expected, strict=True)
            if all((ours - theirs).std() <= _MOST_ERROR * theirs.std() for ours, theirs in pairs):
                return graph
    return b""


class _Embedded(torch.autograd.Function):
    """In the export of a whole predictor, one node of the domain "metamed" that carries the session's graph."""

    @staticmethod
    def forward(_: Any, picture: Tensor, session: Any) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, session.run(None, {"picture": picture.contiguous().numpy()})))

    @staticmethod
    def symbolic(graph: Any, picture: Any, session: Any) -> Any:
        content = torch.frombuffer(bytearray(session.graph), dtype=torch.uint8)
        found = graph.op("metamed::Network", picture, graph_t=content, outputs=len(session.get_outputs()))
        for value, output in zip(found if isinstance(found, tuple) else [found], session.get_outputs(), strict=True):
            value.setType(picture.type().with_sizes([each if isinstance(each, int) else None for each in output.shape]))
        return found


class _WidthLast(nn.Module):
    def __init__(self, network: nn.Module, read: Reader) -> None:
        super().__init__()
        self.network, self.read = network, read

    def forward(self, picture: Tensor) -> list[Tensor]:
        return [each.movedim(1, -1) for each in self.read(self.network, picture)]


def _session(graph: bytes) -> Any:
    """On one thread: each core takes a picture of its own."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    session.graph = graph
    return session
