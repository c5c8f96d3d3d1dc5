"""Registered pipelines: checked and pinned once, and built again from the catalog on demand."""

import hashlib
import json
import re
import threading
from collections import OrderedDict
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import feedline as fl
from feedline.analyzer.outlining import outline_of
from feedline.elements.spec import spec_to_json
from feedline_service.admission.errands import outlasting_its_sender
from feedline_service.bodies import parse_body, parse_spec
from feedline_service.catalog import Catalog, Registration, Stored
from feedline_service.monitoring.logs import logger
from feedline_service.pipelines.building import build_dataset
from feedline_service.pipelines.ray_cluster import RayCluster
from feedline_service.refusals import failing_as
from feedline_service.settings import Settings
from feedline_wire import NotFoundError, SpecError, TransportError

_ID_DIGITS = 24
_NAME = re.compile(rf"(?!(\.\.?|[0-9a-f]{{{_ID_DIGITS}}})$)[^/]{{1,200}}")
_MOST_BUILT, _MOST_BUILT_BYTES = 256, 1 << 30


class Pipeline(NamedTuple):
    id: str
    dataset: fl.Dataset
    spec_bytes: int
    differences: tuple[str, ...] = ()
    """How this server differs from the one that registered it."""


class Registry:
    """Its methods compute or wait for the disk, so they belong on a thread."""

    def __init__(
        self, settings: Settings, catalog: Catalog, cluster: RayCluster | None = None
    ) -> None:
        self._settings, self.catalog, self._cluster = settings, catalog, cluster
        self._built: OrderedDict[str, Pipeline] = OrderedDict()
        self._building: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._reported: set[tuple[str, ...]] = {()}
        self._lock = threading.Lock()

    def register(self, body: bytes) -> tuple[dict[str, Any], bool]:
        """The description of the pipeline that a spec gives, and whether it is new."""
        spec = parse_spec(body, self._settings)
        name = _checked_name(spec.get("name"))
        stored = Stored(body, {})
        dataset = self.build(spec, stored.pins)
        self._settings.check_threads(dataset.node)
        with failing_as(SpecError, "describing the pipeline"):
            (id, size), description = _identify(dataset, stored.pins), describe(dataset)
            outline = outline_of(dataset.node, dataset.plan.options.seed).packed()
        registration = Registration(id, name, stored, description, outline)
        added = self.catalog.add(registration, self._check_room)
        self._keep(Pipeline(id, dataset, size))
        return added

    def find(self, key: str, earlier: Any = None) -> Pipeline:
        """A pipeline by name or id. `earlier` is the id in a checkpoint, which a name keeps."""
        try:
            id, differences = self.catalog.look_up(key, earlier if type(earlier) is str else None)
        except TransportError:
            # An id never changes its meaning, so running trainers outlast the database's absence.
            if pipeline := self._built.get(key):
                return pipeline
            raise
        except NotFoundError:
            self._forget(key)  # another replica may have deleted it
            raise
        pipeline = self._keep(self._built.get(id) or self._rebuilt(id))
        return pipeline._replace(differences=self._reporting(id, tuple(differences)))

    def built(self) -> dict[str, Pipeline]:
        with self._lock:
            return dict(self._built)

    def remove(self, key: str) -> str | None:
        if id := self.catalog.remove(key):
            self._forget(id)
        return id

    def build(self, spec: dict[str, Any], pins: dict[str, Any]) -> fl.Dataset:
        dataset = build_dataset(self._settings, spec, pins)
        if self._cluster:
            self._cluster.adopt(dataset, spec, pins)
        return dataset

    def _check_room(self, count: int) -> None:
        if count >= self._settings.max_pipelines:
            raise self._settings.past(
                "max_pipelines", "the server holds too many pipelines, so delete one"
            )

    def _rebuilt(self, id: str) -> Pipeline:
        """Built once, though all ranks of a job arrive together when their replica has died."""
        with self._lock:
            building = self._building.setdefault(id, threading.Lock())
        with building, outlasting_its_sender():
            if pipeline := self._built.get(id):
                return pipeline
            body, pins = self.catalog.stored(id)
            dataset = self.build(parse_body(body, "the spec"), pins)
            return self._keep(Pipeline(id, dataset, _identify(dataset, pins)[1]))

    def _reporting(self, id: str, differences: tuple[str, ...]) -> tuple[str, ...]:
        if differences not in self._reported:
            self._reported.add(differences)
            logger.warning(
                "this server differs from the one that registered %s, so the last bits of "
                "floating-point results may differ: %s",
                id,
                "; ".join(differences),
            )
        return differences

    def _forget(self, id: str) -> None:
        with self._lock:
            self._built.pop(id, None)

    def _keep(self, pipeline: Pipeline) -> Pipeline:
        """The one built pipeline of this id, so that its runs share what it has cached."""
        with self._lock:
            built = self._built
            pipeline = built.setdefault(pipeline.id, pipeline)
            built.move_to_end(pipeline.id)
            while len(built) > 1 and (
                len(built) > _MOST_BUILT
                or sum(each.spec_bytes for each in built.values()) > _MOST_BUILT_BYTES
            ):
                built.popitem(last=False)
        return pipeline


def describe(dataset: fl.Dataset) -> dict[str, Any]:
    count = dataset.cardinality()
    return {
        "element_spec": spec_to_json(dataset.element_spec),
        "cardinality": {fl.INFINITE: "infinite", fl.UNKNOWN: "unknown"}.get(count, count),
        "plan": dataset.plan.steps,
        "rewrites": dataset.plan.rewrites,
    }


def _identify(dataset: fl.Dataset, pins: dict[str, Any]) -> tuple[str, int]:
    """Its id, and the bytes that it holds: a short lambda can make a large constant."""
    sizes = []

    def digest(data: bytes) -> str:
        sizes.append(len(data))
        return hashlib.sha256(data).hexdigest()

    # The dataset's own spec is the same whatever the format, spacing and name of the posted one.
    facts = [dataset.to_spec(binary=True), dataset.plan.fingerprint, sorted(pins.items())]
    return digest(json.dumps(facts, default=digest).encode())[:_ID_DIGITS], sum(sizes)


def _checked_name(name: Any) -> str | None:
    if name is None or (isinstance(name, str) and name.isprintable() and _NAME.fullmatch(name)):
        return name
    raise SpecError(
        f"{name!r:.220} cannot be a pipeline's name, which is part of its URL: give 1 to 200 "
        "printable characters without a slash, other than '.', '..' or an id"
    )
