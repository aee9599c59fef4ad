#!/usr/bin/env bash
# The CUDA tests, and then the race against the plain loop on the first GPU.
#   benchmarks/gpu.sh OUT [--cifar10 PATH]
set -euo pipefail
here=$(dirname "$0")
"${PYTHON:-python3}" -m pytest --numprocesses 6 "$here/../tests/test_cuda.py"
CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0} "${PYTHON:-python3}" "$here/speed" "$@" --device cuda
