"""Walks with few frames: a low frame rate, or a single cycle. All are synthetic."""

import pytest
import torch

from gaittorch import ops
from gaittorch.data import Batch, Walker
from gaittorch.methods.registry import create
from gaittorch.ops.morphing import morph

MOTION_METHODS = ["fused", "stps-svm", "stps-paper", "dynamics", "dynamics-paper"]


def batch_of(walks):
    """From the masks of each walk at 25 frames a second, and the numbers of the frames to keep."""
    masks = torch.cat([masks[numbers] for masks, numbers in walks])
    numbers = torch.cat([numbers for _, numbers in walks])
    lengths = torch.tensor([len(numbers) for _, numbers in walks])
    packed = ops.pack_masks(ops.align(masks))
    return Batch(lengths, packed, None, None, numbers, numbers / 25, ops.locate_body(masks))


@pytest.fixture(scope="module")
def takes():
    return [
        [Walker.sample(who).render(take=take, frames=72) for who in range(5)] for take in range(3)
    ]


def every(step, walks):
    return batch_of([(masks, torch.arange(0, len(masks), step)) for masks in walks])


@pytest.mark.parametrize("name", ["fused", "stps-svm", "dynamics", "gei-nn"])
def test_sparse_probes_are_recognised_in_a_dense_gallery(name, takes):
    method, people = create(name), torch.arange(5)
    gallery = method.extract(every(1, takes[0] + takes[1]))
    method.fit(gallery, people.repeat(2))
    method.enroll(gallery, people.repeat(2))
    probes = torch.cat([method.extract(every(step, takes[2])) for step in (2, 3, 4, 5)])
    assert (method.score(probes).argmax(1) == people.repeat(4)).sum() >= 19


@pytest.mark.parametrize("name", MOTION_METHODS)
def test_each_walk_is_judged_by_its_own_rate(name, takes):
    masks, method = takes[0][1], create(name)
    uneven = (torch.arange(16) * 4.5).long()
    numbers = [torch.arange(0, 72, step) for step in (1, 6, 12)] + [uneven]
    together = method.extract(batch_of([(masks, kept) for kept in numbers]))
    assert together.flatten(1).isnan().all(1).tolist() == [False, False, True, False]
    for row, kept in zip(together, numbers, strict=True):
        alone = method.extract(batch_of([(masks, kept)]))[0]
        torch.testing.assert_close(row, alone, equal_nan=True, atol=1e-3, rtol=1e-3)


def test_a_gap_in_a_dense_walk_is_not_bridged(takes):
    batch = batch_of([(takes[0][0], torch.tensor([0, 1, 2, 6, 7, 9]))])
    followed, rate = batch.successors(0.13, growth=0.5)
    assert followed.tolist() == [True, True, False, True, True, False]
    assert rate.tolist() == pytest.approx([1, 1, 0, 1, 0.5, 0])


@pytest.mark.parametrize("name", ["stps-svm", "stps-paper"])
def test_one_cycle_is_enough(name, takes):
    counts = [round(25 * Walker.sample(who).period()) for who in range(5)]
    walks = [(masks, torch.arange(count)) for masks, count in zip(takes[0], counts, strict=True)]
    assert create(name).extract(batch_of(walks)).isfinite().all()


def test_a_morph_moves_an_edge_by_its_share(device):
    columns = torch.arange(20, device=device).expand(5, 9, 20)
    share = torch.tensor([0, 0.25, 0.5, 0.75, 1], device=device)
    between = morph((columns < 8).byte(), (columns < 12).byte(), share)
    assert between.bool().equal(columns < 8 + 4 * share[:, None, None])
