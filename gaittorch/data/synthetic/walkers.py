"""Synthetic walkers: an articulated 3-D figure, for demos, tests and benchmarks of scale.

They are no evidence of accuracy on real people. The figure is a set of tapered capsules, in
metres, with x ahead of it, y up and z to its side, seen through an orthographic camera.
"""

import math
from dataclasses import dataclass, field, fields

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import tiles

_SCENE_HEIGHT_M = 2.1
_LEVELS = {"skin": 200.0, "shirt": 160.0, "trousers": 30.0, "coat": 45.0, "bag": 220.0}

Capsule = tuple[Tensor, Tensor, float, float, str]
"""Both ends, each of shape (F, 3); the radius at each; and what it is made of."""


@dataclass(frozen=True)
class Walker:
    """One synthetic person, usually from :meth:`sample`. Units are metres, radians and seconds.

    Attributes:
        identity: The seed and the person's number, which fix how takes differ.
        height: From the soles to the crown.
        leg_share: The length of the legs, as a share of the height.
        shoulders, hips: Half the width of each.
        head: Its radius.
        girth: A factor on the thickness of the trunk and limbs.
        belly: How far it stands out.
        lean: The forward tilt of the trunk.
        stride_s: The time of two steps, at the person's own speed.
        hip_swing, arm_swing: How far a limb swings to either side.
        knee_bend, elbow_bend: How far each joint folds.
        sway: How far the pelvis moves sideways.

    Example:
        >>> from gaittorch.data import Walker
        >>> Walker.sample(7).render(view=90, frames=30, coat=True).shape
        torch.Size([30, 96, 64])
    """

    identity: tuple[int, int]
    height: float = field(metadata={"range": (1.55, 1.9)})
    leg_share: float = field(metadata={"range": (0.49, 0.55)})
    shoulders: float = field(metadata={"range": (0.16, 0.22)})
    hips: float = field(metadata={"range": (0.07, 0.11)})
    head: float = field(metadata={"range": (0.085, 0.11)})
    girth: float = field(metadata={"range": (0.85, 1.25)})
    belly: float = field(metadata={"range": (0.0, 0.05)})
    lean: float = field(metadata={"range": (-0.03, 0.12)})
    stride_s: float = field(metadata={"range": (0.92, 1.2)})
    hip_swing: float = field(metadata={"range": (0.3, 0.44)})
    knee_bend: float = field(metadata={"range": (0.8, 1.2)})
    arm_swing: float = field(metadata={"range": (0.1, 0.5)})
    elbow_bend: float = field(metadata={"range": (0.1, 0.55)})
    sway: float = field(metadata={"range": (0.015, 0.04)})

    @staticmethod
    def sample(person: int, seed: int = 0) -> "Walker":
        """Draw a build and a gait at random, but the same for the same ``person`` and ``seed``."""
        random = np.random.default_rng([seed, person])
        ranges = [trait.metadata["range"] for trait in fields(Walker) if trait.metadata]
        return Walker((seed, person), *(float(random.uniform(low, high)) for low, high in ranges))

    def period(self, speed: float = 1.0) -> float:
        """Seconds of a stride at ``speed`` times their own. Faster steps are also longer."""
        return self.stride_s / math.sqrt(speed)

    def render(
        self,
        *,
        view: float = 90.0,
        speed: float = 1.0,
        coat: bool = False,
        bag: bool = False,
        take: int = 0,
        frames: int = 50,
        fps: float = 25.0,
        size: tuple[int, int] = (96, 64),
        travel: bool = False,
        grey: bool = False,
    ) -> Tensor:
        """Film one walk.

        Args:
            view: Degrees, as in CASIA-B: 0 faces the camera, and 90 walks leftward.
            speed: As a multiple of this person's own.
            coat, bag: Whether they wear a long coat, and whether they carry a bag.
            take: Takes differ a little in posture and swing, and in their first step.
            frames: How many to draw.
            fps: Frames a second.
            size: Height and width of the image.
            travel: Cross a scene twice the walker's height, in place of filling the image.
            grey: Give uint8 video of textured clothes before a textured wall, and not bool masks.

        Returns:
            Frames of shape (frames, *size).
        """
        if not (speed > 0 and fps > 0 and frames > 0 and min(size) > 0):
            raise InputError("speed, fps, frames and size must all be above 0.")
        random = np.random.default_rng([*self.identity, take, coat, bag])
        seconds = torch.arange(frames) / fps
        phase = 2 * math.pi * (seconds / self.period(speed) + random.uniform())
        capsules = self._figure(phase, speed, coat, bag, random.normal(size=3).tolist())

        sine, cosine = math.sin(math.radians(view)), math.cos(math.radians(view))
        scale = size[0] / (_SCENE_HEIGHT_M * (1.7 if travel else 1))
        stride_m = 4 * self.height * self.leg_share * math.sin(self.hip_swing * math.sqrt(speed))
        walked = (seconds - seconds[-1] / 2) * stride_m / self.period(speed)
        # Columns of the camera: rightward and downward in pixels, and nearness in metres.
        camera = torch.tensor(
            [[-sine * scale, 0, cosine], [0, -scale, 0], [cosine * scale, 0, sine]]
        )
        origin = torch.tensor([size[1] / 2, size[0] / 2 + scale * 0.95, 0])
        if travel:
            origin = origin + walked[:, None, None] * camera[0]
        starts, ends, *thickness, materials = zip(*capsules, strict=True)
        start, end = (torch.stack(points, 1) @ camera + origin for points in (starts, ends))
        radii = torch.tensor(thickness).T * scale
        shades = torch.tensor([_LEVELS[material] for material in materials]) if grey else None
        figure = _draw(start, end, radii, shades, size)
        if not grey:
            return figure > 0
        noise = torch.Generator().manual_seed(int(random.integers(2**62)))
        video = figure.where(figure > 0, scene(size).float())
        return (video + 2 * torch.randn(video.shape, generator=noise)).round().clamp(0, 255).byte()

    def _figure(
        self, phase: Tensor, speed: float, coat: bool, bag: bool, mood: list[float]
    ) -> list[Capsule]:
        """The body at each ``phase`` of its stride. ``mood`` varies the lean, stride and arms."""
        girth, leg = self.girth, self.height * self.leg_share
        trunk = self.height - leg - 2.4 * self.head
        lean = torch.full_like(phase, math.pi - self.lean - 0.01 * mood[0])
        top, pad = ("coat", 0.025) if coat else ("shirt", 0.0)
        pelvis = _point(0, 0, 1) * self.sway * phase.sin()[:, None]
        chest = _hang(pelvis, trunk, lean)
        skull = _hang(chest, 1.3 * self.head, lean)
        waist = _hang(pelvis, 0.4 * trunk, lean) + _point(self.belly, 0, 0)
        parts = [
            (skull, skull + _point(0, 0.25 * self.head, 0), self.head * 0.9, self.head, "skin"),
            (chest, skull, 0.05, 0.05, "skin"),
            (pelvis, waist, 0.1 * girth + pad, 0.11 * girth + pad, top),
        ]
        for side in -1, 1:
            cycle = phase + (math.pi if side > 0 else 0)
            swing = self.hip_swing * math.sqrt(speed) * (1 + 0.02 * mood[1]) * cycle.sin() + 0.1
            # The knee folds while its leg swings forward.
            shin = swing - 0.12 - self.knee_bend * ((cycle + 0.5).cos() / 2 + 0.5) ** 3
            hip = pelvis + _point(0, 0, side * self.hips)
            knee = _hang(hip, 0.48 * leg, swing)
            ankle = _hang(knee, 0.47 * leg, shin)
            arm = -self.arm_swing * speed * (1 + 0.08 * mood[2]) * cycle.sin()
            shoulder = chest + _point(0, -0.06, side * self.shoulders)
            elbow = _hang(shoulder, 0.17 * self.height, arm) + _point(0, 0, side * 0.04)
            hand = _hang(elbow, 0.19 * self.height, arm + self.elbow_bend)
            rib = chest + _point(0, -0.11, side * self.shoulders * 0.45)
            parts += [
                (hip, rib, 0.095 * girth + pad, 0.105 * girth + pad, top),
                (hip, knee, 0.085 * girth, 0.058 * girth, "trousers"),
                (knee, ankle, 0.058 * girth, 0.04, "trousers"),
                (ankle, _hang(ankle, 0.16, 0.6 * shin + 1.45), 0.042, 0.028, "trousers"),
                (shoulder, elbow, 0.05 * girth + pad, 0.04 * girth + pad, top),
                (elbow, hand, 0.04 * girth + pad, 0.03, "skin"),
            ]
            if coat:
                hem = _hang(hip, 0.25 * leg, 0.4 * swing)
                parts.append((hip, hem, 0.1 * girth + pad, 0.11 * girth + pad, "coat"))
        if bag:
            strap = pelvis + _point(-0.12 + 0.03 * mood[0], 0.1, self.hips + 0.16)
            parts.append((strap, strap + _point(-0.04, -0.14, 0), 0.11, 0.12, "bag"))
        # Standing the lowest point on the ground makes the body bob as a walker's does.
        soles = [end[:, 1] - radius for _, end, _, radius, _ in parts]
        lift = -torch.stack(soles).amin(0)[:, None] * _point(0, 1, 0)
        return [(start + lift, end + lift, *rest) for start, end, *rest in parts]  # type: ignore[misc]


def scene(size: tuple[int, int]) -> Tensor:
    """The empty scene behind every grey walker, as uint8."""
    coarse = torch.rand(1, 1, 9, 12, generator=torch.Generator().manual_seed(0))
    return (85 + 30 * F.interpolate(coarse, size, mode="bicubic")[0, 0]).round().byte()


def _point(x: float, y: float, z: float) -> Tensor:
    return torch.tensor([x, y, z], dtype=torch.float32)


def _hang(joint: Tensor, length: float, angle: Tensor) -> Tensor:
    """The far end of a limb that hangs from ``joint``, swung forward by ``angle``."""
    return joint + length * torch.stack([angle.sin(), -angle.cos(), torch.zeros_like(angle)], 1)


def _draw(
    start: Tensor, end: Tensor, radii: Tensor, shades: Tensor | None, size: tuple[int, int]
) -> Tensor:
    """Paint capsules of shape (F, K, 3), nearest on top. The background is 0."""
    frames, count, _ = start.shape
    # Each capsule is drawn in a window of its own, which is a small part of the image.
    corner = (start.minimum(end)[..., :2] - radii.amax(1)[:, None]).floor()
    extent = (start.maximum(end)[..., :2] + radii.amax(1)[:, None] - corner).amax((0, 1))
    window_x, window_y = torch.arange(int(extent[0]) + 1), torch.arange(int(extent[1]) + 1)[:, None]
    canvas = torch.zeros(frames, size[0] + 2, size[1] + 2)  # The rim takes what falls outside.
    for tile in tiles(frames, 32 * count * len(window_x) * len(window_y), canvas.device):
        a, b, at = (points[tile, :, :, None, None] for points in (start, end, corner))
        columns, rows = at[:, :, 0] + window_x, at[:, :, 1] + window_y
        x, y = columns + 0.5 - a[:, :, 0], rows + 0.5 - a[:, :, 1]
        dx, dy, nearer = (b - a).unbind(2)
        length = dx**2 + dy**2 + 1e-6
        along = (x * (dx / length) + y * (dy / length)).clamp_(0, 1)
        radius = torch.addcmul(radii[:, :1, None], along, radii.diff()[..., None])
        off_x, off_y = x.addcmul(along, dx, value=-1), y.addcmul(along, dy, value=-1)
        paint = radius.square_().sub_(off_x.square_() + off_y.square_()).sign_().clamp_(min=0)
        if shades is not None:
            # Depth goes in the high digits, so that the nearest capsule has the largest value.
            depth = ((a[:, :, 2] + along * nearer - start[tile, :1, 2:, None]) * 200 + 400).floor()
            paint *= 256 * depth + shades[:, None, None] + 14 * (along * 19).sin()
        cell = (rows + 1).clamp(0, size[0] + 1).long() * (size[1] + 2)
        cell = cell + (columns + 1).clamp(0, size[1] + 1).long()
        canvas[tile].flatten(1).scatter_reduce_(1, cell.flatten(1), paint.flatten(1), "amax")
    return canvas[:, 1:-1, 1:-1] % 256
