"""`headlight eval`: plays seeded episodes with saved policies."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from headlight_trainer.checkpoints.layout import status_numbers
from headlight_trainer.config.env import EngineSettings
from headlight_trainer.config.env_names import DEMO, EDITOR, is_gym_id
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.metrics.video import Video
from headlight_trainer.runners.evaluation.evaluator import Evaluator, eval_config_of
from headlight_trainer.runners.evaluation.film import Film
from headlight_trainer.runners.evaluation.scores import Scores
from headlight_trainer.runners.evaluation.sources import (
    CheckpointSource,
    OnnxSource,
    PolicySource,
    open_source,
)
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.display.window import grab_window
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.runners.evaluation.recorder import Recorder

_WINDOW = {"width": 640, "height": 480}  # training's 84x84 shows nothing
_ONLY_FOR_TRAINING = {"eval_settings", "loggers", "callbacks", "checkpoint_settings"}
_SPLIT_KEYS = {"env_path", "env_args", "kwargs", "wrappers", "environment_parameters"}
_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class EvalConfig:
    """The options of `headlight eval`."""

    episodes: int = 10
    seed: int = 0
    sample: bool = False
    best: bool = False
    max_episode_steps: int | None = None
    num_envs: int | None = None
    torch_device: str | None = None
    video: Path | None = None
    record: Path | None = None
    pixels: bool = False
    resize: Any = None
    quiet: bool = False
    training_env: bool = False
    env: str | None = None
    env_args: Sequence[str] | None = None
    overrides: Sequence[tuple[str, Any]] = ()

    def numbered(self, number: int) -> Self:
        """The options for one of several policies, each of which has files of its own."""
        video, record = (p and p.with_stem(f"{p.stem}-{number}") for p in (self.video, self.record))
        return replace(self, video=video, record=record)


def evaluate(
    paths: Sequence[str], options: EvalConfig, display: DisplayChoice, stop: StopRequest
) -> dict[str, dict[str, Scores]]:
    """Score each path's behaviors. All paths meet the same starts."""
    console = Console(quiet_stdout=True, quiet=options.quiet)
    sources = {path: open_source(path, console.warn, options.best) for path in paths}
    # A model from elsewhere plays where the runs beside it do, at their lessons.
    first_run = next((each for each in sources.values() if each.configuration), None)
    results = {}
    for number, (path, source) in enumerate(sources.items(), 1):
        if stop:
            break
        home = source if source.configuration else first_run or source
        config = _config_for(home.configuration, options, console)
        for name in source.specs:
            console.say(f"{name}: {source.origin(name)}")
        own = options.numbered(number) if len(sources) > 1 else options
        results[path] = _play(
            source, config, _lessons_of(home, config), own, display, console, stop
        )
    return results


def _play(
    source: PolicySource,
    config: RunConfig,
    curriculum: Curriculum,
    options: EvalConfig,
    display: DisplayChoice,
    console: Console,
    stop: StopRequest,
) -> dict[str, Scores]:
    is_python = is_gym_id(config.env_settings.env_path or EDITOR)
    has_camera = any(sensor.is_image for spec in source.specs.values() for sensor in spec.sensors)
    needs_frames = bool(options.video and not has_camera)
    if films_window := needs_frames and not is_python:
        config = _with_a_window(config)
    recorder = _recorder_for(options, is_python)
    backend = backend_for(config).for_policies(source.specs.values())
    backend = backend.for_evaluation(needs_frames or options.pixels, records=bool(recorder))
    with contextlib.ExitStack() as stack:
        video = options.video and stack.enter_context(contextlib.closing(Video(options.video)))
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headlight-eval-")))
        env_manager = stack.enter_context(EnvManager(backend, config, display, logs, console, stop))
        if isinstance(source, CheckpointSource):
            _choose_device(source, config.torch_settings.device, env_manager, console)
        env_manager.probe()
        evaluator = Evaluator(source, config, env_manager, console.warn)
        if recorder:
            evaluator.watchers.append(recorder)
        if video:
            video.fps = env_manager.backend.traits.render_fps
            window = partial(grab_window, env_manager.displays[0].environ())
            evaluator.watchers.append(Film(video, window if films_window else None))
        scores = evaluator.run(curriculum.command(), stop.__bool__)
    if recorder:
        for name in scores:
            suffix = f"-{name}" if len(scores) > 1 else ""
            console.say(f"Wrote {recorder.write(evaluator.referee.episodes(name), suffix)}")
    if video and video.frames:
        console.say(f"Wrote {options.video}")
    elif video and not stop:
        console.warn(
            f"{options.video} was not written: no agent has a camera, and there was no window."
        )
    return scores


def _recorder_for(options: EvalConfig, is_python: bool) -> "Recorder | None":
    if (options.pixels and not options.record) or (options.resize and not options.pixels):
        raise HeadlightError("--resize scales the frames of --pixels, which is for --record FILE.")
    if options.pixels and not is_python:
        raise HeadlightError(
            "--pixels is for Python environments. In Unity, add a camera sensor to the agent and "
            "give that build to --env: the policy reads its own sensors, and all are recorded."
        )
    if not options.record:
        return None
    from headlight_trainer.runners.evaluation.recorder import Recorder

    request = Request()  # which reads and checks a size as `train` does
    request.set("gym_settings.resize", options.resize, "--resize")
    return Recorder(options.record, options.pixels, request.resolve().gym_settings.resize)


def _choose_device(
    source: CheckpointSource, asked: str | None, env_manager: EnvManager, console: Console
) -> None:
    from headlight_trainer.compute.devices import choose_device, prepare_cpu

    prepare_cpu()
    asked = None if asked == "auto" else asked
    if asked or source.is_faster_on_gpu:
        gpu = env_manager.displays[0].gpu
        source.device = str(choose_device(asked, gpu.uuid if gpu else None, False, lambda _: None))
    if source.device != "cpu":
        console.say(f"Acting on {source.device}.")


def _config_for(stored: Path | None, options: EvalConfig, console: Console) -> RunConfig:
    """The environment to play in, with the options as its `eval_settings`."""
    if stored is None and options.env is None:
        raise HeadlightError(
            "The model lies in no run's folder, so its environment is not known. Add --env."
        )
    trained = Request(stored).resolve() if stored else None
    values = _stored_values(trained, options, console) if trained else {}
    limit = (
        trained.eval_settings.max_episode_steps if trained and trained.eval_settings else _NO_LIMIT
    )
    request = Request(values | {"eval_settings": {"max_episode_steps": limit}})
    # A video shows one episode after another.
    num_envs = 1 if options.video and options.num_envs is None else options.num_envs
    for key, value, flag in [
        ("env_settings.env_path", options.env, "--env"),
        ("env_settings.env_args", options.env_args, "--env-args"),
        ("eval_settings.episodes", options.episodes, "--episodes"),
        ("eval_settings.seed", options.seed, "--seed"),
        ("eval_settings.sample", options.sample, "--sample"),
        ("eval_settings.max_episode_steps", options.max_episode_steps, "--max-episode-steps"),
        ("eval_settings.num_envs", num_envs, "--num-envs"),
        ("torch_settings.device", options.torch_device or "auto", "--torch-device"),
        *((key, value, None) for key, value in options.overrides),
    ]:
        if value is not None or flag is None:
            request.set(key, value, flag)
    return eval_config_of(request.resolve())


def _stored_values(config: RunConfig, options: EvalConfig, console: Console) -> dict[str, Any]:
    """A run's settings for its evaluation's environment, less those that --env makes wrong."""
    settings, env = config.eval_settings, options.env
    split = settings.model_dump(include=_SPLIT_KEYS, exclude_defaults=True) if settings else {}
    if settings and split and not options.training_env:
        if env in (None, settings.env_path or config.env_settings.env_path):
            config = eval_config_of(config)
            console.say(
                f"Playing in the evaluation split, with the {' and '.join(split)} of the run's "
                "eval_settings. For training's environment, add --training-env."
            )
        else:
            console.say(f"{env} is made without the run's eval_settings.")
    values = config.model_dump(mode="json", exclude=_ONLY_FOR_TRAINING)
    if env is None or env == (own := config.env_settings.env_path):
        return values
    # Wrappers stay, as they shape what a policy sees.
    if not is_gym_id(env):
        values.pop("gym_settings", None)
    elif kwargs := values["gym_settings"].pop("kwargs", None):
        console.say(
            f"{env} is made without the kwargs of training ({', '.join(kwargs)}). "
            "To pass one, add --set gym_settings.kwargs.NAME=VALUE."
        )
    if is_gym_id(env) or env == EDITOR or DEMO in (env, own):
        for key in ("env_args", "num_areas", "num_envs"):
            values["env_settings"].pop(key, None)
    return values


def _with_a_window(config: RunConfig) -> RunConfig:
    engine, usual = config.engine_settings, EngineSettings()
    changes: dict[str, Any] = {"no_graphics": False, "no_graphics_monitor": False}
    if (engine.width, engine.height) == (usual.width, usual.height):
        changes |= _WINDOW
    return config.model_copy(update={"engine_settings": engine.model_copy(update=changes)})


def _lessons_of(source: PolicySource, config: RunConfig) -> Curriculum:
    """Return the curriculum at the saved lessons, which for ONNX are in its run's status."""
    curriculum = Curriculum(config, source.checkpoints, lambda _: None)
    if isinstance(source, OnnxSource) and source.configuration:
        curriculum.load_state_dict(status_numbers(source.configuration.parent, "lesson_num"))
    return curriculum
