"""Serves the page to whoever has its token.

Every user of a machine can connect to its loopback address, and so can every page in a browser.
The token keeps both out. It stays in the address, since a cookie would go to all ports of the host.
"""

import contextlib
import errno
import hmac
import json
import os
import re
import secrets
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs, quote

from headlight_trainer.runners.watch.page import Updates, page_html
from headlight_xorg.errors import HeadlightError

TOKEN_VARIABLE = "HEADLIGHT_WATCH_TOKEN"
_DEFAULT_PORT = 6007
_MIN_TOKEN_LENGTH = 16
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class WatchServer(ThreadingTCPServer):
    """Listens once it is made. With no `port` it takes the usual one, or else any that is free."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, updates: Updates, host: str, port: int | None) -> None:
        self.updates = updates
        self.page = page_html()
        self.token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
        if len(self.token) < _MIN_TOKEN_LENGTH:
            raise HeadlightError(
                f"{TOKEN_VARIABLE} is short enough to guess. Give it at least {_MIN_TOKEN_LENGTH} "
                "characters, or leave it unset for a random one."
            )
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listen(host, port)
        except (OSError, OverflowError, UnicodeError) as error:
            raise HeadlightError(
                f"Cannot listen on {host}, port {port or _DEFAULT_PORT}: {error}. "
                "Pass another --port or --host."
            ) from None
        address = ip_address(self.socket.getsockname()[0])
        self.is_on_loopback = address.is_loopback
        shown = "127.0.0.1" if address.is_unspecified else str(address)
        self.host = f"[{shown}]" if ":" in shown else shown

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.server_address[1]}/?token={quote(self.token, safe='')}"

    def _listen(self, host: str, port: int | None) -> None:
        try:
            super().__init__((host, _DEFAULT_PORT if port is None else port), _Handler)
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                raise
            super().__init__((host, 0), _Handler)


class _Handler(BaseHTTPRequestHandler):
    # Connections are kept, since a new one through `deploy`'s tunnel takes a while.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60
    server: WatchServer

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        fields = {k: v[0] for k, v in parse_qs(query, errors="surrogateescape").items()}
        if not self._is_allowed(fields.get("token", "")):
            advice = b"Open the whole address that `headlight watch` printed, with its token.\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", advice)
        elif path == "/":
            self._send(HTTPStatus.OK, "text/html", self.server.page)
        elif path in ("/fast", "/slow"):
            known = fields.get("known", "").split()
            answer = self.server.updates.answer(path[1:], fields.get("run", ""), known)
            self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.\n")

    def log_message(self, *_: object) -> None:
        """Log nothing, since each request's URL holds the token."""

    def _is_allowed(self, token: str) -> bool:
        host = self.headers.get("Host", "")
        # Against DNS rebinding: such a page's requests still carry its own host name.
        name = re.sub(r":\d+$", "", host).lower()
        if self.server.is_on_loopback and name not in (*_LOOPBACK_NAMES, self.server.host):
            return False
        if self.headers.get("Origin", host).rpartition("//")[2] != host:
            return False
        return hmac.compare_digest(os.fsencode(token), os.fsencode(self.server.token))

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | content).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
