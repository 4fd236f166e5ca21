"""Gathers the files that a run reads, as they will lie in its working folder on the host."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headlight.deploy.blobs import FileBlob, files_in, fingerprint
from headlight.deploy.modules import users_code
from headlight.deploy.sync_server import is_hidden
from headlight_trainer.config.env_names import DEMO, is_gym_id
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.recordings import minari_folder, recording_files
from headlight_trainer.envs.unity.build import find_player
from headlight_trainer.envs.unity.registry import fetch_build, is_registry_name
from headlight_xorg.errors import HeadlightError

KeyPath = tuple[str, ...]


class Inputs:
    """The files to send, by their paths on the host. Those under the current folder keep theirs."""

    def __init__(self) -> None:
        self.files: dict[str, FileBlob] = {}
        self.player_arguments: tuple[str, ...] = ()  # that a build from the registry needs
        self.needs_x86 = False

    def add_environment(self, env: str | None) -> str:
        """Add the build that `env` names, if it names one, and return --env for the host."""
        if env is None:
            raise HeadlightError("The Unity Editor cannot train on another host. Add --env BUILD.")
        if env == DEMO or is_gym_id(env):
            return env
        if is_registry_name(env):
            env, self.player_arguments = fetch_build(env)
        return self._add_build(env)

    def add_code(self, config: RunConfig) -> None:
        """Add the user's modules, at the top of the working folder, where the run looks."""
        for top in users_code(config):
            for file in files_in(top):
                self.files.setdefault(f"./{file.relative_to(top.parent)}", FileBlob.of(file))

    def add_files_named_in(self, config: RunConfig) -> dict[KeyPath, str]:
        """Add recordings, first weights and the evaluation's build. Return the paths that moved."""
        moved = {}
        sections = config.model_dump(
            include={"default_settings", "behaviors", "eval_settings"}, fallback=repr
        )
        for key, value in _texts_in(sections):
            on_host = self._add_value(key[-1], value)
            if Path(on_host) != Path(value):
                moved[key] = on_host
        return moved

    def add_extra(self, path: Path) -> None:
        """Add a file or folder that the user named with --send."""
        if not _whole(path).is_relative_to(Path.cwd()):
            raise HeadlightError(
                f"--send {path}: only what is under the current folder keeps its path on the "
                "host. Put it, or a link to it, under here."
            )
        self.add(path)

    def _add_value(self, key: str, value: str) -> str:
        if key == "demo_path":
            return self._add_recordings(Path(value).expanduser())
        # A bare name is one of the run's own checkpoints.
        if key == "init_path" and Path(value).name != value:
            return self.add(Path(value).expanduser())
        if key == "env_path" and not (value == DEMO or is_gym_id(value) or is_registry_name(value)):
            return self._add_build(value)
        return value

    def _add_build(self, env: str) -> str:
        given, player = Path(env).expanduser(), find_player(env)
        if given.is_dir() and player.is_relative_to(given.absolute()):
            anchor, parts = given, [given]
        else:
            # Not its whole folder, which could be anything, even a home folder.
            anchor, data = player.parent, player.with_name(f"{player.stem}_Data")
            parts = [player, *sorted(anchor.glob("*.so*"))]
            if data.exists():
                parts.append(data)
        for part in parts:
            self.add(part, anchor)
        self.needs_x86 |= player.suffix in (".x86_64", ".x86")
        return _name_on_host(player, anchor)

    def _add_recordings(self, path: Path) -> str:
        if folder := minari_folder(path):
            return self.add(folder, folder)
        anchor = path if path.is_dir() else path.parent
        for recording in recording_files(path):
            self.add(recording, anchor)
        return _name_on_host(path, anchor)

    def add(self, path: Path, anchor: Path | None = None) -> str:
        """Add a file or folder, and return its path on the host. `anchor`'s files stay together."""
        for file in files_in(path):
            self.files.setdefault(_name_on_host(file, anchor or path.parent), FileBlob.of(file))
        return _name_on_host(path, anchor)


def files_of_run(folder: Path) -> dict[str, FileBlob]:
    """Return the files of a run's folder by their paths in it, without hidden files and folders."""
    names = (path.relative_to(folder) for path in files_in(folder))
    return {str(name): FileBlob.of(folder / name) for name in names if not is_hidden(name)}


def _whole(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _name_on_host(path: Path, anchor: Path | None = None) -> str:
    """Return a file's path on the host. Files under `anchor` keep their relative places."""
    path = _whole(path)
    anchor = _whole(anchor) if anchor else path.parent
    if anchor.is_relative_to(Path.cwd()):
        return f"./{path.relative_to(Path.cwd())}"
    return f"./{Path('elsewhere', fingerprint(str(anchor)), path.relative_to(anchor))}"


def _texts_in(section: dict[str, Any], above: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    for key, value in section.items():
        if isinstance(value, dict) and not key.endswith(("kwargs", "environment_parameters")):
            yield from _texts_in(value, (*above, key))
        elif isinstance(value, str) and value:
            yield (*above, key), value
