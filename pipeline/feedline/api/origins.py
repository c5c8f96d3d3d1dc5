"""`Dataset` methods that start a pipeline without reading files."""

from collections.abc import Sequence
from typing import Any, Self

from feedline.api.base import DatasetBase
from feedline.operators.origin import Range
from feedline.operators.sequencing import Zip


class OriginMethods(DatasetBase):
    @classmethod
    def range(cls, *bounds: int, **named: Any) -> Self:
        """int64 numbers, as the builtin gives them. `start`, `stop` and `step` also go by name."""
        return cls._source("range", **Range.by_name(bounds, named))

    @classmethod
    def from_list(cls, elements: list[Any], name: str | None = None) -> Self:
        """These elements. They share one structure and dtypes, but their shapes may differ."""
        return cls._source("from_list", elements=elements, name=name)

    @classmethod
    def from_tensors(cls, value: Any, name: str | None = None) -> Self:
        """One element: a copy of `value`."""
        return cls._source("from_tensors", value=value, name=name)

    @classmethod
    def from_tensor_slices(cls, value: Any, name: str | None = None) -> Self:
        """The rows of `value`, along the first dimension. Only read-only arrays are not copied."""
        return cls._source("from_tensor_slices", value=value, name=name)

    @classmethod
    def random(cls, seed: int | None = None, name: str | None = None) -> Self:
        """Endless random int64 numbers below 2**32."""
        return cls._source("random", seed=seed, name=name)

    @classmethod
    def from_generator(cls, fn: Any, element_spec: Any = None, name: str | None = None) -> Self:
        """What `fn()` yields. It is called for each pass, and runs on a thread of its own."""
        return cls._source("from_generator", fn=fn, element_spec=element_spec, name=name)

    @classmethod
    def zip(cls, *datasets: Any, **named: Any) -> Self:
        """One element from each dataset: a tuple for several or a list, a dict for a dict."""
        return cls._source("zip", **Zip.by_name(datasets, named))

    @classmethod
    def sample_from_datasets(
        cls,
        datasets: Sequence[Self],
        weights: Sequence[float] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        name: str | None = None,
    ) -> Self:
        """A random mixture. Unless it stops there, the others share an ended dataset's weight."""
        return cls._source(
            "sample_from_datasets",
            datasets=datasets,
            weights=weights,
            seed=seed,
            stop_on_empty_dataset=stop_on_empty_dataset,
            name=name,
        )

    @classmethod
    def choose_from_datasets(
        cls,
        datasets: Sequence[Self],
        choice_dataset: Self,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Self:
        """For each number in `choice_dataset`, the next element of the dataset with that index."""
        return cls._source(
            "choose_from_datasets",
            datasets=datasets,
            choice_dataset=choice_dataset,
            stop_on_empty_dataset=stop_on_empty_dataset,
            name=name,
        )
