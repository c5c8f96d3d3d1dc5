"""Trees: tuples and dicts around leaves. Elements, specs and a block's columns are all trees."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Tree: TypeAlias = Any

_BRANCHES = frozenset({dict, tuple})


def map_tree(fn: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`fn` applied to each leaf, and to the leaves in the same place in `others`."""
    if type(tree) is dict:
        if _BRANCHES.isdisjoint(map(type, children := tree.values())):  # a table, often wide
            beside = [map(other.__getitem__, tree) for other in others]
            return dict(zip(tree, map(fn, children, *beside), strict=True))
        return {key: map_tree(fn, child, *(o[key] for o in others)) for key, child in tree.items()}
    if type(tree) is tuple:
        return tuple([map_tree(fn, *children) for children in zip(tree, *others, strict=True)])
    return fn(tree, *others)


def leaves(tree: Tree) -> list[Any]:
    """The leaves, depth first."""
    if type(tree) not in _BRANCHES:
        return [tree]
    children = list(tree.values() if type(tree) is dict else tree)
    if _BRANCHES.isdisjoint(map(type, children)):
        return children
    return [leaf for child in children for leaf in leaves(child)]


def rebuild(like: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The structure of `like` around other leaves."""
    remaining = iter(new_leaves)
    return map_tree(lambda _: next(remaining), like)


def paths(tree: Tree, prefix: str = "") -> Iterator[str]:
    """How each leaf is reached, such as `['x'][0]`, in the order of `leaves`."""
    if type(tree) in (dict, tuple):
        for key, child in tree.items() if type(tree) is dict else enumerate(tree):
            yield from paths(child, f"{prefix}[{key!r}]")
    else:
        yield prefix


def same_structure(a: Tree, b: Tree) -> bool:
    """Whether the tuples and dicts match. The order of a dict's keys does not count."""
    if type(a) is dict:
        return (
            type(b) is dict and a.keys() == b.keys() and all(same_structure(a[k], b[k]) for k in a)
        )
    if type(a) is tuple:
        return type(b) is tuple and len(a) == len(b) and all(map(same_structure, a, b))
    return type(b) not in (dict, tuple)


def as_arguments(element: Tree) -> tuple[Tree, ...]:
    """What a function receives for an element: a tuple is unpacked."""
    return element if type(element) is tuple else (element,)
