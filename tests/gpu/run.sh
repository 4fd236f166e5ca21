#!/bin/sh
# Runs the checks that need a real GPU, with no network, and leaves a report to send us.
# It uses the built image where there is one, and otherwise the headlight installed here.
set -u
cd "$(dirname "$0")/../.." || exit 1
image=${HEADLIGHT_IMAGE:-headlight:latest}
report=results/gpu-report

if ! command -v nvidia-smi >/dev/null && [ ! -e /dev/nvidiactl ]; then
    echo "Skipped: this machine has no NVIDIA GPU (no nvidia-smi and no /dev/nvidiactl)."
    exit 0
fi

set -- -m pytest tests/gpu -rA --tb=short -p no:cacheprovider --noconftest -c /dev/null --rootdir .
if docker image inspect "$image" >/dev/null 2>&1; then
    set -- docker run --rm --init --runtime nvidia --network none --shm-size 2g \
        -e HEADLIGHT_TEST_GPU=1 \
        -v "$PWD/tests/gpu:/work/tests/gpu:ro" -v "$PWD/results:/work/results" \
        "$image" headlight exec --display none -- env -u CUDA_VISIBLE_DEVICES python -P "$@"
else
    python=${VENV:-.venv}/bin/python
    [ -x "$python" ] || python=python3
    if ! "$python" -P -c 'import pytest, headlight' 2>/dev/null; then
        echo "There is no image $image and no installed headlight. Run: docker compose build" >&2
        exit 1
    fi
    set -- env HEADLIGHT_TEST_GPU=1 "$python" -P "$@"
fi

rm -rf "$report" && mkdir -p results || exit 1
{
    timeout -k 10 570 "$@" 2>&1
    echo "exit code $?"
} | tee "$report.txt"
mkdir -p "$report" && mv "$report.txt" "$report/tests.txt" || exit 1
tar -czf "$report.tar.gz" -C results gpu-report
echo "The report is $report.tar.gz. It holds GPU names and UUIDs, versions, logs and pictures."
[ "$(tail -n 1 "$report/tests.txt")" = "exit code 0" ]
