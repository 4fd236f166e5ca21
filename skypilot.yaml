# Trains on spot VMs, with results in a bucket. After a pre-emption SkyPilot starts over on new
# machines, and the run resumes from the bucket. From a checkout, with your build under builds/:
#
#   sky jobs launch skypilot.yaml --env BUCKET=my-bucket --env RUN_ID=first \
#     --env HEADLIGHT_ARGS="configs/my.yaml --env builds/MyGame --num-envs 4"
#
# Add --secret WANDB_API_KEY, or another variable of a tracker, to pass on its value from here.

name: headlight

envs:
  BUCKET: null
  RUN_ID: null
  HEADLIGHT_ARGS: ""
  HEADLIGHT_PIP_PACKAGES: ""
  HEADLIGHT_CUDA: ""  # cu126 or cu130; empty means the one that suits the GPU

resources:
  accelerators: {T4: 1, L4: 1, A10G: 1}
  cpus: 8+
  disk_size: 100
  use_spot: true
  job_recovery:
    max_restarts_on_errors: 2

workdir: .

file_mounts:
  /results:
    name: ${BUCKET}
    # Plain MOUNT cannot append to a file on S3, and makes training wait for each upload.
    mode: MOUNT_CACHED

# Docker runs on the VM, and not through image_id, so that the host's driver can be repaired first.
setup: |
  set -e
  sudo bash scripts/setup-vm.sh
  # Files that travel through a bucket lose their modes.
  mkdir -p builds
  find builds -name '*.x86_64' -exec chmod +x {} +
  export HEADLIGHT_CUDA=${HEADLIGHT_CUDA:-$(bash preflight.sh --cuda-build)}
  sudo --preserve-env=HEADLIGHT_CUDA,HEADLIGHT_PIP_PACKAGES docker compose build train

run: |
  export HEADLIGHT_CUDA=${HEADLIGHT_CUDA:-$(bash preflight.sh --cuda-build)}
  export HEADLIGHT_RESULTS=/results HEADLIGHT_USER="$(id -u):$(id -g)"
  export HEADLIGHT_ARGS="--run-id=$(printf %q "$RUN_ID") $HEADLIGHT_ARGS"
  files=(-f docker-compose.yml)
  service=train-all-gpus
  if [ "$SKYPILOT_NUM_NODES" -gt 1 ]; then
    files+=(-f docker-compose.nodes.yml)
    export HEADLIGHT_NODES=$SKYPILOT_NUM_NODES HEADLIGHT_NODE_RANK=$SKYPILOT_NODE_RANK
    export HEADLIGHT_FIRST_NODE=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
    own_address=$(echo "$SKYPILOT_NODE_IPS" | sed -n "$((SKYPILOT_NODE_RANK + 1))p")
    export GLOO_SOCKET_IFNAME=$(ip -o address show to "$own_address" | awk '{print $2}')
  elif [ "$SKYPILOT_NUM_GPUS_PER_NODE" = 1 ]; then
    service=train
  fi
  sudo --preserve-env="$(compgen -e | grep -E '^(HEADLIGHT|GLOO|NCCL|WANDB|MLFLOW|DATABRICKS)_' | paste -sd,)" \
    docker compose "${files[@]}" up --no-log-prefix --exit-code-from "$service" "$service"
