"""A function's instructions, and where the two sides of each of its branches meet again."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from feedline.expr import limits

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_RAISES = ("RAISE_VARARGS", "RERAISE")
_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


class Flow(NamedTuple):
    """Places are indices of instructions. The one past the last is the exit."""

    instructions: list[dis.Instruction]
    targets: dict[int, int]
    """Where the jump at each place leads."""
    meetings: dict[int, int]
    """The first place that every path from a jump passes: its immediate post-dominator."""


@lru_cache(maxsize=256)
def flow_of(code: CodeType) -> Flow:
    if len(code.co_code) > 8 * limits.OPERATIONS:
        raise limits.past_limit("operations", limits.OPERATIONS)
    instructions = list(dis.get_instructions(code))
    end = len(instructions)
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    targets = {p: places[i.argval] for p, i in enumerate(instructions) if i.opcode in dis.hasjrel}

    def following(place: int) -> list[int]:
        name = instructions[place].opname
        if name in _RETURNS or name in _RAISES:
            return [end] if name in _RETURNS else []
        onward = [] if name in _GOTOS else [place + 1]
        return [*onward, targets[place]] if place in targets else onward

    # For each place, the set of places on every path from it to the exit, as bits.
    everything = (2 << end) - 1
    passed = [everything] * end + [1 << end]
    changed = bool(targets)
    while changed:
        changed = False
        for place in reversed(range(end)):
            common = everything
            for successor in following(place):
                common &= passed[successor]
            if passed[place] != (common := common | 1 << place):
                passed[place], changed = common, True
    by_set = {found: place for place, found in enumerate(passed)}
    meetings = {place: by_set.get(passed[place] ^ 1 << place, end) for place in targets}
    return Flow(instructions, targets, meetings)
