"""Values as frameworks hand them over: tensors that have gradients, live on a GPU, or are about to be overwritten."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    return torch is not None and isinstance(value, torch.Tensor)


def on_host(value: Any) -> Any:
    """Return the value with each tensor in it as an array, which may share the tensor's memory."""
    if is_tensor(value):
        if value.dtype == sys.modules["torch"].bfloat16:  # NumPy lacks it, and float32 holds all its values.
            value = value.float()
        return value.numpy(force=True)
    if isinstance(value, Mapping):
        return {key: on_host(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [on_host(part) for part in value]
    return value


def copied(value: Any) -> Any:
    """Return the value as `on_host` does, in memory that its owner cannot change."""
    return copy.deepcopy(on_host(value))


def share_memory(one: object, other: object) -> bool:
    """Say whether two arrays, or two tensors, are views of the same values."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(np.shares_memory(one, other))
    if is_tensor(one) and is_tensor(other):
        return _address(one) == _address(other) != 0  # Empty tensors all have the address 0.
    return False


def _address(tensor: Any) -> int:
    return int(tensor.data_ptr())
