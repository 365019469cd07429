import os
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings

import gaittorch
from gaittorch.data import write_synthetic

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        if os.environ.get("GAITTORCH_REQUIRE_CUDA") == "1":
            pytest.fail("GAITTORCH_REQUIRE_CUDA=1, but PyTorch sees no GPU")
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("GAITTORCH_CACHE", str(folder))
    torch.manual_seed(0)
    return folder


@pytest.fixture(autouse=True)
def isolation(request, monkeypatch):
    """A docstring's example runs in an empty folder, and no test leaves a method registered."""
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    with patch.dict(gaittorch.methods.METHODS):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param, 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(scope="session")
def walkers(tmp_path_factory):
    """Eight synthetic people from two views, as an OpenGait tree."""
    return write_synthetic(tmp_path_factory.mktemp("walkers"), people=8, views=(72, 90), frames=32)


@pytest.fixture(scope="session")
def store(walkers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    gaittorch.pack(walkers, folder)
    return folder


@pytest.fixture
def matmul():
    """The matrix-product settings, with TF32 switched on as a user's program may have it."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield matmul
    matmul.fp32_precision = before
