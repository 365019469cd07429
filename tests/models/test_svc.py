import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gaittorch import GaitError, memory_budget
from gaittorch.models import PCA, SVC

KERNELS = [
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "gamma": 0.2, "coef0": 1.0},
    {"kernel": "poly", "gamma": "auto"},
    {"kernel": "rbf"},
]


def blobs(sizes, features, seed=0, probes=60):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(len(sizes), features))
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    Z = centres[random.integers(len(sizes), size=probes)] + 1.5 * random.normal(
        size=(probes, features)
    )
    return centres[y] + random.normal(size=(len(y), features)), y, Z


def both(X, y, device=None, **options):
    options = {"tol": 1e-6, "decision_function_shape": "ovo", **options}
    return SVC(device=device, **options).fit(X, y), svm.SVC(**options).fit(X, y)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("C", [0.01, 1, 30])
@pytest.mark.parametrize(("sizes", "features"), [([4] * 9, 40), ([1, 2, 3, 9, 70, 5], 4)])
def test_decision_values_match_libsvm(kernel, C, sizes, features, device):
    X, y, Z = blobs(sizes, features)
    ours, theirs = both(X, y, device, C=C, **kernel)
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=2e-3)
    np.testing.assert_array_equal(ours.predict(Z), theirs.predict(Z))


@given(st.lists(st.integers(1, 12), min_size=2, max_size=7), st.integers(2, 30), st.integers(0, 99))
def test_any_class_sizes_match_libsvm(sizes, features, seed):
    X, y, Z = blobs(sizes, features, seed)
    ours, theirs = both(X, y, kernel="rbf", C=3)
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=1e-4)


def test_common_class_sizes_solved_apart_match_libsvm(device):
    X, y, Z = blobs([4] * 3 + [3] * 260 + [2] * 2 + [1], 12, probes=5)
    ours, theirs = both(X, y, device, kernel="rbf", C=3)
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=1e-4)


def test_float32_far_from_the_origin_matches_at_the_default_tolerance(device):
    X, y, Z = blobs([4] * 30, 2000, probes=400)
    X, Z = X + 100, Z + 100
    ours = SVC(kernel="linear", decision_function_shape="ovo", device=device).fit(np.float32(X), y)
    theirs = svm.SVC(kernel="linear", decision_function_shape="ovo").fit(X - 100, y)
    np.testing.assert_allclose(
        ours.decision_function(Z), theirs.decision_function(Z - 100), atol=3e-3
    )


@pytest.mark.parametrize(
    "options",
    [{"decision_function_shape": "ovr"}, {"class_weight": "balanced"}, {"class_weight": {1: 4}}],
)
def test_further_options_match_scikit_learn(options):
    X, y, Z = blobs([20, 6, 11], 3)
    ours, theirs = both(X, y, **options)
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=1e-4)
    assert sorted(ours.support_) == sorted(theirs.support_)


def test_a_precomputed_kernel_matches():
    X, y, Z = blobs([3, 8, 5, 2], 10)
    ours, theirs = both(X @ X.T, y, kernel="precomputed")
    kernel = Z @ X.T
    np.testing.assert_allclose(
        ours.decision_function(kernel), theirs.decision_function(kernel), atol=1e-4
    )


def test_the_vote_is_exact_when_no_class_is_unbeaten(device):
    X, y, _ = blobs([3] * 40, 6)
    Z = np.random.default_rng(1).normal(size=(400, 6))
    ours, theirs = both(X, y, device, kernel="linear")
    scores = ours.class_scores(Z)
    assert (scores.max(1) < 0).sum() > 40
    np.testing.assert_array_equal(ours.predict(Z), theirs.predict(Z))
    np.testing.assert_array_equal(ours.rank(Z, 3)[:, 0], theirs.predict(Z))


def test_identical_samples_in_two_classes_tie_as_in_libsvm():
    X, y = np.array([[0.0], [0.0], [0.0], [4.0]]), [0, 1, 2, 3]
    ours, theirs = both(X, y, kernel="linear")
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_scores_are_the_smallest_pairwise_margins():
    X, y, Z = blobs([4] * 5, 30)
    ours, theirs = both(X, y, kernel="linear")
    pairs = np.full((len(Z), 5, 5), np.inf)
    first, second = np.triu_indices(5, 1)
    pairs[:, first, second] = theirs.decision_function(Z)
    pairs[:, second, first] = -theirs.decision_function(Z)
    unbeaten = pairs.min(2).max(1) > 0
    np.testing.assert_allclose(ours.class_scores(Z)[unbeaten], pairs.min(2)[unbeaten], atol=1e-4)


def test_it_answers_in_kind_and_survives_pickling(device):
    X, y, Z = blobs([4] * 3, 10)
    model = SVC().fit(torch.tensor(X, device=device), torch.tensor(y * 10))
    assert model.predict(torch.tensor(Z, device=device)).device == device
    named = pickle.loads(pickle.dumps(SVC().fit(X.tolist(), np.array(list("abc"))[y])))
    assert named.predict(Z).tolist() == ["abc"[label // 10] for label in model.predict(Z)]


def test_it_works_in_a_pipeline_and_a_grid_search():
    X, y, _ = blobs([12] * 4, 8)
    grid = {"svc__C": [0.01, 1], "svc__kernel": ["linear", "rbf"]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), PCA(5), model), grid, cv=3).fit(X, y)
        for model in (SVC(), svm.SVC())
    )
    np.testing.assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in (ours, theirs))
    )


def overlapping(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=120)
    return random.normal(size=(120, 2)) + 0.4 * y[:, None], y


def duality_gap(model, X, y):
    """How far a linear model of two classes can be from the optimum, as a share of its cost."""
    origin = model.decision_function(np.zeros_like(X[:1]))
    weights = model.decision_function(np.eye(X.shape[1])) - origin
    signs = 2 * y - 1
    losses = np.maximum(0, 1 - signs * (X @ weights + origin))
    cost = weights @ weights / 2 + model.C * losses.sum()
    alpha = model._vote.alpha.sum(0).cpu().numpy()
    order = np.argsort(y, kind="stable")
    beta = alpha * signs[order]
    assert abs(beta.sum()) < 1e-9 * model.C
    assert alpha.max() <= model.C
    return 1 - (alpha.sum() - np.square(beta @ X[order]).sum() / 2) / cost


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("data", "C"),
    [(datasets.load_breast_cancer(return_X_y=True), 1), (overlapping(2), 1e4)],
    ids=["unscaled", "overlapping"],
)
def test_badly_conditioned_problems_reach_the_optimum(data, C, device):
    assert abs(duality_gap(SVC(kernel="linear", C=C, device=device).fit(*data), *data)) < 1e-5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kernel", "C"), [("linear", 300), ("poly", 30), ("rbf", 1000)])
def test_slow_pairs_of_unequal_classes_match_libsvm(kernel, C, device):
    X, y = overlapping(3)
    ours, theirs = both(X, y, device, C=C, class_weight={1: 2}, tol=1e-4, kernel=kernel, coef0=1)
    assert theirs.n_iter_.max() > 20_000
    np.testing.assert_allclose(
        ours.decision_function(X), theirs.decision_function(X), atol=0.05, rtol=0.01
    )


@pytest.mark.filterwarnings("error")
def test_a_kernel_that_rounding_made_indefinite_matches_libsvm():
    X, y = datasets.load_wine(return_X_y=True)
    kernel = np.float64(np.float32(X @ X.T))
    ours, theirs = both(kernel, y, kernel="precomputed", tol=1e-3)
    np.testing.assert_allclose(*(m.decision_function(kernel) for m in (ours, theirs)), atol=0.02)


@pytest.mark.filterwarnings("error")
def test_unscaled_float32_gives_the_answer_of_float64(device):
    X, y = datasets.load_wine(return_X_y=True)
    single, double = (
        SVC(kernel="linear", device=device).fit(X.astype(dtype), y).class_scores(X)
        for dtype in (np.float32, np.float64)
    )
    np.testing.assert_allclose(single, double, atol=1e-2)


def test_max_iter_stops_a_slow_problem_with_a_warning():
    X, y, _ = blobs([40, 40], 2)
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        model = SVC(kernel="linear", C=1e6, max_iter=200).fit(X * 1e4, np.roll(y, 1))
    assert model.n_iter_ == 200


def test_a_small_budget_gives_the_same_result_or_a_refusal():
    X, y, Z = blobs([3] * 60, 20)
    with memory_budget("1MB"):
        small = SVC(tol=1e-9).fit(X, y).class_scores(Z)
        with pytest.raises(GaitError, match="memory budget"):
            SVC().fit(*blobs([300, 300], 2)[:2])
    np.testing.assert_allclose(small, SVC(tol=1e-9).fit(X, y).class_scores(Z), atol=1e-7)


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"kernel": "rfb"}, [[0], [1]], [0, 1], "Did you mean rbf"),
        ({"C": 0}, [[0], [1]], [0, 1], "C must be"),
        ({}, [[0], [np.nan]], [0, 1], "NaN"),
        ({}, [[0], [1]], [1, 1], "two classes"),
        ({}, [[0], [1]], [0, 1, 1], "y has 3"),
        ({"kernel": "precomputed"}, [[0], [1]], [0, 1], "square"),
        ({"kernel": "poly", "degree": 99, "gamma": 9}, [[1e9], [1]], [0, 1], "overflows"),
    ],
)
def test_bad_input_names_the_cause(options, X, y, message):
    with pytest.raises(ValueError, match=message):
        SVC(**options).fit(X, y)
