"""Reaches a host's Docker command: here, or through one login of the user's own ssh."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from headlight_xorg.errors import HeadlightError

LOCAL = "local"

_DIAL = ("docker", "system", "dial-stdio")
_GREETING = "headlight-logged-in"
# These beat the user's config, where a forward would open a port and a terminal would mangle bytes.
_PLAIN_SESSION = ("-T", "-a", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
_SHARED_LOGIN = (
    *("-oControlMaster=yes", "-oControlPersist=no", "-oCompression=yes", "-oConnectTimeout=20"),
    *("-oServerAliveInterval=10", "-oServerAliveCountMax=3"),
)
_LOGIN_ADVICE = {
    "HOST IDENTIFICATION HAS CHANGED": "If the VM was made anew, check its key in the cloud's "
    "console, then forget the old one with `ssh-keygen -R`.",
    "Host key verification failed": "Log in once with ssh, and compare the fingerprint that it "
    "shows with the one in the cloud's console.",
    "Permission denied": "Check the user's name, and load the key with `ssh-add` or name it in "
    "your ssh config.",
    "config file": "Check the path after --ssh-config.",
}
_UNREACHABLE = "Check the address, that the VM is running, and that its firewall lets ssh in."


@dataclass(frozen=True)
class Host:
    """A machine with a Docker engine, named by an ssh:// address or as `local`."""

    address: str
    ssh_config: Path | None = None

    def __post_init__(self) -> None:
        if self.address != LOCAL:
            self._destination()

    def __str__(self) -> str:
        return self.address

    @property
    def arguments(self) -> list[str]:
        """The arguments that name this host in another command."""
        return [self.address, *([f"--ssh-config={self.ssh_config}"] if self.ssh_config else [])]

    @contextlib.contextmanager
    def dialer(self, scratch: Path, errors: Path) -> Iterator[list[str]]:
        """A command whose standard input and output are a connection to the engine."""
        program = "docker" if self.address == LOCAL else "ssh"
        if not shutil.which(program):
            raise HeadlightError(f"There is no `{program}` command on this machine. Install it.")
        if self.address == LOCAL:
            yield list(_DIAL)
            return
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        ssh = ["ssh", *config, *_PLAIN_SESSION, "-S", str(scratch / "login")]
        with self._login(ssh, errors):
            yield [*ssh, "-oControlMaster=no", "-oBatchMode=yes", *self._destination(), *_DIAL]

    @contextlib.contextmanager
    def _login(self, ssh: list[str], errors: Path) -> Iterator[None]:
        # cat ends with its input, so the login ends with us, however we end.
        command = [*ssh, *_SHARED_LOGIN, *self._destination(), f"echo {_GREETING}; cat"]
        with errors.open("ab") as log:
            login = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        with login:
            try:
                assert login.stdout
                first_line = login.stdout.readline().decode(errors="replace")
                if not first_line:
                    login.wait()
                    said = errors.read_text(errors="replace").strip()
                    known = (advice for sign, advice in _LOGIN_ADVICE.items() if sign in said)
                    raise HeadlightError(
                        f"Cannot log in to {self}:\n{said}\n{next(known, _UNREACHABLE)}"
                    )
                if first_line.strip() != _GREETING:
                    raise HeadlightError(
                        f"The shell on {self} printed {first_line.strip()!r} at login, which would "
                        "garble Docker's connection. Do what it says, or make its start-up files "
                        "silent when there is no terminal."
                    )
                errors.write_bytes(b"")
                yield
            finally:
                login.terminate()

    def _destination(self) -> list[str]:
        try:
            parts = urlsplit(self.address)
            port, user = parts.port, unquote(parts.username or "")
        except ValueError:
            raise self._bad_address() from None
        if parts.password is not None:
            raise HeadlightError("Leave the password out of the address. ssh asks for it itself.")
        # Not parts.hostname, which is in lower case, as an alias in the ssh config need not be.
        name = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
        is_plain = re.fullmatch(r"\w[\w.:%-]*|::[\w:.]+", name) and re.fullmatch(r"[\w.@-]*", user)
        has_more = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme != "ssh" or has_more or not is_plain or user.startswith("-"):
            raise self._bad_address()
        return [*(["-l", user] if user else []), *(["-p", str(port)] if port else []), "--", name]

    def _bad_address(self) -> HeadlightError:
        return HeadlightError(
            f"{self.address!r} is not a host. Write ssh://user@host, with :port if need be; "
            f"ssh://ALIAS for one in your ssh config; or {LOCAL} for this machine's Docker."
        )
