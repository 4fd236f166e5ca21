import pytest

from tests.support import ROOT, record_expert

RUN = ROOT / "tests" / "fixtures" / "format-1" / "ppo"


def test_a_run_a_checkpoint_a_model_and_a_folder_of_recordings(runs):
    assert "ppo on extrinsic, at step 8,000 of" in runs.command("inspect", RUN).out
    assert "Mean return" in runs.command("inspect", RUN / "Toy" / "checkpoint.pt").out
    model = runs.command("inspect", RUN / "Toy.onnx").out
    assert "opset 9" in model and "in  obs_0 [batch, " in model
    record_expert("errand", runs.folder / "expert.demo", steps=26)
    described = runs.command("inspect", runs.folder).out
    assert "2 whole episodes" in described and "one step late" in described


@pytest.mark.parametrize("content", [None, b"", b"\xff" * 50])
@pytest.mark.parametrize("name", ["a.demo", "a.onnx", "a.pt", "a.txt"])
def test_a_missing_or_damaged_file_is_named(runs, name, content):
    if content is not None:
        (runs.folder / name).write_bytes(content)
    result = runs.command("inspect", name)
    assert result.code == 1 and name in result.err
