"""`from_image_folder`: the bytes of each image, and a label from the name of its folder."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np

from feedline.elements.columns import Dense
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, argument, count_or_auto, derived, expected
from feedline.graph.fingerprint import digest
from feedline.graph.scope import current_scope
from feedline.sources.remote import urls
from feedline.sources.storage.access import Access
from feedline.sources.storage.listing import pin_key
from feedline.sources.storage.patterns import Selection, find_folders, join
from feedline.sources.whole_files import WholeFiles
from feedline_wire import SpecError

EXTENSIONS = "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm avif jp2".split()  # noqa: SIM905
_SEPARATOR = re.compile(r"[/\\]" if os.name == "nt" else "/")


def _as_classes(value: Any) -> str | list[str]:
    names = os.fspath(value) if isinstance(value, os.PathLike) else value
    names = names.tolist() if isinstance(names, np.ndarray) else names
    if isinstance(names, str) and names and "\0" not in names:
        return names
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_list or not names or len(set(names)) < len(names):
        raise expected("a list of different names, or a folder that has one for each class", value)
    return list(names)


class FromImageFolder(WholeFiles, op="from_image_folder"):
    """The images in a folder for each class: their bytes, and the number of the class."""

    classes: str | list[str] | None = argument(
        _as_classes,
        {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
        default=None,
        changes_result=False,  # the labels are part of the data's identity
    )
    num_parallel_reads: Workers = count_or_auto()
    class_names: list[str] = derived()
    labels: Indices = derived()

    selection = Selection(r"\..*|__MACOSX|@eaDir", rf"(?i:.*\.({'|'.join(EXTENSIONS)}))", "image")

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return {"image": ArraySpec(bytes), "label": ArraySpec(np.int64)}

    def prepare(self) -> Tree:
        spec = super().prepare()
        paths = self.listing.paths
        entries = [self.files] if isinstance(self.files, str) else self.files
        named = set(paths)
        roots = {
            join(e, ""): found for e in entries if e not in named and (found := self._below(e))
        }
        owners = self._owners(roots)
        if isinstance(self.classes, str):
            if not (names := self._below(self.classes)):
                raise SpecError(
                    f"`classes`: {self.classes} has no folders; or give a list of names"
                )
        else:
            names = self.classes or sorted(set(owners).union(*roots.values()))
        numbers = {name: number for number, name in enumerate(names)}
        for name in sorted(set(owners) - numbers.keys()):
            raise SpecError(
                f"{paths[owners.index(name)]} is of the class {name!r}, which is not in `classes`; "
                "add it there, or leave its folder out of `files`"
            )
        labels = np.fromiter(map(numbers.__getitem__, owners), np.int64, len(owners))
        self.settle(class_names=names, labels=labels)
        return spec

    def _below(self, folder: str) -> list[str]:
        """The classes that the folders in a folder stand for."""
        scope = current_scope()
        names = scope.pin(
            pin_key("classes", folder), lambda: find_folders(Access(scope), folder, self.selection)
        )
        return sorted(_shown(folder, name) for name in names or ())

    def _owners(self, roots: Mapping[str, list[str]]) -> list[str]:
        """Each image's class: the top folder below a root of classes, or else its own folder."""

        def owner(folder: str, path: str) -> str:
            for root in roots:
                if path.startswith(root):
                    top, *rest = _SEPARATOR.split(path[len(root) :])
                    if not rest:
                        raise SpecError(
                            f"{path} lies beside the classes' folders, so it has no class; "
                            f"move it, or leave it out with the pattern {join(root, '*/*')!r}"
                        )
                    return _shown(path, top)
            return _shown(path, _SEPARATOR.split(self.listing.place_of(folder).rstrip("/"))[-1])

        by_folder: dict[str, str] = {}
        owners = []
        for path in self.listing.paths:
            folder = os.path.dirname(path)  # noqa: PTH120 (pathlib is slow for many files)
            if folder not in by_folder:
                by_folder[folder] = owner(folder, path)
            owners.append(by_folder[folder])
        return owners

    def data_identity(self) -> Any:
        return {**self.listing.identity, "labels": digest(self.labels.astype("<i8").tobytes())}

    def described(self, files: Indices) -> Dense:
        return Dense(self.labels[files])


def _shown(path: str, name: str) -> str:
    return unquote(name) if urls.is_web(path) else name
