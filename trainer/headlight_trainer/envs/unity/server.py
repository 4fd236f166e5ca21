"""Answers a player's gRPC calls."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.message import DecodeError

from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.session import UnitySession
from headlight_xorg.errors import HeadlightError

_MAX_PORT = 65_535
_CLOSING = messages.UnityMessage(header={"status": messages.STATUS_CLOSING}).SerializeToString()


class Server:
    """Serves one player. Each call is handed to the session in gRPC's own thread."""

    def __init__(self, session: UnitySession) -> None:
        self.finished = threading.Event()
        self.error: Exception | None = None
        self._session = session
        # With port reuse, two runs would silently share one port's players.
        options = (*messages.GRPC_OPTIONS, ("grpc.so_reuseport", 0))
        methods = {messages.METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        service = grpc.method_handlers_generic_handler(messages.SERVICE, methods)
        self._server = grpc.server(ThreadPoolExecutor(max_workers=1), [service], options=options)

    def listen(self, address: str, port: int, *, or_any_port: bool) -> int:
        """Start serving, and return the port. With `or_any_port`, a free one may replace it."""
        host = f"[{address}]" if ":" in address else address
        candidates = [port] if port <= _MAX_PORT else []
        if or_any_port:
            candidates.append(0)
        for candidate in candidates:
            with contextlib.suppress(RuntimeError):
                bound: int = self._server.add_insecure_port(f"{host}:{candidate}")
                self._server.start()
                return bound
        raise HeadlightError(
            f"Cannot listen on {host}:{port}. Stop the other trainer that holds that port, or "
            "give --listen an address of this machine."
        )

    def stop(self) -> None:
        self._server.stop(grace=0.5).wait()

    def _exchange(self, request: bytes, _: grpc.ServicerContext) -> bytes:
        try:
            if not self.finished.is_set():
                reply = self._session.answer(messages.UnityMessage.FromString(request))
                if reply is not None:
                    return bytes(reply.SerializeToString())
        except DecodeError:
            self.error = HeadlightError("It sent something that is not an ML-Agents message.")
        except Exception as error:
            self.error = error
        self.finished.set()
        return _CLOSING
