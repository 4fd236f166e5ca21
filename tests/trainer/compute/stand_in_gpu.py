"""A GPU's rules on a CPU: graphs that freeze all but tensors, and results that come late."""

import contextlib
from collections import Counter

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from headlight_trainer.compute import cuda_recorder
from headlight_trainer.compute.transfer import Result

# Operators whose result the host must wait for, or whose shape depends on values.
WAITS = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "is_nonzero", "equal")


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or else its import would take seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(name in operator.__name__ for name in WAITS):
            raise RuntimeError(f"{operator} waits for the device")
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


class Late(Result):
    """Is not ready until it has been asked a few times, like a download behind a long queue."""

    def __init__(self, values, counts):
        super().__init__(values)
        self._counts, self._asked = counts, 0

    def is_ready(self):
        self._asked += 1
        return self._asked > 3

    def read(self):
        self._counts["waits"] += self._asked <= 3
        return super().read()


class Recorder:
    """Replays the recorded operators on the recorded tensors, with no Python of the function's."""

    can_record = True
    random_state = staticmethod(torch.get_rng_state)
    rewind = staticmethod(torch.set_rng_state)

    def __init__(self):
        self.counts, self.upload_sizes = Counter(), []

    def record(self, work):
        with Operators() as seen:
            outputs = work()
        self.counts["graphs"] += 1

        def replay():
            latest = {}

            def now(tensor):
                return latest.get(id(tensor), tensor)

            for operator, args, kwargs, recorded in seen.calls:
                args, kwargs = pytree.tree_map_only(torch.Tensor, now, (args, kwargs))
                results = pytree.tree_leaves(operator(*args, **kwargs))
                latest.update(zip(map(id, pytree.tree_leaves(recorded)), results, strict=True))
            outputs.vector.copy_(now(outputs.vector))

        return torch.no_grad()(replay), outputs

    def launch(self, replay, copies, outputs):
        self.upload_sizes.append([source.nbytes for _, source in copies])
        for target, source in copies:
            target.copy_(source)
        replay()
        return Late(outputs.unpack(outputs.vector.numpy()), self.counts)

    def wait_for_device(self):
        pass

    def join(self):
        self.counts["joins"] += 1


class StandInGpu:
    def __init__(self):
        self.acting, self.learning = Recorder(), Recorder()


@contextlib.contextmanager
def stand_in_gpu(monkeypatch):
    gpu = StandInGpu()
    # oneDNN's LSTM keeps a hidden workspace, and only when Python says that gradients are on.
    with monkeypatch.context() as patch, torch.backends.mkldnn.flags(False, allow_tf32=None):
        patch.setattr(cuda_recorder, "recorder_for", lambda _, role: getattr(gpu, role))
        yield gpu
