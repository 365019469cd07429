"""Behaviour on the real data sets in the folder that GAITTORCH_DATA names."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import svm

import gaittorch
from gaittorch import ops
from gaittorch.models import SVC

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def data():
    return Path(os.environ["GAITTORCH_DATA"])


@pytest.fixture(scope="module")
def casia_b(data):
    return gaittorch.load(data / "casia-b", cache=False)


@pytest.fixture(scope="module")
def casia_c(data):
    return gaittorch.load(data / "GaitDatasetC-silh", cache=False)


def rank1(store, method, protocol="casia-b-same-view", **options):
    return np.array(
        [*gaittorch.evaluate(store, method, protocol, cache=False, **options).rank1.values()]
    )


def test_the_svm_matches_libsvm_on_real_features(casia_b):
    features = gaittorch.extract(casia_b, "flbp-svm", views="090", device="cpu", cache=False)
    X, y = features.values.flatten(1).numpy(), np.array([walk.subject for walk in features.walks])
    gallery = np.array([walk.walk <= "nm-04" and walk.condition == "nm" for walk in features.walks])
    ours, theirs = (
        model(kernel="linear", C=100, decision_function_shape="ovo").fit(X[gallery], y[gallery])
        for model in (SVC, svm.SVC)
    )
    probes = X[~gallery]
    np.testing.assert_allclose(
        ours.decision_function(probes), theirs.decision_function(probes), atol=5e-3
    )
    assert np.mean(ours.predict(probes) == theirs.predict(probes)) > 0.99


def test_simultaneous_cameras_agree_on_the_period(casia_b):
    store = casia_b.select("075-124").usable()
    periods = torch.cat([ops.gait_period(b.masks, b.lengths, b.times) for b in store.batches()])
    walks = defaultdict(dict)
    for walk, period in zip(store.walks, periods.tolist(), strict=True):
        walks[walk.subject, walk.walk][walk.view] = period
    for view in "000", "036", "180":
        ratios = np.array([w[view] / w["090"] for w in walks.values() if {view, "090"} <= set(w)])
        assert np.mean(abs(ratios - 1) < 0.08) > 0.85


def stride_by_repetition(store):
    """When one walk's silhouette repeats best, among lags that hold two steps and never three."""
    masks = store.batch().masks.unpack()
    return min(range(20, 31), key=lambda lag: (masks[lag:] ^ masks[:-lag]).float().mean()) / 25


def test_the_period_follows_a_stretched_clock(data):
    views = "018,036,054,090,144"
    store = gaittorch.load(data / "casia-b", subjects="075-124", views=views, cache=False)
    store = store.take(i for i, w in enumerate(store.walks) if w.walk == "nm-01" and w.frames > 48)
    # The cameras ran together, so the side view gives the stride of the others.
    strides = {
        walk.subject: stride_by_repetition(store.take([row]))
        for row, walk in enumerate(store.walks)
        if walk.view == "090"
    }
    store = store.take(row for row, walk in enumerate(store.walks) if walk.subject in strides)
    batch, true = store.batch(), torch.tensor([strides[walk.subject] for walk in store.walks])
    for stride in 0.65, 1.0, 1.67, 2.3:
        times = batch.times * (stride / true).repeat_interleave(batch.lengths)
        period = ops.gait_period(batch.masks, batch.lengths, times)
        assert ((period / stride - 1).abs() < 0.1).float().mean() >= 0.95


def test_people_with_one_enrolled_walk_are_not_outvoted(casia_b):
    store = casia_b.select(views="090")
    extra = "nm-02", "nm-03", "nm-04"
    store = store.take(
        i for i, w in enumerate(store.walks) if int(w.subject) % 2 or w.walk not in extra
    )
    coats = gaittorch.evaluate(store, "flbp-svm", "casia-b-same-view", cache=False).sets["cl"]
    few = coats.subject.astype(int) % 2 == 0
    assert coats[few].rank_k() > coats[~few].rank_k() - 15


def test_casia_c_is_read_with_its_flaws(casia_c):
    assert "005/fb00 = 005/fb01" in casia_c.describe()


def test_casia_a_is_recognised_whichever_way_people_walk(data):
    store = gaittorch.load(data / "GaitDatasetA-silh", views="000", cache=False)
    assert sum(walk.mirrored for walk in store.walks) == 12
    assert rank1(store, "flbp-svm", "leave-one-out") > 90
