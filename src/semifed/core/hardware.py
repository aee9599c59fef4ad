"""Choosing devices, precision and threads."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count

from semifed.core.errors import SemifedError, unknown

LARGEST_THREAD_COUNT = 16
# For the server's step, which stays on the CPU.
THREADS_BESIDE_GPU = 4
_GLIBC_TRIM_THRESHOLD = -1
_GLIBC_MMAP_THRESHOLD = -3


def cores() -> int:
    """The cores that this process may use, a container's quota included."""
    return int(cpu_count())


def threads_for(device: torch.device, at_once: int) -> int:
    """For each of this many clients that train on one machine at the same time."""
    if device.type != "cpu":
        return min(THREADS_BESIDE_GPU, cores())
    return min(LARGEST_THREAD_COUNT, max(1, cores() // at_once))


def find_devices(wanted: str) -> list[torch.device]:
    """The devices that `--device` means: `auto` and `cuda` take every GPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = {"cuda": gpus, "mps": ["mps"] * torch.backends.mps.is_available(), "cpu": ["cpu"]}
    present["auto"] = next(names for names in present.values() if names)
    present |= {gpu: [gpu] for gpu in gpus}
    if wanted not in present and not wanted.startswith("cuda:"):
        raise unknown("device", wanted, present)
    if not present.get(wanted):
        raise SemifedError(f"This machine has no device '{wanted}'. Use --device auto.")
    return [torch.device(name) for name in present[wanted]]


def native_precision(device: torch.device) -> str:
    """bfloat16 where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def keep_freed_memory() -> None:
    """Stop glibc from handing large activations back to the kernel after every step.

    This cannot be undone, so only processes of our own call it, never the Python API.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_GLIBC_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_GLIBC_MMAP_THRESHOLD, 1 << 28)


@contextmanager
def torch_settings(threads: int, deterministic: bool = False) -> Iterator[None]:
    """Set torch's process-wide switches, and put them and its random state back afterwards."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    apple_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    try:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        with torch.random.fork_rng(devices=gpus), torch.enable_grad():
            yield
    finally:
        if apple_state is not None:
            torch.mps.set_rng_state(apple_state)
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
        if deterministic:
            torch.use_deterministic_algorithms(was_deterministic)


@contextmanager
def exact_float32(enabled: bool = True) -> Iterator[None]:
    """Keep cuDNN from rounding float32 convolutions to TF32, which it does by default."""
    if not enabled:
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
