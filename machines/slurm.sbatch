#!/bin/bash
# Trains in the image under Apptainer, or under enroot if its name ends in .sqsh. Before the time
# limit it saves and requeues, until the run is finished. See docs/remote.md.
# Usage: sbatch machines/slurm.sbatch IMAGE [the arguments of headlight train]
#SBATCH --job-name=headlight
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
image=${1:?name the image, then the arguments of headlight train}
shift
export HEADLIGHT_REQUIRE_GPU=${HEADLIGHT_REQUIRE_GPU:-1}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Neither runtime brings NVIDIA's X modules in as modules, so the container gets copies at /mnt.
mkdir "$scratch/modules"
find /usr/lib/xorg /usr/lib64/xorg /usr/lib/nvidia /usr/lib64/nvidia /usr/lib/*-linux-gnu/nvidia \
  \( -name nvidia_drv.so -o -name 'libglxserver_nvidia.so*' \) \
  -exec cp -Lf {} "$scratch/modules" \; 2>/dev/null || true

if [[ $image == *.sqsh ]]; then
  # `all` includes display, for which enroot needs a device that many nodes lack.
  capabilities=compute,utility,graphics
  [ ! -e /dev/nvidia-modeset ] || capabilities+=,display
  # A batch job has no XDG_RUNTIME_DIR, where enroot would keep its state.
  export ENROOT_DATA_PATH=$scratch/enroot ENROOT_RUNTIME_PATH=$scratch/run
  # A login shell may not exist in the image, or may reset the image's PATH.
  export ENROOT_LOGIN_SHELL=no
  enroot create --name headlight "$image"
  container=(enroot start --rw --env "NVIDIA_DRIVER_CAPABILITIES=$capabilities")
  for name in $(compgen -e | grep -E '^(HEADLIGHT_|CUDA_VISIBLE_DEVICES$|WANDB_|MLFLOW_)'); do
    container+=(--env "$name")
  done
  container+=(--env HEADLIGHT_X_MODULE_PATH=/mnt --mount "$scratch/modules:/mnt")
  container+=(--mount .:/work headlight)
else
  container=(apptainer exec --nv --env HEADLIGHT_X_MODULE_PATH=/mnt --bind "$scratch/modules:/mnt")
  container+=(--bind .:/work --pwd /work "$image")
fi

out_of_time=no
"${container[@]}" headlight train --resume-if-exists "$@" &
trainer=$!
trap 'out_of_time=yes; kill -TERM "$trainer"' USR1
# On a preemption Slurm requeues by itself, and after scancel nothing should.
trap 'kill -TERM "$trainer"' TERM
# A signal ends the wait, but not the trainer, which then saves.
while
  code=0
  wait "$trainer" || code=$?
  kill -0 "$trainer" 2>/dev/null
do :; done
trap - USR1 TERM

if [ "$out_of_time" = yes ] && [ "$code" != 0 ]; then
  echo "The time is nearly up, so job $SLURM_JOB_ID is requeued."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
