from dataclasses import replace

import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
from gaittorch.ops.cycles import usual_intervals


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


def period_of(frames, times):
    return float(ops.gait_period(frames, [len(frames)], times))


@pytest.mark.parametrize("view", [0, 18, 36, 54, 90, 126, 162])
def test_the_period_follows_the_clock(view):
    frames, times = filmed(1, 70, view=view)
    for stride in 0.65, 0.8, 1.3, 1.67, 1.96, 2.3:
        stretched = times * stride / Walker.sample(1).period()
        assert period_of(frames, stretched) == pytest.approx(stride, rel=0.05)


@pytest.mark.parametrize("view", [18, 54, 90])
def test_slow_short_steps_are_not_taken_for_strides(view):
    frames, times = filmed(2, 120, view=view, speed=0.3)
    assert period_of(frames, times) == pytest.approx(Walker.sample(2).period(0.3), rel=0.05)


@pytest.mark.parametrize(("fps", "count", "stride"), [(6.25, 128, 0.9), (120, 520, 2.1)])
def test_the_period_is_found_at_any_frame_rate(fps, count, stride):
    masks = replace(Walker.sample(3), stride_s=stride).render(frames=count, fps=fps)
    assert period_of(ops.align(masks), torch.arange(count) / fps) == pytest.approx(stride, rel=0.03)


@pytest.mark.parametrize("view", [0, 55, 85])
@pytest.mark.parametrize("person", [1, 2, 3])
def test_about_one_cycle_has_a_period_and_half_a_step_has_none(person, view):
    frames, times = filmed(person, 32, view=view)
    stride = Walker.sample(person).period()
    for share in 0.9, 1.0:
        count = round(25 * share * stride)
        period = ops.gait_period(frames[:count], [count], times[:count])
        assert ops.gait_cycles(period, [count], times[:count]).max() == 0
    assert float(period) == pytest.approx(stride, rel=0.15)
    count = round(25 * stride / 4)
    for slowdown in 1, 1.9:
        assert ops.gait_period(frames[:count], [count], slowdown * times[:count]).isnan()


def test_the_usual_interval_is_each_sequences_own_median():
    walks = [torch.rand(count).cumsum(0) for count in (7, 0, 1, 2, 30, 0)]
    usual = usual_intervals(torch.cat(walks), torch.tensor([len(walk) for walk in walks]))
    expected = [float(walk.diff().median()) if len(walk) > 1 else torch.inf for walk in walks]
    assert usual.tolist() == expected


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
