"""The public Python API.

Each call runs in a fresh interpreter. That keeps our signal handlers, thread counts and OpenGL
state out of the caller's process.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headlight.passed_objects import PassedObjects, pickled
from headlight.relay import Relay, notebook_variables
from headlight_trainer.utils.passed import PASSED_VARIABLE, STORED_VARIABLE
from headlight_trainer.utils.run_names import RESULTS_DIR, RUN_ID
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.tether import Tethered

if TYPE_CHECKING:
    from headlight_trainer.runners.evaluation.scores import Scores

Env = str | os.PathLike[str] | Callable[..., Any]


def train(
    env: Env | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    **flags: Any,
) -> Path:
    """Do what `headlight train` does, and return the run's folder.

    `env` is anything that --env takes, or a function that returns an environment. `config` is a
    YAML file, or its content as a dict. `flags` are the command's flags with underscores, such as
    `trainer="dqn"`, `max_steps=50_000` or `set={"hyperparameters.beta": 0.01}`, and the lists
    `callbacks`, `loggers` and `side_channels`. Wherever a file has module:Name, a class or an
    object will do. The run works on copies; a callback's attributes are copied back at the end.
    """
    passed = PassedObjects()
    if flags.get("resume") or flags.get("resume_if_exists"):
        run, results_dir = flags.get("run_id") or RUN_ID, flags.get("results_dir") or RESULTS_DIR
        passed.add_from_main(run, results_dir)
    arguments = {"config": passed.name_all(config), "flags": passed.name_all(flags)}
    return Path(_call("train", passed, env=passed.name_env(env), **arguments))


def evaluate(
    run: str | os.PathLike[str],
    env: Env | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    video: str | os.PathLike[str] | None = None,
    best: bool = False,
    **flags: Any,
) -> dict[str, "Scores"]:
    """Do what `headlight eval` does, and return each behavior's episode returns.

    `run` is a run's folder, a checkpoint or an ONNX file. `best` takes a run's best checkpoints.
    `flags` are the command's other flags with underscores, such as `num_envs=4`. Each list of
    returns also has `lengths`, `info`, `success_rate` and `summary()`.
    """
    passed = PassedObjects()
    name = passed.name_env(env)
    passed.add_from_main(run, RESULTS_DIR)
    flags |= {"episodes": episodes, "seed": seed, "sample": sample, "best": best, "video": video}
    return dict(_call("evaluate", passed, run=os.fspath(run), flags=flags | {"env": name}))


def _call(job: str, passed: PassedObjects, **arguments: Any) -> Any:
    # Files with no name outlast a cleaning of the temporary folder.
    with tempfile.TemporaryFile() as call_file, tempfile.TemporaryFile() as objects:
        objects.write(passed.to_bytes())
        objects.flush()
        call_file.write(pickled((job, passed.instances, arguments)))
        call_file.seek(0)
        code = _run_child(call_file.fileno(), f"/proc/{os.getpid()}/fd/{objects.fileno()}")
        call_file.seek(0)
        if code:
            raise HeadlightError(f"The run's process ended with code {code}; see its output.")
        result, problem, states = pickle.load(call_file)
    passed.take_states(states)
    if problem:
        raise HeadlightError(problem)
    return result


def _run_child(call_file: int, objects: str) -> int:
    # In a notebook, only what goes through sys.stdout is shown.
    relayed = sys.stdout is not sys.__stdout__
    variables = {PASSED_VARIABLE: objects, STORED_VARIABLE: ""}  # not those of an earlier load()
    child = Tethered(
        [sys.executable, "-P", "-m", "headlight.api_child", str(call_file)],
        pass_fds=[call_file],
        env=os.environ | variables | (notebook_variables() if relayed else {}),
        death_signal=signal.SIGTERM,
        stdout=subprocess.PIPE if relayed else None,
        stderr=subprocess.STDOUT if relayed else None,
        text=True,
        errors="replace",
    )
    relay, output = Relay(), child.process.stdout or ()
    try:
        relay.show(output)
        return child.process.wait()
    except BaseException:
        child.process.terminate()  # it saves first, and says so
        relay.show(output)
        child.process.wait()
        raise
    finally:
        child.stop(grace_s=30)
