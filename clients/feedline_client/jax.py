"""JAX: batches as arrays that a `Sharding` places, over one process or several."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.sharding import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding
from numpy.typing import NDArray

from feedline_client.converting import Converter, Keys, ragged_parts, without_times
from feedline_client.epochs import Epochs, given_ranks
from feedline_client.loaders import Converted, Destination, Loader
from feedline_client.sources import Ranks
from feedline_wire import DataError, Ragged, Sparse, SpecError

__all__ = ["JaxDataset", "to_jax"]

_SAME_SHAPES = (
    "processes that share a sharding must give it arrays of one shape; batch with "
    "drop_remainder=True, in a size that divides among them, and pad to fixed padded_shapes"
)

jax.tree_util.register_dataclass(Ragged, ["values", "row_splits"], [])


def to_jax(element: Any, sharding: Any = None) -> Any:
    """The element with JAX arrays, on a device or under a `Sharding`. Strings stay."""
    return _Placement(sharding).convert(element)


class JaxDataset(Loader):
    """Batches as JAX arrays. Each `for` loop is the next epoch.

    Parameters
    ----------
    source
        A `Dataset`, or what `Client.stream` gave. A stream is taken over from where it stands.
    sharding
        A `Sharding` or a device; by default, JAX's default device. If it spans processes, each
        reads the rows that its devices hold, and a batch is their global array.
    rank, world_size
        Under a sharding of this process alone. By default, its place among JAX's processes.
    epoch, **how
        For a `Dataset`, as for its `iterate`.
    """

    def __init__(
        self,
        source: Any,
        sharding: Any = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        epoch: int | None = None,
        **how: bool,
    ) -> None:
        placement = _Placement(sharding)
        epochs = _ProcessEpochs(source, given_ranks(rank, world_size), epoch, how, placement)
        placement.check(epochs)
        super().__init__(epochs, partial(Converted, placement.convert))


def dataset_for(source: Any, device: Any, options: dict[str, Any]) -> Loader:
    return JaxDataset(source, device, **options)


def destination(device: Any, epochs: Epochs) -> Destination:
    placement = _Placement(device)
    placement.check(epochs)
    return placement


class _Placement(Converter):
    def __init__(self, sharding: Any) -> None:
        if isinstance(sharding, jax.Device):
            sharding = SingleDeviceSharding(sharding)
        if sharding is not None and not isinstance(sharding, Sharding):
            raise SpecError(f"expected a JAX device or Sharding; found {sharding!r:.80}")
        self._sharding = sharding
        spans = sharding is not None and not sharding.is_fully_addressable
        self.ranks = _ranks_under(sharding) if spans else None
        """This process's place along the batch, if the sharding spans processes."""
        self._batch_sizes: set[int | None] = set()

    def check(self, epochs: Epochs) -> None:
        """Refuses, in every process, what would leave them with different global arrays."""
        if self.ranks is None:
            return
        if epochs.ranks != self.ranks:
            raise SpecError(
                f"the sharding makes this process rank {self.ranks.rank} of "
                f"{self.ranks.world_size}, not {epochs.ranks.rank} of {epochs.ranks.world_size}; "
                "give it a Dataset or a stream without `rank` and `world_size`"
            )
        for shape in epochs.source.shapes() if self.ranks.world_size > 1 else ():
            if not shape or None in shape:
                found = "a leaf that is no array" if shape is None else f"the shape {list(shape)}"
                raise SpecError(f"the pipeline gives {found}, but {_SAME_SHAPES}")
            self._batch_sizes.add(shape[0])

    def send(self, element: Any) -> Callable[[], Any]:
        batch = self.convert(element)
        return lambda: batch

    def array(self, array: NDArray[Any], path: Keys) -> Any:
        return self._put(array, path, array.ndim)

    def sparse(self, sparse: Sparse, path: Keys) -> Any:
        parts = self._put(sparse.values, path, 0), self._put(sparse.indices, path, 0)
        return BCOO(parts, shape=tuple(sparse.dense_shape.tolist()))

    def ragged(self, ragged: Ragged, path: Keys) -> Any:
        return ragged_parts(ragged, lambda part: self._put(part, path, 0))

    def _put(self, array: NDArray[Any], path: Keys, split_axes: int) -> Any:
        """Splits at most the first `split_axes` axes, so that one sharding serves all leaves."""
        array, sharding = _exactly_narrowed(without_times(array), path), self._sharding
        if isinstance(sharding, NamedSharding) and len(sharding.spec) > split_axes:
            sharding = sharding.update(spec=PartitionSpec(*sharding.spec[:split_axes]))
        try:
            if self.ranks is None:
                return jax.device_put(array, sharding)
            shape = self._global_shape(array.shape, self.ranks.world_size, path)
            return jax.make_array_from_process_local_data(sharding, array, shape)
        except ValueError as error:
            raise DataError(
                f"{_named(path)}, of shape {list(array.shape)}, does not fit the sharding; batch "
                "with drop_remainder=True, in a size that divides among the devices. "
                f"JAX says: {error}"
            ) from None

    def _global_shape(self, shape: tuple[int, ...], parts: int, path: Keys) -> tuple[int, ...]:
        if parts == 1:
            return shape
        if not shape or (
            self._batch_sizes and not self._batch_sizes & {shape[0], shape[0] * parts}
        ):
            raise DataError(f"{_named(path)} has the shape {list(shape)} here, but {_SAME_SHAPES}")
        return shape[0] * parts, *shape[1:]


class _ProcessEpochs(Epochs):
    def __init__(
        self,
        source: Any,
        ranks: Ranks | None,
        epoch: int | None,
        how: Mapping[str, bool],
        placement: _Placement,
    ) -> None:
        super().__init__(source, ranks, epoch, how)
        self._default_ranks = placement.ranks or Ranks(jax.process_index(), jax.process_count())

    def default_ranks(self) -> Ranks:
        return self._default_ranks


def _ranks_under(sharding: Any) -> Ranks:
    """Processes whose devices hold the same rows are one rank."""
    axes = max(len(getattr(sharding, "spec", ())), 1)
    rows: defaultdict[int, set[int]] = defaultdict(set)
    for device, index in sharding.devices_indices_map((sharding.num_devices,) * axes).items():
        rows[device.process_index].add(index[0].start or 0)
    parts = sorted({tuple(sorted(held)) for held in rows.values()})
    own = tuple(sorted(rows[jax.process_index()]))
    if own not in parts or len(own) * len(parts) != len(set().union(*parts)):
        raise SpecError(
            "the sharding must give each process an equal part of the batch, and two processes "
            "either the same rows or none in common; reorder the devices of its mesh"
        )
    return Ranks(parts.index(own), len(parts))


def _exactly_narrowed(array: NDArray[Any], path: Keys) -> NDArray[Any]:
    """Unless 64-bit types are enabled, JAX would wrap or round them without a word."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    if (changed := (narrow != array) & (array == array)).any():  # NaN stays NaN
        raise DataError(
            f"{_named(path)} holds {array[changed][0]}, which JAX would change to "
            f"{narrow[changed][0]!s} by making {array.dtype} {dtype}; cast it in the pipeline "
            f"with .astype('{dtype}'), or set jax_enable_x64"
        )
    return narrow


def _named(path: Keys) -> str:
    return "batch" + "".join(f"[{key!r}]" for key in path)
