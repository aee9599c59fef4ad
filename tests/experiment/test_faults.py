"""Each fault ends in one message or in recovery, and the run can go on to the same weights."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import COMMAND, command, same_weights

import semifed
from semifed import SemifedError
from semifed.runs.folder import RunFolder

SETTINGS = {
    "data": "digits",
    "model": "compact",
    "width": 8,
    "method": "moon+scaffold",
    "clients": 4,
    "rounds": 20,
    "local_steps": 2,
    "threads": 1,
    "device": "cpu",
    "checkpoint_seconds": 0,
    "report": False,
}
RUN = ["run", "--quiet", *(f"--set={key}={str(v).lower()}" for key, v in SETTINGS.items())]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return semifed.run(**SETTINGS, workers=1, out=tmp_path_factory.mktemp("run"), quiet=True)


def under_way(folder):
    words = [*COMMAND, *RUN[:1], *RUN[2:], "--workers", "2", "--out", folder.path]
    # A child would inherit the ignoring of Ctrl-C from a suite that runs in the background.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = psutil.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGINT, before)
    while not folder.metrics.exists() or folder.metrics.read_bytes().count(b"\n") < 3:
        assert process.poll() is None
        time.sleep(0.005)
    return process


def assert_goes_on(folder, unbroken):
    resumed = semifed.resume(folder, workers=1, quiet=True)
    assert same_weights(resumed, unbroken)
    assert [line["round"] for line in resumed.history] == list(range(1, SETTINGS["rounds"] + 1))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("fault", ["Ctrl-C", "a worker killed"])
def test_a_signal_leaves_no_process_behind(tmp_path, unbroken, fault):
    process = under_way(RunFolder(tmp_path))
    workers = process.children(recursive=True)
    if fault == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    else:
        workers[0].kill()
    said = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert ("semifed resume" if fault == "Ctrl-C" else "A worker died") in said
    assert "Traceback" not in said
    assert len(workers) == 2
    assert not psutil.wait_procs(workers, timeout=10)[1]
    assert_goes_on(tmp_path, unbroken)


def with_own_mounts(script, folder):
    """Runs `script` with `semifed` as a command, and a container's 64 MB of shared memory."""
    probe = "unshare --mount --map-root-user mount -t tmpfs none /dev/shm"
    if subprocess.run(probe, shell=True, capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace")
    script = f"""semifed() {{ {shlex.join(COMMAND)} "$@"; }}
        mkdir disk; mount -t tmpfs -o size=64m none /dev/shm\n{script}"""
    words = ["unshare", "--mount", "--map-root-user", "sh", "-c", script]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def test_a_full_disk_and_a_read_only_one(tmp_path, unbroken):
    done = with_own_mounts(
        f"""mount -t tmpfs -o size=4m,ro none disk
        semifed {shlex.join(RUN)} --out disk/run
        mount -o remount,rw disk
        semifed {shlex.join(RUN)} --workers 2 --out disk/run &
        until [ -e disk/run/snapshots ]; do sleep 0.01; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>disk/filler 2>/dev/null; sleep 0.02; done
        cp -r disk/run . && ls -A /dev/shm""",
        tmp_path,
    )
    read_only, full = done.stderr.splitlines()
    assert read_only.startswith("Error: Read-only file system")
    assert full.startswith("Error: No space left on device")
    assert done.stdout == ""
    assert_goes_on(tmp_path / "run", unbroken)


@pytest.mark.parametrize(
    "pattern",
    ["checkpoint/server.*", "checkpoint/clients/*/*", "metrics.jsonl", "run.json"],
)
def test_a_truncated_file_is_named(tmp_path, unbroken, monkeypatch, pattern):
    def stop(journal, line):
        if line["round"] == 4:
            raise KeyboardInterrupt
        record(journal, line)

    record = semifed.runs.checkpoint.Journal.record
    with monkeypatch.context() as patch:
        patch.setattr("semifed.runs.checkpoint.Journal.record", stop)
        with pytest.raises(KeyboardInterrupt):
            semifed.run(**SETTINGS, workers=1, out=tmp_path, quiet=True)
    whole = {path: path.read_bytes() for path in tmp_path.glob(pattern)}
    for path, contents in whole.items():
        path.write_bytes(contents[: len(contents) // 2])
    with pytest.raises(SemifedError, match=r"damaged|lost lines") as refusal:
        semifed.resume(tmp_path, quiet=True)
    assert any(str(path) in str(refusal.value) for path in whole)
    for path, contents in whole.items():
        path.write_bytes(contents)
    assert_goes_on(tmp_path, unbroken)


def test_two_runs_share_one_cache_and_a_truncated_one_is_made_again(
    tmp_path, unbroken, monkeypatch
):
    monkeypatch.setenv("SEMIFED_CACHE", str(tmp_path / "cache"))
    with ThreadPoolExecutor() as threads:
        runs = threads.map(lambda n: command(*RUN, "--workers=1", "--out", tmp_path / n), "ab")
        assert [done.stderr for done in runs] == ["", ""]
    (entry,) = (tmp_path / "cache").rglob("*.npy")
    os.truncate(entry, entry.stat().st_size // 2)
    semifed.run(**SETTINGS, workers=1, out=tmp_path / "c", quiet=True)
    assert all(same_weights(tmp_path / name, unbroken) for name in "abc")


def test_a_script_needs_no_guard_and_keeps_its_state(tmp_path):
    """Read from stdin, it has no file, and so stands in for a notebook too."""
    script = f"""
import logging, os, random, warnings, numpy, torch, semifed

def state():
    root = logging.getLogger()
    rng = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()
    return rng, torch.get_num_threads(), root.level, list(root.handlers), torch.is_grad_enabled()

class Mine(semifed.Part):
    def loss(self, turn, step):
        return step.outputs["labelled"].logits.mean()

print("once")
torch.set_num_threads(2)
before = state()
settings = {SETTINGS | {"rounds": 2, "report": True}}
result = semifed.run(**settings, parts=[Mine()], workers=2, quiet=True)
result.predict(numpy.zeros((3, 8, 8), numpy.uint8))
assert "loss_mine" in result.history[0] and state() == before
"""
    options = {"capture_output": True, "text": True, "check": False}
    done = subprocess.run([sys.executable], input=script, cwd=tmp_path, **options)
    assert (done.stdout, done.stderr) == ("once\n", "")
