#!/bin/sh
# Pins the image's Python dependencies in docker/requirements.txt. Needs uv.
set -eu
cd "$(dirname "$0")/.."
command -v uv >/dev/null || { echo "This needs uv: pip install uv" >&2; exit 1; }

torch=$(sed -n 's/^ARG TORCH_VERSION=//p' Dockerfile)
pins=$(echo "torch==$torch" | uv pip compile --quiet --no-header --no-annotate \
    --python-version 3.12 --python-platform x86_64-manylinux_2_39 \
    pyproject.toml docker/requirements.in -)
{
    echo "# Made by docker/lock.sh. torch and its CUDA libraries depend on the CUDA build argument,"
    echo "# so the Dockerfile pins those."
    echo "$pins" | awk '/^nvidia-ml-py==/ || !/^(torch==|triton==|nvidia-|cuda-)/'
} >docker/requirements.txt
