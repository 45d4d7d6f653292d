"""Running a frozen network in onnxruntime. It is converted once, and the result is kept in the cache.

Two rules say when a network does not run in int8, and each is logged when it applies:

- If int8 changes its output by more than `_MOST_ERROR`, its graph stays in float32.
- If it cannot be converted at all, torch runs it in float32. That is never stored, since the cause may pass.
"""

import io
import logging
import warnings
from collections.abc import Callable
from threading import Lock
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from metamed.backbones.recipes import FAILURES
from tasksets.common.cache import DiskCache

# From a network and pictures `[n, channels, size, size]` to tensors `[n, ...]`. Its `repr` must name all that it does.
Reader = Callable[[Any, Tensor], list[Tensor]]
VERSION = 1  # Raise this when conversion changes, so that old graphs and features are not used.
OPSET = 20
_MOST_ERROR = 0.2  # Of an output's standard deviation, on a probe. DINOv2-S has 0.1, which costs no accuracy.
_GRAPHS, _SESSIONS, _LOCK = DiskCache("networks"), LRUCache[str, Any](4), Lock()
_LOG = logging.getLogger(__name__)


def session_for(key: str, convert: Callable[[], bytes | None]) -> Any:
    """A session for the graph that is cached under `key`, or None if the network cannot be converted."""
    with _LOCK:
        if key not in _SESSIONS:
            graph = _GRAPHS.get([key]).get(key)
            if not graph and (graph := convert()):
                _GRAPHS.put({key: graph})
            _SESSIONS[key] = graph and _session(graph)
        return _SESSIONS[key]


def run(session: Any, pictures: Tensor) -> list[Tensor]:
    """The graph's outputs. Each picture is run alone, since int8's scales would otherwise depend on the batch."""
    if torch.onnx.is_in_onnx_export():
        return [each.movedim(-1, 1) for each in _Embedded.apply(pictures, session)]
    found = [session.run(None, {"picture": each.contiguous().numpy()}) for each in pictures.float().split(1)]
    # The graph puts the width last, as transformers hold it, which spares it a copy.
    return [torch.cat([*map(torch.from_numpy, each)]).movedim(-1, 1) for each in zip(*found, strict=True)]


def converted(network: nn.Module, read: Reader, probe: Tensor) -> bytes | None:
    """The network's graph: in int8 if that is faithful on the picture `probe`, else in float32, or else None."""
    import onnx
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    from metamed.backbones.int8 import quantised

    def is_faithful(graph: bytes) -> bool:
        pairs = zip(run(_session(graph), probe), expected, strict=True)
        return all((ours - theirs).std() <= _MOST_ERROR * theirs.std() for ours, theirs in pairs)

    refusals = (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.NotImplemented,
        errors.RuntimeException,
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.autocast("cpu", enabled=False):
        expected, file = read(network, probe), io.BytesIO()
        try:
            module = _WidthLast(network, read).eval()
            torch.onnx.export(module, (probe,), file, input_names=["picture"], opset_version=OPSET, dynamo=False)  # type: ignore[arg-type]
            exact = file.getvalue()
            if is_faithful(graph := quantised(onnx.load_from_string(exact)).SerializeToString()):
                return graph
            if is_faithful(exact):
                _LOG.warning("The network runs in float32, since int8 changes its output too much.")
                return exact
            raise ValueError("the exported graph gives another output than the network.")
        except (*FAILURES, LookupError, *refusals) as error:
            _LOG.warning(
                'The network runs in float32, as with precision="float32". Its conversion failed: %.200s', error
            )
            return None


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
    """A session on one thread, since each core takes a picture of its own."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    session.graph = graph
    return session
