"""A real sshd on loopback, with throw-away keys and a client config of its own."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import wait_until
from tests.xorg.stand_ins import write_script

ALIAS = "TestVM"


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Sshd:
    """Commands on this "host" find only the programs in `tools`, and see only `variables`."""

    def __init__(self, folder, **variables):
        program = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")
        if not (program and shutil.which("ssh")):
            pytest.skip("OpenSSH's server and client are not installed")
        self.folder, self.port = folder, closed_port()
        self.tools, self.config = folder / "bin", folder / "ssh_config"
        self.tools.mkdir(parents=True)
        (self.tools / "cat").symlink_to(shutil.which("cat"))
        for name in ("host", "user", "stranger"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
            subprocess.run(keygen, check=True)
        settings = [f"{name}={value}" for name, value in {"PATH": self.tools, **variables}.items()]
        self.shell = write_script(
            folder / "shell",
            f'#!/bin/sh\nexec env -i {shlex.join(settings)} /bin/sh -c "$SSH_ORIGINAL_COMMAND"\n',
        )
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
            f"StrictModes no\nPermitUserRC no\nDisableForwarding yes\nForceCommand {self.shell}\n"
        )
        self.configure_client()
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.log = folder / "log"
        self.log.touch()
        self._process = psutil.Popen([program, "-D", "-f", folder / "sshd_config", "-E", self.log])
        wait_until(lambda: "listening" in self.log.read_text(), 10)

    @property
    def arguments(self):
        return [f"ssh://{ALIAS}", f"--ssh-config={self.config}"]

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def configure_client(self, *, key="user", known="host", port=None):
        known_key = (self.folder / f"{known}.pub").read_text() if known else ""
        (self.folder / "known_hosts").write_text(known_key and f"test-vm {known_key}")
        self.config.write_text(
            f"Host {ALIAS}\nHostName 127.0.0.1\nPort {port or self.port}\nHostKeyAlias test-vm\n"
            f"User {getpass.getuser()}\nIdentityFile {self.folder / key}\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
            "IdentityAgent none\nBatchMode yes\nRequestTTY force\nRemoteCommand tmux\n"
        )

    def drop_connections(self):
        for child in self._process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop_connections()
        self._process.kill()
        self._process.wait()
