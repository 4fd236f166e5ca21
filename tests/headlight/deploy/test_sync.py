"""The real client and server, joined by a socket in place of Docker."""

import os
import socket
import threading

import pytest

from headlight.deploy.blobs import FileBlob
from headlight.deploy.inputs import files_of_run
from headlight.deploy.sync_client import FileSyncClient
from headlight.deploy.sync_server import FileSyncServer
from headlight_xorg.errors import HeadlightError

EVENTS = "Toy/events.out.tfevents.1"


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return {name: FileBlob.of(folder / name) for name in files}


def read(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def host(tmp_path):
    (tmp_path / "host").mkdir()
    return tmp_path / "host"


@pytest.fixture
def sync(host):
    ours, theirs = socket.socketpair()
    server = FileSyncServer(host, host / "results", theirs.makefile("rb"), theirs.makefile("wb"))
    serving = threading.Thread(target=server.serve, daemon=True)
    serving.start()
    with ours, theirs:
        yield FileSyncClient(ours.makefile("rwb", buffering=0))
        ours.shutdown(socket.SHUT_WR)
        serving.join()


def test_only_what_changed_is_sent_and_a_running_runs_files_stay(sync, host, tmp_path):
    files = {"big": os.urandom(3_000_000), "data/level": b"one", "data/empty": b""}
    first = write(tmp_path / "build", files)
    assert sync.send(list(first.values())) == "sent 3 of 3 files, 3.0 MB"
    sync.make_tree("first", first, [])
    second = write(tmp_path / "build", files | {"data/level": b"two"})
    assert sync.send(list(second.values())) == "sent 1 of 3 files, 3 bytes"
    sync.make_tree("second", second, ["first"])
    assert read(host / "trees/first") == files
    assert read(host / "trees/second") == read(tmp_path / "build")


def test_old_inputs_go_only_when_no_run_has_them(sync, host, tmp_path):
    for tree in ("kept", "dropped", "new"):
        for path in host.glob("*/*"):
            os.utime(path, (0, 0))
        files = write(tmp_path, {"file": tree.encode()})
        sync.send(list(files.values()))
        sync.make_tree(tree, files, ["kept"])
    assert sorted(read(host).values()) == [b"kept", b"kept", b"new", b"new"]


def test_a_file_that_changes_on_the_way_is_not_kept(sync, host, tmp_path):
    files = write(tmp_path, {"file": b"before"})
    (tmp_path / "file").write_bytes(b"after!")
    with pytest.raises(HeadlightError, match="changed while"):
        sync.send(list(files.values()))
    assert read(host) == {}


def test_fetch_brings_changes_and_deletes_nothing(sync, host, tmp_path):
    there, here = host / "results/a b", tmp_path / "here"
    write(there, {EVENTS: b"1", "Toy/Toy-1.pt": b"1", "Toy.onnx": b"1", "Toy/.x.partial": b""})
    write(there, {".replaced/Toy/checkpoint.pt": b"old"})
    assert files_of_run(there).keys() == sync.listing("a b").keys()
    assert sync.fetch("a b", here).startswith("fetched 3 of 3")
    (there / "Toy/Toy-1.pt").unlink()
    write(there, {EVENTS: b"12", "Toy/Toy-2.pt": b"2"})
    before = read(there)
    assert sync.fetch("a b", here).startswith("fetched 2 of 3")
    assert read(here) == {
        EVENTS: b"12",
        "Toy/Toy-1.pt": b"1",
        "Toy/Toy-2.pt": b"2",
        "Toy.onnx": b"1",
    }
    assert read(there) == before
    with pytest.raises(HeadlightError, match="no results"):
        sync.fetch("typo", here)


def test_fetch_spares_training_that_was_done_here(sync, host, tmp_path):
    files = write(here := tmp_path / "here", {EVENTS: b"1", "Toy/checkpoint.pt": b"1"})
    sync.send(list(files.values()))
    sync.copy_run("run", files)
    write(host / "results/run", {f"{EVENTS}0": b"there", "Toy/checkpoint.pt": b"there"})
    sync.fetch("run", here)
    assert read(here) == read(host / "results/run")

    write(here, {f"{EVENTS}1": b"here", "Toy/checkpoint.pt": b"here"})
    with pytest.raises(HeadlightError, match="another --results-dir"):
        sync.fetch("run", here)
    assert (here / "Toy/checkpoint.pt").read_bytes() == b"here"
