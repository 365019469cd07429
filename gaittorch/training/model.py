"""A fitted method, and its file."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gaittorch.data import Preparation, Skip, Walk
from gaittorch.data.names import natural_key, subject_key
from gaittorch.data.outputs import output_path
from gaittorch.data.wording import format_count, format_ranges, mark_synthetic, summarise_skips
from gaittorch.methods import Method
from gaittorch.methods.registry import create_saved, name_for_file
from gaittorch.runtime.checksums import signed
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.tensor_files import read_tensors, write_tensors
from gaittorch.training.behaviour import Behaviour, behaviour_of, check_behaviour
from gaittorch.training.state import restore


def settings_in(metadata: dict[str, Any]) -> dict[str, Any]:
    """A file's settings. One from before ``gei-nn`` had ``relative`` keeps the scores it gave."""
    earlier = {"relative": False} if metadata["name"] == "gei-nn" else {}
    return earlier | metadata["settings"]


def training_record(walks: Iterable[Walk]) -> dict[str, dict[str, list[str]]]:
    """See :attr:`Model.trained_on`."""
    record: dict[str, dict[str, list[str]]] = {}
    for walk in walks:
        own = record.setdefault(walk.subject, {"conditions": [], "digests": []})
        own["conditions"] = sorted({*own["conditions"], walk.condition})
        own["digests"].append(walk.digest)
    return record


@dataclass(frozen=True, repr=False)
class Model:
    """A fitted method, with how its frames are prepared and whom it was trained on.

    Attributes:
        name, settings: Of the method.
        learned: What its ``fit`` found.
        preparation: The size and kind of frames that it takes.
        synthetic: Whether it was trained on walkers that gaittorch drew.
        unfitted: The method as it was before ``fit``.
        trained_on: For each training subject, their conditions and the digests of their walks.
        skips: What training left out. It is not saved.
        behaviour: For a method of your own, what it made of one drawn walk. It is refused if that
            changes.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.train(data, "gei-lda", subjects="001-002").save("model.safetensors")
        >>> model = gaittorch.Model.load("model.safetensors")
        >>> gaittorch.evaluate(data, model=model, subjects="003-004").method
        'gei-lda'
    """

    name: str
    settings: dict[str, Any]
    learned: dict[str, Tensor]
    preparation: Preparation
    trained_on: dict[str, dict[str, list[str]]]
    synthetic: bool
    unfitted: Method
    skips: list[Skip] = field(default_factory=list)
    behaviour: Behaviour = None

    @staticmethod
    def load(file: "PathLike | Model") -> "Model":
        """Return the model that ``save`` wrote to ``file``. No code in it is run."""
        if isinstance(file, Model):
            return file
        with read_tensors(Path(file).expanduser(), "model") as (learned, metadata):
            metadata["settings"] = settings_in(metadata)
            metadata["preparation"] = Preparation(**metadata["preparation"])
            unfitted = create_saved(metadata["name"], metadata["settings"])
            return Model(**metadata, learned=learned, unfitted=unfitted)

    def save(self, file: PathLike) -> None:
        """Write the model to ``file``, as safetensors. Its method must be registered."""
        self.write(output_path(file, "model"))

    def write(self, path: Path) -> None:
        """Write the model to ``path``, whatever is there."""
        names = "settings", "trained_on", "synthetic"
        metadata = {name: getattr(self, name) for name in names}
        metadata["name"] = name_for_file(self.unfitted, self.name)
        metadata["preparation"] = asdict(self.preparation)
        if self.behaviour:
            metadata["behaviour"] = self.behaviour
        write_tensors(path, "model", self.learned, metadata)

    def method(self, device: torch.device) -> Any:
        """Return the fitted method, ready to enrol on ``device``."""
        method = deepcopy(self.unfitted)
        restore(method, {name: tensor.to(device) for name, tensor in self.learned.items()})
        now = behaviour_of(method, self.preparation, device, fitted=True)
        check_behaviour(self.name, self.behaviour, now)
        return method

    @cached_property
    def fingerprint(self) -> str:
        """The same for two models only if they embed alike."""
        header = {"name": self.name, "settings": json.dumps(self.settings, sort_keys=True)}
        return signed(header, {name: t.cpu() for name, t in self.learned.items()})["checksum"]

    @cached_property
    def digests(self) -> set[str]:
        """Of every walk that it was trained on."""
        return {digest for own in self.trained_on.values() for digest in own["digests"]}

    def knows(self, walks: Iterable[Walk], *, different_people: bool = False) -> list[str]:
        """Return the subjects of ``walks`` who took part in training, by name or by a walk.

        Args:
            walks: Of the data that the model is to be used on.
            different_people: Shared names are a coincidence, as when two data sets both number
                their people from 1. A walk that the model was trained on still counts.
        """
        names = set() if different_people else {subject_key(name) for name in self.trained_on}
        known = {
            walk.subject
            for walk in walks
            if walk.digest in self.digests or subject_key(walk.subject) in names
        }
        return sorted(known, key=natural_key)

    def __repr__(self) -> str:
        walks = sum(len(own["digests"]) for own in self.trained_on.values())
        title = (
            f"{self.name}, trained on {format_count(walks, 'sequence')} of "
            f"{format_count(len(self.trained_on), 'subject')} ({format_ranges(self.trained_on)})"
        )
        return "\n".join([mark_synthetic(title, self.synthetic), *summarise_skips(self.skips)])


def check_no_settings(method: object, settings: object) -> None:
    if method is not None or settings:
        raise InputError("a model already has its method and settings. Give only the model.")
