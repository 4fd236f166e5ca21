"""Rearranges the state dicts of ML-Agents into ours, so that each network computes what it did."""

from collections.abc import Sequence

import torch
from torch import Tensor

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.attention import ENTITY_WIDTH

State = dict[str, Tensor]

BODY = "network_body"
ENCODER = "observation_encoder"
DENSE = "_body_endoder"  # ML-Agents' spelling
GAUSSIAN = "action_model._continuous_distribution"
VALUE_HEADS = "value_heads.value_heads"
_FIRST_LAYER = "seq_layers.0"
_RESNET_LAYERS = 13


def under(state: State, *path: str | int) -> State:
    """The state of one submodule, with the keys that it has by itself."""
    prefix = ".".join(map(str, path)) + "."
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def policy(actor: State, spec: BehaviorSpec) -> State:
    """The state of our Policy, from that of their actor."""
    body, gaussian = under(actor, BODY), under(actor, GAUSSIAN)
    modules = {"inputs": _normalizers(body, spec), "backbone": _backbone(body, spec)}
    if "log_sigma" in gaussian:
        modules["head"] = {"log_std": gaussian["log_sigma"][0]}
        modules["head.mean"] = under(gaussian, "mu")
    elif gaussian:
        modules["head.gaussian"] = _concatenated(gaussian, ["mu", "log_sigma"])
    if branches := under(actor, "action_model._discrete_distribution.branches"):
        modules["head.branches.linear"] = _concatenated(branches, range(len(spec.branches)))
    return _nested(modules)


def ppo_critic(critic: State, spec: BehaviorSpec, signals: Sequence[str], is_shared: bool) -> State:
    """The state of PPO's critic. `signals` are the reward signals in our order."""
    backbone = {} if is_shared else _backbone(under(critic, BODY), spec)
    head = _concatenated(under(critic, VALUE_HEADS), signals)
    return _nested({"head": head, "backbone": backbone})


def poca_critic(
    critic: State, spec: BehaviorSpec, signals: Sequence[str], action_scale: float
) -> State:
    """The state of a PocaCritic in the layout of ML-Agents."""
    body = under(critic, BODY)
    embed_obs = under(body, "obs_encoder.self_ent_encoder", _FIRST_LAYER)
    embed_obs_action = under(body, "obs_action_encoder.self_ent_encoder", _FIRST_LAYER)
    modules = {
        "encoders": _encoders(body, spec),
        "embed_obs": embed_obs,
        "embed_obs_action": _for_sent_actions(embed_obs_action, spec, action_scale),
        "pooling": _pooling(under(body, "self_attn")),
        "layers": under(body, "linear_encoder.seq_layers"),
        "memory": under(body, "lstm"),
        "head": _concatenated(under(critic, VALUE_HEADS), signals),
    }
    return _nested(modules) | {"most_members": body["_current_max_agents"].float()}


def twin_critic(networks: State, spec: BehaviorSpec, signals: Sequence[str]) -> State:
    """The state of a TwinCritic. It has second encoders only if the encoders have weights."""
    modules = {}
    for twin, encoders in enumerate(("encoders", "second_encoders")):
        network = under(networks, f"q{twin + 1}_network")
        body = under(network, BODY)
        if under(body, "lstm"):
            modules[encoders], layers = _backbone(body, spec), {}
        else:
            modules[encoders], layers = _encoders(body, spec), _dense_layers(body)
        # Each layer is followed by its activation.
        last = max((int(key.partition(".")[0]) + 2 for key in layers), default=0)
        modules[f"twins.{twin}"] = layers
        modules[f"twins.{twin}.{last}"] = _concatenated(under(network, VALUE_HEADS), signals)
    return _nested(modules)


def curiosity(network: State, spec: BehaviorSpec, action_scale: float) -> State:
    """The state of our Curiosity."""
    body, forward = under(network, "_state_encoder"), "forward_model_next_state_prediction"
    guesses = []
    if guess := under(network, "continuous_action_prediction"):
        guesses.append({key: x / action_scale for key, x in guess.items()})
    if guess := under(network, "discrete_action_prediction"):
        guesses.append(guess)
    first_forward = under(network, forward, 0, _FIRST_LAYER)
    modules = {
        "inputs": _normalizers(body, spec),
        "backbone": _backbone(body, spec),
        "inverse.0": under(network, "inverse_model_action_encoding.0", _FIRST_LAYER),
        "inverse.2": {key: torch.cat([each[key] for each in guesses]) for key in guesses[0]},
        "forward_model.0": _for_sent_actions(first_forward, spec, action_scale),
        "forward_model.2": under(network, forward, 1),
    }
    return _nested(modules) | {"has_trained": torch.ones(())}


def rnd(predictor: State, target: State, spec: BehaviorSpec) -> State:
    """The state of our RND."""
    predictor, target = under(predictor, "_encoder"), under(target, "_encoder")
    modules = {"predictor": _backbone(predictor, spec), "target": _backbone(target, spec)}
    return _nested(modules | {"inputs": _normalizers(target, spec)})


def gail(network: State, spec: BehaviorSpec, action_scale: float, use_actions: bool) -> State:
    """The state of our GAIL."""
    body = under(network, "encoder")
    layers = _dense_layers(body)
    first = "0" if "0.weight" in layers else "0.plain.0"
    if use_actions and (layer := under(layers, first)):
        # The flag for an episode's end comes after the actions.
        layers |= _nested({first: _for_sent_actions(layer, spec, action_scale, after=1)})
    modules = {
        "inputs": _normalizers(body, spec),
        "encoders": _encoders(body, spec),
        "layers": layers,
        "code": under(network, "_z_mu_layer"),
        "logit": under(network, "_estimator.0"),
    }
    own = {"multiplier": network.get("_beta", torch.zeros(()))}
    if "_z_sigma" in network:
        own["code_std"] = network["_z_sigma"]
    return _nested(modules) | own


def _nested(modules: dict[str, State]) -> State:
    return {f"{name}.{key}": x for name, state in modules.items() for key, x in state.items()}


def _concatenated(state: State, layers: Sequence[str | int]) -> State:
    """Join several linear layers into one that gives all their outputs."""
    return {key: torch.cat([state[f"{at}.{key}"] for at in layers]) for key in ("weight", "bias")}


def _for_sent_actions(layer: State, spec: BehaviorSpec, scale: float, after: int = 0) -> State:
    """Rescale a layer that read sampled actions to read those that the player gets."""
    weight = layer["weight"].clone()
    end = weight.shape[1] - after - sum(spec.branches)
    weight[:, end - spec.continuous : end] *= scale
    return layer | {"weight": weight}


def _normalizers(body: State, spec: BehaviorSpec) -> State:
    modules = {}
    for position, sensor in enumerate(spec.sensors):
        if sensor.size and (theirs := under(body, ENCODER, "processors", position, "normalizer")):
            count, squares = theirs["normalization_steps"], theirs["running_variance"].double()
            modules[f"normalizers.{position}"] = {
                "count": count.double(),
                "mean": theirs["running_mean"].double(),
                "squares": squares,
                "shift": theirs["running_mean"],
                "scale": (count / squares).sqrt().float(),
            }
    return _nested(modules)


def _backbone(body: State, spec: BehaviorSpec) -> State:
    modules = {"encoders": _encoders(body, spec), "layers": _dense_layers(body)}
    return _nested(modules | {"memory": under(body, "lstm")})


def _dense_layers(body: State) -> State:
    if plain := under(body, DENSE, "seq_layers"):
        return plain
    layers = under(body, DENSE, "layers")
    last = max(int(key.partition(".")[0]) for key in layers)
    plain = {key: x for key, x in layers.items() if not key.startswith(f"{last}.")}
    modules = {"0.plain": plain, "0.hyper": under(layers, last, "hypernet")}
    return _nested(modules) | {"0.bias": layers[f"{last}.bias"]}


def _encoders(body: State, spec: BehaviorSpec) -> State:
    encoder, modules, embeddings = under(body, ENCODER), {}, []
    for position, sensor in enumerate(spec.sensors):
        processor = under(encoder, "processors", position)
        if sensor.is_image:
            modules[str(position)] = _image_encoder(processor, sensor)
        elif sensor.is_entities:
            embeddings.append(under(processor, "self_ent_encoder", _FIRST_LAYER))
    if embeddings:
        modules[str(len(spec.sensors))] = _attention(encoder, embeddings)
    return _nested(modules)


def _image_encoder(processor: State, sensor: Sensor) -> State:
    if resnet := under(processor, "sequential"):
        layers = {key.replace("layers.", ""): x for key, x in resnet.items()}
        dense, before_flatten = under(processor, "dense"), _RESNET_LAYERS
    else:
        layers = under(processor, "conv_layers")
        # A weight and a bias for each convolution, which with its activation is two layers.
        dense, before_flatten = under(processor, "dense.0"), len(layers)
    biases = [x for key, x in layers.items() if key.endswith("bias")]
    channels = len(biases[-1]) if biases else sensor.shape[2]
    # They flatten channel by channel, and we pixel by pixel.
    weight = dense["weight"].unflatten(1, (channels, -1)).transpose(1, 2).flatten(1)
    return layers | _nested({str(before_flatten + 1): dense | {"weight": weight}})


def _attention(encoder: State, embeddings: list[State]) -> State:
    """Convert attention. ML-Agents appends the agent's code to each entity; we add it once."""
    modules = {"pooling": _pooling(under(encoder, "rsa"))}
    own_width = 0
    if own := under(encoder, "x_self_encoder", _FIRST_LAYER):
        own_width = ENTITY_WIDTH
        shifts = torch.cat([each["weight"][:, :own_width] for each in embeddings])
        modules |= {"own.0": own, "own.2": {"weight": shifts, "bias": torch.zeros(len(shifts))}}
    for at, each in enumerate(embeddings):
        modules[f"entities.{at}"] = each | {"weight": each["weight"][:, own_width:]}
    return _nested(modules)


def _pooling(attention: State) -> State:
    joined = _concatenated(attention, ["fc_q", "fc_k", "fc_v"])
    return _nested({"query_key_value": joined, "output": under(attention, "fc_out")})
