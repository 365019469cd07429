"""Centring and scaling features of shape (N, groups, values) for a classifier."""

from torch import Tensor


def learn_scale(features: Tensor, *, balance: bool) -> dict[str, Tensor]:
    """What :func:`apply_scale` needs to centre features and bring their total variance to 1.

    Args:
        balance: Give every group's departure from the mean the same length, so that one part of
            the body, under a coat or a bag, cannot outweigh the others.
    """
    learned = {"mean": features.mean(0)}
    if not balance:
        learned["spread"] = features.var(0, correction=0).sum().sqrt().clamp(min=1e-30)
    return learned


def apply_scale(features: Tensor, learned: dict[str, Tensor]) -> Tensor:
    """Centre and scale features by what :func:`learn_scale` found. Shape (N, groups * values)."""
    centred = features - learned["mean"]
    if "spread" in learned:
        return centred.div_(learned["spread"]).flatten(1)
    lengths = centred.norm(dim=2, keepdim=True).clamp_(min=1e-4)
    return centred.div_(lengths * features.shape[1] ** 0.5).flatten(1)
