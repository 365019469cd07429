import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
from gaittorch.data.synthetic.walkers import scene

WALKER = Walker.sample(3)


def test_a_walk_depends_on_its_seed_person_and_take_alone():
    video = WALKER.render(frames=3, grey=True)
    torch.manual_seed(99)
    assert torch.equal(Walker.sample(3).render(frames=3, grey=True), video)
    for walker, take in (Walker.sample(4), 0), (Walker.sample(3, seed=1), 0), (WALKER, 1):
        assert not torch.equal(walker.render(frames=3, grey=True, take=take), video)


@pytest.mark.parametrize(("view", "mirror"), [(90, 270), (0, 180), (36, 216)])
def test_opposite_cameras_see_mirror_images(view, mirror):
    first, second = (WALKER.render(view=angle, bag=True, frames=9) for angle in (view, mirror))
    assert (first != second.flip(2)).float().mean() < 1e-4


def test_a_coat_and_a_bag_add_to_the_figure():
    plain = WALKER.render().sum()
    assert WALKER.render(coat=True).sum() > 1.1 * plain < WALKER.render(bag=True).sum()


def test_a_faster_walker_travels_further_leftward():
    def travelled(speed):
        masks = WALKER.render(speed=speed, frames=26, size=(120, 200), travel=True)
        centre = ops.locate_body(masks).centre
        return float(centre[0] - centre[-1])

    assert travelled(1.4) == pytest.approx(2 * travelled(0.7), rel=0.1)
    assert travelled(1) > 30


def test_grey_video_differs_from_the_scene_where_the_mask_is():
    changed = (WALKER.render(grey=True).float() - scene((96, 64))).abs() > 12
    assert (changed != WALKER.render()).float().mean() < 1e-3
