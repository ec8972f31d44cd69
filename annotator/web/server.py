"""Serve the pages: on this machine, to the local network over HTTPS, or behind an HTTPS proxy."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from cheroot.wsgi import Server

from annotator.datasets.importing.uploads import discard_abandoned_uploads
from annotator.imaging.image_io import MAX_FILE_BYTES
from annotator.projects.accounts import save_server_address
from annotator.rounds.worker_process import supervise_worker
from annotator.storage.home import Home
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.network import is_loopback
from annotator.web import create_app
from annotator.web.certificate import (
    get_or_create_certificate,
    list_local_addresses,
    list_machine_names,
)
from annotator.web.connections import Connection, DeferredHandshakeAdapter, TlsConnection
from annotator.web.context import AppState, NetworkConfig

THREAD_COUNT = 16
_WILDCARD_HOSTS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class RunningServer:
    server: Server  # bound, and ready to `serve()`
    sign_in_url: str  # signs the home's owner in, for as long as the server runs
    fingerprint: str | None


def _parse_proxy_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_origin = parts.path in ("", "/") and not (parts.query or parts.username)
        if parts.scheme == "https" and parts.hostname and parts.port != 0 and is_origin:
            return f"https://{parts.netloc.lower()}"
    raise InvalidValueError(
        "public_url",
        f"--public-url must be the proxy's HTTPS address without a path, such as https://NAME; "
        f"got '{url}'.",
    )


def _format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@contextmanager
def open_server(
    home: Home,
    host: str | None,
    port: int,
    tablet: bool = False,
    public_url: str | None = None,
    by_worker: bool = False,
) -> Iterator[RunningServer]:
    """Bind a server for `home`. `tablet` enables HTTPS, and `public_url` names a reverse proxy."""
    host = "127.0.0.1" if host == "localhost" else host or ("0.0.0.0" if tablet else "127.0.0.1")
    if not (tablet or is_loopback(host)):
        raise InvalidValueError(
            "host",
            f"Serving on {host} would send patients' photos over the network unencrypted. "
            "Add --tablet for HTTPS, or leave --host out.",
        )
    proxy = _parse_proxy_url(public_url) if public_url else None
    host_names = (
        [*list_local_addresses(), *list_machine_names()] if host in _WILDCARD_HOSTS else [host]
    )
    host_names += ["localhost", "127.0.0.1", "::1"]
    trusted_hosts = [*host_names, urlsplit(proxy).hostname or ""] if proxy else host_names
    token = secrets.token_urlsafe(24)
    app = create_app(
        home,
        token,
        NetworkConfig([*map(_format_url_host, trusted_hosts)], tablet, proxy),
        by_worker,
    )
    server = Server(
        (host, port), app, numthreads=THREAD_COUNT, request_queue_size=128, shutdown_timeout=1
    )
    server.ConnectionClass = TlsConnection if tablet else Connection
    server.keep_alive_conn_limit = 400  # a browser opens six
    server.max_request_body_size = MAX_FILE_BYTES
    server.max_request_header_size = 1 << 16
    fingerprint = None
    if tablet:
        pem_path, fingerprint = get_or_create_certificate(home, host_names)
        server.ssl_adapter = DeferredHandshakeAdapter(str(pem_path))
    try:
        server.prepare()
    except OSError as error:
        raise ConflictError(
            "port", f"Port {port} of {host} is in use or not allowed. Choose another with --port."
        ) from error
    try:
        origin = f"{'https' if tablet else 'http'}://{_format_url_host(host_names[0])}:{server.bind_addr[1]}"
        save_server_address(home, proxy or origin)
        discard_abandoned_uploads(home)
        state: AppState = app.extensions["annotator"]
        with (
            suppress(KeyboardInterrupt),
            state.sam_client,
            state.dispatcher.sweep_periodically(),
            supervise_worker(home) if state.has_worker else nullcontext(),
        ):
            yield RunningServer(server, f"{proxy or origin}/sign-in?token={token}", fingerprint)
    finally:
        server.stop()
