import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from gaittorch.runtime import tensor_files
from gaittorch.runtime.files import Scratch, write_json

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals and the umask")

WRITER = """
import sys, pathlib
from gaittorch.runtime.files import Scratch, replacing
scratch = Scratch()
(scratch.path / "frames").write_text("silhouettes")
with replacing(pathlib.Path(sys.argv[1], "model")) as partial:
    partial.write_text("half")
    print(flush=True)
    input()
"""


def test_the_next_run_removes_a_killed_runs_files_but_not_a_live_ones(tmp_path, monkeypatch):
    folder = tmp_path / "shared"
    (folder / "gaittorch-notes").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def after_another_run():
        Scratch()
        write_json(folder / "other.json", {})
        return {path.name for path in folder.rglob("*")} - {"other.json", "gaittorch-notes"}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, folder], **pipes) as writer:
        writer.stdout.readline()
        while_alive = after_another_run()
        writer.send_signal(signal.SIGKILL)
    assert "frames" in while_alive
    assert any(name.endswith(".partial") for name in while_alive)
    assert after_another_run() == set()
    assert (folder / "gaittorch-notes").is_dir()


def test_a_run_keeps_its_own_scratch_folders_private_and_alive():
    first, second = Scratch(), Scratch()
    assert [stat.S_IMODE(it.path.stat().st_mode) for it in (first, second)] == [0o700, 0o700]


def test_what_safetensors_leaves_when_killed_is_removed_too(tmp_path, monkeypatch):
    def interrupted(tensors, file, header):
        Path(file).with_name(".tmpAbCdEf").write_text("half a model")
        raise KeyboardInterrupt

    monkeypatch.setattr(tensor_files, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tensor_files.write_tensors(tmp_path / "model", "model", {"mean": torch.ones(2)}, {})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_a_saved_model_follows_the_umask(umask, mode, tmp_path):
    before = os.umask(umask)
    try:
        tensor_files.write_tensors(tmp_path / "model", "model", {"mean": torch.ones(2)}, {})
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == mode
