from copy import copy
from dataclasses import replace

import pytest
import torch

import gaittorch
from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods import create
from gaittorch.methods.dynamics import Dynamics
from gaittorch.ops.segments import segment_ids_of, segment_sum
from gaittorch.runtime.errors import InputError

PEOPLE = torch.arange(40) // 10
GALLERY = torch.arange(40) % 10 >= 6


@pytest.fixture(
    params=[Dynamics(), create("dynamics-paper"), Dynamics(rule="ridge")],
    ids=["edges", "paper", "ridge"],
)
def method(request):
    return copy(request.param)


@pytest.fixture
def batch(store):
    (batch,) = gaittorch.load(store, views="090", subjects="1-4").batches("cpu")
    return batch


def only(batch, keep):
    geometry = ops.Geometry(*batch.geometry.table()[keep].T)
    lengths = segment_sum(keep.long(), batch.lengths)
    return Batch(
        lengths, batch.masks[keep], None, None, batch.numbers[keep], batch.times[keep], geometry
    )


def enrolled(method, batch):
    features = method.extract(batch)
    method.fit(features[GALLERY], PEOPLE[GALLERY])
    method.enroll(features[GALLERY], PEOPLE[GALLERY])
    return features


def test_probes_at_half_the_frame_rate_are_matched_through_their_times(method, batch):
    enrolled(method, batch)
    halved = only(batch, batch.numbers % 2 == 0)
    timed, untimed = (
        method.score(method.extract(probes))[GALLERY]
        for probes in (halved, replace(halved, times=halved.times / 2))
    )
    assert torch.equal(timed.argmax(1), PEOPLE[GALLERY])
    assert (timed.amax(1) > untimed.amax(1)).all()


def test_a_walk_with_no_two_frames_close_together_is_unusable(method, batch):
    first = segment_ids_of(batch.lengths) == 0
    features = method.extract(only(batch, ~first | (batch.numbers % 12 == 0)))
    assert features.isnan().flatten(1).all(1).tolist() == [True] + [False] * 39


def test_frames_cut_by_a_margin_do_not_reach_the_features(batch):
    walk = only(batch, segment_ids_of(batch.lengths) == 0)
    centre = 10.0 * torch.arange(len(walk.times))
    left = (centre - 15).clamp(min=20)
    geometry = replace(walk.geometry, left=left, right=centre + 25, centre=centre)
    features = create("dynamics-paper").extract(replace(walk, geometry=geometry))[0]
    kept = features[features[:, 0].isfinite()]
    torch.testing.assert_close(kept[:, 0], 40 / geometry.height[4:-1])


def test_added_people_score_as_if_enrolled_with_the_rest(method, batch):
    features = enrolled(method, batch)
    expected = method.score(features)
    early, late = GALLERY & (PEOPLE < 2), GALLERY & (PEOPLE >= 2)
    method.enroll(features[early], PEOPLE[early])
    assert method.score(features).shape == (40, 2)
    method.add(features[late], PEOPLE[late])
    torch.testing.assert_close(method.score(features), expected, atol=1e-4, rtol=1e-3)


def test_a_walk_fed_frame_by_frame_scores_as_a_whole(method, batch):
    features = enrolled(method, batch)
    live = method.bank.watch()
    for signals in features[3]:
        live.update(method.embed(signals))
    torch.testing.assert_close(live.class_scores(), method.score(features)[3], atol=1e-4, rtol=1e-3)


def test_the_papers_scale_is_the_gallerys_and_survives_an_outlier_and_a_constant():
    features = torch.rand(4, 100, 3) * torch.tensor([1.0, 50.0, 0.0]) + 3
    features[0, 0, 1] = 1e6
    method = create("dynamics-paper")
    method.fit(features, torch.arange(4))
    states = method.embed(torch.tensor([[3.0, 53.0, 3.0], [5.0, 28.0, 9.0]]))
    torch.testing.assert_close(states, torch.tensor([[-1.0, 1, 0], [3, 0, 0]]), atol=0.15, rtol=0)


def test_training_walks_that_never_move_are_refused():
    with pytest.raises(InputError, match="movement"):
        Dynamics().fit(torch.rand(4, 1, 32).expand(-1, 20, -1), torch.arange(4))


@pytest.mark.parametrize(
    "settings",
    [{"gain": 1.6}, {"b": 1}, {"steps": 1}, {"shrinkage": 2}, {"centres": 0}, {"side": 1}],
    ids=str,
)
def test_bad_settings_are_refused_before_any_work(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Dynamics(**settings)
