"""From the binary classifiers of all pairs to margins and the winner of the vote.

``kernel`` always holds the kernel of P probes with the N training samples, sorted by class.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.svm.solver import PairSolution
from gaittorch.ops.segments import ranges, segment_ids_of, segment_sum, starts


class OneVsOneVote:
    """The vote of the binary classifiers of all pairs of C classes."""

    def __init__(self, solution: PairSolution) -> None:
        self.alpha, self.bias, self.sizes = solution.alpha, solution.bias, solution.sizes
        self.by_sample = self.alpha.T.contiguous()
        self.first = starts(self.sizes)
        self.classes = torch.arange(len(self.sizes), device=self.sizes.device)

    def decisions(self, kernel: Tensor) -> Tensor:
        """By how much class i beats class j for each probe, shape (C, C, P)."""
        classes, samples = self.alpha.shape
        index = torch.arange(samples, device=kernel.device).repeat(classes)
        offsets = (self.classes[:, None] * samples + self.first).flatten()
        own = _weighted_sums(kernel.T.contiguous(), index, offsets, self.alpha.flatten())
        own = own.view(classes, classes, -1)
        return (own.transpose(0, 1) - own).add_(self.bias[..., None])

    def margins(self, kernel: Tensor) -> Tensor:
        """Each class's smallest decision value against any other, shape (P, C)."""
        decisions = self.decisions(kernel)
        decisions.diagonal().fill_(torch.inf)
        return decisions.amin(1).T

    def winners(self, kernel: Tensor) -> Tensor:
        """The class with the most votes, or the lowest of several, without holding the whole vote.

        The winner is the class with the fewest defeats. Comparing one candidate with all others
        gives its exact count, and a defeat to each class that it beats. So the most promising class
        is the next candidate, until none that is left could do better. An unbeaten one ends that.
        """
        count = len(self.classes)
        probes = torch.arange(len(kernel), device=kernel.device)
        winners = torch.empty_like(probes)
        # Ranks order the classes by defeats, then by index. Until tried, they are lower bounds.
        ranks = self.classes.repeat(len(kernel), 1)
        best = torch.full_like(probes, count * count)
        promise = kernel.new_zeros(len(kernel), count)
        candidate = segment_ids_of(self.sizes, kernel.shape[1])[kernel.argmax(1)]
        while len(probes):
            row = self._decisions_of(kernel, candidate)
            # As in LIBSVM, a decision value of exactly 0 is a vote for the higher class.
            wins = (row > 0) | ((row == 0) & (self.classes < candidate[:, None]))
            best = best.minimum((count - 1 - wins.sum(1)) * count + candidate)
            winners[probes] = best % count
            ranks.add_(wins, alpha=count).scatter_(1, candidate[:, None], count * count)
            promise = promise.minimum(-row)
            keep = (ranks.amin(1) < best).nonzero()[:, 0]
            probes, kernel, ranks, best, promise = (
                state.index_select(0, keep)
                for state in (probes, kernel, ranks, best, promise - row / count)
            )
            candidate = promise.masked_fill(ranks >= best[:, None], -torch.inf).argmax(1)
        return winners

    def _decisions_of(self, kernel: Tensor, candidate: Tensor) -> Tensor:
        """By how much each probe's ``candidate`` beats every class, shape (P, C)."""
        sizes = self.sizes[candidate]
        members = ranges(self.first[candidate], sizes)
        own = _weighted_sums(
            self.by_sample, members, starts(sizes), kernel[segment_ids_of(sizes), members]
        )
        against = self.alpha.index_select(0, candidate).mul_(kernel)
        others = segment_sum(against.T.contiguous(), self.sizes).T
        return own.sub_(others).add_(self.bias[candidate])


def _weighted_sums(rows: Tensor, index: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Sums of ``weights * rows[index]`` over runs of any length, with nothing padded or copied."""
    return F.embedding_bag(index, rows, offsets, mode="sum", per_sample_weights=weights)
