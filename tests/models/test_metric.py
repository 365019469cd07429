"""The whitening and the kernel metric of ``fused``, against NumPy and scikit-learn."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

from gaittorch.methods import Fused
from gaittorch.models.kernel_metric import apply_metric, learn_metric
from gaittorch.models.whitening import cholesky, learn_whitening


def crowd(people, each, size, decay=0.0):
    """Centred samples, sorted by person, whose spread falls as a power of the axis's number."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(people), each)
    X = rng.normal(size=(people, size))[y] + rng.normal(size=(len(y), size))
    X = (X / np.arange(1, size + 1) ** decay) @ np.linalg.qr(rng.normal(size=(size, size))).Q
    return X - X.mean(0), y


def metric(X, y, device="cpu", **options):
    inputs = torch.tensor(normalize(X), device=device), torch.tensor(y, device=device)
    return learn_metric(
        *inputs, **{"size": 64, "gamma": 1.5, "ridge": 0.5, "landmarks": 999} | options
    )


def test_whitening_weighs_each_direction_by_its_variance_within_people(device):
    X, y = crowd(6, 9, 12, decay=1)
    matrix = learn_whitening(*(torch.tensor(a, device=device) for a in (X, y)), axes=12).cpu()
    variances, axes = np.linalg.eigh(sum(np.cov(X[y == person].T) for person in range(6)))
    weights = 1 / (variances / variances.mean() + 0.3) + 0.2
    np.testing.assert_allclose(matrix.T @ matrix, axes * weights @ axes.T, atol=1e-9)


def test_few_axes_keep_nearly_what_the_principal_ones_do(device):
    X, y = crowd(20, 20, 200, decay=0.7)
    inputs = torch.tensor(X, device=device).float(), torch.tensor(y, device=device)
    matrix = learn_whitening(*inputs, axes=40).cpu().numpy()
    kept = np.square(X @ np.linalg.qr(matrix.T).Q).sum()
    assert matrix.shape == (40, 200)
    assert kept > 0.97 * np.square(np.linalg.svdvals(X)[:40]).sum()


@pytest.mark.parametrize("each", [1, 3])
def test_directions_that_no_sample_shows_are_left_out(each):
    X, y = crowd(5, 1, 50)
    X, y = X.repeat(each, 0), y.repeat(each)  # Nobody varies.
    matrix = learn_whitening(torch.tensor(X).float(), torch.tensor(y), axes=512).numpy()
    unseen = np.linalg.svd(X).Vh[4:]
    assert np.abs(matrix @ unseen.T).max() < 0.02 * np.abs(matrix).max()


def test_a_factor_is_found_where_rounding_outweighs_the_jitter():
    matrix = torch.ones(3, 3) - 1e-4 * torch.eye(3)
    factor = cholesky(matrix.clone(), 1e-6)
    torch.testing.assert_close(factor @ factor.T, matrix, atol=2e-3, rtol=0)


def test_the_metric_spans_kernel_ridge_regressions_predictions(device):
    X, y = crowd(6, 9, 12)
    Z = normalize(np.random.default_rng(1).normal(size=(60, 12)))
    anchors, weights = (tensor.cpu().numpy() for tensor in metric(X, y, device))
    regression = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.75)
    theirs = regression.fit(normalize(X), np.eye(6)[y] - 1 / 6).predict(Z)
    ours = np.exp(1.5 * (Z @ anchors.T - 1)) @ weights
    assert ours.shape == (60, 5)
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_landmarks_approximate_the_whole_kernel(dtype, device):
    X, y = crowd(10, 30, 6)
    X = X.astype(dtype)
    Z = F.normalize(torch.tensor(X, device=device) + 0.3)
    whole, *fewer = (
        apply_metric(Z, *metric(X, y, device, landmarks=count), gamma=1.5)
        for count in (300, 290, 60, 20)
    )
    errors = [float((whole @ whole.T - part @ part.T).abs().mean()) for part in fewer]
    assert 0 < errors[0] < 0.01
    assert errors == sorted(errors)


def test_the_embedding_stays_small_however_many_people_train_it():
    assert metric(*crowd(700, 2, 80), landmarks=200)[1].shape == (200, 64)


def test_a_model_of_version_1_embeds_by_its_own_formula():
    rng, learned = np.random.default_rng(0), {}
    features = rng.random((5, 16, 1284))

    def draw(name, *shape):
        learned[name] = rng.normal(size=shape).astype(np.float32)
        return learned[name]

    def part(name, values):
        size = values.shape[1]
        whitened = normalize(values @ draw(f"{name}.whitening", size, size).T)
        kernel = np.exp(0.1 * (whitened @ draw(f"{name}.anchors", 7, size).T - 1))
        return normalize(kernel @ draw(f"{name}.weights", 7, 3))

    parts, projections = [], []
    for number in range(16):
        name, band = f"band{number}", features[:, number, -116:]
        band = normalize((band - draw(f"{name}.mean", 116)) * draw(f"{name}.scale", 116))
        parts.append(part(name, band))
        projections.append(band @ draw(f"{name}.axes", 9, 116).T)
        if number % 4 == 3:
            parts.append(part(f"group{number // 4}", np.hstack(projections[-4:])))
    method = Fused(descriptors="texture", gamma=0.1, torso=1)
    method.learned = {name: torch.from_numpy(values) for name, values in learned.items()}
    embedded = method.embed(torch.tensor(features).float())
    np.testing.assert_allclose(embedded, normalize(np.hstack(parts)), atol=1e-5)
