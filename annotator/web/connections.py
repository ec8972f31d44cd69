"""Cheroot's connections, with TLS handshakes that block no thread.

Cheroot performs a handshake on its accept thread, so one silent client delays all others. Here a
worker advances it without blocking, and returns the connection to Cheroot's selector in between.
"""

import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

from cheroot.errors import FatalSSLAlert
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

# Below macOS's default of 256 open files, and the 512 sockets of select() on Windows.
MAX_PENDING_HANDSHAKES = 100


class Connection(HTTPConnection):
    def close(self) -> None:
        super().close()
        # Cheroot leaves this to the garbage collector, which prints a traceback after a reset.
        with suppress(OSError):
            self.wfile.close()


class DeferredHandshakeAdapter(BuiltinSSLAdapter):
    """Wraps a socket without a handshake, which `TlsConnection` performs."""

    def __init__(self, pem_path: str) -> None:
        super().__init__(pem_path, pem_path)
        self._pending: dict[ssl.SSLSocket, None] = {}  # oldest first
        self._lock = threading.Lock()

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, Any]]:
        try:
            tls_socket = self.context.wrap_socket(
                sock, server_side=True, do_handshake_on_connect=False
            )
        except OSError as error:  # the client has already reset the connection
            raise FatalSSLAlert(*error.args) from error
        with self._lock:
            self._pending[tls_socket] = None
            if len(self._pending) > MAX_PENDING_HANDSHAKES:
                del self._pending[oldest := next(iter(self._pending))]
                # Its worker then reads EOF and closes it. SSLSocket.shutdown would also drop the
                # TLS state, which a worker may be using.
                with suppress(OSError):
                    socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return tls_socket, {}

    def discard_pending(self, tls_socket: ssl.SSLSocket) -> None:
        with self._lock:
            self._pending.pop(tls_socket, None)


class TlsConnection(Connection):
    def communicate(self) -> bool:
        """Return whether the connection stays open; Cheroot calls again once it is readable."""
        if self.ssl_env:
            return super().communicate()
        self.socket.setblocking(False)
        try:
            self.socket.do_handshake()
        except ssl.SSLWantReadError:
            return True
        except OSError:  # plain HTTP, or a client that left or rejected the certificate
            return False
        self.socket.settimeout(self.server.timeout)
        self.server.ssl_adapter.discard_pending(self.socket)
        self.ssl_env = self.server.ssl_adapter.get_environ(self.socket)
        return True  # a browser may connect long before its first request

    def close(self) -> None:
        self.server.ssl_adapter.discard_pending(self.socket)
        super().close()
