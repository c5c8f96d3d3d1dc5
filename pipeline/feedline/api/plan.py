"""A pipeline made ready to run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from feedline.graph.arguments import INT64_MAX, as_integer, expected
from feedline.graph.fingerprint import digest, step_prints
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.printing import plan_lines
from feedline.graph.scope import Scope
from feedline.graph.sites import assign_sites
from feedline.operators.demand import with_demands
from feedline.operators.measuring import aggregators_of
from feedline.optimizer.driver import check_assertions, optimize
from feedline.optimizer.source_split import split_at_source
from feedline.remembering import cached_property
from feedline.runtime.places.batches import can_have_rows
from feedline.runtime.places.checkpoint import Checkpoints, Mixture
from feedline.runtime.places.evening import last_batches
from feedline.runtime.places.place import Place, Reader
from feedline.runtime.places.remixing import mixture_under, remixed
from feedline.runtime.readers.dealing import Delivery, why_uneven
from feedline.runtime.readers.production import Production
from feedline.runtime.readers.reading import RankRun
from feedline.runtime.readers.sharing import Following, Shares
from feedline.runtime.sketches.offloading import Offloading, Packet
from feedline.runtime.sketches.rank_share import about_ranks, steps_shared_out
from feedline.runtime.statistics import PlanStats
from feedline.stats.recorder import Recorder
from feedline_wire import SpecError

T = TypeVar("T")

MOST_RANKS = 1 << 20
_CURSOR_FORMAT = 1
"""Raise it when the state of any operator changes its form; older cursors are then passed over."""

Part: TypeAlias = tuple[int, int] | None
"""A rank and a world size, for a plan that covers that rank's share of the source."""


class Plan:
    cluster: Callable[[Part, Packet, Callable[[], None]], Packet] | None = None
    """Where there is one, it does the costly steps. It is a `Send` that is told the plan's part."""

    def __init__(self, node: Node, options: Options, scope: Scope, part: Part = None) -> None:
        self.options, self.scope, self._part = options, scope, part
        self.written = with_demands(
            assign_sites(node) if part is None else split_at_source(assign_sites(node), *part)
        )
        self.root, self.rewrites = optimize(self.written, options)
        check_assertions(self.root)
        self.stats = PlanStats(self.root)
        self._shares = Shares()
        self.offloading = Offloading(self.root, scope)
        self.aggregators = aggregators_of(self.root)

    @property
    def steps(self) -> list[str]:
        """The plan that runs, a line a step."""
        return plan_lines(self.root)

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        prints, seed = step_prints(self.written), self.options.seed
        written, optimized = mixture_under(self.written), mixture_under(self.root)
        if written is None or optimized is None:
            return Checkpoints(prints, seed, [_layout(self.root.walk())], None)
        mixture = written[0]
        downstream = [step[1:] for step in prints[len(step_prints(mixture)) :]]
        summary = Mixture(
            digest([downstream, seed, mixture.seed, mixture.stop_on_empty_dataset], 16),
            [digest([step[1:] for step in step_prints(source)], 8) for source in mixture.datasets],
            mixture.shares.tolist(),
        )
        inside = set(optimized[0].walk())
        layouts = [_layout(node for node in self.root.walk() if node not in inside)]
        layouts += [_layout(source.walk()) for source in optimized[0].datasets]
        return Checkpoints(prints, seed, layouts, summary)

    @property
    def fingerprint(self) -> str:
        """The same for two plans exactly when their checkpoints are interchangeable."""
        return self._checkpoints.fingerprint

    def open(
        self,
        package: Callable[[Delivery], T],
        rank: int = 0,
        world_size: int = 1,
        epoch: int = 0,
        start: int = 0,
        resume: Any = None,
        *,
        global_batch: bool = False,
        uneven: bool = False,
        split_at_source: bool = False,
        remix: bool = False,
        shared: bool = False,
        in_parallel: bool = False,
    ) -> RankRun[T]:
        """A run for one rank that leaves out its first `start` elements. See `Run`.

        Runs that are `shared` compute each block once, so `package` must not change it.
        With `in_parallel`, it may be called on several threads at once.
        """
        plan, reader = self._for_reader(
            rank, world_size, global_batch, uneven, split_at_source, start
        )
        place, remixing = plan._resumed(epoch, resume, remix)
        batches, size = last_batches(plan.root), plan.written.cardinality
        if (
            batches is None
            and size > place.position
            and (left_over := (size - place.position) % reader.round_size)
        ):
            raise SpecError(why_uneven(left_over, reader.world_size))
        offload = None
        if self.cluster:
            offload = partial(plan.offloading.offloaded, send=partial(self.cluster, plan._part))
        produce = partial(
            Production,
            plan.root,
            self.scope,
            self.options,
            self.stats,
            Recorder(self.aggregators),
            offload,
            reader,
        )
        by_rank = reader.world_size > 1 and bool(plan.steps_shared_out(reader.global_batch))
        source: Production | Following
        if shared:
            source = Following(
                plan._shares, place, reader, produce, self.stats.sending, by_rank, remixing
            )
        else:
            place = remixing() if remixing else place
            own = {reader.rank: reader.start_from(place)}
            source = produce(place, (lambda: own) if by_rank else None)
        drops = batches is not None and batches.drops_remainder
        return RankRun(
            source,
            place,
            reader,
            drops,
            package,
            lambda at: plan._checkpoints.write(at),
            in_parallel,
        )

    def steps_shared_out(self, global_batch: bool = False) -> tuple[Node, ...]:
        """The steps that a run does only for the ranks that it serves."""
        return steps_shared_out(self.root, self.options, global_batch)

    def steps_for(
        self,
        rank: int,
        world_size: int,
        global_batch: bool = False,
        uneven: bool = False,
        split_at_source: bool = False,
        remix: bool = False,
    ) -> int | None:
        """How many elements the rank takes in an epoch; None if that is unknown or endless."""
        plan, reader = self._for_reader(rank, world_size, global_batch, uneven, split_at_source)
        size, batches = plan.written.cardinality, last_batches(plan.root)
        if size < 0:
            return None
        if reader.round_size == 1:
            return len(range(reader.rank % reader.stride, size, reader.stride))
        return (
            size // reader.stride
            if batches and batches.drops_remainder
            else -(-size // reader.stride)
        )

    def _for_reader(
        self,
        rank: int,
        world_size: int,
        global_batch: bool,
        uneven: bool,
        split: bool,
        start: int = 0,
    ) -> tuple["Plan", Reader]:
        world_size, rank = _count("world_size", world_size, 1, MOST_RANKS), _count("rank", rank)
        if rank >= world_size:
            raise SpecError(f"`rank` must be below world_size ({world_size}), found {rank}")
        start = _count("start", start, 0, INT64_MAX // 2 // world_size)
        if global_batch and split:
            raise SpecError(
                "global_batch slices one stream, and split_at_source makes one for each rank; "
                "choose one"
            )
        if global_batch and not can_have_rows(self.root.spec):
            raise SpecError(
                f"global_batch slices batches, but the elements are {self.root.spec!r}; end with "
                "batch()"
            )
        if world_size == 1:
            return self, Reader(skipped=start)
        if split:
            return self.for_part((rank, world_size)), Reader(skipped=start)
        return self, Reader(rank, world_size, bool(global_batch), bool(uneven), start)

    def for_part(self, part: Part) -> "Plan":
        return Plan(self.written, self.options, self.scope, part) if part else self

    def _resumed(
        self, epoch: int, state: Any, remix: bool
    ) -> tuple[Place, Callable[[], Place] | None]:
        """Where to start and, after another mixture, the replay that completes that place."""
        if state is None:
            return Place(_count("epoch", epoch)), None
        if not remix or self._checkpoints.is_ours(state):
            return self._checkpoints.read(state), None
        old, weights, gone = self._checkpoints.read_remixed(state)

        def remixing() -> Place:
            place = remixed(self.root, self.scope, self.options.seed, old, weights, gone)
            self._checkpoints.check_room(place)
            return place

        return old, remixing

    def about_ranks(self) -> list[str]:
        return about_ranks(self.written, self.root, self.steps_shared_out())


def _layout(nodes: Iterable[Node]) -> str:
    return digest([_CURSOR_FORMAT, [node.state_form for node in nodes]], 8)


def _count(name: str, value: Any, least: int = 0, most: int = INT64_MAX) -> int:
    try:
        if (count := as_integer(value, least)) > most:
            raise expected(f"at most {most}", count)
    except SpecError as error:
        raise SpecError(f"`{name}`: {error}") from None
    return count
