#!/bin/sh
# Builds and installs the C library on a device, then builds each model's engine.
set -eu

if [ $# -lt 2 ]; then
    cat >&2 <<'USAGE'
usage: install-c.sh ONNXRUNTIME_ROOT PREFIX [MODEL]...

ONNXRUNTIME_ROOT holds the device's ONNX Runtime, in include/ and lib/. It is only read.
The build needs cmake, g++ and libsoxr-dev. With libasound2-dev it adds asd-edge-listen.
ENGINE=trt, cuda or cpu in the environment makes the install fail unless that engine runs.
MAX_BATCH=N builds TensorRT's engines for an app that sets that max_batch.
USAGE
    exit 2
fi
onnxruntime=$(realpath -e -- "$1")
prefix=$(realpath -m -- "$2")
shift 2

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cmake -S "$(dirname "$0")/../cmake" -B "$build" \
    -DONNXRUNTIME_ROOT="$onnxruntime" -DCMAKE_INSTALL_PREFIX="$prefix"
cmake --build "$build" --parallel "$(nproc)" --target install

for model in "$@"; do
    "$prefix/bin/asd-edge-score" --engine "${ENGINE:-auto}" \
        ${MAX_BATCH:+--max-batch "$MAX_BATCH"} "$model"
done
