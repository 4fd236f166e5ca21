"""Recording and checking graphs: on a stand-in, and on CUDA where there is one."""

import contextlib

import numpy as np
import pytest
import torch

from headlight_trainer.compute import cuda_recorder
from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.compute.cuda_recorder import CudaRecorder
from tests.trainer.compute.stand_in_gpu import Recorder

CPU = torch.device("cpu")


def graphed(function, **options):
    made = GraphedFunction("sums", function, CPU, "acting", **options)
    made.recorder = Recorder()
    return made


def full(size, value):
    return {"x": np.full(size, value, np.float32)}


def test_each_shape_is_recorded_once_and_replayed_with_new_inputs_and_noise():
    function = graphed(lambda given: {"noisy": given["x"] + torch.rand(())})
    results = [function(full(2 + n % 2, n)).read()["noisy"][0] for n in range(8)]
    assert list(map(int, results)) == list(range(8)) and len({x % 1 for x in results}) == 8
    assert function.was_replayed and function.recorder.counts["graphs"] == 2


def test_small_inputs_share_one_upload_and_large_ones_keep_their_layout_and_length():
    function = graphed(
        lambda given, gain: {"sum": gain * given["frames"].sum((1, 2, 3)) + given["x"]}
    )
    for count, gain in ((3, 1), (5, 1), (5, 2)):
        frames = np.ones((count, 3, 64, 64), "f4").transpose(0, 2, 3, 1)
        inputs = full(count, 1) | {"flags": np.ones(count, bool), "frames": frames}
        sums = function(inputs, gain, rows=16).read()["sum"]
        assert sums[:count].tolist() == [gain * frames[0].size + 1] * count
        assert function.recorder.upload_sizes[-1] == [80, frames.nbytes]
    assert function.recorder.counts["graphs"] == 2
    assert all(graph._inputs["frames"].stride(3) == 64 * 64 for graph in function._graphs.values())


def test_a_graph_that_has_frozen_a_number_is_dropped_with_a_warning():
    calls = iter(range(1, 99))
    function = graphed(lambda given: {"y": given["x"] * next(calls)})
    with pytest.warns(UserWarning, match="No CUDA graph for sums .its result differs"):
        results = [function(full(2, 1)).read()["y"][0] for _ in range(3)]
    assert np.diff(results).tolist() == [1, 1] and not function.was_replayed


def test_a_failed_capture_leaves_the_good_graphs_in_use():
    def double(given):
        return {"y": given["x"] * (2 if len(given["x"]) == 2 else 2 * given["x"][0].item() ** 0)}

    function = graphed(double)
    function(full(2, 1))
    with pytest.warns(UserWarning, match="waits for the device") as caught:
        for _ in range(3):
            assert function(full(3, 4)).read()["y"][0] == 8
    assert not function.was_replayed and len(caught) == 1
    assert function(full(2, 7)).read()["y"][0] == 14 and function.was_replayed


def test_a_capture_leaves_the_state_as_plain_calls_would():
    def statistics(has_graphs):
        layer = torch.nn.BatchNorm1d(1, affine=False)
        function = graphed(lambda given: {"y": layer(given["x"])}, state=layer.buffers)
        if not has_graphs:
            function.recorder = None
        for n in range(8):
            function({"x": np.float32([[n], [9]])})
        return layer.state_dict()

    torch.testing.assert_close(statistics(True), statistics(False))


def test_captures_share_a_stream_and_a_failed_one_restores_the_current(monkeypatch):
    """With torch's own `graph` context, over streams and graphs that only keep records."""

    class Stream:
        def __init__(self, device=None, priority=0):
            pass

        def wait_stream(self, other):
            pass

    class Current(contextlib.AbstractContextManager):
        def __init__(self, stream):
            self.stream = stream

        def __enter__(self):
            self.before, current[0] = current[0], self.stream

        def __exit__(self, *_):
            current[0] = self.before

    class Graph:
        replay = None

        def capture_begin(self, pool=None, **_):
            captures.append((current[0], pool))

        def capture_end(self):
            if len(captures) == 3:
                raise RuntimeError("CUDA error: operation failed during capture")

    current, captures = [usual := Stream()], []
    fakes = {"Stream": Stream, "CUDAGraph": Graph, "stream": Current, "graph_pool_handle": object}
    fakes |= dict.fromkeys(["synchronize", "empty_cache", "set_sync_debug_mode"], lambda *_: None)
    for name, fake in (fakes | {"current_stream": lambda *_: current[0]}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)
    recorder = CudaRecorder(CPU)
    recorder.record(dict), recorder.record(dict)
    with pytest.raises(RuntimeError, match="during capture"):
        recorder.record(dict)
    assert captures[0] == captures[1] == captures[2] and captures[0][0] is not usual
    assert current == [usual] and not recorder.can_record and len(recorder._graphs) == 4


@pytest.mark.cuda
def test_after_a_real_capture_fails_cuda_still_draws_and_replays():
    device = torch.device("cuda", torch.cuda.current_device())

    def function(given):
        if len(given["x"]) == 3 and torch.cuda.is_current_stream_capturing():
            given["x"].sum().item()
        return {"noisy": given["x"] + torch.rand_like(given["x"])}

    graphed = GraphedFunction("sums", function, device, "acting")
    graphed.recorder = CudaRecorder(device)  # its own, so that the other tests can still capture
    usual = torch.cuda.current_stream()
    with pytest.warns(UserWarning, match="No CUDA graph for sums"):
        for size in [2] * 5 + [3] * 5 + [2]:
            assert np.floor(graphed(full(size, 4)).read()["noisy"]).tolist() == [4] * size
    assert graphed.was_replayed and torch.cuda.current_stream() == usual


@pytest.mark.cuda
def test_acting_is_answered_while_the_learners_stream_is_busy():
    device = torch.device("cuda", torch.cuda.current_device())

    def slow(given):
        torch.cuda._sleep(200_000_000)
        return {"y": given["x"] + 1}

    learn = GraphedFunction("learning", slow, device, "learning")
    act = GraphedFunction("acting", lambda given: {"y": given["x"] * 2}, device, "acting")
    assert act.recorder is cuda_recorder.recorder_for(device, "acting") is not learn.recorder
    learn(full(2, 0)).read(), act(full(2, 0)).read()
    queued = [learn(full(2, n)) for n in range(3)]
    assert act(full(2, 5)).read()["y"][0] == 10 and not queued[0].is_ready()
    assert queued[-1].read()["y"][0] == 3
