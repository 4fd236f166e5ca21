"""Builds the image on the host from this very package, or pulls one."""

import gzip
import hashlib
import io
import re
import shlex
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import NotFound
from packaging.requirements import InvalidRequirement, Requirement

import headlight
import headlight_trainer
import headlight_xorg
from headlight.deploy.blobs import files_in, fingerprint
from headlight.deploy.containers import PROTOCOL, PROTOCOL_LABEL, Hardware
from headlight.deploy.cuda import cuda_build_for
from headlight_xorg.errors import HeadlightError

_PACKAGES = {  # by their place in a checkout
    "headlight": headlight,
    "trainer/headlight_trainer": headlight_trainer,
    "xorg/headlight_xorg": headlight_xorg,
}
_BUILD_FILES = ("Dockerfile", "LICENSE", "README.md", "pyproject.toml", "docker")
_BUILD_FILES_IN_WHEEL = Path(__file__).with_name("recipe")
_ROOT = Path(__file__).parents[2]


def context_files() -> dict[str, Path]:
    """Return the build's files by name: only headlight's own, and none of the user's."""
    root = _BUILD_FILES_IN_WHEEL if _BUILD_FILES_IN_WHEEL.is_dir() else _ROOT
    sources = {name: Path(package.__path__[0]) for name, package in _PACKAGES.items()}
    sources |= {name: root / name for name in _BUILD_FILES}
    return {
        str(name / path.relative_to(source)): path
        for name, source in sources.items()
        for path in files_in(source)
        if not path.name.startswith(".")
        and not (name in _PACKAGES and _BUILD_FILES_IN_WHEEL in path.parents)
    }


def build_arguments(given: Sequence[str], packages: Sequence[str] = ()) -> dict[str, str]:
    """Check the values of --build-arg and --pip, and return them as the image's arguments."""
    known = sorted(_declared_arguments())
    arguments = {}
    for name, equals, value in (text.partition("=") for text in given):
        if name not in known or not equals:
            raise HeadlightError(f"--build-arg is NAME=VALUE, with one of {', '.join(known)}.")
        _refuse_login(value, f"--build-arg {name}")
        arguments[name] = value
    for package in packages:
        _refuse_login(package, "--pip")
        _check_requirement(package)
    if packages:
        listed = shlex.join(sorted(set(packages)))
        arguments["PIP_PACKAGES"] = f"{arguments.get('PIP_PACKAGES', '')} {listed}".strip()
    return arguments


def _declared_arguments() -> dict[str, str]:
    """The Dockerfile's arguments, with their defaults."""
    declared = re.findall(r"(?m)^ARG (\w+)=(.*)", context_files()["Dockerfile"].read_text())
    return dict(declared)


def _refuse_login(value: str, flag: str) -> None:
    if re.search(r"://[^/\s]*@", value):
        raise HeadlightError(
            f"{flag} holds a login, which would stay in the image's history. "
            "Use an address that needs none."
        )


def _check_requirement(package: str) -> None:
    """Refuse a malformed requirement now. pip would do so only late in the build."""
    try:
        Requirement(package)
        is_requirement = not package.endswith((".txt", ".whl", ".tar.gz")) or "://" in package
    except InvalidRequirement:
        is_requirement = False
    if not (is_requirement and package.isprintable()):
        raise HeadlightError(
            f"--pip {package!r} is not one package from an index or a URL. Write vizdoom, "
            "'gymnasium[mujoco]>=1.1' or 'name @ URL', and repeat --pip for each package."
        )


def build(
    engine: APIClient, arguments: Mapping[str, str], hardware: Hardware, say: Callable[[str], None]
) -> str:
    """Build the image on the host unless it is there already, and return its tag."""
    arguments = _with_cuda_build(engine, arguments, hardware, say)
    context = _context_archive()
    tag = f"headlight:{fingerprint(hashlib.sha256(context).hexdigest(), arguments)}"
    if _inspect(engine, tag):
        say(f"{tag} is up to date")
        return tag
    say(f"building {tag}; the first build on a host downloads several GB")
    events = engine.build(
        fileobj=io.BytesIO(gzip.compress(context)),
        custom_context=True,
        tag=tag,
        buildargs=dict(arguments),
        # Needs no bridge, whose MTU is wrong on some clouds. A build listens on no port.
        network_mode="host",
        use_config_proxy=False,
        forcerm=True,
        rm=True,
        decode=True,
    )
    advice = "Finished steps are kept, so run this again once that is fixed."
    _follow(events, say, f"Building the image failed: {{}}\n{advice}")
    return _checked(engine, tag)


def _with_cuda_build(
    engine: APIClient, arguments: Mapping[str, str], hardware: Hardware, say: Callable[[str], None]
) -> Mapping[str, str]:
    """Add the CUDA build that the host's GPUs need, or check the one that the user chose."""
    if not hardware.needs_gpu or "TORCH_INDEX_URL" in arguments:
        return arguments
    base = (_declared_arguments() | dict(arguments))["BASE_IMAGE"]
    _download(engine, base, say)  # which the build would do anyway
    cuda = cuda_build_for(engine, base, hardware, arguments.get("CUDA"))
    say(f"torch's CUDA build is {cuda}")
    return {**arguments, "CUDA": cuda}


def pull(engine: APIClient, name: str, say: Callable[[str], None]) -> str:
    """Make sure that the host has this image of headlight, and return its name."""
    _download(engine, name, say)
    return _checked(engine, name)


def _download(engine: APIClient, name: str, say: Callable[[str], None]) -> None:
    if _inspect(engine, name):
        say(f"{name} is there")
    else:
        say(f"pulling {name}")
        advice = "Check its name, and `docker login` on this machine if it is private."
        _follow(
            engine.pull(name, stream=True, decode=True), say, f"The pull failed: {{}}\n{advice}"
        )


def newest(engine: APIClient) -> str:
    """Return the id of the host's newest image of headlight, for helpers to run in."""
    images = engine.images(filters={"label": f"{PROTOCOL_LABEL}={PROTOCOL}"})
    if not images:
        raise HeadlightError("The host has no image of this headlight. Deploy a run there first.")
    return str(max(images, key=lambda image: image["Created"])["Id"])


def _inspect(engine: APIClient, name: str) -> dict[str, Any] | None:
    try:
        return dict(engine.inspect_image(name))
    except NotFound:
        return None


def _checked(engine: APIClient, name: str) -> str:
    if not (image := _inspect(engine, name)):
        raise ConnectionError  # the stream of events was cut short
    if (image["Config"].get("Labels") or {}).get(PROTOCOL_LABEL) != PROTOCOL:
        raise HeadlightError(
            f"{name} is not an image of this headlight, or built FROM one. Without --image, one "
            "is built on the host."
        )
    return name


def _context_archive() -> bytes:
    """Return the build's files as a tar archive that depends only on their names and contents."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in context_files().items():
            entry, data = tarfile.TarInfo(name), path.read_bytes()
            entry.size, entry.mode = len(data), 0o755 if name.endswith(".sh") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _follow(events: Iterable[dict[str, Any]], say: Callable[[str], None], failure: str) -> None:
    step_output: list[str] = []
    for event in events:
        if "error" in event or "errorDetail" in event:
            problem = event.get("error") or event["errorDetail"]["message"]
            raise HeadlightError(failure.format("\n".join([problem, *step_output[-15:]])))
        if event.get("status") == "Pull complete":
            say(f"pulled layer {event.get('id')}")
        plain = re.sub(r"\x1b\[[\d;]*m", "", event.get("stream", ""))
        for line in filter(str.strip, plain.splitlines()):
            if line.startswith("Step "):
                say(line[:90])
                step_output = []
            else:
                step_output.append(line)
