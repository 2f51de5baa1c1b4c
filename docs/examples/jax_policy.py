"""Train a policy in JAX that is told its task in words, with batches from a Sampler or from Grain.

    pip install jax optax grain pillow
    episodestore demo
    python jax_policy.py demo.zarr [--grain]

A Sampler's batches are NumPy arrays, which a jitted function takes as they are. Only text must become numbers first.
"""

import argparse
import itertools
import zlib

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax

import episodestore as es

HORIZON = 4
WINDOW = {"obs/state": 0, "obs/camera": 0, "sample/task_text": 0, "action": range(HORIZON)}
BATCH_SIZE = 128
VOCABULARY = 256
MOST_WORDS = 12
KEYPOINTS = 8
OPTIMIZER = optax.adam(5e-3)


def tokens_of(text):
    """Stand in for a tokenizer: a number for each word, and 0 for padding."""
    tokens = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in text.split()[:MOST_WORDS]]
    return tokens + [0] * (MOST_WORDS - len(tokens))


def tokenize(batch):
    batch["tokens"] = np.array([tokens_of(text) for text in batch.pop("sample/task_text")], np.int32)
    return batch


def from_sampler(samples):
    """Every batch has one size, so JAX compiles once."""
    return es.Sampler(samples, BATCH_SIZE, drop_last=True).stream()


def from_grain(samples):
    """Grain shuffles and batches the indices, so that each batch is read in one call."""
    indices = grain.MapDataset.range(len(samples)).shuffle(seed=0).repeat().batch(BATCH_SIZE)
    return indices.map(lambda batch: samples[batch]).to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=4))


def initial_weights(key):
    shapes = {
        "words": (VOCABULARY, 3 * KEYPOINTS),
        "hidden": (2 * KEYPOINTS + 3, 128),
        "output": (128, 2 * HORIZON),
    }
    keys = jax.random.split(key, len(shapes))
    return {name: jax.random.normal(key, shape) / shape[0] ** 0.5 for key, (name, shape) in zip(keys, shapes.items())}


def predict(weights, batch):
    """The words choose colours to look for, and the places where those are lead to the actions."""
    colours = weights["words"][batch["tokens"]].sum(axis=1).reshape(-1, 3, KEYPOINTS)
    pixels = batch["obs/camera"] / 255
    height, width = pixels.shape[1:3]
    attention = jax.nn.softmax(20 * pixels.reshape(-1, height * width, 3) @ colours, axis=1)
    grid = jnp.stack(jnp.meshgrid(jnp.linspace(-1, 1, width), jnp.linspace(-1, 1, height)), axis=-1)
    places = attention.mT @ grid.reshape(-1, 2)
    features = jnp.concatenate([places.reshape(-1, 2 * KEYPOINTS), batch["obs/state"]], axis=1)
    return (jax.nn.gelu(features @ weights["hidden"]) @ weights["output"]).reshape(-1, HORIZON, 2)


@jax.jit
def loss_of(weights, batch):
    errors = jnp.square(predict(weights, batch) - batch["action"])
    return errors.mean(where=batch["mask/action"][..., None])


@jax.jit
def update(weights, state, batch):
    changes, state = OPTIMIZER.update(jax.grad(loss_of)(weights, batch), state)
    return optax.apply_updates(weights, changes), state


def main(store, steps, use_grain):
    train, val = es.open(store).filter(success=True).resize({"obs/camera": (16, 16)}).split(0.8, seed=0)
    samples = es.Windows(train, WINDOW, transform=tokenize)
    held_out = es.Windows(val, WINDOW, transform=tokenize)[:]
    weights = initial_weights(jax.random.key(0))
    state = OPTIMIZER.init(weights)
    print(f"untrained: {loss_of(weights, held_out):.3f}")
    for batch in itertools.islice(from_grain(samples) if use_grain else from_sampler(samples), steps):
        weights, state = update(weights, state, batch)
    print(f"trained: {loss_of(weights, held_out):.3f}")
    misled = held_out | {"tokens": np.random.default_rng(0).permutation(held_out["tokens"])}
    print(f"misled: {loss_of(weights, misled):.3f}, with the instructions shuffled")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--grain", dest="use_grain", action="store_true", help="let Grain choose the batches")
    main(**vars(parser.parse_args()))
