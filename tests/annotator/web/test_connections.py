"""Stalled TLS handshakes and reset connections."""

import gc
import socket
import ssl
import struct
import sys
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPSConnection

import pytest

from annotator.web.certificate import get_ca_path
from annotator.web.connections import MAX_PENDING_HANDSHAKES
from annotator.web.server import THREAD_COUNT, open_server


@pytest.fixture
def tls_address(home):
    with open_server(home, "127.0.0.1", 0, tablet=True, by_worker=True) as running_server:
        running_server.server.timeout = 600  # so that no stalled connection expires during a test
        threading.Thread(target=running_server.server.serve, daemon=True).start()
        yield running_server.server.bind_addr


def create_client_context(home):
    return ssl.create_default_context(cafile=get_ca_path(home))


def get_status(home, address):
    connection = HTTPSConnection(*address, timeout=30, context=create_client_context(home))
    connection.request("GET", "/sign-in")
    with connection.sock:
        return connection.getresponse().status


def create_client_hello(home):
    outgoing = ssl.MemoryBIO()
    client = create_client_context(home).wrap_bio(ssl.MemoryBIO(), outgoing, False, "localhost")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return outgoing.read()


@pytest.mark.parametrize("byte_count", [0, 20, None])
def test_stalled_handshakes_block_no_request(home, tls_address, byte_count):
    payload = create_client_hello(home)[:byte_count]
    with ExitStack() as stack:
        for _ in range(2 * THREAD_COUNT):
            stack.enter_context(socket.create_connection(tls_address)).sendall(payload)
        assert get_status(home, tls_address) == 200


def test_idle_connections_after_handshake_block_no_request(home, tls_address):
    context = create_client_context(home)
    with ExitStack() as stack:
        for _ in range(2 * THREAD_COUNT):
            raw_socket = socket.create_connection(tls_address, timeout=30)
            stack.enter_context(context.wrap_socket(raw_socket, server_hostname="localhost"))
        assert get_status(home, tls_address) == 200


def test_oldest_stalled_handshake_is_closed_at_limit(home, tls_address):
    with ExitStack() as stack:
        oldest, *_ = [
            stack.enter_context(socket.create_connection(tls_address, timeout=30))
            for _ in range(MAX_PENDING_HANDSHAKES)
        ]
        assert get_status(home, tls_address) == 200
        assert oldest.recv(1) == b""


def test_connection_reset_before_response_prints_no_traceback(home, monkeypatch):
    unraisable_errors = []
    request_started, client_closed, write_failed = (threading.Event() for _ in range(3))
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)

    def stream_response(environ, start_response):
        request_started.set()
        client_closed.wait(30)
        start_response("200 OK", [])
        with ExitStack() as stack:
            stack.callback(write_failed.set)
            while True:
                yield bytes(1000)

    with open_server(home, "127.0.0.1", 0, by_worker=True) as running_server:
        running_server.server.wsgi_app = stream_response
        threading.Thread(target=running_server.server.serve, daemon=True).start()
        with socket.create_connection(running_server.server.bind_addr) as client_socket:
            client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client_socket.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert request_started.wait(30)
        client_closed.set()
        assert write_failed.wait(30)
    del running_server
    gc.collect()
    assert [error.exc_value for error in unraisable_errors] == []
