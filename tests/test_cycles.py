import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker


def filmed(person, frames=80, fps=25, **options):
    masks = Walker.sample(person).render(frames=frames, fps=fps, **options)
    return ops.align(masks), torch.arange(frames) / fps


@pytest.mark.parametrize("view", [0, 18, 54, 90, 144, 180])
def test_the_period_is_found_from_every_view(view, device):
    walks = [(1, 1.0, 70, 25), (2, 0.6, 100, 25), (3, 1.4, 150, 60), (4, 1.0, 300, 25)]
    parts = [filmed(who, count, fps, view=view, speed=speed) for who, speed, count, fps in walks]
    frames, times = (torch.cat(part).to(device) for part in zip(*parts, strict=True))
    period = ops.gait_period(ops.pack_masks(frames), torch.tensor([w[2] for w in walks]), times)
    expected = [Walker.sample(who).period(speed) for who, speed, *_ in walks]
    assert period.tolist() == pytest.approx(expected, rel=0.04)


def test_missing_frames_do_not_shorten_the_period():
    frames, times = filmed(1, 100)
    keep = torch.rand(100) < 0.7
    keep[40:52] = False
    period = ops.gait_period(frames[keep], keep.sum()[None], times[keep] + 1000)
    assert float(period) == pytest.approx(Walker.sample(1).period(), rel=0.02)


def test_still_short_and_empty_sequences_have_no_period_and_no_cycles():
    frames, times = filmed(1)
    frames = torch.cat([frames[:1].expand(60, -1, -1), frames[:10]])
    lengths, times = torch.tensor([60, 0, 10]), torch.cat([times[:60], times[:10]])
    period = ops.gait_period(frames, lengths, times)
    assert period.isnan().all()
    assert (ops.gait_cycles(period, lengths, times) == -1).all()


def test_cycles_are_whole_and_centred():
    times = torch.cat([torch.arange(50), torch.arange(20)]) / 25
    cycles = ops.gait_cycles(torch.tensor([0.8, 0.8]), torch.tensor([50, 20]), times)
    assert cycles.tolist() == [-1] * 5 + [0] * 20 + [1] * 20 + [-1] * 5 + [0] * 20


def test_sequences_with_no_frames_have_no_period():
    period = ops.gait_period(torch.zeros(0, 64, 44), torch.tensor([0, 0]), torch.zeros(0))
    assert period.isnan().tolist() == [True, True]
