"""``CentredSVC`` against LIBSVM, fitted to one pair of classes at a time."""

from itertools import combinations

import numpy as np
import pytest
import torch
from sklearn import svm

from gaittorch.models.svm.classifier import SVC, CentredSVC

KERNELS = [
    {"kernel": "linear"},
    {"kernel": "rbf", "gamma": 0.5},
    {"kernel": "poly", "gamma": 1.0, "degree": 2, "coef0": 1.0},
]


def people(sizes, dimensions=20):
    """Shuffled samples at unit distance from a mean that is not 0, and 30 probes of each class."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(sizes), dimensions))
    labels = rng.permutation(np.repeat(range(len(sizes)), sizes))
    truth = np.repeat(range(len(sizes)), 30)
    points = centres[np.r_[labels, truth]]
    points += 2 * rng.normal(size=points.shape)
    points -= points[: len(labels)].mean(0)
    points = points / np.linalg.norm(points, axis=1, keepdims=True) + 0.2
    return points[: len(labels)], labels, points[len(labels) :], truth


def pair_decisions(samples, labels, probes, settings):
    """For each pair of classes, a value for every probe that is above 0 if the first wins."""
    decisions = {}
    for pair in combinations(np.unique(labels), 2):
        rows = np.isin(labels, pair)
        model = svm.SVC(tol=1e-8, **settings).fit(samples[rows], labels[rows])
        values = model.decision_function(probes)
        if (labels == pair[0]).sum() != (labels == pair[1]).sum():
            if settings["kernel"] == "linear":
                values -= model.decision_function(samples.mean(0, keepdims=True))
            else:
                values -= model.intercept_  # In the kernel's own space, through the origin.
        decisions[pair] = -values
    return decisions


@pytest.mark.parametrize("settings", KERNELS, ids=lambda settings: settings["kernel"])
@pytest.mark.parametrize("sizes", [(4, 4, 4), (1, 7, 3, 3, 7)], ids=str)
def test_only_the_boundaries_between_unequal_classes_move(sizes, settings, device):
    samples, labels, probes, _ = people(sizes)
    expected = pair_decisions(samples, labels, probes, settings)
    model = CentredSVC(tol=1e-8, decision_function_shape="ovo", device=device, **settings)
    model.fit(samples, labels)
    np.testing.assert_allclose(model.decision_function(probes).T, [*expected.values()], atol=1e-4)

    votes, margins = np.zeros((len(probes), len(sizes))), np.full((len(sizes), len(probes)), np.inf)
    for (first, second), values in expected.items():
        votes[range(len(probes)), np.where(values > 0, first, second)] += 1
        margins[[first, second]] = np.minimum(margins[[first, second]], [values, -values])
    np.testing.assert_array_equal(model.predict(probes), votes.argmax(1))
    has_winner = margins.max(0) > 0
    assert has_winner.mean() > 0.8
    scores = model.class_scores(probes)
    np.testing.assert_allclose(scores[has_winner], margins.T[has_winner], atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_two_classes_of_strided_tensors_are_answered_in_kind(dtype, device):
    samples, labels, probes, _ = people((2, 9))
    expected = -pair_decisions(samples, labels, probes, KERNELS[0])[0, 1]
    samples, probes = (torch.tensor(x.T.copy()).to(device, dtype).T for x in (samples, probes))
    values = CentredSVC(kernel="linear", tol=1e-5).fit(samples, labels).decision_function(probes)
    assert (values.dtype, values.device) == (dtype, device)
    np.testing.assert_allclose(values.cpu(), expected, atol=1e-3)


def test_a_class_with_few_samples_keeps_the_probes_that_libsvm_gives_away():
    samples, labels, probes, truth = people((2, 10, 10, 10, 10), dimensions=300)
    plain, centred = (
        np.mean(model(kernel="linear").fit(samples, labels).predict(probes[truth == 0]) == 0)
        for model in (SVC, CentredSVC)
    )
    assert plain < 0.5
    assert centred > 0.9
