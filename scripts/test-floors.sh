#!/usr/bin/env bash
# Installs the lowest version that pyproject.toml allows of each library, and uses each briefly.
# Usage: scripts/test-floors.sh UV FOLDER
# The lowest versions have wheels for Python 3.11 only. PYTHON names one; otherwise uv finds one.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD uv=$(realpath "$1") venv=$(realpath -m "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install() { # EXTRAS, and the lines of pyproject.toml whose floors do not count
  grep -v "$2" "$root/pyproject.toml" | grep -oE '"[][a-z0-9-]+>=[0-9.]+"' | tr -d '"' |
    sed -E 's/(\[.*])?>=/==/' >floors.txt
  "$uv" pip install -q --python "$venv" --constraints floors.txt --editable "${root}[$1]" pygame-ce
}

cd "$work"
"$uv" venv -q --allow-existing --python "${PYTHON:-3.11}" "$venv"
install minari,mlflow,pettingzoo,sb3,shimmy,wandb '^atari'
export PATH=$venv/bin:$PATH WANDB_MODE=offline MINARI_DATASETS_PATH=$work/minari
set -x
python - <<'PYTHON'
import importlib, pkgutil

for name in ("headlight", "headlight_trainer", "headlight_xorg"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)

import gymnasium, minari, numpy as np

steps = np.zeros(64, int)
episode = minari.data_collector.EpisodeBuffer(
    observations=np.zeros((65, 4), "float32"),
    **dict(actions=steps, rewards=steps, terminations=steps > 0, truncations=steps > 0),
)
minari.create_dataset_from_buffers("own/pole-v0", [episode], gymnasium.make("CartPole-v1"))
PYTHON

train() {
  headlight train --quiet --num-envs 2 --max-steps 300 --run-id "$@" \
    --set hyperparameters.batch_size=32 --set hyperparameters.buffer_size=128
}
train demo --env demo --set 'network_settings.memory={sequence_length: 8, memory_size: 16}' \
  --set 'loggers=[csv, mlflow, wandb]'
export HEADLIGHT_DISPLAY=none
train dqn --env CartPole-v1 --trainer dqn --set hyperparameters.buffer_init_steps=64
train sac --env Pendulum-v1 --trainer sac --set hyperparameters.buffer_init_steps=64
train cloned --env CartPole-v1 --set behavioral_cloning.demo_path=own/pole-v0
train turns --env pettingzoo.classic.tictactoe_v3:env
headlight train --quiet --run-id dqn --resume --max-steps 400
headlight eval results/demo/Beacon.onnx --env demo --display auto --episodes 1 --video demo.mp4
headlight report results/*
headlight sweep --quiet --env CartPole-v1 --max-steps 200 --trials 1 --set hyperparameters.beta=0.001..0.01

install atari '^ *"gymnasium>' # ALE needs a newer Gymnasium than we do
train atari --env ALE/Pong-v5 --preset atari
train wrapped --env ALE/Pong-v5 --set 'gym_settings.wrappers=[gymnasium.wrappers.RecordEpisodeStatistics]'
