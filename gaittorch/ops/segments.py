"""Sequences of unequal length, laid end to end along the first axis."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gaittorch.runtime.devices import constant, is_asynchronous, is_plain
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values

# Reading lengths back from a GPU stalls it, so the totals of those checked here are remembered.
_checked_totals = WeakIdKeyDictionary()


def check_lengths(lengths: Tensor, total: int, device: torch.device) -> Tensor:
    """Return ``lengths`` as int64 on ``device``, having checked that they cover ``total`` rows.

    Lengths on a GPU make the host wait for it, unless they came from here, as a batch's do.
    """
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    if lengths.ndim != 1 or lengths.is_floating_point():
        raise InputError("lengths must be a vector of whole numbers, one for each sequence.")
    if is_asynchronous(device) and (not is_plain(lengths) or _checked_totals.get(lengths) == total):
        return lengths.to(device, torch.int64)
    on_host = lengths.to("cpu", torch.int64, copy=True)
    if int(on_host.sum()) != total or bool((on_host < 0).any()):
        raise InputError(
            f"lengths must not be negative and must add up to the {total} frames given, "
            f"but they add up to {int(on_host.sum())}."
        )
    checked = on_host.to(device, non_blocking=True)
    if is_asynchronous(device):
        _checked_totals[checked] = total
    return checked


def starts(lengths: Tensor) -> Tensor:
    """The first row of each sequence."""
    return lengths.cumsum(0) - lengths


def boundaries(lengths: Tensor) -> Tensor:
    """The first row of each sequence, and then the row after the last one's end."""
    return F.pad(lengths.cumsum(0), (1, 0))


def segment_ids_of(lengths: Tensor, total: int | None = None) -> Tensor:
    """The sequence that each row belongs to. Giving the ``total`` saves a GPU from waiting."""
    return torch.repeat_interleave(lengths, output_size=total)


def ranges(first: Tensor, lengths: Tensor, total: int | None = None) -> Tensor:
    """``arange(first[i], first[i] + lengths[i])`` for every ``i``, end to end."""
    shifts = (first - starts(lengths))[segment_ids_of(lengths, total)]
    return torch.arange(len(shifts), device=shifts.device) + shifts


def segment_sum(values: Tensor, lengths: Tensor) -> Tensor:
    """Add up the rows of each sequence, in an order that repeats from run to run."""
    if values.is_floating_point() and is_asynchronous(values.device):
        # On a GPU, index_add_ would round in whatever order its atomics land.
        return torch.segment_reduce(values, "sum", lengths=lengths, unsafe=True, initial=0)
    total = values.new_zeros(len(lengths), *values.shape[1:])
    return total.index_add_(0, segment_ids_of(lengths, values.shape[0]), values)


def windows(lengths: Tensor, size: int, total: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cut sequences of ``total`` rows into windows of ``size``, padding only the last of each.

    Returns:
        Row numbers of shape (windows, size), which repeat a row past their sequence's end;
        whether each is inside its sequence; and the number of windows of each sequence.
    """
    device = lengths.device
    counts = (lengths + size - 1) // size
    if is_asynchronous(device) and total:
        # The last sequence takes empty windows up to a bound that is known without waiting.
        count = total // size + len(lengths)
        counts[-1:] += count - counts.sum()
    else:
        count = int(counts.sum())
    segment_ids = segment_ids_of(counts, count)
    place = torch.arange(count, device=device) - starts(counts)[segment_ids]  # In its sequence.
    first = starts(lengths)[segment_ids] + place * size
    rows = first[:, None] + torch.arange(size, device=device)
    last = lengths.cumsum(0)[segment_ids, None] - 1
    return rows.minimum(last), rows <= last, counts


def weighted_sums(values: Tensor, lengths: Tensor, weights: Tensor) -> Tensor:
    """``weights.T @ values`` within each sequence: shapes (F, C) and (F, K) give (N, K, C)."""
    if not KERNEL.accepts(values, weights, lengths):
        return torch.stack(
            [segment_sum(values * column[:, None], lengths) for column in weights.T], 1
        )
    sums = weights.new_empty(len(lengths), weights.shape[1], values.shape[1])
    # A CPU wants long loops, and a GPU many threads.
    chunk = 4 if is_asynchronous(values.device) else 1024
    items = sums.shape[:2].numel() * math.ceil(values.shape[1] / chunk)
    inputs = values.contiguous(), weights.contiguous(), boundaries(lengths)
    KERNEL.launch(items, *inputs, Workspace(weights.dtype, chunk), sums)
    return sums


def elapsed(times: Tensor, lengths: Tensor, total: int) -> Tensor:
    """Seconds since the first frame of each row's sequence, as float32."""
    if times.shape != (total,):
        raise InputError(f"times must have shape ({total},), not {tuple(times.shape)}.")
    times = times.to(lengths.device)
    return (times - times[starts(lengths)[segment_ids_of(lengths, total)]]).float()


def _example(device: torch.device) -> Tensor:
    values, lengths = example_values(device, 7, 11), constant([5, 0, 2], torch.int64, device)
    return weighted_sums(values, lengths, values[:, :3])


KERNEL = ItemKernel("spectra", "weighted_sums", _example)
