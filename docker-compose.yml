# docker compose up                    train on the GPU
# docker compose up train-all-gpus     train one run on every GPU
# docker compose up train-cpu          train anywhere, rendering in software
# docker compose run --rm preflight    prove that rendering and CUDA work
# docker compose up watch              see cameras and curves at the address that it prints
# docker compose up tensorboard        serve TensorBoard at http://localhost:6006
# Settings go in .env; see .env.example.

x-common: &common
  image: ${HEADLIGHT_IMAGE:-headlight:latest}
  build:
    context: .
    args:
      CUDA: ${HEADLIGHT_CUDA:-cu126}
      VIRTUALGL: ${HEADLIGHT_VIRTUALGL:-}
      PIP_PACKAGES: ${HEADLIGHT_PIP_PACKAGES:-}
      APT_PACKAGES: ${HEADLIGHT_APT_PACKAGES:-}
  pull_policy: build
  init: true
  shm_size: ${HEADLIGHT_SHM_SIZE:-2g}
  # Time to write the last checkpoint and the model.
  stop_grace_period: 60s
  volumes:
    - ${HEADLIGHT_BUILDS:-./builds}:/work/builds
    - ${HEADLIGHT_CONFIGS:-./configs}:/work/configs:ro
    - ${HEADLIGHT_RESULTS:-./results}:/work/results

x-variables: &variables
  HEADLIGHT_USER: ${HEADLIGHT_USER:-}
  # For loggers. Each is passed on only if it is set.
  WANDB_API_KEY:
  WANDB_BASE_URL:
  WANDB_ENTITY:
  WANDB_JOB_TYPE:
  WANDB_MODE:
  WANDB_NAME:
  WANDB_NOTES:
  WANDB_PROJECT:
  WANDB_RUN_GROUP:
  WANDB_TAGS:
  DATABRICKS_HOST:
  DATABRICKS_TOKEN:
  MLFLOW_EXPERIMENT_ID:
  MLFLOW_EXPERIMENT_NAME:
  MLFLOW_TRACKING_INSECURE_TLS:
  MLFLOW_TRACKING_PASSWORD:
  MLFLOW_TRACKING_TOKEN:
  MLFLOW_TRACKING_URI:
  MLFLOW_TRACKING_USERNAME:

x-gpu: &gpu
  <<: *common
  # A device request (`gpus:`) would mount the libraries but not NVIDIA's X driver.
  runtime: nvidia
  environment:
    <<: *variables
    NVIDIA_VISIBLE_DEVICES: ${HEADLIGHT_VISIBLE_GPUS:-all}
    NVIDIA_DRIVER_CAPABILITIES: all
    HEADLIGHT_REQUIRE_GPU: "1"
    HEADLIGHT_DISPLAY: ${HEADLIGHT_DISPLAY:-auto}
    HEADLIGHT_GPUS: ${HEADLIGHT_GPUS:-}

x-training: &training
  command: headlight train --resume-if-exists ${HEADLIGHT_ARGS:-}
  # Unhealthy when an X server stops answering or the GPU is lost.
  healthcheck:
    test: [CMD, python, -P, -m, headlight_xorg.display.health]
    interval: 60s
    timeout: 45s
    start_period: 60s

services:
  train:
    <<: [*gpu, *training]

  train-all-gpus:
    <<: [*gpu, *training]
    profiles: [all-gpus]
    command: >-
      torchrun --standalone --local-addr=127.0.0.1 --max-restarts=3 --no-python
      --nproc-per-node=${HEADLIGHT_RANKS:-gpu}
      headlight train --resume-if-exists ${HEADLIGHT_ARGS:-}

  train-cpu:
    <<: [*common, *training]
    profiles: [cpu]
    environment:
      <<: *variables
      NVIDIA_VISIBLE_DEVICES: void
      HEADLIGHT_DISPLAY: xorg-dummy

  preflight:
    <<: *gpu
    profiles: [tools]
    entrypoint: [headlight-entrypoint, headlight, preflight]
    command: []

  watch:
    <<: *common
    profiles: [tools]
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      HEADLIGHT_USER: ${HEADLIGHT_USER:-}
      HEADLIGHT_WATCH_TOKEN: ${HEADLIGHT_WATCH_TOKEN:-}
    # The same port inside and out, so that the address that it prints is right.
    command: headlight watch --host 0.0.0.0 --port ${HEADLIGHT_WATCH_PORT:-6007}
    ports:
      - 127.0.0.1:${HEADLIGHT_WATCH_PORT:-6007}:${HEADLIGHT_WATCH_PORT:-6007}

  tensorboard:
    <<: *common
    profiles: [tools]
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      HEADLIGHT_DISPLAY: none
      HEADLIGHT_USER: ${HEADLIGHT_USER:-}
    command: tensorboard --logdir results --bind_all --port 6006
    # TensorBoard has no login. From another machine, use: ssh -L 6006:localhost:6006 HOST
    ports:
      - 127.0.0.1:${HEADLIGHT_TENSORBOARD_PORT:-6006}:6006
