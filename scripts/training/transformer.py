"""A small transformer that predicts the bytes of Python's own help pages."""

from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

HEADS, BLOCKS, CONTEXT, BATCH = 4, 2, 64, 32


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 4 * width, False), nn.Linear(4 * width, width, False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.down(gelu(self.up(self.norms[1](x))))
        return result


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bytes, self.positions = nn.Embedding(256, width), nn.Embedding(CONTEXT, width)
        for table in (self.bytes, self.positions):
            nn.init.normal_(table.weight, std=0.05)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(BLOCKS)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256, False)

    def forward(self, windows: Tensor) -> Tensor:
        """The loss, in nats for each byte after a window's first."""
        x = self.blocks(self.bytes(windows[:, :-1]) + self.positions.weight)
        return cross_entropy(self.head(self.norm(x)).flatten(0, 1).float(), windows[:, 1:].flatten())


def batches(seed: int, *, held_out: bool = False) -> Iterator[Tensor]:
    """Windows of the text without end. Every tenth page is held out."""
    pages = [topics[name] for number, name in enumerate(sorted(topics)) if (number % 10 == 0) == held_out]
    text = torch.tensor(list(" ".join(" ".join(pages).split()).encode()))
    generator = torch.Generator().manual_seed(seed)
    while True:
        starts = torch.randint(len(text) - CONTEXT, (BATCH, 1), generator=generator)
        yield text[starts + torch.arange(CONTEXT + 1)]
