# One run on every GPU of several machines. On each, with its own HEADLIGHT_NODE_RANK:
#   docker compose -f docker-compose.yml -f docker-compose.nodes.yml up train-all-gpus

services:
  train-all-gpus:
    # Ranks reach each other on arbitrary ports, with no authentication: keep to a private network.
    network_mode: host
    # Set these to the private network's interface where the host's name resolves to loopback.
    environment: [GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME]
    command: >-
      torchrun --no-python --nproc-per-node=${HEADLIGHT_RANKS:-gpu}
      --nnodes=${HEADLIGHT_NODES:?set it to the number of machines}
      --node-rank=${HEADLIGHT_NODE_RANK:?set it to 0 on the first machine, 1 on the next}
      --master-addr=${HEADLIGHT_FIRST_NODE:?set it to the private address of the first machine}
      --master-port=${HEADLIGHT_FIRST_NODE_PORT:-29500}
      headlight train --resume-if-exists ${HEADLIGHT_ARGS:-}
