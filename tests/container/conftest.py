import os

import pytest

from tests.container.engine import IMAGE, build_headlight, succeeds


@pytest.fixture(scope="session")
def image():
    if not os.environ.get("HEADLIGHT_TEST_CONTAINER"):
        pytest.skip("run `make test-container` for the tests that need Docker")
    if not succeeds("docker", "info"):
        pytest.skip("no Docker engine answers")
    build_headlight()
    return IMAGE
