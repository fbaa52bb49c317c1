"""Graph handles: a step's flat graph, its annotations, and what it was compiled to."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import _core, _dtypes
from ._annotations import KEY_PREFIX, value_of
from ._devices import DeviceLike, handle_of
from ._dtypes import DType
from ._tensor import Tensor

CAUSES = (None, "mark", "read", "sync", "replay", "automatic")

_MOST_NODES_DRAWN = 2000  # Graphviz takes minutes over more, and nobody could read the drawing.
_DRAWING_SECONDS = 20


class Node(NamedTuple):
    op: str
    dtype: DType | None  # None for a node with several results
    shape: tuple[int, ...]
    operands: list[int]
    attributes: tuple[int, ...]
    scope: str
    file: str
    line: int


class Kernel(NamedTuple):
    name: str
    nodes: list[int]
    flops: int
    bytes: int


class GraphInfo(NamedTuple):
    """Inputs, scalars and outputs are node numbers. What concerns a program is 0 without one."""

    node_count: int
    kernel_count: int
    inputs: list[int]
    scalars: list[int]
    outputs: list[int]
    flops: int
    planned_bytes: int
    run_count: int
    cause: str | None


class Graph:
    """A read-only graph, from `synced_graph`, `graph_of` or `Graph.from_text`."""

    __module__ = "stepmark"

    def __init__(self, handle: _core.Capsule, /) -> None:
        self._handle = handle

    @classmethod
    def from_text(cls, text: str, /) -> Graph:
        return cls(_core.graph_from_text(text))

    @property
    def hash(self) -> str:
        return _core.graph_hash(self._handle)

    @property
    def info(self) -> GraphInfo:
        *fields, cause = _core.graph_describe(self._handle)
        return GraphInfo._make([*fields, CAUSES[cause]])

    @property
    def nodes(self) -> list[Node]:
        """Numbered from 0, operands first."""
        rows = (_core.graph_node(self._handle, node) for node in range(self.info.node_count))
        return [
            Node(op, _dtypes.BY_CODE[code] if code else None, *rest) for op, code, *rest in rows
        ]

    @property
    def kernels(self) -> list[Kernel]:
        return [Kernel(*_core.graph_kernel(self._handle, i)) for i in range(self.info.kernel_count)]

    def metadata(self, node: int, key: str) -> Any:
        """The object that a node had under this key when it was cut, or None."""
        return value_of(_core.graph_metadata(self._handle, node, KEY_PREFIX + key))

    def compile(self, device: DeviceLike = None) -> None:
        """Puts the graph's program into a device's cache ahead of its first sync."""
        _core.compile(handle_of(device), self._handle)

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        """Traces the graph on its inputs and then its scalars, and returns its outputs."""
        device = handle_of(arguments[0].device if arguments else None)
        return _core.graph_apply(self._handle, device, arguments, len(self.info.outputs))

    def call(self, *arguments: Tensor) -> list[Tensor]:
        """The same, as one `call` node. All calls of a graph share one copy of it."""
        device = handle_of(arguments[0].device if arguments else None)
        return _core.graph_call(self._handle, device, arguments, len(self.info.outputs))

    def body(self, node: int, index: int = 0, /) -> Graph:
        """The graph that a `call` node runs."""
        return Graph(_core.graph_body(self._handle, node, index))

    def diff(self, later: Graph, /) -> str | None:
        """Why the other graph has another hash, in one line; None if it has the same."""
        return _core.graph_diff(self._handle, later._handle)

    def to_text(self) -> str:
        return _core.graph_to_text(self._handle)

    def to_stablehlo(self) -> str:
        return _core.graph_to_stablehlo(self._handle)

    def to_dot(self, *, by_kernel: bool = False) -> str:
        """A drawing for Graphviz, with boxes around the scopes or else the kernels."""
        return _core.graph_to_dot(self._handle, by_kernel)

    def to_svg(self, *, by_kernel: bool = False) -> str:
        """The same drawing, laid out by Graphviz's `dot`, which must be on the PATH."""
        import subprocess

        return subprocess.run(
            ["dot", "-Tsvg"],
            input=self.to_dot(by_kernel=by_kernel),
            capture_output=True,
            encoding="utf-8",
            timeout=_DRAWING_SECONDS,
            check=True,
        ).stdout

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        """A notebook shows the drawing or, if there can be none, the text and the reason."""
        import subprocess

        reason = f"it has more than {_MOST_NODES_DRAWN} nodes"
        if self.info.node_count <= _MOST_NODES_DRAWN:
            try:
                return {"image/svg+xml": self.to_svg(), "text/plain": repr(self)}
            except (OSError, subprocess.SubprocessError) as error:
                reason = f"Graphviz is missing or failed: {error}"
        return {"text/plain": f"{self!r} is not drawn, since {reason}\n{self.to_text()}"}

    def __repr__(self) -> str:
        info = self.info
        return f"Graph({self.hash}, {info.node_count} nodes, {info.kernel_count} kernels)"


def hash_halves(hash: str) -> tuple[int, int]:
    digits = bytes.fromhex(hash)
    if len(digits) != 16:
        raise ValueError(f"got the hash {hash!r}; expected 32 hexadecimal digits")
    return int.from_bytes(digits[:8]), int.from_bytes(digits[8:])


def synced_graph(hash: str, device: DeviceLike = None) -> Graph:
    """The graph of one of `synced_hashes`, while it is in the device's cache."""
    return Graph(_core.synced_graph(handle_of(device), hash_halves(hash)))


def graph_of(*tensors: Tensor) -> Graph:
    """The graph of these tensors' pending work. Cuts and runs nothing."""
    return Graph(_core.graph_of(tensors))
