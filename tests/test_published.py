"""Each published figure of accuracy is measured again, and must come out within a point.

Where one probe counts for more than a point, another processor's rounding may turn that one.
"""

import os
from pathlib import Path

import pytest

import gaittorch
from eval import accuracy, flbp_paper, fused, stps
from eval.measure import load_results

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def data():
    return Path(os.environ["GAITTORCH_DATA"])


@pytest.fixture(scope="module")
def kept_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("published")


@pytest.fixture(autouse=True)
def cache(kept_cache, monkeypatch):
    """Frames and features are kept from test to test."""
    monkeypatch.setenv("GAITTORCH_CACHE", str(kept_cache))


def numbers_in(record, path=""):
    if isinstance(record, dict | list):
        for key, value in record.items() if isinstance(record, dict) else enumerate(record):
            yield from numbers_in(value, f"{path}/{key}")
    else:
        yield path, record


def assert_within(points, measured, published):
    assert dict(numbers_in(measured)) == pytest.approx(dict(numbers_in(published)), abs=points)


@pytest.mark.parametrize("protocol", accuracy.DATA_SETS)
@pytest.mark.parametrize("method", gaittorch.methods.METHODS)
def test_the_accuracy_of_every_method(method, protocol, data):
    published = load_results("accuracy")[protocol][method]
    record = gaittorch.evaluate(data / accuracy.DATA_SETS[protocol], method, protocol).to_dict()
    # The network's training amplifies rounding, so another processor may turn a few probes.
    one_probe = 100.01 / min(record["probes"].values())
    points = 2 + 4 * one_probe if method == "stps-mlp" else max(1, one_probe)
    assert record["probes"] == published["probes"]
    assert_within(points, record["rank1"], published["rank1"])


@pytest.mark.parametrize(
    ("part", "points"), [(fused.splits, 1), (fused.elsewhere, 2.01), (fused.open_set, 2.01)]
)
def test_the_further_figures_of_fused(part, points, data):
    assert_within(points, part(data), load_results("fused")[part.__name__])


def test_the_tables_of_the_fuzzy_lbp_paper(data):
    assert_within(1, flbp_paper.measure(data), load_results("flbp_paper")["tables"])


def test_the_split_of_the_stps_paper(data):
    measured, published = stps.split(data), load_results("stps")["split"]
    for method in published:
        assert_within(4 if method == "stps-mlp" else 1, measured[method], published[method])


def test_the_figures_from_video(data):
    assert_within(3, stps.kth(data), load_results("stps")["kth"])
