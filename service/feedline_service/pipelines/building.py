"""Builds a spec within what a server's settings allow."""

from pathlib import Path
from typing import Any

import feedline as fl
from feedline.elements.spec import DatasetSpec
from feedline.elements.tree import leaves
from feedline.graph.scope import Scope
from feedline_client.tokens import token_file
from feedline_service.catalog import catalog_files
from feedline_service.refusals import failing_as
from feedline_service.settings import Settings
from feedline_wire import SpecError
from feedline_wire.folders import user_folder


def build_dataset(settings: Settings, spec: dict[str, Any], pins: dict[str, Any]) -> fl.Dataset:
    scope = Scope(
        settings.data,
        settings.functions,
        pins,
        _hidden(settings),
        settings.state,
        settings.database,
    )
    with failing_as(SpecError, "building the pipeline"), scope.active():
        dataset = fl.Dataset.from_spec(spec)
        dataset.plan.fingerprint  # noqa: B018 - planned here, so that opening a run is cheap
    if any(isinstance(leaf, DatasetSpec) for leaf in leaves(dataset.element_spec)):
        raise SpecError(
            f"the pipeline's elements are {dataset.element_spec!r}, and a nested dataset "
            "cannot be sent; end it with flat_map or interleave"
        )
    return dataset


def _hidden(settings: Settings) -> tuple[Path, ...]:
    hidden = [Path("/proc")]  # it shows the environment, and with it FEEDLINE_TOKEN
    hidden += [path.resolve() for path in (settings.tls_key, settings.tls_cert) if path]
    for state in (settings.state, user_folder().resolve()):
        holds_data = any(isinstance(f, Path) and f.is_relative_to(state) for f in settings.data)
        hidden += [token_file(state), *catalog_files(state)] if holds_data else [state]
    return tuple(hidden)
