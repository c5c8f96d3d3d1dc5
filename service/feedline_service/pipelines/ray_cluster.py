"""Workers on a Ray cluster. Each builds a pipeline as a replica would, and is as confined."""

import logging
import socket
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

import feedline as fl
from feedline.api.plan import Part, Plan
from feedline.environment import differences, environment
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.runtime.sketches.offloading import Packet
from feedline_service.monitoring.logs import log
from feedline_service.pipelines.building import build_dataset
from feedline_service.settings import Settings
from feedline_wire import FeedlineError, RunError, SpecError

ray = lazy("ray", extra="ray")

_RETRIES = 5
_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 10
_PLANS_KEPT = 16


class _Recipe(NamedTuple):
    settings: Settings
    spec: dict[str, Any]
    pins: dict[str, Any]
    steps: list[str]
    environment: dict[str, str]


class _Reply(NamedTuple):
    node: str
    differences: tuple[str, ...]
    outcome: Packet | RunError


class RayCluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.model_copy(
            update={"token": None, "read_token": None, "catalog": None}
        )
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_work)
        self._reported: set[tuple[str, tuple[str, ...]]] = set()

    def adopt(self, dataset: fl.Dataset, spec: dict[str, Any], pins: dict[str, Any]) -> None:
        """From now on, the pipeline's costly steps run on the cluster."""
        recipe = _Recipe(self._settings, spec, pins, dataset.plan.steps, environment())
        dataset.plan.cluster = _Sender(self, recipe)

    def run(self, arguments: tuple[Any, ...], check: Callable[[], None]) -> Packet:
        """Ray does the task again elsewhere if its worker or its node is lost."""
        try:
            reply: _Reply = _awaited(self._task.remote(*arguments), check)
        except ray.exceptions.RayError as error:
            log("a task failed on the Ray cluster", logging.ERROR, cause=str(error))
            cause = getattr(error, "cause", error)
            raise RunError(
                f"a task failed on the Ray cluster with {type(cause).__name__}; the server's log "
                "tells more. The stream's state_dict() resumes it"
            ) from None
        if reply.differences and reply[:2] not in self._reported:
            self._reported.add(reply[:2])
            log(
                "a Ray node differs from this server, so the last bits of floating-point results "
                "may differ",
                logging.WARNING,
                node=reply.node,
                differences="; ".join(reply.differences),
            )
        if isinstance(reply.outcome, RunError):
            raise reply.outcome
        return reply.outcome


def _awaited(reference: Any, check: Callable[[], None]) -> Any:
    try:
        while not ray.wait([reference], timeout=_POLL_SECONDS)[0]:
            check()
    except BaseException:
        ray.cancel(reference)
        raise
    return ray.get(reference)


class _Sender:
    """One pipeline's way to the cluster. Its recipe is stored there for as long as this exists."""

    def __init__(self, cluster: RayCluster, recipe: _Recipe) -> None:
        self._cluster, self._recipe, self._token = cluster, recipe, uuid4().hex

    @cached_property
    def _stored(self) -> list[Any]:
        return [ray.put(self._recipe)]  # in a list, only a worker that needs it fetches it

    def __call__(self, part: Part, packet: Packet, check: Callable[[], None]) -> Packet:
        return self._cluster.run((self._token, self._stored, part, packet), check)


@contextmanager
def connected(settings: Settings) -> Iterator[RayCluster | None]:
    if settings.ray is None:
        yield None
        return
    try:
        is_ours = not ray.is_initialized()
        if is_ours:
            _check_listening(settings.ray)
            ray.init(settings.ray, configure_logging=False, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SpecError(
            f"--ray {settings.ray}: {error}; start Ray on this machine, with `ray start --head` or "
            "`ray start --address=HEAD:PORT`, and give the head's address"
        ) from None
    try:
        yield RayCluster(settings)
    finally:
        if is_ours:
            ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray would go on trying a wrong address for many minutes, without a word."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.hostname and place.port:
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()


# On a worker

_built: OrderedDict[tuple[str, Part], tuple[Plan, Settings, tuple[str, ...]]] = OrderedDict()


def _work(token: str, stored: list[Any], part: Part, packet: Packet) -> _Reply:
    node = f"{ray.util.get_node_ip_address()} ({ray.get_runtime_context().get_node_id()[:8]})"
    if (token, part) not in _built:
        recipe: _Recipe = ray.get(stored[0])
        differing = tuple(differences(environment(), recipe.environment))
        try:
            _built[token, part] = _plan_of(recipe).for_part(part), recipe.settings, differing
        except FeedlineError as error:
            cause = (
                f"the Ray node {node} cannot build the pipeline: {error}. Each node needs the "
                "server's release of Feedline, its --data and its --functions"
            )
            return _Reply(node, differing, RunError(cause))
        if len(_built) > _PLANS_KEPT:
            _built.popitem(last=False)
    _built.move_to_end((token, part))
    plan, settings, differing = _built[token, part]
    with settings.holding_functions():
        return _Reply(node, differing, plan.offloading.answer(packet))


def _plan_of(recipe: _Recipe) -> Plan:
    with recipe.settings.holding_functions():
        plan = build_dataset(recipe.settings, recipe.spec, recipe.pins).plan
    if plan.steps != recipe.steps:
        raise RunError("it arrives at another plan")
    return plan
