"""The four steps that every method has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

import torch
from torch import Tensor

from gaittorch.data import Batch
from gaittorch.data.tables import Table
from gaittorch.models import NearestNeighbour


@runtime_checkable
class Method(Protocol):
    """Any object with these steps can go wherever a method's name does.

    ``people`` is always an int64 vector that numbers the people from 0, with none left out.
    """

    def extract(self, batch: Batch) -> Tensor:
        """Features with a row for each sequence; a row of NaN for one that cannot be used.

        It must keep no state, and a row must not depend on the rest of its batch.
        """

    def fit(self, features: Tensor, people: Tensor) -> None:
        """Learn what holds for any people, such as a scale or a projection."""

    def enroll(self, features: Tensor, people: Tensor) -> None:
        """Learn these people, in place of any enrolled before."""

    def score(self, features: Tensor) -> Tensor:
        """A continuous score for each probe and enrolled person, higher for more alike."""


def learning[Value](default: Value) -> Value:
    """Declare a setting that ``extract`` does not read, so that changing it reuses features."""
    return field(default=default, metadata={"learning": True})


@dataclass
class ClassifierMethod:
    """The steps of a method that embeds its features and hands them to a classifier.

    Attributes:
        learned: All that ``fit`` found, by the names under which a model's file keeps it.
        streams: Whether ``learn`` also takes a :class:`Table`, and reads it a piece at a time.
    """

    streams: ClassVar[bool] = False

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        return {}

    def embed(self, features: Tensor) -> Tensor:
        return features.flatten(1)

    def classifier(self) -> Any:
        """A new model with ``fit`` and ``class_scores``."""
        return NearestNeighbour()

    def fit(self, features: Tensor, people: Tensor) -> None:
        self.learned = self.learn(features, people)

    def enroll(self, features: Tensor, people: Tensor) -> None:
        self._classifier = self.classifier().fit(self.embed(features), people)

    def score(self, features: Tensor) -> Tensor:
        return self._classifier.class_scores(self.embed(features))


def fit_on(method: Method, table: Table, people: Tensor, device: torch.device) -> None:
    # A subclass may have a fit of its own, which expects a tensor.
    features: Any = table if vars(type(method)).get("streams") else table.read(device)
    method.fit(features, people)


class Embedded(ClassifierMethod):
    """A fitted method's classifier, for features that the method has already embedded."""

    def __init__(self, method: ClassifierMethod) -> None:
        self._method = method

    def embed(self, features: Tensor) -> Tensor:
        return features

    def classifier(self) -> Any:
        return self._method.classifier()


class FeatureFunction(ClassifierMethod):
    """A user's function from a batch to features, matched by the nearest neighbour."""

    def __init__(self, function: Callable[[Batch], Tensor]) -> None:
        self.extract = function
