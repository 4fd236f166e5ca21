"""Shows a web server for a host's runs on a port of this machine, and on none of the host's.

It runs in a container with no network. Each of the browser's connections is carried to it through
the standard input and output of a `docker exec`.
"""

import contextlib
import socket
import threading
from collections.abc import Callable

from docker import APIClient
from docker.errors import DockerException

from headlight.deploy.containers import USER
from headlight.deploy.engine import serving
from headlight.deploy.helper import Pipes, helper
from headlight.deploy.image import newest
from headlight_xorg.errors import HeadlightError

_PORT = 6006  # inside the container
# The container ends with its input, or with the server.
_SERVE = f"""
("$@" --host 127.0.0.1 --port {_PORT} >/dev/null; kill $$) &
until (: </dev/tcp/127.0.0.1/{_PORT}) 2>/dev/null; do sleep 0.2; done
echo ready
cat
"""
_RELAY = f"exec 3<>/dev/tcp/127.0.0.1/{_PORT}; cat <&0 >&3 & cat <&3 & wait -n; kill $(jobs -p)"


def serve(
    engine: APIClient,
    name: str,
    command: list[str],
    port: int,
    say: Callable[[str], None],
    token: str | None = None,
) -> None:
    """Run a web server on the host, and relay this machine's `port` to it until interrupted.

    `command` must take --host and --port. `token` is the one that `headlight watch` is to ask for.
    """
    one_at_a_time = threading.Lock()  # which keeps within sshd's ten sessions

    def relay(browser: socket.socket) -> None:
        with contextlib.suppress(OSError, DockerException):
            with one_at_a_time:
                process = engine.exec_create(container, ["bash", "-c", _RELAY], stdin=True)
                pipes = Pipes(engine.exec_start(process["Id"], socket=True))
            threading.Thread(target=_pass_requests, args=[browser, pipes], daemon=True).start()
            with pipes:
                while data := pipes.read(1 << 16):
                    browser.sendall(data)
            browser.shutdown(socket.SHUT_RDWR)

    with (
        _listen(port) as listener,
        helper(
            engine,
            newest(engine),
            [_SERVE, "bash", *command],
            entrypoint=["bash", "-c"],
            user=USER,
            variables={"HEADLIGHT_WATCH_TOKEN": token} if token else {},
        ) as (container, output),
    ):
        if output.readline():
            with serving(listener, relay):
                query = f"/?token={token}" if token else ""
                address = f"http://127.0.0.1:{listener.getsockname()[1]}{query}"
                say(f"{name} is at {address} (Ctrl-C ends it)")
                output.readall()
    engine.ping()  # raises if it was the connection that ended
    raise HeadlightError(
        f"{name} ended on the host:\n{output.errors[-500:].strip()}\n"
        "Run this again. If the host's image lacks the command, deploy a run there first."
    )


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise HeadlightError(
            f"Cannot listen on port {port}: {error}. Pass another --port."
        ) from None


def _pass_requests(browser: socket.socket, pipes: Pipes) -> None:
    with contextlib.suppress(OSError):
        while data := browser.recv(1 << 16):
            pipes.write(data)
    pipes.end_input()
