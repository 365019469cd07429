"""Evenly sampled states of shape (N, K, D), in which NaN marks a missing sample or padding."""

import torch
from torch import Tensor


def valid_steps(states: Tensor) -> Tensor:
    """Which steps have both their ends, shape (N, K - 1)."""
    present = states.sum(2).isfinite()
    return present[:, :-1] & present[:, 1:]


def sample_counts(states: Tensor) -> Tensor:
    """How many samples each sequence has up to the end of its last valid step."""
    ends = torch.arange(2, states.shape[1] + 1, device=states.device)
    return (valid_steps(states) * ends).amax(1)


def steps_of(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A finite x[k]; x[k+1] - x[k], or 0 if step k is not valid; and whether it is."""
    valid = valid_steps(states)
    states = states.nan_to_num(0, 0, 0)
    return states[:, :-1], states.diff(dim=1) * valid[..., None], valid
