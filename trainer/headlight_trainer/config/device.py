"""Where networks run."""

from typing import Literal

from headlight_trainer.config.fields import Section, doc, fold_case


class TorchSettings(Section):
    """The training device, and a switch for each fast path."""

    device: str | None = doc(
        None, "cpu, cuda or cuda:N; auto times both. None takes CUDA if it is there."
    )
    cuda_graphs: bool = doc(True, "On a GPU, replay acting and gradient steps as CUDA graphs.")
    pinned_memory: bool = doc(True, "On a GPU, upload from pinned memory without waiting.")
    tf32: bool = doc(True, "On a GPU, multiply float32 matrices on tensor cores, to 10 bits.")
    bfloat16: bool = doc(True, "On a GPU that has it, run image encoders in bfloat16.")
    compile: bool | Literal["always"] = doc(
        True,
        "On a CPU, wrap the losses in torch.compile once a run is long enough to gain, which needs "
        "g++. With always, do so from the start and on any device.",
    )

    @property
    def is_auto(self) -> bool:
        return bool(fold_case(self.device) == "auto")
