"""The four steps that every method has, and what a method can declare beyond them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from gaittorch.data import Batch
from gaittorch.models import NearestNeighbour


@runtime_checkable
class Method(Protocol):
    """Any object with these steps can go wherever a method's name does.

    ``people`` is always an int64 vector that numbers the people from 0, with none left out.

    Example:
        >>> import torch, gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> class NearestMean:
        ...     def extract(self, batch):
        ...         return gaittorch.ops.energy_image(batch.masks, batch.lengths).flatten(1)
        ...
        ...     def fit(self, features, people):
        ...         pass
        ...
        ...     def enroll(self, features, people):
        ...         means = [features[people == person].mean(0) for person in people.unique()]
        ...         self.means = torch.stack(means)
        ...
        ...     def score(self, features):
        ...         return -torch.cdist(features, self.means)
        >>> gaittorch.evaluate(data, NearestMean()).method
        'NearestMean'
    """

    def extract(self, batch: Batch) -> Tensor:
        """Features of shape (N, ...), with a row of NaN for a walk that cannot be used.

        It must keep no state, and a row must not depend on the rest of its batch.
        """

    def fit(self, features: Tensor, people: Tensor) -> None:
        """Learn what holds for any people, such as a scale or a projection."""

    def enroll(self, features: Tensor, people: Tensor) -> None:
        """Learn these people, in place of any enrolled before."""

    def score(self, features: Tensor) -> Tensor:
        """Scores of shape (probes, enrolled people): continuous, and higher for more alike."""


class Traits(NamedTuple):
    """What a method may declare, each as a class attribute of the same name.

    A subclass inherits them, but loses ``version`` if it replaces ``extract``, ``embeds`` if it
    replaces ``enroll`` or ``score``, and ``fit_parts`` if it replaces ``fit`` or ``learn``.

    Attributes:
        frame_bytes: The memory that ``extract`` holds for each frame. It sets the size of batches.
        needs_frames: It cannot work on data that has only energy images.
        version: Any value that you change whenever ``extract`` does, or anything that it reads.
            Features from your own code are cached only if it has one.
        thread_safe: Its steps change nothing but its own attributes, and draw no random numbers
            from PyTorch's shared generator, so that copies of it may run side by side.
        embeds: It has ``embed(features)``, and ``matcher()``, a method that enrols and scores such
            embeddings. Each walk is then embedded once, and galleries keep only the embeddings.
        fit_parts: ``fit`` is this many independent calls of ``learn_part(part, table, people)``,
            which read only what they need of a ``FeatureTable`` and return their share of
            ``learned``. Training can then outgrow memory, and be shared among processes.

    Example:
        >>> from gaittorch import methods
        >>> methods.traits_of(methods.create("gei-nn")).needs_frames
        False
    """

    frame_bytes: int = 4096
    needs_frames: bool = False
    version: object = None
    thread_safe: bool = False
    embeds: bool = False
    fit_parts: int = 0


# The steps that each trait speaks for. Inherited, it would pass over a subclass's own.
_STEPS_OF = {"version": {"extract"}, "embeds": {"enroll", "score"}, "fit_parts": {"fit", "learn"}}
# What the built-in methods' ``extract`` never reads.
_BESIDE_EXTRACT = {
    "fit",
    "learn",
    "learn_part",
    "embed",
    "classifier",
    "matcher",
    "enroll",
    "score",
}


def traits_of(method: object) -> Traits:
    """What a method declares.

    Args:
        method: An object with the four steps.

    Returns:
        Its traits, with the defaults for those that it leaves out.

    Example:
        >>> from gaittorch import methods
        >>> methods.traits_of(methods.create("fused")).embeds
        True
    """
    declared = {name: getattr(method, name) for name in Traits._fields if hasattr(method, name)}
    for trait, steps in _STEPS_OF.items():
        for owner in method, *type(method).__mro__:
            if trait in (names := getattr(owner, "__dict__", ())):
                break
            if not steps.isdisjoint(names):
                declared.pop(trait, None)
    return Traits(**declared)


def outside_classes(method: object) -> list[type]:
    """The method's class and bases, but for those that gaittorch's own version covers."""
    covered = "builtins", "gaittorch"
    return [base for base in type(method).__mro__ if base.__module__.split(".")[0] not in covered]


def has_built_in_features(method: object) -> bool:
    """Whether its features come from gaittorch's code alone, and from its settings."""
    outside = outside_classes(method)
    built_in = {name for base in type(method).__mro__ if base not in outside for name in vars(base)}
    own = {name for owner in (method, *outside) for name in getattr(owner, "__dict__", ())}
    settings = {field.name for field in fields(method)} if is_dataclass(method) else set()
    replaced = (own & built_in) - settings - _BESIDE_EXTRACT - set(Traits._fields)
    is_inherited = "extract" in built_in and "extract" not in own
    return is_inherited and all(name.startswith("__") for name in replaced)


@dataclass
class ClassifierMethod:
    """A base for methods that embed their features and hand them to a classifier.

    A subclass gives ``extract``, and may replace ``learn``, ``embed`` and ``classifier``. Its
    dataclass fields are its settings.

    Attributes:
        learned: All that ``fit`` found, by the names under which a model's file keeps it.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> class RowWidths(gaittorch.methods.ClassifierMethod):
        ...     def extract(self, batch):
        ...         return gaittorch.ops.energy_image(batch.masks, batch.lengths).sum(2)
        >>> gaittorch.evaluate(data, RowWidths()).method
        'RowWidths'
    """

    embeds: ClassVar[bool] = True
    fit_parts: ClassVar[int] = 0

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        """Return the tensors that ``embed`` needs, from the training walks. By default, none."""
        return {}

    def embed(self, features: Tensor) -> Tensor:
        """Return what the classifier takes, a row for each walk. By default, the flat features."""
        return features.flatten(1)

    def classifier(self) -> Any:
        """Return a new model with ``fit`` and ``class_scores``. By default, the nearest walk."""
        return NearestNeighbour()

    def matcher(self) -> Method:
        """Return a method that enrols and scores what ``embed`` gives."""
        return _Matcher(self.classifier)

    def fit(self, features: Tensor, people: Tensor) -> None:
        """Keep what ``learn`` returns."""
        self.learned = self.learn(features, people)

    def enroll(self, features: Tensor, people: Tensor) -> None:
        """Fit a new classifier to the embeddings of these walks."""
        self._classifier = self.classifier().fit(self.embed(features), people)

    def score(self, features: Tensor) -> Tensor:
        """Return the classifier's scores, shape (probes, enrolled people)."""
        return self._classifier.class_scores(self.embed(features))


class _Matcher(ClassifierMethod):
    def __init__(self, classifier: Callable[[], Any]) -> None:
        self._new_classifier = classifier

    def extract(self, batch: Batch) -> Tensor:
        raise TypeError("a matcher takes embeddings, and makes no features.")

    def embed(self, features: Tensor) -> Tensor:
        return features

    def classifier(self) -> Any:
        return self._new_classifier()


class FeatureFunction(ClassifierMethod):
    """A user's function from a batch to features, matched by the nearest neighbour."""

    def __init__(self, function: Callable[[Batch], Tensor]) -> None:
        self.extract = function
