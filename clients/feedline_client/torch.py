"""PyTorch: an `IterableDataset` of tensors, and copies to torch devices."""

import json
import multiprocessing
import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from feedline_client.converting import Converter, Keys, ragged_parts, without_times
from feedline_client.epochs import Epochs, Pass, given_ranks
from feedline_client.loaders import Converted, Destination, Loader
from feedline_client.sources import Ranks, Reader, Start, State
from feedline_wire import CheckpointError, Ragged, Sparse, SpecError
from feedline_wire.dtypes import is_bfloat16

__all__ = ["TorchDataset", "to_torch"]

_RECORD_BYTES = 1 << 16  # a checkpoint stays under 16 kB


def to_torch(element: Any) -> Any:
    """The element with tensors that share the memory of its arrays. Strings stay."""
    return _TENSORS.convert(element)


class TorchDataset(Loader, IterableDataset):  # type: ignore[misc]
    """One rank's batches as tensors. Loop over it, or wrap it in a `DataLoader(batch_size=None)`.

    Parameters
    ----------
    source
        A `Dataset`, or what `Client.stream` gave. A stream is taken over from where it stands.
    group
        The data-parallel process group. By default all processes, once `torch.distributed` is
        initialized.
    rank, world_size
        Instead of a group. A stream with a `world_size` above 1 keeps its own by default.
    epoch, **how
        For a `Dataset`, as for its `iterate`.
    """

    def __init__(
        self,
        source: Any,
        *,
        group: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        epoch: int | None = None,
        **how: bool,
    ) -> None:
        ranks = given_ranks(rank, world_size)
        if group is not None:
            if ranks is not None:
                raise SpecError("give either `group`, or `rank` and `world_size`")
            if (ranks := _ranks_in(group)).rank < 0:
                raise SpecError("this process is not a member of `group`; give the one it is in")
        super().__init__(_SharedEpochs(source, ranks, epoch, how), partial(Converted, to_torch))

    def __iter__(self) -> Any:
        if _is_spare_worker():
            return iter(())
        if get_worker_info() is not None:
            # A daemon may start no process, and a local pipeline runs Python functions in some.
            multiprocessing.current_process().daemon = False
        return super().__iter__()

    def state_dict(self) -> State:
        """A JSON-ready checkpoint after what the trainer has taken. It resumes any rank."""
        return {} if _is_spare_worker() else super().state_dict()

    def load_state_dict(self, state: State) -> None:
        """The next loop is the rest of the state's epoch or, if its loop had ended, the next."""
        if not _is_spare_worker():
            super().load_state_dict(state)


def _is_spare_worker() -> bool:
    """The pipeline does its own work in parallel, so a `DataLoader`'s first worker reads it all."""
    worker = get_worker_info()
    return worker is not None and worker.id > 0


def _ranks_in(group: Any) -> Ranks:
    return Ranks(dist.get_rank(group), dist.get_world_size(group))


class _SharedEpochs(Epochs):
    """Keeps the next loop's start in memory that a `DataLoader`'s workers share.

    They are copies of the dataset, often new for each loop, whose own count would be lost.
    """

    def __init__(
        self, source: Any, ranks: Ranks | None, epoch: int | None, how: Mapping[str, bool]
    ) -> None:
        self._record = torch.zeros(_RECORD_BYTES, dtype=torch.uint8).share_memory_()
        self._owner = os.getpid()
        self._inherited_ranks = Ranks()
        super().__init__(source, ranks, epoch, how)
        _in_this_process.add(self)

    def default_ranks(self) -> Ranks:
        initialized = dist.is_available() and dist.is_initialized()
        return _ranks_in(None) if initialized else self._inherited_ranks

    def own_record(self) -> Any:
        """A process that is another rank, and no worker, must count its own epochs."""
        if self._owner != os.getpid() and get_worker_info() is None:
            copy = torch.from_numpy(self._record.numpy().copy())
            self._record, self._owner = copy.share_memory_(), os.getpid()
        return self._record.numpy()

    def _read(self) -> Any:
        return json.loads(self.own_record().tobytes().partition(b"\0")[0])

    @property
    def upcoming(self) -> Start:
        return Start(*self._read()["start"])

    @upcoming.setter
    def upcoming(self, start: Start) -> None:
        record = {"start": start, "by_worker": get_worker_info() is not None}
        data = json.dumps(record).encode() + b"\0"
        if len(data) > _RECORD_BYTES:
            raise CheckpointError(f"a state of {len(data)} bytes is not what state_dict() gave")
        self.own_record()[: len(data)] = np.frombuffer(data, np.uint8)

    @property
    def epoch(self) -> int:
        return self.upcoming.epoch if self._is_read_elsewhere() else super().epoch

    def _is_read_elsewhere(self) -> bool:
        return get_worker_info() is None and bool(self._read()["by_worker"])

    def begin(self, prepare: Callable[[Reader], Reader]) -> Pass:
        loop = super().begin(prepare)
        if get_worker_info() is not None:  # by its first read, the next worker may have started
            self.count(loop)
        return loop

    def state_dict(self) -> State:
        if self._is_read_elsewhere():
            raise CheckpointError(
                "a DataLoader's workers read ahead, so the dataset cannot tell what the trainer "
                "has taken; use num_workers=0, or the state_dict() of a StatefulDataLoader"
            )
        return super().state_dict()

    def __getstate__(self) -> dict[str, Any]:
        self.own_record()
        return super().__getstate__() | {"_inherited_ranks": self.default_ranks()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._record.share_memory_()  # a plain pickle or a deep copy has memory of its own
        _in_this_process.add(self)


_in_this_process: weakref.WeakSet[_SharedEpochs] = weakref.WeakSet()


def _own_records() -> None:
    for epochs in tuple(_in_this_process):
        epochs.own_record()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_own_records)


class _Tensors(Converter):
    def array(self, array: NDArray[Any], path: Keys) -> Any:
        if array.dtype.kind in "fiubc":  # first, as a wide batch comes here for each column
            return torch.from_numpy(array)
        if is_bfloat16(array.dtype):
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(without_times(array))

    def sparse(self, sparse: Sparse, path: Keys) -> Any:
        return torch.sparse_coo_tensor(
            self.array(sparse.indices, path).T,
            self.array(sparse.values, path),
            sparse.dense_shape.tolist(),
            is_coalesced=_strictly_ascending(sparse.indices),
            check_invariants=False,
        )

    def ragged(self, ragged: Ragged, path: Keys) -> Any:
        if isinstance(ragged.values, Ragged):  # torch's jagged layout has one ragged dimension
            return ragged_parts(ragged, lambda part: self.array(part, path))
        lengths = np.diff(ragged.row_splits)
        longest = int(lengths.max(initial=0))
        return torch.nested.nested_tensor_from_jagged(
            self.array(ragged.values, path),
            self.array(ragged.row_splits, path),
            min_seqlen=int(lengths.min(initial=longest)),
            max_seqlen=longest,
        )


class _MovedTensors(_Tensors):
    def __init__(self, move: Callable[[Any], Any]) -> None:
        self._move = move

    def array(self, array: NDArray[Any], path: Keys) -> Any:
        return self._move(super().array(array, path))


_TENSORS = _Tensors()


def _strictly_ascending(indices: NDArray[np.int64]) -> bool:
    rises = np.zeros(len(indices), bool)[1:]
    for axis in indices.T[::-1]:  # where an axis ties, those after it decide
        rises = axis[1:] + rises > axis[:-1]
    return bool(rises.all())


def dataset_for(source: Any, device: Any, options: dict[str, Any]) -> Loader:
    return TorchDataset(source, **options)


def destination(device: Any, epochs: Epochs) -> Destination:
    return _Device(device)


class _Device:
    """On CUDA it copies from pinned memory, on a stream of its own."""

    def __init__(self, device: Any) -> None:
        try:
            # This settles which one "cuda" is, as the current device differs between threads.
            self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise SpecError(f"torch cannot use the device {device!r}: {error}") from None
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def send(self, element: Any) -> Callable[[], Any]:
        if self._stream is None:
            batch = _MovedTensors(lambda tensor: tensor.to(self._device)).convert(element)
            return lambda: batch
        copies = []

        def copy(tensor: Any) -> Any:
            # Torch's pool of pinned buffers lends this one again only once the copy has ended.
            copies.append(tensor.pin_memory().to(self._device, non_blocking=True))
            return copies[-1]

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            batch = _MovedTensors(copy).convert(element)
            copied = self._stream.record_event()

        def receive() -> Any:
            trainers = torch.cuda.current_stream(self._device)
            trainers.wait_event(copied)
            for tensor in copies:  # or a later copy could reuse memory that a kernel still reads
                tensor.record_stream(trainers)
            return batch

        return receive
