"""The walks of a store as a PyTorch ``Dataset``, for training loops of one's own."""

from typing import Any, Unpack

import torch
from torch.utils.data import Dataset

from gaittorch.data.names import natural_key
from gaittorch.data.store.loading import Data, load
from gaittorch.runtime.options import DataOptions, with_options


class WalkDataset(Dataset[dict[str, Any]]):
    """Each usable walk, as a dictionary. Walks differ in length, so batches need a ``collate_fn``.

    ``frames`` is uint8 of shape (T, H, W) with the walker at 255, and has soft edges if the store
    does. ``times`` is in seconds, shape (T,). ``person`` indexes ``people``. The others are text:
    ``subject``, ``condition``, ``take``, ``view`` and ``id``.

    Attributes:
        store: The usable walks, in the order of the items.
        people: The subjects, in natural order.

    Example:
        >>> import gaittorch
        >>> from gaittorch.data import WalkDataset
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> walk = WalkDataset(data, subjects="001-002")[0]
        >>> walk["frames"].shape, walk["subject"]
        (torch.Size([40, 64, 44]), '001')
    """

    @with_options
    def __init__(self, data: Data, **options: Unpack[DataOptions]) -> None:
        """Open the data.

        Args:
            data: A store, or raw data, which is packed first.
        """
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
