"""The walks of a store as a PyTorch ``Dataset``, for training loops of one's own."""

from typing import Any

import torch
from torch.utils.data import Dataset

from gaittorch.data.loading import Data, load
from gaittorch.data.records import natural_key


class WalkDataset(Dataset[dict[str, Any]]):
    """Each usable walk, as a dictionary. Walks differ in length, so batches need a ``collate_fn``.

    ``frames`` is uint8 of shape (T, H, W) with the walker at 255, and has soft edges if the store
    does. ``times`` is in seconds, shape (T,). ``person`` indexes ``people``. The others are text:
    ``subject``, ``condition``, ``take``, ``view`` and ``id``.

    Args:
        data: A store, or raw data, which is packed first.
        options: Those of ``gaittorch.load``, such as ``subjects``.
    """

    def __init__(self, data: Data, **options: Any) -> None:
        self.store = load(data, **options).usable()
        self.people = sorted({walk.subject for walk in self.store.walks}, key=natural_key)
        self._person = {subject: person for person, subject in enumerate(self.people)}

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> dict[str, Any]:
        walk = self.store.walks[index]
        batch = self.store.take([index]).batch()
        frames = batch.masks.unpack().to(torch.uint8) * 255 if batch.soft is None else batch.soft
        labels = ("subject", "condition", "take", "view", "id")
        return {
            "frames": frames,
            "times": batch.times,
            "person": self._person[walk.subject],
            **{label: getattr(walk, label) for label in labels},
        }
