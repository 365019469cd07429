"""Each stage as a job on some walks, with the least traffic and arithmetic that it needs.

The traffic is the input read once and the output written once. The arithmetic is that of the
stage's formula, without what an implementation adds: a multiplication and an addition are two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch, Store
from gaittorch.data.synthetic.walkers import scene
from gaittorch.methods import Dynamics
from gaittorch.models import MLP, PCA, SVC
from gaittorch.models.kernel_metric import learn_metric
from gaittorch.ops.frames import levels
from gaittorch.runtime.memory import tiles
from gaittorch.runtime.meter import Job

_WALKS_EACH = 4


class Work(NamedTuple):
    """A job to time, with the bytes that it must move and the operations that it must do."""

    job: Job
    bytes: float
    operations: float


@dataclass
class Sample:
    """Walks on a device, in the forms that the stages take."""

    store: Store
    device: torch.device

    @cached_property
    def batch(self) -> Batch:
        return self.store.batch(self.device)

    @cached_property
    def masks(self) -> Tensor:
        return self.batch.masks.unpack().contiguous()

    @cached_property
    def grey(self) -> Tensor:
        """The masks with soft edges, as uint8."""
        parts = tiles(len(self.masks), 12 * self.masks[0].numel(), self.device)
        return torch.cat([ops.smooth(levels(self.masks[part])).byte() for part in parts])

    @cached_property
    def energy(self) -> Tensor:
        return ops.energy_image(self.batch.masks, self.batch.lengths)

    @cached_property
    def people(self) -> Tensor:
        """Four walks are taken for one person. Two people are the fewest that can be learned."""
        count = max(len(self.store), 2 * _WALKS_EACH)
        return torch.arange(count, device=self.device) // _WALKS_EACH

    @cached_property
    def rows(self) -> Tensor:
        """An energy image for each of ``people``, of about unit length, and no two alike."""
        rows = self.energy.flatten(1)[torch.arange(len(self.people)) % len(self.store)]
        noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
        rows = rows + 8 * noise.to(rows)
        return F.normalize(rows - rows.mean(0))

    @cached_property
    def dynamics(self) -> tuple[Dynamics, Tensor, int]:
        """The fitted ``dynamics`` method, the walks' states, and how many samples those hold."""
        method = Dynamics()
        features = method.extract(self.batch)
        features = features[features.isfinite().flatten(1).any(1)]
        method.fit(features, self.people[: len(features)])
        return method, method.embed(features), int(features[..., 0].isfinite().sum())


def read(sample: Sample) -> Work:
    def job() -> None:
        for _ in sample.store.batches(sample.device):
            pass

    return Work(job, 2 * sample.batch.masks.bits.nbytes, 0)


def background(sample: Sample) -> Work:
    wall = scene((sample.masks.shape[1], sample.masks.shape[2])).to(sample.device)
    video = wall.maximum(sample.grey)
    return Work(lambda: ops.subtract_background(video, wall), 2 * video.numel(), 80 * video.numel())


def align(sample: Sample) -> Work:
    """From frames twice as tall and four times as wide."""
    _, height, width = sample.masks.shape
    frames = F.pad(sample.masks, (width, 2 * width, height // 2, height // 2))
    traffic = frames.numel() + sample.masks.numel()
    return Work(lambda: ops.align(frames, size=(height, width)), traffic, 2 * frames.numel())


def period(sample: Sample) -> Work:
    """Six rows of each frame, pooled into 66 cells and taken at 61 frequencies."""
    batch = sample.batch
    frames, _, width = batch.masks.shape
    traffic, operations = frames * (6 * width / 8 + 4), frames * (6 * width + 4 * 66 * 61)
    job = partial(ops.gait_period, batch.masks, batch.lengths, batch.times)
    return Work(job, traffic, operations)


def energy_image(sample: Sample) -> Work:
    batch = sample.batch
    traffic = batch.masks.bits.nbytes + sample.energy.nbytes
    return Work(lambda: ops.energy_image(batch.masks, batch.lengths), traffic, sample.masks.numel())


def _patterns(function: Callable[..., Tensor], operations: int, sample: Sample) -> Work:
    images = sample.energy
    traffic = images.nbytes + len(images) * 10 * 256 * 4
    return Work(lambda: function(images, regions=10), traffic, operations * images.numel())


def motion(sample: Sample) -> Work:
    """49 moves of three operations, and the Taylor step's five sums of products."""
    images = sample.grey
    pixels = images[1:].numel()
    return Work(lambda: ops.subpixel_motion(images[:-1], images[1:]), pixels, 160 * pixels)


def hog(sample: Sample) -> Work:
    images = sample.grey
    traffic = images.numel() + len(images) * ops.hog(images[:1]).nbytes
    return Work(lambda: ops.hog(images), traffic, 30 * images.numel())


def spectrum(sample: Sample) -> Work:
    """Welch's, in segments of 32 frames, of the width of each row along each walk."""
    widths = sample.masks.sum(2, dtype=torch.float32)
    frames = len(widths) // len(sample.store)
    signals = widths[: frames * len(sample.store)].view(-1, frames, widths.shape[1]).mT.contiguous()
    return Work(lambda: ops.welch(signals, nperseg=32), signals.nbytes, 35 * signals.numel())


def pca(sample: Sample) -> Work:
    rows = sample.rows
    side, other = sorted(rows.shape)
    return Work(lambda: PCA(0.95).fit(rows), 2 * rows.nbytes, side**2 * (other + 4 * side))


def svm(sample: Sample) -> Work:
    """Fit, and predict as many. The count is of the two kernel matrices alone."""
    rows, people = sample.rows, sample.people
    model, operations = SVC(kernel="linear", C=100), 3 * len(rows) * rows.numel()
    return Work(lambda: model.fit(rows, people).predict(rows), 2 * rows.nbytes, operations)


def mlp(sample: Sample) -> Work:
    rows, people = sample.rows, sample.people
    model = MLP(activation="tanh", alpha=0.1, random_state=0)
    products = 4 * rows.numel() + 6 * len(rows) * len(rows) / _WALKS_EACH
    steps = model.fit(rows, people).n_iter_
    return Work(lambda: model.fit(rows, people), rows.nbytes, steps * 10 * products)


def metric(sample: Sample) -> Work:
    """The regression in one of the parts of ``fused``: a kernel matrix and its factor."""
    rows, people = torch.nn.functional.normalize(sample.rows[:, :512]), sample.people
    count, size = rows.shape
    job = partial(learn_metric, rows, people, size=51, gamma=1.2, ridge=0.15, landmarks=count)
    return Work(job, 2 * rows.nbytes, count**2 * size + count**3 / 3)


def bank_learning(sample: Sample) -> Work:
    """The count is of the adaptive law on each walk's Gram matrix, by repeated squaring."""
    method, states, samples = sample.dynamics
    bank, labels, steps = method.classifier(), torch.arange(len(states)), samples / len(states)
    weights = bank.fit(states, labels).weights_
    step = 4 * weights[0].numel() + steps * (weights.shape[2] + 14 * steps)
    return Work(lambda: bank.fit(states, labels), weights.nbytes, samples * step)


def bank_scoring(sample: Sample) -> Work:
    """Every walk against every walk's pattern."""
    method, states, samples = sample.dynamics
    bank = method.classifier().fit(states, torch.arange(len(states)))
    weights = bank.weights_
    return Work(lambda: bank.errors(states), weights.nbytes, 2 * samples * weights.numel())


STAGES: dict[str, Callable[[Sample], Work]] = {
    "read": read,
    "background": background,
    "align": align,
    "period": period,
    "energy-image": energy_image,
    "lbp": partial(_patterns, ops.lbp, 17),
    "fuzzy-lbp": partial(_patterns, ops.fuzzy_lbp, 600),
    "motion": motion,
    "hog": hog,
    "spectrum": spectrum,
    "pca": pca,
    "svm": svm,
    "mlp": mlp,
    "metric": metric,
    "bank-learning": bank_learning,
    "bank-scoring": bank_scoring,
}
