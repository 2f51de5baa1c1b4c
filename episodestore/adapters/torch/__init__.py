"""PyTorch: a DataLoader that gives exactly a Sampler's batches. It needs the `torch` extra.

With no workers, `loading` iterates the Sampler itself. With workers, `batch_ids` names each batch, a worker's `dataset`
reads it, and `transfer` brings it to the main process. `delivery` tells the Sampler of batches under Accelerate.
"""

from episodestore.extras import require

require("torch", "torch")

from episodestore.adapters.torch.loading import loader  # noqa: E402

__all__ = ["loader"]
