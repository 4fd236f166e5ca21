"""headlight as a user with no checkout has it."""

import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT


def unpack_wheel(folder):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"
