"""Child processes that start in milliseconds, from a server that has gaittorch loaded."""

import multiprocessing
import os
import socket

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["gaittorch.evaluation", "pytest"])


def start(function, *arguments, **environment):
    environment["GAITTORCH_CACHE"] = environment.get("cache") or os.environ["GAITTORCH_CACHE"]
    process = _CONTEXT.Process(target=_run, args=(function, arguments, environment))
    process.start()
    return process


def _run(function, arguments, environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    function(*arguments)


def ended(*processes):
    """The exit codes. A process that hangs is killed, and fails the test."""
    for process in processes:
        process.join(120)
    hung = [process for process in processes if process.is_alive()]
    for process in hung:
        process.kill()
    assert not hung
    return [process.exitcode for process in processes]


def on_ranks(count, function, *arguments):
    """Run as ``torchrun`` would, but with no agent to stop the others when one fails."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    group = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return ended(
        *(
            start(function, *arguments, RANK=str(rank), LOCAL_RANK=str(rank), **group)
            for rank in range(count)
        )
    )
