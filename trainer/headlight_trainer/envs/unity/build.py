"""Finds the executable of a Unity build."""

import os
import shlex
from pathlib import Path

from headlight_trainer.envs.unity.archive import unpack
from headlight_xorg.errors import HeadlightError

_LINUX_SUFFIXES = (".x86_64", ".x86")
_FOREIGN_SUFFIXES = {".exe": "Windows", ".app": "macOS"}
_FOREIGN_MAGIC = {b"MZ": "Windows", b"\xcf\xfa": "macOS", b"\xca\xfe": "macOS"}


def find_player(given: str) -> Path:
    """Return a build's executable, given its path (the suffix is optional), folder or zip."""
    path = Path(given).expanduser().absolute()
    if path.suffix.lower() == ".zip" and path.is_file():
        player = _search_folder(unpack(path), str(path))
        # Zips made on Windows hold no permissions, and this copy is ours.
        player.chmod(0o755)
        return _checked(player)
    # As in mlagents-learn, "Game.exe" finds "Game.x86_64", so one command serves every platform.
    stem = path.with_suffix("") if path.suffix in (*_LINUX_SUFFIXES, *_FOREIGN_SUFFIXES) else path
    candidates = [Path(f"{stem}{suffix}") for suffix in _LINUX_SUFFIXES]
    if path.suffix in _LINUX_SUFFIXES:
        candidates.insert(0, path)
    candidates = list(dict.fromkeys([*candidates, path]))
    for candidate in candidates:
        if candidate.is_file():
            return _checked(candidate)
    for suffix, platform in _FOREIGN_SUFFIXES.items():
        if Path(f"{stem}{suffix}").exists():
            raise _wrong_platform(f"{stem}{suffix}", platform)
    if path.is_dir():
        return _checked(_search_folder(path, str(path)))
    looked = "".join(f"\n  {candidate}" for candidate in candidates)
    raise HeadlightError(
        f"No Unity build at '{given}'. Looked for:{looked}\nGive --env the build's executable, "
        "folder or zip; 'editor'; 'demo'; or a Gymnasium environment as module:Id."
    )


def _search_folder(folder: Path, shown: str) -> Path:
    for depth in ("", "*/", "*/*/"):
        found = sorted(
            path
            for suffix in _LINUX_SUFFIXES
            for path in folder.glob(f"{depth}*{suffix}")
            if path.is_file() and not path.name.startswith("._")
        )
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(map(str, found))
            raise HeadlightError(f"{shown} holds several builds: {names}. Give --env one of them.")
        for suffix, platform in _FOREIGN_SUFFIXES.items():
            if any(folder.glob(f"{depth}*{suffix}")):
                raise _wrong_platform(shown, platform)
    raise HeadlightError(
        f"{shown} holds no *.x86_64 file. Give --env the executable of a Linux build."
    )


def _checked(player: Path) -> Path:
    if os.access(player, os.R_OK):
        with player.open("rb") as file:
            if platform := _FOREIGN_MAGIC.get(file.read(2)):
                raise _wrong_platform(str(player), platform)
    if not os.access(player, os.X_OK):
        raise HeadlightError(
            f"{player} is not executable. Run: chmod +x {shlex.quote(str(player))}"
        )
    return player


def _wrong_platform(shown: str, platform: str) -> HeadlightError:
    return HeadlightError(
        f"{shown} is a {platform} build. In Unity, add Linux Build Support and build for Linux."
    )
