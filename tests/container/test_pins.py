"""Needs no engine: a dependency missing from the pins would break the image's build."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.container.engine import REPO


def test_pins_satisfy_the_project():
    lines = (REPO / "docker/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins["torch"] = (REPO / "Dockerfile").read_text().split("ARG TORCH_VERSION=")[1].split()[0]
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        pin = pins.get(canonicalize_name(needed.name))
        assert pin and pin in needed.specifier, f"{needed} is not pinned: run docker/lock.sh"
