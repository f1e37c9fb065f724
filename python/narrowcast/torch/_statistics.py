"""Running statistics of what a layer or a cache gets, and their tensors in a calibration file."""

from collections.abc import Iterator

import torch
from torch import Tensor

# So many values of a weight's rows let a conversion recognize the weight.
SAMPLE_LENGTH = 32


class Moments:
    """The sum of squares of each column, and the largest magnitude. They stay on the values' device."""

    def __init__(self, columns: int) -> None:
        self.count = 0
        self._squares = torch.zeros(columns, dtype=torch.float32, device="cpu")
        self._amax = torch.zeros((), dtype=torch.float32, device="cpu")

    def add(self, rows: Tensor) -> None:
        if len(rows) == 0:
            return
        # Squares overflow in f16.
        rows = rows.detach().float()
        self._squares = self._squares.to(rows.device) + rows.square().sum(0)
        self._amax = torch.maximum(self._amax.to(rows.device), rows.abs().amax())
        self.count += len(rows)

    def fields(self, prefix: str) -> Iterator[tuple[str, Tensor]]:
        yield f"{prefix}_mean_square", self._squares.cpu() / max(self.count, 1)
        yield f"{prefix}_amax", self._amax.cpu()
        yield f"{prefix}_count", torch.tensor(self.count, device="cpu")


def weight_sample(weight: Tensor) -> Tensor:
    """The start of the first and the middle row of each matrix. A file may hold the halves apart."""
    rows = [weight[..., row, :SAMPLE_LENGTH].detach().float() for row in (0, weight.shape[-2] // 2)]
    return torch.stack(rows, dim=-2).cpu()


class Padding:
    """Knows which tokens of the running batch are real."""

    def __init__(self) -> None:
        self.mask: Tensor | None = None

    def real_rows(self, values: Tensor) -> Tensor:
        """A row for each real token. Values that are not one for each token, such as an image's, all count."""
        rows = values.reshape(-1, values.shape[-1])
        mask = self.mask
        if mask is None or values.shape[:-1] not in (mask.shape, (mask.numel(),)):
            return rows
        return rows[mask.flatten().to(rows.device)]
