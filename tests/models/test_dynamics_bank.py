import itertools

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch.utils._python_dispatch import TorchDispatchMode

from gaittorch.models.dynamics.adaptation import AdaptiveLaw, RidgeFit
from gaittorch.models.dynamics.estimator_bank import EstimatorBank
from gaittorch.models.dynamics.rbf import cluster_centres, lattice
from gaittorch.runtime.errors import BudgetError, InputError
from gaittorch.runtime.memory import memory_budget

T, WIDTH = 0.04, 0.5
CENTRES = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=3)))


def S(x):
    return np.exp(-((x - CENTRES) ** 2).sum(1) / WIDTH**2)


def steps_of(x):
    return [k for k in range(len(x) - 1) if np.isfinite(x[k : k + 2]).all()]


def plain_weights(x, law):
    """The adaptive law as it is printed, on the whole lattice."""
    steps = steps_of(x)
    gamma = law.gain / T**2 / max(S(x[k]) @ S(x[k]) for k in steps)
    W = np.zeros((len(CENTRES), 3))
    for _ in range(law.replays):
        xhat, history = x.copy(), []
        for k in steps:
            history.append(W)
            xhat[k + 1] = x[k] + law.a * (xhat[k] - x[k]) + T * W.T @ S(x[k])
            W = W - T * (gamma * np.outer(S(x[k]), xhat[k + 1] - x[k + 1]) + law.sigma * W)
    return np.mean(history, 0).T


def plain_curve(x, W, b):
    r, curve = np.zeros_like(x), np.full(len(x) - 1, np.nan)
    for k in steps_of(x):
        r[k + 1] = b * r[k] + T * W @ S(x[k]) - (x[k + 1] - x[k])
        curve[k] = np.abs(r[k + 1]).sum()
    return curve


def orbits(count, seed=0):
    """Noisy loops of unequal length, with gaps, a lone sample and a late start."""
    random = np.random.default_rng(seed)
    rate, phase = random.uniform(3, 9, (count, 1, 1)), random.uniform(0, 6, (count, 1, 3))
    X = 0.8 * np.sin(rate * T * np.arange(30)[:, None] + phase)
    X += random.normal(0, 0.02, X.shape)
    X[0, 20:] = X[1, 8:11] = X[1, 12, 1] = X[2, :4] = np.nan
    return X


def new_bank(**settings):
    return EstimatorBank(lattice(5, 3), width=WIDTH, step_s=T, **settings)


@pytest.mark.parametrize(
    "law",
    [AdaptiveLaw(0.6, 0.5, 0.3, 7), AdaptiveLaw(0.9, -0.4, 0, 4), AdaptiveLaw(1.1, 0, 20, 1)],
    ids=str,
)
def test_batched_learning_equals_the_step_by_step_law(law, device):
    X = orbits(5)
    bank = new_bank(rule=law, device=device).fit(X, range(5))
    expected = [plain_weights(x, law) for x in X]
    np.testing.assert_allclose(bank.weights_.cpu(), expected, rtol=0, atol=1e-10)
    single = new_bank(rule=law, device=device).fit(X.astype(np.float32), range(5))
    np.testing.assert_allclose(single.weights_.cpu(), expected, rtol=0, atol=1e-3)


def test_centres_that_are_no_lattice_learn_the_same():
    X, order = orbits(4), torch.randperm(125)
    regular = new_bank(device="cpu").fit(X, range(4))
    shuffled = clone(regular).set_params(centres=regular.centres[order]).fit(X, range(4))
    sizes = [[len(part) for part in bank.network_.factors()] for bank in (regular, shuffled)]
    assert sizes == [[5, 25], [1, 125]]
    torch.testing.assert_close(shuffled.weights_, regular.weights_[..., order])


def test_the_closed_form_is_ridge_regression_on_the_lattice():
    X = orbits(4)
    bank = new_bank(rule=RidgeFit(0.2), device="cpu").fit(X, range(4))
    for x, weights in zip(X, bank.weights_, strict=True):
        A = np.array([S(x[k]) for k in steps_of(x)])
        penalty = 0.2 * (A**2).sum(1).max() * np.eye(len(CENTRES))
        expected = np.linalg.solve(A.T @ A + penalty, A.T @ np.diff(x, axis=0)[steps_of(x)] / T)
        np.testing.assert_allclose(weights.T, expected, atol=1e-10)


@pytest.mark.parametrize("b", [0.7, 0, -0.5])
def test_the_bank_equals_one_plain_estimator_for_each_pattern(b, device):
    bank, probes = new_bank(b=b, device=device).fit(orbits(5), list("babca")), orbits(4, seed=1)
    curves = np.array([[plain_curve(x, W, b) for W in bank.weights_.cpu().numpy()] for x in probes])
    errors = np.nanmean(curves, 2)
    np.testing.assert_allclose(bank.error_curves(probes), curves.transpose(0, 2, 1), atol=1e-12)
    np.testing.assert_allclose(bank.errors(probes), errors, atol=1e-12)
    best = [errors[:, columns].min(1) for columns in ([1, 4], [0, 2], [3])]
    np.testing.assert_allclose(bank.class_scores(probes), -np.transpose(best), atol=1e-12)
    assert bank.predict(probes).tolist() == ["babca"[m] for m in errors.argmin(1)]


def van_der_pol(x, mu):
    return np.stack([x[..., 1], mu * (1 - x[..., 0] ** 2) * x[..., 1] - x[..., 0]], -1)


def duffing(x, stiffness):
    return np.stack([x[..., 1], -x[..., 0] - stiffness * x[..., 0] ** 3], -1)


def simulated(system, parameters, skip, step=0.02, samples=400):
    """Runge-Kutta from (1.5, 0), less the first ``skip`` samples."""
    path = [np.tile([1.5, 0.0], (len(parameters), 1))]
    for _ in range(skip + samples):
        x = path[-1]
        k1 = system(x, parameters)
        k2 = system(x + step / 2 * k1, parameters)
        k3 = system(x + step / 2 * k2, parameters)
        path.append(x + step / 6 * (k1 + 2 * k2 + 2 * k3 + system(x + step * k3, parameters)))
    return np.stack(path[-samples:], 1)


@pytest.mark.parametrize("rule", [AdaptiveLaw(0.1, 0.2, 1e-4, 200), RidgeFit(1e-3)], ids=str)
@pytest.mark.parametrize("system", [van_der_pol, duffing])
def test_known_dynamics_are_learned_and_close_parameters_told_apart(system, rule):
    parameters = np.array([0.9, 0.95, 1.0, 1.05, 1.1])
    bank = EstimatorBank(3 * lattice(17, 2), width=0.5, step_s=0.02, rule=rule, device="cpu")
    bank.fit(simulated(system, parameters, skip=600), range(5))
    later = simulated(system, parameters, skip=1111)
    for m, (x, parameter) in enumerate(zip(later, parameters, strict=True)):
        true = system(x, parameter)
        learned = bank.network_(torch.from_numpy(x), bank.weights_[m]).numpy()
        assert np.linalg.norm(learned - true) < 0.05 * np.linalg.norm(true)
    # The knowledge is local: the orbit never comes near the corner.
    assert bank.network_(torch.tensor([[-3.0, 3.0]]).double(), bank.weights_).abs().max() < 1e-2
    assert bank.predict(later).tolist() == [0, 1, 2, 3, 4]
    assert bank.predict(simulated(system, parameters + 0.01, skip=900)).tolist() == [0, 1, 2, 3, 4]


def test_live_estimators_give_the_batch_result_at_every_sample(device):
    bank = new_bank(device=device).fit(orbits(5), list("babca"))
    probe, live, buffer = orbits(3, seed=1)[1], bank.watch(), np.empty(3)
    curves = bank.error_curves(probe[None])[0]
    assert np.isnan(live.update(probe[0])).all()
    with pytest.raises(InputError, match="no error yet"):
        live.errors()
    for k in range(1, len(probe)):
        buffer[:] = probe[k]  # A camera's loop may well reuse its array.
        np.testing.assert_allclose(live.update(buffer), curves[k - 1], atol=1e-12)
        np.testing.assert_allclose(live.errors(), bank.errors(probe[None, : k + 1])[0], atol=1e-12)
    np.testing.assert_allclose(live.class_scores(), bank.class_scores(probe[None])[0], atol=1e-12)
    assert live.predict() == bank.predict(probe[None])[0]
    with pytest.raises(InputError, match=r"shape \(3,\)"):
        live.update([0.0, 1.0])
    bank.partial_fit(probe[None], ["d"])
    with pytest.raises(InputError, match="watch"):
        live.update(probe[0])


def test_new_patterns_join_without_changing_the_old():
    X, y = orbits(6), list("dbdabe")
    bank = new_bank(device="cpu").fit(X[:3], y[:3])
    bank.weights_ *= 2  # Learning them again would undo this.
    old = bank.weights_.clone()
    bank.partial_fit(X[3:], y[3:])
    assert torch.equal(bank.weights_[:3], old)
    bank.weights_[:3] /= 2
    np.testing.assert_allclose(bank.class_scores(X), clone(bank).fit(X, y).class_scores(X))
    with pytest.raises(InputError, match="same kind"):
        bank.partial_fit(X[:1], [7])
    assert (len(bank.weights_), "".join(bank.classes_)) == (6, "abde")


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.nbytes)
        return result


def test_tiles_keep_to_the_budget_and_change_nothing():
    X = torch.from_numpy(orbits(150))
    with Largest() as free:
        expected = new_bank().fit(X, range(150)).errors(X)
    with memory_budget("1MB"), Largest() as bound:
        bank = new_bank().fit(X, range(150))
        torch.testing.assert_close(bank.errors(X), expected)
        torch.testing.assert_close(bank.error_curves(X[:10]).nanmean(1), expected[:10])
        with pytest.raises(BudgetError, match="error curves"):
            bank.error_curves(X)
        with pytest.raises(BudgetError, match="450 patterns"):
            bank.partial_fit(X.repeat(2, 1, 1), range(300))
    assert bound.size < 2**19 < 2**21 < free.size


@pytest.mark.parametrize("a", [-0.6, 0.0])
def test_the_limit_on_the_gain_is_where_learning_diverges(a):
    X = np.tile([[0.1], [0.1001]], (1, 150, 3))
    limit = 2 * (1 - abs(a))
    assert np.abs(plain_weights(X[0], AdaptiveLaw(1.15 * limit, a, 0, 1))).max() > 1e3
    assert new_bank(rule=AdaptiveLaw(0.95 * limit, a, 0, 1)).fit(X, [0]).weights_.abs().max() < 1
    with pytest.raises(InputError, match=f"above 0 and below {limit:g} "):
        new_bank(rule=AdaptiveLaw(limit, a, 0, 1)).fit(X, [0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": AdaptiveLaw(a=1)}, "a must be above -1 and below 1"),
        ({"rule": AdaptiveLaw(gain=float("nan"))}, "gain must be"),
        ({"rule": AdaptiveLaw(gain=1.9, a=0, sigma=10)}, "below 1.6 "),
        ({"rule": AdaptiveLaw(sigma=25)}, "below 25"),
        ({"rule": AdaptiveLaw(replays=0)}, "replays"),
        ({"rule": RidgeFit(0)}, "ridge"),
        ({"b": -1}, "b must be above -1 and below 1"),
    ],
)
def test_unstable_settings_are_refused_with_their_range(settings, message):
    with pytest.raises(InputError, match=message):
        new_bank(**settings).fit(orbits(3), range(3))


def test_unusable_input_is_refused():
    X = orbits(3)
    bank = new_bank().fit(X, range(3))
    X[2, ::2] = np.nan
    cases = {"sequence 2 ": X, "shape": X[0], "3 signals": X[..., :2], "padded": [X[0], X[1, :5]]}
    for message, bad in cases.items():
        with pytest.raises(InputError, match=message):
            bank.errors(bad)
    with pytest.raises(InputError, match="from the data"):
        lattice(9, 7)


def test_centres_settle_on_the_clusters():
    means = torch.tensor([[0.0, 0.0], [5.0, 0.0], [0.0, 5.0]])
    points = means[:, None] + torch.randn(3, 200, 2) / 2
    torch.testing.assert_close(cluster_centres(points.flatten(0, 1), 3), points.mean(1))
    assert cluster_centres(torch.ones(4, 2), 9).tolist() == [[1, 1]] * 4
