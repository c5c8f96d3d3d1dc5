"""Leaves by their paths, which stay the same when other leaves are taken out of a tree."""

from collections.abc import Container
from typing import Any, TypeAlias

from feedline.elements.tree import Tree, leaves

Path: TypeAlias = tuple[str | int, ...]


def by_path(tree: Tree, prefix: Path = ()) -> dict[Path, Any]:
    """The leaves, in order."""
    if type(tree) not in (dict, tuple):
        return {prefix: tree}
    found: dict[Path, Any] = {}
    for key, child in tree.items() if type(tree) is dict else enumerate(tree):
        found |= by_path(child, (*prefix, key))
    return found


def restricted(tree: Tree, kept: Container[Path], prefix: Path = ()) -> Tree:
    """The tree with only these leaves. A dict loses keys; a tuple holds `()` for what is gone."""
    if type(tree) is tuple:
        parts = [restricted(child, kept, (*prefix, i)) for i, child in enumerate(tree)]
        return tuple(part if leaves(part) else () for part in parts)
    if type(tree) is dict:
        named = {key: restricted(child, kept, (*prefix, key)) for key, child in tree.items()}
        return {key: part for key, part in named.items() if leaves(part)}
    return tree if prefix in kept else ()
