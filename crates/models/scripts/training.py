"""Writes the loss curve of the example `train_conv`, from PyTorch's autograd on the same random numbers."""

import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

SEED = 1
WORD = 0xFFFFFFFF


def philox_uniform(seed: int, first: int, stream: int, count: int) -> torch.Tensor:
    """gral's uniform values: the top 24 bits of each word of Philox 4x32-10, for the counters (first + i, stream)."""
    a = np.arange(first, first + (count + 3) // 4, dtype=np.uint64)
    b, c, d = (np.full_like(a, word) for word in (0, stream & WORD, stream >> 32))
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & WORD, (turn * 0xBB67AE85) & WORD
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (right >> 32) ^ b ^ keys[0], right & WORD, (left >> 32) ^ d ^ keys[1], left & WORD
    return torch.tensor((np.stack([a, b, c, d], axis=1) >> 8).flatten()[:count].astype(np.float32) / 2**24)


class Random:
    """As `Stream::random`, whose offset moves on past what was drawn."""

    def __init__(self) -> None:
        self.offset = 0

    def uniform(self, shape: tuple[int, ...], low: float = 0, high: float = 1) -> torch.Tensor:
        values = philox_uniform(SEED, self.offset, 0, math.prod(shape))
        self.offset += (len(values) + 3) // 4
        return values.reshape(shape) * (high - low) + low


def conv_losses() -> Iterator[float]:
    random = Random()
    down, right = torch.meshgrid(torch.arange(12), torch.arange(12), indexing="ij")
    stripes = torch.stack([(a * down + b * right).sin() for a, b in [(1.5, 0), (0, 1.5), (1.1, 1.1), (1.1, -1.1)]])
    first, second = random.uniform((8, 1, 3, 3), -0.3, 0.3), random.uniform((4, 8, 3, 3), -0.1, 0.1)
    scale, shift = torch.ones(8), torch.zeros(8)
    optimizer = torch.optim.SGD([each.requires_grad_() for each in (first, second, scale, shift)], 0.1, momentum=0.9)
    while True:
        labels = random.uniform((32,), 0, 4).long()
        x = functional.conv2d(stripes[labels, None] + random.uniform((32, 1, 12, 12), -2, 2), first, padding=1)
        x = functional.max_pool2d(functional.batch_norm(x, None, None, scale, shift, training=True).relu(), 2)
        loss = functional.cross_entropy(functional.conv2d(x, second, padding=1).mean((2, 3)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    curves = {"conv": [round(loss, 6) for loss in islice(conv_losses(), 40)]}
    (Path(__file__).parent.parent / "tests" / "data" / "training.json").write_text(json.dumps(curves) + "\n")
