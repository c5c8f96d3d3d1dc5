"""Batches on torch or JAX devices. A framework is imported when one of its devices is named.

In each function `source` is a `Dataset`, a `Stream`, a `TorchDataset` or a `JaxDataset`, and
`options` are those of the framework's dataset class, such as `group` or `global_batch`.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, cast

from feedline_client.dealing import Dealer, Prefetcher
from feedline_client.epochs import Epochs, Pass
from feedline_client.loaders import Converted, Destination, Loader, Loop
from feedline_client.subscription import integer
from feedline_wire import SpecError

__all__ = ["MultiDeviceIterator", "copy_to_device", "prefetch_to_device"]


def copy_to_device(source: Any, device: Any, **options: Any) -> Loader:
    """Copies each batch to the device when the trainer takes it. It starts no thread."""
    epochs, (destination,) = _connect(source, [device], options)
    return Loader(epochs, partial(Converted, lambda element: destination.send(element)()))


def prefetch_to_device(source: Any, device: Any, buffer_size: int = 2, **options: Any) -> Loader:
    """Keeps up to `buffer_size` batches ready on the device. Checkpoints do not count those."""
    buffer_size = _checked_size(buffer_size)
    epochs, destinations = _connect(source, [device], options)
    return Loader(epochs, partial(Prefetcher, destinations, buffer_size))


class MultiDeviceLoop(Loop):
    def __init__(self, epochs: Epochs, current: Pass, devices: int) -> None:
        super().__init__(epochs, current)
        self._devices = devices

    def per_device(self) -> list[Iterator[Any]]:
        """An iterator for each device's thread. One that runs ahead waits for the others."""
        dealer = cast(Dealer, self._pass.reader)
        return [self._batches(dealer, turn) for turn in range(self._devices)]

    def _batches(self, dealer: Dealer, turn: int) -> Iterator[Any]:
        while True:
            try:
                (batch,) = dealer.take([turn])
            except StopIteration:
                self._pass.finished = dealer.drained
                return
            yield batch


class MultiDeviceIterator(Loader):
    """Deals batches to the devices in turn, and keeps up to `buffer_size` ready on each.

    Each step of a loop is a list with a batch for each device. An epoch's last may be shorter.
    """

    def __init__(
        self, source: Any, devices: Sequence[Any], buffer_size: int = 2, **options: Any
    ) -> None:
        if isinstance(devices, str) or not hasattr(devices, "__len__") or not len(devices):
            raise SpecError(f"`devices` must be a list of devices; found {devices!r:.80}")
        buffer_size = _checked_size(buffer_size)
        epochs, destinations = _connect(source, devices, options)
        super().__init__(epochs, partial(Dealer, destinations, buffer_size))
        self._devices = len(devices)

    def __iter__(self) -> MultiDeviceLoop:
        return MultiDeviceLoop(self._epochs, self._epochs.begin(self._prepare), self._devices)

    def __len__(self) -> int:
        return -(-super().__len__() // self._devices)


def _checked_size(buffer_size: int) -> int:
    if (size := integer("buffer_size", buffer_size)) < 1:
        raise SpecError(f"buffer_size must be at least 1; found {size}")
    return size


def _connect(
    source: Any, devices: Sequence[Any], options: dict[str, Any]
) -> tuple[Epochs, list[Destination]]:
    frameworks = set(map(_framework_of, devices))
    if len(frameworks) > 1:
        raise SpecError("the devices must be all torch's or all JAX's")
    adapter = import_module(f"feedline_client.{frameworks.pop()}")
    if not isinstance(source, Loader):
        source = adapter.dataset_for(source, devices[0], options)
    elif options:
        raise SpecError(f"give `{next(iter(options))}` to the {type(source).__name__} itself")
    epochs = source._epochs  # shared, so that the source's own checkpoints stay right
    return epochs, [adapter.destination(device, epochs) for device in devices]


def _framework_of(device: Any) -> str:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if isinstance(device, str | int) or (torch and isinstance(device, torch.device)):
        return "torch"
    if jax and isinstance(device, jax.Device | jax.sharding.Sharding):
        return "jax"
    raise SpecError(
        "a device is a torch.device or its name, a jax.Device or a jax Sharding; "
        f"found {device!r:.80}"
    )
