"""A JAX loop whose batches are split over all devices, and arrive there ahead of the step.

XLA_FLAGS=--xla_force_host_platform_device_count=4 python examples/jax_loop.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl
from feedline_client.devices import prefetch_to_device


def example(_):
    x = fl.random.normal(size=3)
    return {"x": x.astype("bfloat16"), "y": np.float32(2 * x[0] - 3 * x[1] + x[2])}


def loss_of(weights, batch):
    return jnp.mean((batch["x"] @ weights - batch["y"]) ** 2)


@jax.jit
def train_step(weights, batch):
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 0.05 * gradient, loss


def main():
    rows = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    dataset = fl.Dataset.range(4096).map(example).batch(16 * rows.num_devices, drop_remainder=True)
    batches = prefetch_to_device(dataset, rows)

    weights = jnp.zeros(3)
    for epoch in range(3):
        for batch in batches:
            weights, loss = train_step(weights, batch)
        print(f"epoch {epoch}: loss {loss:.5f} on {len(batch['x'].devices())} devices")
    print("weights", *(f"{weight:.1f}" for weight in weights))


if __name__ == "__main__":
    main()
