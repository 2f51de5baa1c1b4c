"""Values as frameworks hand them over: tensors that have gradients, live on a GPU, or are about to be overwritten."""

import copy
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from episodestore.arguments import untensored

if TYPE_CHECKING:
    import torch

#: What a framework gives: a number, a text, an array or a tensor, or a mapping, list or tuple of them.
Value = Any


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    """Say whether the value is PyTorch's, without importing that: whoever has a tensor has done so."""
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def on_host(value: Value) -> Value:
    """Return the value with each tensor in it as an array, which may share the tensor's memory."""
    if isinstance(value, Mapping):
        return {key: on_host(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [on_host(part) for part in value]
    return untensored(value)


def copied(value: Value) -> Value:
    """Return the value as `on_host` does, in memory that its owner cannot change."""
    return copy.deepcopy(on_host(value))


def share_memory(one: object, other: object) -> bool:
    """Say whether two arrays, or two tensors, are views of the same values."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(np.shares_memory(one, other))
    if is_tensor(one) and is_tensor(other):
        # Empty tensors all have the address 0.
        return one.data_ptr() != 0 and one.data_ptr() == other.data_ptr()
    return False
