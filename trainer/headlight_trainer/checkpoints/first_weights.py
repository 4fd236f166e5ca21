"""Finds the weights that --initialize-from and init_path name for a behavior."""

import functools
from collections.abc import Callable
from pathlib import Path

from headlight_trainer.checkpoints.checkpoint import Checkpoint, read_checkpoint
from headlight_trainer.checkpoints.layout import behaviors_saved_in
from headlight_trainer.checkpoints.location import Location, locate
from headlight_trainer.checkpoints.saved_run import SavedRun
from headlight_trainer.config.run import RunConfig
from headlight_trainer.utils.run_names import expand_home
from headlight_xorg.errors import HeadlightError


class FirstWeights:
    """The checkpoints that new behaviors start from. Each file is read once."""

    def __init__(self, config: RunConfig, own_folder: Path, warn: Callable[[str], None]) -> None:
        self._config, self._warn = config, warn
        self._read = functools.cache(read_checkpoint)
        self._source, self._folder = None, own_folder
        start = config.checkpoint_settings
        if start.initialize_from:
            # As in ML-Agents, an id in the results folder comes first.
            by_id = Location(expand_home(start.results_dir) / start.initialize_from)
            self._source = (
                by_id if by_id.behaviors else locate(start.initialize_from, start.results_dir)
            )
            self._folder = self._source.run

    def read_all(self) -> list[Checkpoint]:
        """Read every checkpoint that the config names, before --force can move it."""
        config, found = self._config, []
        saved = behaviors_saved_in(self._folder)
        for name, settings in config.all_settings.items():
            if name in config.behaviors and settings.init_path:
                found.append(self._read(self._file(name, settings.init_path)))
            elif settings.init_path:
                files = {self._file(each, settings.init_path) for each in saved or [""]}
                found += [self._read(file) for file in sorted(files) if file.is_file()]
        return [*self._of_source.values(), *found]

    def of(self, behavior: str) -> Checkpoint | None:
        """Return the behavior's first weights. A run with one behavior serves any name."""
        if init_path := self._config.settings_of(behavior).init_path:
            return self._read(self._file(behavior, init_path))
        if behavior not in (found := self._of_source) and len(found) > 1:
            raise HeadlightError(
                f"--initialize-from: {self._folder} has {', '.join(map(repr, found))}, and no "
                f"'{behavior}'. Give the folder of the one to start from, or set init_path."
            )
        return found.get(behavior) or next(iter(found.values()), None)

    @functools.cached_property
    def _of_source(self) -> dict[str, Checkpoint]:
        try:
            return SavedRun.open(self._source, self._warn).checkpoints if self._source else {}
        except HeadlightError as error:
            raise HeadlightError(f"--initialize-from: {error}") from None

    def _file(self, behavior: str, init_path: str) -> Path:
        """Resolve an init_path. As in ML-Agents, a bare name is in the behavior's folder."""
        path = expand_home(init_path)
        return (self._folder / behavior / path if path.name == init_path else path).absolute()
