"""Fetches a build by its name in the ML-Agents registry, once.

mlagents-envs has a client, but it needs the network at every start, prints to stdout and unpacks
without limits into a shared temporary folder.
"""

import contextlib
import hashlib
import http.client
import json
import os
import re
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import IO, Any, NamedTuple

import yaml

from headlight_trainer.envs.unity.build import find_player
from headlight_trainer.utils import limits
from headlight_trainer.utils.cache import cache_folder
from headlight_trainer.utils.files import write_atomically
from headlight_xorg.errors import HeadlightError

VARIABLE = "HEADLIGHT_REGISTRY"
_UNITY_MANIFESTS = [
    f"https://storage.googleapis.com/mlagents-test-environments/{release}/manifest.yaml"
    for release in ("1.1.0", "1.0.0")
]
# Only names like Unity's examples are sought in its registry, so a mistyped build stays local.
_UNITY_EXAMPLE = re.compile(
    "(Visual)?(3DBall|Basic|Bouncer|Crawler|DungeonEscape|FoodCollector|GridFoodCollector|"
    "GridWorld|Hallway|Match3|PushBlock|Pyramids|Reacher|Soccer|Sorter|StrikersVsGoalie|Tennis|"
    r"Walker|WallJump|Worm)\w*"
)
_TIMEOUT_S = 15.0
_NETWORK_ERRORS = (OSError, ValueError, http.client.HTTPException)
_USE_A_BUILD = "Without the registry, give --env a build of your own, or 'demo'."


class RegistryBuild(NamedTuple):
    """Names a downloaded build's executable, and the arguments that the registry gives it."""

    player: str
    arguments: tuple[str, ...]


def is_registry_name(env: str) -> bool:
    """Tell whether `env` is sought in the registry. A file or folder of that name comes first."""
    pattern = r"\w[\w-]*" if os.environ.get(VARIABLE) else _UNITY_EXAMPLE
    suffixes = ("", ".x86_64", ".x86", ".exe", ".app")
    return bool(re.fullmatch(pattern, env)) and not any(Path(env + s).exists() for s in suffixes)


def fetch_build(name: str) -> RegistryBuild:
    """Get the build of this name, from the cache or else from the registry."""
    manifests = list(filter(None, os.environ.get(VARIABLE, "").split(","))) or _UNITY_MANIFESTS
    key = hashlib.sha256(repr((name, manifests)).encode()).hexdigest()[:24]
    cached = cache_folder("registry") / f"{key}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        player, arguments = json.loads(cached.read_text())
        if Path(player).is_file():
            return RegistryBuild(player, tuple(arguments))
    entry = _look_up(name, manifests)
    url, arguments = entry.get("linux_url"), entry.get("additional_args") or []
    if not (isinstance(url, str) and _is_url(url) and isinstance(arguments, list)):
        raise HeadlightError(f"The registry has no Linux build of '{name}'. {_USE_A_BUILD}")
    print(f"Downloading {name} from {url!r}", file=sys.stderr, flush=True)
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, suffix=".zip") as archive:
            _download(url, archive, limits.UNPACKED_ZIP_BYTES)
            build = RegistryBuild(str(find_player(archive.name)), tuple(map(str, arguments)))
    except _NETWORK_ERRORS as error:
        raise HeadlightError(
            f"Cannot download '{name}' into {cached.parent}: {_cause(error)}. Check the network "
            f"and the disk, or fetch {url!r} elsewhere and give --env the zip."
        ) from None
    write_atomically(cached, json.dumps(build).encode())
    return build


def _look_up(name: str, manifests: list[str]) -> dict[str, Any]:
    known: dict[str, None] = {}
    failures = []
    for manifest in manifests:
        try:
            entries = _entries_of(manifest)
        except _NETWORK_ERRORS as error:
            failures.append(f"\n  {manifest}: {_cause(error)}")
            continue
        if name in entries:
            return entries[name]
        known |= dict.fromkeys(entries)
    missing = f"There is no build '{name}' in this folder, and the ML-Agents registry"
    if known:
        listed = ", ".join(each for each in known if each.isprintable())
        raise HeadlightError(f"{missing} has only {listed}.{''.join(failures)}")
    raise HeadlightError(
        f"{missing} cannot be read. Is this machine offline?{''.join(failures)}\n{_USE_A_BUILD}"
    )


def _entries_of(manifest: str) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryFile() as copy:
        url = manifest if _is_url(manifest) else Path(manifest).expanduser().absolute().as_uri()
        _download(url, copy, limits.CONFIG_BYTES)
        copy.seek(0)
        try:
            listed = yaml.safe_load(copy)["environments"]
            return {str(name): dict(entry) for item in listed for name, entry in item.items()}
        except (yaml.YAMLError, RecursionError, LookupError, TypeError, AttributeError):
            raise ValueError("it is not a registry's manifest") from None


def _is_url(text: str) -> bool:
    return text.startswith(("https://", "http://"))


def _download(url: str, file: IO[bytes], max_bytes: int) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response:
        while chunk := response.read(limits.MIB):
            file.write(chunk)
            if file.tell() > max_bytes:
                raise ValueError(f"it is over the limit of {max_bytes // limits.MIB:,} MiB")
        # Reading in pieces does not notice a connection that closes early.
        if getattr(response, "length", None):
            raise ValueError("the connection closed early")
    file.flush()


def _cause(error: Exception) -> str:
    reason = getattr(error, "reason", error)
    return str(getattr(reason, "strerror", None) or reason)
