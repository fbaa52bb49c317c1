"""Trees: tensors nested in dicts, lists and tuples."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ._tensor import Tensor

Tree = Any


def named_leaves(tree: Tree, path: str = "") -> dict[str, Tensor]:
    """Every tensor, by its keys and positions joined with dots."""
    if isinstance(tree, Tensor):
        return {path: tree}
    if not isinstance(tree, Mapping | list | tuple):
        raise TypeError(f"got {type(tree)}; expected a Tensor, or a dict, list or tuple of them")
    leaves: dict[str, Tensor] = {}
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        name = f"{path}.{key}" if path else str(key)
        found = {name: child} if isinstance(child, Tensor) else named_leaves(child, name)
        if not leaves.keys().isdisjoint(found):
            raise ValueError(f"two tensors of the tree have the path {name!r}")
        leaves.update(found)
    return leaves


def leaves_of(tree: Tree) -> list[Tensor]:
    return list(named_leaves(tree).values())


def map_leaves(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    """A tree of the same form. The function sees the leaves in the order of `leaves_of`."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    children = [map_leaves(function, child) for child in tree]
    return tree._make(children) if hasattr(tree, "_make") else type(tree)(children)


def with_leaves(tree: Tree, leaves: list[Tensor]) -> Tree:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)
