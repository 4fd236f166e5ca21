"""Serves one unary method from one thread, on gRPC's C core.

grpc.server passes each call between threads three times; see docs/benchmarks.md.
The core's binding is not public API, so the caller falls back to grpc.server if it has changed.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from grpc._cython import cygrpc as core

_NO_FLAGS = 0


class DirectServer:
    """Implements the methods of grpc.Server that `Server` uses."""

    def __init__(
        self, method: str, answer: Callable[[bytes], bytes], options: Sequence[tuple[str, int]]
    ) -> None:
        self._method = method.encode()
        self._answer = answer
        self._stopped = threading.Event()
        # Made once here, so that a change in the binding shows before a player has connected.
        _reply(b"", core.StatusCode.ok), core.ReceiveMessageOperation(_NO_FLAGS)
        self._queue = core.CompletionQueue()
        self._server = core.Server(tuple(options), False)
        self._server.register_completion_queue(self._queue)

    def add_insecure_port(self, address: str) -> int:
        if not (port := self._server.add_http2_port(address.encode())):
            raise RuntimeError(f"cannot bind {address}")
        return int(port)

    def start(self) -> None:
        self._server.start()
        self._accept()
        threading.Thread(target=self._serve, daemon=True).start()

    def stop(self, grace: float) -> threading.Event:
        self._server.shutdown(self._queue, lambda _: self._stopped.set())
        if not self._stopped.wait(grace):
            self._server.cancel_all_calls()
        return self._stopped

    def _serve(self) -> None:
        while not self._stopped.is_set():
            event = self._queue.poll()
            event.tag(event)

    def _accept(self) -> None:
        self._server.request_call(self._queue, self._queue, self._on_call)

    def _on_call(self, event: Any) -> None:
        if not event.success:
            return
        if event.call_details.method == self._method:
            receive = (core.ReceiveMessageOperation(_NO_FLAGS),)
            event.call.start_server_batch(receive, functools.partial(self._on_request, event.call))
        else:
            _finish(event.call, None, core.StatusCode.unimplemented)
        # It is refused once a stop has begun.
        with contextlib.suppress(ValueError):
            self._accept()

    def _on_request(self, call: Any, event: Any) -> None:
        if (request := event.batch_operations[0].message()) is None:
            _finish(call, None, core.StatusCode.cancelled)
        else:
            _finish(call, self._answer(request), core.StatusCode.ok)


def _reply(message: bytes | None, code: int) -> list[Any]:
    return [
        core.SendInitialMetadataOperation(None, _NO_FLAGS),
        *([] if message is None else [core.SendMessageOperation(message, _NO_FLAGS)]),
        core.SendStatusFromServerOperation(None, code, b"", _NO_FLAGS),
        core.ReceiveCloseOnServerOperation(_NO_FLAGS),
    ]


def _finish(call: Any, message: bytes | None, code: int) -> None:
    # The tag holds the call until it is sent.
    call.start_server_batch(_reply(message, code), lambda _: call)
