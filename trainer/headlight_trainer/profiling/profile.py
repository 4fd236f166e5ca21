"""The file in which a run keeps its figures and its verdict."""

from pydantic import BaseModel, ConfigDict, computed_field

from headlight_trainer.profiling.bottleneck import Setup
from headlight_trainer.profiling.usage import Usage

PROFILE = "speed.json"


class ProcessLoad(BaseModel):
    """How many cores one process kept busy."""

    model_config = ConfigDict(defer_build=True)

    kind: str
    pid: int
    cores: float


class SpeedProfile(BaseModel):
    """A run's figures and verdict, since it last started or resumed."""

    model_config = ConfigDict(defer_build=True)

    limit: str
    verdict: str
    usage: Usage
    processes: list[ProcessLoad]
    setup: Setup
    machine: dict[str, str]

    @computed_field
    def graph_share(self) -> float | None:
        return self.usage.graph_share
