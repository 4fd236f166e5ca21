"""The fast paths' switches, the choice of device and precision, and a GPU that is full."""

import pytest
import torch

from headlight_trainer.compute import devices, fast_paths
from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.config.device import TorchSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_xorg.errors import HeadlightError
from tests.trainer.algorithms.test_algorithms import (
    VECTORS,
    behavior_of,
    collect,
)

CPU = torch.device("cpu")


def test_the_switches_turn_the_fast_paths_off(monkeypatch):
    monkeypatch.setattr(fast_paths, "_settings", TorchSettings())
    for tf32 in (True, False):
        fast_paths.configure(TorchSettings(bfloat16=False, cuda_graphs=False, tf32=tf32))
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == tf32
    assert not fast_paths.uses_bfloat16(torch.device("cuda"))
    assert GraphedFunction("sums", dict, torch.device("cuda"), "acting").recorder is None


def test_falling_back_to_the_first_gpu_is_said(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(devices, "uuid_of", "GPU-{}".format)
    said = []
    assert devices.choose_device("cuda", "GPU-1", False, said.append).index == 1 and not said
    assert devices.choose_device("cuda", "GPU-7", False, said.append).index == 0
    assert "CUDA does not see GPU-7" in said[0]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_running_out_of_gpu_memory_says_what_to_lower(error, monkeypatch):
    def fail(*_):
        raise error

    behavior = behavior_of(BehaviorSpec("Agent", VECTORS, 1))
    collect(behavior)
    monkeypatch.setattr(behavior.parts()["optimizer"], "step", fail)
    with pytest.raises(HeadlightError, match=r"GPU ran out of memory for 'Agent'.*batch_size"):
        list(behavior.learn())
