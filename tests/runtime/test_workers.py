import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.runtime import workers
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.workers import parallel_map
from tests.processes import ended, start
from tests.trees import write_lab


@pytest.fixture
def pool_sizes(monkeypatch):
    sizes, executor = [], workers.ProcessPoolExecutor
    monkeypatch.setattr(
        workers, "ProcessPoolExecutor", lambda size, *a: sizes.append(size) or executor(size, *a)
    )
    return sizes


def test_a_run_starts_one_pool_and_a_finished_one_starts_none(tmp_path, pool_sizes):
    lab = write_lab(tmp_path / "lab")
    first = gaittorch.load(lab, workers=8)
    assert pool_sizes == [2]
    assert gaittorch.load(lab, workers=8).walks == first.walks
    assert pool_sizes == [2]


def test_maps_in_one_block_share_their_processes(pool_sizes):
    with workers.shared_workers():
        assert sorted(parallel_map(abs, [-1, -2, 3], 2)) == [1, 2, 3]
        assert sorted(parallel_map(abs, [-4, 5], 2)) == [4, 5]
    assert pool_sizes == [2]


LOADED = []


def loaded(task):
    return LOADED


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")
def test_workers_share_what_is_preloaded_even_if_some_were_running():
    LOADED.clear()
    with workers.shared_workers():
        assert list(parallel_map(loaded, [1, 2], 2)) == [[], []]
        preload = partial(LOADED.append, "kernels")
        assert list(parallel_map(loaded, [1, 2], 2, preload=preload)) == [["kernels"]] * 2


def test_the_default_stays_within_a_cpu_quota(pool_sizes, monkeypatch):
    monkeypatch.setattr(workers.torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 3)
    list(parallel_map(abs, range(9)))
    assert pool_sizes == [3]


def fail_or_sleep(seconds):
    if not seconds:
        raise DataError("a bad file")
    time.sleep(seconds)


def test_an_error_keeps_its_message_and_does_not_wait_for_other_tasks():
    with pytest.raises(DataError, match=r"^a bad file$"):
        list(parallel_map(fail_or_sleep, [9999, 0, 9999], 2))


def test_a_dead_worker_is_an_error_that_says_what_to_do():
    with pytest.raises(GaitError, match="lower --workers"):
        list(parallel_map(os._exit, [1, 1], 2))


def sleep_in_workers():
    list(parallel_map(time.sleep, [9999] * 3, 3))


def test_workers_end_when_their_parent_is_killed():
    parent = start(sleep_in_workers)
    while len(children := psutil.Process(parent.pid).children()) < 3:
        time.sleep(0.01)
    os.kill(parent.pid, signal.SIGKILL)
    ended(parent)
    _, alive = psutil.wait_procs(children, 0.1)
    for _ in range(600):
        alive = [p for p in alive if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        if not alive:
            return
        time.sleep(0.05)
    pytest.fail("the workers outlived their parent")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(("method", "said"), [("fork", "[1, 2]"), ("spawn", "if __name__ ==")])
@pytest.mark.slow
def test_a_script_with_no_guard_works_or_is_told_what_to_add(method, said, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from gaittorch.runtime import workers\n"
        f"workers._START_METHOD = {method!r}\n"
        "print(sorted(workers.parallel_map(abs, [-1, -2], 2)))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert said in (run.stdout or run.stderr).splitlines()[-1]
