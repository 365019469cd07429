"""Centring and scaling features for a classifier."""

from torch import Tensor


class Scaler:
    """Centres features of shape (N, groups, values), and brings their total variance to 1.

    Args:
        balance: Give every group's departure from the mean the same length, so that one part of
            the body, under a coat or a bag, cannot outweigh the others.
    """

    def __init__(self, features: Tensor, *, balance: bool) -> None:
        self.mean = features.mean(0)
        self.spread = (
            None if balance else features.var(0, correction=0).sum().sqrt().clamp(min=1e-30)
        )

    def __call__(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        if self.spread is not None:
            return centred.div_(self.spread).flatten(1)
        lengths = centred.norm(dim=2, keepdim=True).clamp_(min=1e-4)
        return centred.div_(lengths * features.shape[1] ** 0.5).flatten(1)
