import contextlib
import os
import socket
import stat
import time

import pytest

from headlight_trainer.runners.watch.pacing import Paced
from headlight_trainer.utils.run_sockets import Address, Listener, find_addresses


def listening(folder):
    return contextlib.closing(Listener(folder, {"where": lambda: bytes(folder)}))


def addresses_of(folder, folders):
    found = []
    for address in find_addresses(folders):
        with contextlib.suppress(OSError):
            if address.ask("where") == bytes(folder):
                found.append(address)
    return found


def test_a_run_is_found_by_the_kernels_list_and_by_its_file(tmp_path):
    folder = tmp_path / ("longer than any address " * 6)
    folder.mkdir()
    with listening(folder):
        (file,) = folder.iterdir()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert addresses_of(folder, []) == [Address(file.name)]
        assert addresses_of(folder, [folder]) == [Address(file.name, folder)]
        assert Address(file.name).ask("something else") == b""
    assert not addresses_of(folder, [folder]) and not any(folder.iterdir())


def test_a_folder_that_cannot_hold_a_socket_is_no_obstacle(tmp_path):
    with listening(tmp_path / "absent"):
        assert len(addresses_of(tmp_path / "absent", [tmp_path / "absent"])) == 1


def test_the_next_run_removes_the_socket_of_a_killed_one_and_no_other(tmp_path):
    with listening(tmp_path):
        (living,) = tmp_path.iterdir()
        killed = Address(f"{living.name}0", tmp_path)
        with socket.socket(socket.AF_UNIX) as bound, killed.socket_name() as address:
            bound.bind(address)
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        Listener(tmp_path, {}).close()
        assert list(tmp_path.iterdir()) == [living]


def test_costly_values_are_computed_rarely():
    def compute():
        paced.charge(0.1)
        return time.monotonic()

    paced = Paced(compute, min_s=0, share=0.01)
    paced.get()
    assert paced.get() == paced.get() and paced.due_in_s == pytest.approx(10, abs=2)
