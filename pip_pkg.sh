#!/usr/bin/env bash
# Builds the wheel with Bazel, for the TensorFlow of the python3 on PATH.
set -euo pipefail

if (($# != 1)) || [[ $1 == -* ]]; then
  echo "Usage: $0 OUT_DIR" >&2
  exit 2
fi
if ! bazel=$(command -v bazelisk || command -v bazel); then
  echo "Neither bazelisk nor bazel is on PATH. To build without them, run: pip wheel --no-deps ." >&2
  exit 1
fi
mkdir -p "$1"
out=$(cd "$1" && pwd)
PYTHON_BIN_PATH=$(python3 -c 'import sys; print(sys.executable)')
export PYTHON_BIN_PATH
cd "$(dirname "$0")"

# A running server would remember the TensorFlow and the nvcc that it saw first.
"$bazel" shutdown
trap '"$bazel" shutdown' EXIT
"$bazel" build //:wheel
wheel=$(echo "$("$bazel" info bazel-bin)"/wheel/*.whl)
install -m 644 "$wheel" "$out"
echo "$out/${wheel##*/}"
