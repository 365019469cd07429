import numpy as np
import pytest
import torch
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from sklearn import datasets, decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from gaittorch.models import LDA, MLP, PCA, SVC, NearestNeighbour
from tests.models.test_svc import blobs


@parametrize_with_checks([SVC(), MLP(random_state=0), PCA(), LDA(), NearestNeighbour()])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize("features", [6, 200])
@pytest.mark.parametrize("options", [{"n_components": 5}, {"n_components": 0.8, "whiten": True}])
def test_pca_matches_scikit_learn(features, options, device):
    X, _, Z = blobs([10] * 4, features)
    ours = PCA(device=device, **options).fit(X)
    theirs = decomposition.PCA(svd_solver="full", **options).fit(X)
    np.testing.assert_allclose(ours.transform(Z), theirs.transform(Z), atol=1e-8)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-8)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


def test_pca_does_not_whiten_rounding_noise_into_a_feature():
    X, _, Z = blobs([2] * 3, 50)
    reduced = PCA(whiten=True).fit(np.float32(X)).transform(Z)
    assert np.abs(reduced[:, :5]).max() < 10
    assert not reduced[:, 5].any()


@pytest.mark.parametrize("shrinkage", [0.0, 0.4])
def test_lda_matches_scikit_learn(shrinkage, device):
    X, y, Z = blobs([9, 14, 20, 11], 7)
    ours = LDA(shrinkage=shrinkage, device=device).fit(X, y).transform(Z)
    theirs = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage).fit(X, y)
    if shrinkage:  # It shrinks the total scatter as well, so only its covariance compares.
        centre = X.mean(0)
        between = np.cov(theirs.means_[y].T, bias=True)
        values, vectors = eigh(between, theirs.covariance_)
        expected = (Z - centre) @ vectors[:, np.argsort(-values)[:3]]
    else:
        expected = theirs.transform(Z - X.mean(0))
    np.testing.assert_allclose(np.abs(ours), np.abs(expected), atol=1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_neighbour_scores_each_class_by_its_nearest_sample(metric, device):
    X, y, Z = blobs([1, 5, 3], 9)
    distances = cdist(Z, X, metric)
    expected = (metric == "cosine") - np.stack([distances[:, y == c].min(1) for c in range(3)], 1)
    scores = NearestNeighbour(metric=metric, device=device).fit(X, y).class_scores(Z)
    np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_features_on_very_different_scales_survive_float32():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    ours, theirs = PCA(20).fit(np.float32(X)), decomposition.PCA(20, svd_solver="full").fit(X)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-3)
    ours, theirs = (
        LDA().fit_transform(np.float32(X), y),
        LinearDiscriminantAnalysis().fit_transform(X, y),
    )
    assert abs(np.corrcoef(ours[:, 0], theirs[:, 0])[0, 1]) > 0.9999


def test_pca_keeps_a_share_of_the_components():
    X, _, _ = blobs([10] * 4, 200)
    assert PCA(0.75, share_of="components").fit(X).components_.shape == (30, 200)


@pytest.mark.parametrize("activation", ["identity", "tanh"])
def test_the_mlp_reaches_scikit_learns_minimum(activation, device):
    X, y, Z = blobs([20] * 3, 4)
    options = {"activation": activation, "alpha": 3.0, "max_iter": 500, "random_state": 0}
    ours = MLP((6,), device=device, **options).fit(X, y)
    theirs = MLPClassifier((6,), solver="lbfgs", tol=1e-8, **options).fit(X, y)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.01)
    assert np.abs(ours.predict_proba(Z) - theirs.predict_proba(Z)).mean() < 0.02


@pytest.mark.parametrize("model", [SVC(), MLP(random_state=0), NearestNeighbour()], ids=str)
def test_the_callers_autocast_and_no_grad_change_nothing(model):
    X, y, Z = (torch.tensor(part) for part in blobs([5] * 3, 9))
    expected = model.fit(X.float(), y).class_scores(Z)
    with torch.autocast("cpu"), torch.no_grad():
        torch.testing.assert_close(model.fit(X.float(), y).class_scores(Z), expected)
