"""What a function gives for a block of rows."""

from collections.abc import Mapping
from typing import NamedTuple

from feedline.elements.tree import Tree


class Outcome(NamedTuple):
    columns: Tree
    """The results of the rows that did not fail, in order. May be None if all failed."""
    errors: Mapping[int, BaseException | str]
    """Why each failed row failed, by its index among the rows given."""
