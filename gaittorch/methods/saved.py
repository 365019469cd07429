"""Training a method, and keeping the result as one file."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gaittorch.data import Preparation, Skip, Walk
from gaittorch.data.names import subject_key
from gaittorch.data.records import counted, natural_key, spans_of, summarise_skips
from gaittorch.methods.catalogue import create
from gaittorch.methods.features import Features
from gaittorch.methods.settings import settings_of
from gaittorch.runtime.checksums import signed, verify
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.temporary import temporary_path

VERSIONS = {"model": 1, "gallery": 2}


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """Atomically write a safetensors file that says what it is, with ``facts`` as JSON."""
    version = str(VERSIONS[kind])
    header = {"format": f"gaittorch-{kind}", "version": version, "facts": json.dumps(facts)}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors writes through a private temporary file of its own. In a folder of ours, that
    # file is found after a kill.
    with replacing(path) as partial, temporary_path(path.parent) as folder:
        folder.mkdir()
        written = folder / "tensors"
        try:
            save_file(tensors, written, signed(header, tensors))
        except SafetensorError as error:
            raise DataError(f"cannot write {path}: {error}") from error
        with written.open("rb+") as stream:  # Unlike a cache, this cannot be made again.
            os.fsync(stream.fileno())
        partial.touch()
        shutil.copymode(partial, written)  # That of any new file, under the user's umask.
        written.replace(partial)


@contextmanager
def read_tensors(path: Path, kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """The tensors and facts of such a file. A fact that is missing or wrong counts as damage."""
    if not path.is_file():
        raise DataError(f"there is no {kind} at {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != f"gaittorch-{kind}":
                raise DataError(f"{path} is not a gaittorch {kind}.")
            if int(header["version"]) > VERSIONS[kind]:
                raise DataError(
                    f"{path} has format version {header['version']}. Upgrade gaittorch."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            verify(header, tensors)
            yield tensors, json.loads(header["facts"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged, or is not a gaittorch {kind} ({error}).") from error


def settings_in(facts: dict[str, Any]) -> dict[str, Any]:
    """A file's settings. One from before ``gei-nn`` had ``relative`` keeps the scores it gave."""
    earlier = {"relative": False} if facts["name"] == "gei-nn" else {}
    return earlier | facts["settings"]


def people_of(subjects: Iterable[str], device: torch.device) -> tuple[list[str], Tensor]:
    """The distinct names, sorted, and each subject's number among them."""
    names, codes = np.unique(np.array([*subjects], str), return_inverse=True)
    return names.tolist(), torch.from_numpy(codes).to(device)


@dataclass(frozen=True, repr=False)
class Model:
    """A fitted method, with how its frames are prepared and whom it was trained on.

    Attributes:
        trained_on: For each training subject, their conditions and the digests of their walks.
        skips: What training left out. It is not saved.
    """

    name: str
    settings: dict[str, Any]
    learned: dict[str, Tensor]
    preparation: Preparation
    trained_on: dict[str, dict[str, list[str]]]
    synthetic: bool
    skips: list[Skip] = field(default_factory=list)

    @staticmethod
    def of(name: str, method: Any, preparation: Preparation, features: Features) -> "Model":
        trained_on: dict[str, dict[str, list[str]]] = {}
        for walk in features.walks:
            facts = trained_on.setdefault(walk.subject, {"conditions": [], "digests": []})
            facts["conditions"] = sorted({*facts["conditions"], walk.condition})
            facts["digests"].append(walk.digest)
        return Model(
            name,
            settings_of(method),
            method.learned,
            preparation,
            trained_on,
            features.synthetic,
            features.skips,
        )

    @staticmethod
    def load(file: "PathLike | Model") -> "Model":
        if isinstance(file, Model):
            return file
        with read_tensors(Path(file), "model") as (learned, facts):
            facts["settings"] = settings_in(facts)
            create(facts["name"], facts["settings"])
            facts.update(learned=learned, preparation=Preparation(**facts["preparation"]))
            return Model(**facts)

    def save(self, file: PathLike) -> None:
        facts = {key: getattr(self, key) for key in ("name", "settings", "trained_on", "synthetic")}
        write_tensors(
            Path(file), "model", self.learned, facts | {"preparation": asdict(self.preparation)}
        )

    def method(self, device: torch.device) -> Any:
        """The fitted method, ready to enrol on ``device``."""
        method: Any = create(self.name, self.settings)
        method.learned = {name: tensor.to(device) for name, tensor in self.learned.items()}
        return method

    @cached_property
    def fingerprint(self) -> str:
        """The same for two models only if they embed alike."""
        header = {"name": self.name, "settings": json.dumps(self.settings, sort_keys=True)}
        return signed(header, {name: t.cpu() for name, t in self.learned.items()})["checksum"]

    @cached_property
    def digests(self) -> set[str]:
        return {digest for facts in self.trained_on.values() for digest in facts["digests"]}

    def knows(self, walks: Iterable[Walk], *, different_people: bool = False) -> list[str]:
        """The subjects among ``walks`` who took part in training, by their name or by a walk.

        Args:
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
        walks = sum(len(facts["digests"]) for facts in self.trained_on.values())
        title = (
            f"{self.name}, trained on {counted(walks, 'sequence')} of "
            f"{counted(len(self.trained_on), 'subject')} ({spans_of(self.trained_on)})"
        ) + " (SYNTHETIC data)" * self.synthetic
        return "\n".join([title, *summarise_skips(self.skips)])


def check_no_settings(method: object, settings: object) -> None:
    if method is not None or settings:
        raise InputError("a model already has its method and settings. Give only the model.")
