"""A Docker SDK client for a host, whose every failure becomes a clear error.

The SDK's own ssh transport logs in again for each URL, has no timeouts and loses ssh's errors. So
the SDK gets a private socket here, and each connection to it is handed to the host's dialer.
"""

import contextlib
import http.client
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import urllib3
from docker import APIClient
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from docker.transport import UnixHTTPAdapter
from requests import RequestException

from headlight.deploy.containers import STOP_GRACE_S
from headlight.deploy.host import Host
from headlight_xorg.diagnosis.signatures import explain, signatures, with_advice
from headlight_xorg.errors import HeadlightError

_TIMEOUT_S = 2 * STOP_GRACE_S
_BROKEN = (
    ConnectionError,
    TimeoutError,
    RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
)
_SET_UP = "On Ubuntu, scripts/setup-vm.sh installs everything; see docs/remote.md."


class _OnePool(UnixHTTPAdapter):
    """The SDK keeps a connection for each URL, and sshd allows ten for each login."""

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        return super().get_connection("http+docker://localhost", proxies)


@contextlib.contextmanager
def serving(listener: socket.socket, handle: Callable[[socket.socket], None]) -> Iterator[None]:
    """Serve each connection in a thread of its own, and close it when `handle` returns."""

    def handle_and_close(connection: socket.socket) -> None:
        with connection:
            handle(connection)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=handle_and_close, args=[connection], daemon=True).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def connect(host: Host) -> Iterator[APIClient]:
    """Yield a client of the host's engine. Its failures leave the block as HeadlightErrors."""
    with contextlib.ExitStack() as cleanup:
        # Not under TMPDIR, which can be too long a path for a socket.
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory("", "headlight-", "/tmp")))
        errors, address = scratch / "errors", str(scratch / "docker")
        errors.touch()
        command = cleanup.enter_context(host.dialer(scratch, errors))
        dialers = cleanup.enter_context(contextlib.ExitStack())

        def dial(connection: socket.socket) -> None:
            both_ways = connection.fileno()
            with errors.open("ab") as log:
                dialer = subprocess.Popen(command, stdin=both_ways, stdout=both_ways, stderr=log)
            dialers.callback(dialer.terminate)
            # The connection is held open until then, so that a failure's words are in the log.
            dialer.wait()

        def said() -> str:
            return "\n".join(errors.read_text(errors="replace").strip().splitlines()[-3:])

        cleanup.enter_context(serving(socket.create_server(address, family=socket.AF_UNIX), dial))
        try:
            engine = APIClient(f"unix://{address}", timeout=_TIMEOUT_S)
        except DockerException as error:
            raise _no_engine(host, said() or str(error)) from None
        engine.close()
        engine.trust_env = False
        engine.mount("http+docker://", _OnePool(address, _TIMEOUT_S))
        cleanup.callback(engine.close)
        try:
            yield engine
        except APIError as error:
            problem = f"Docker on {host} refused: {error.explanation or error}"
            raise HeadlightError(with_advice(problem)) from None
        except _BROKEN:
            raise HeadlightError(
                f"The connection to {host} broke. {said()}".strip()
                + "\nA run that had started goes on. It is safe to run this command again."
            ) from None
        except (DockerException, StoreError) as error:
            raise HeadlightError(f"{error}. Check this machine's ~/.docker/config.json.") from None


def describe_host(engine: APIClient, host: Host, *, needs_gpu: bool, needs_x86: bool) -> str:
    """Return a line about the host, or raise if the run cannot train there."""
    info = engine.info()
    if info["OSType"] != "linux" or info["Architecture"] not in ("x86_64", "aarch64"):
        raise HeadlightError(
            f"{host} runs {info['OSType']} on {info['Architecture']}, and the image is for Linux "
            "on x86-64 or 64-bit ARM. Choose such a machine."
        )
    if needs_x86 and info["Architecture"] != "x86_64":
        raise HeadlightError(
            f"{host} is an ARM machine, and this build is for Linux on x86-64. Choose such a "
            "machine. Only Gymnasium environments and the demo train on ARM."
        )
    if needs_gpu and "nvidia" not in info["Runtimes"]:
        raise HeadlightError(
            f"Docker on {host} has no runtime named nvidia. With NVIDIA's container toolkit "
            "installed there, run `sudo nvidia-ctk runtime configure --runtime=docker && sudo "
            f"systemctl restart docker`. {_SET_UP} To train on the CPU, pass --no-require-gpu."
        )
    memory = f"{info['MemTotal'] / 2**30:.0f} GiB"
    system = info["OperatingSystem"]
    return f"{system}, Docker {info['ServerVersion']}, {info['NCPU']} cores, {memory}"


def _no_engine(host: Host, said: str) -> HeadlightError:
    is_missing = "not found" in said or "Unknown command" in said
    if is_missing and not explain(said):
        return HeadlightError(f"Docker is not installed on {host}: {said}\n{_SET_UP}")
    return HeadlightError(
        f"No Docker engine answers on {host}: {said}\n{signatures()['no-daemon'].advice}"
    )
