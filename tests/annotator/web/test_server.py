"""Serving over HTTPS: directly, and behind a reverse proxy."""

import re
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import pytest

from annotator.web.certificate import get_or_create_certificate
from tests.reviewing import view_and_press, wait_until_saved
from tests.support import COMMAND, find_free_port, get_labels, run_server, wait_until

DEPLOYMENT_GUIDE = Path(__file__).parents[3] / "docs" / "guides" / "deployment.md"


def decode_qr_code(lines):
    """Decode a QR code printed with half-block characters, light on dark."""
    half_blocks = [
        [{"█": (1, 1), "▀": (1, 0), "▄": (0, 1), " ": (0, 0)}[char] for char in line]
        for line in lines
    ]
    pixels = np.uint8(255 * np.array(half_blocks).transpose(0, 2, 1).reshape(-1, len(lines[0])))
    return cv2.QRCodeDetector().detectAndDecode(pixels[:-1].repeat(8, 0).repeat(8, 1))[0]


def is_port_open(port):
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


def accept_first_proposal(browser, sign_in_url):
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(sign_in_url)
        view_and_press(page, "a")
        wait_until_saved(page)
        assert [(cookie["secure"], cookie["httpOnly"]) for cookie in context.cookies()] == [
            (True, True)
        ]


def test_tablet_signs_in_by_qr_code_over_https(home, project, proposals, browser):
    arguments = ["serve", "--tablet", "--host=127.0.0.1", "--port=0", f"--home={home.directory}"]
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, encoding="utf-8"
    ) as server:
        try:
            lines = []
            while "token=" not in (line := server.stdout.readline()):
                lines.append(line.rstrip("\n"))
            sign_in_url = line.split()[-1]
            assert decode_qr_code([line for line in lines if line[0] in "█▀"]) == sign_in_url
            ssl_context = ssl.create_default_context(cafile=home.directory / "tls/certificate.pem")
            no_proxy = urllib.request.ProxyHandler({})
            opener = urllib.request.build_opener(
                no_proxy, urllib.request.HTTPSHandler(context=ssl_context)
            )
            assert b"Sign in" in opener.open(sign_in_url.partition("?")[0]).read()
            with pytest.raises(OSError):
                opener.open(sign_in_url.replace("https", "http"))
            accept_first_proposal(browser, sign_in_url)
        finally:
            server.kill()
    assert "p1.png" in get_labels(home, project)
    assert get_or_create_certificate(home, ["127.0.0.1"])[1] in lines
    assert get_or_create_certificate(home, ["192.0.2.7"])[1] not in lines


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on PATH")
def test_server_works_behind_documented_nginx_config(home, project, proposals, browser, tmp_path):
    proxy_port, server_port = find_free_port(), find_free_port()
    pem_path, _ = get_or_create_certificate(home, ["localhost"])
    server_block = re.search(
        r"```nginx\n(.*?)```", DEPLOYMENT_GUIDE.read_text(encoding="utf-8"), re.DOTALL
    )[1]
    server_block = re.sub(r"/etc/ssl/\S+;", f"{pem_path};", server_block).replace(
        "8765", str(server_port)
    )
    server_block = server_block.replace("listen 443", f"listen 127.0.0.1:{proxy_port}")
    temp_paths = "".join(
        f"{kind}_temp_path {tmp_path};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; "
        f"events {{}} http {{ {temp_paths} {server_block} }}"
    )
    arguments = ["serve", "--home", home.directory, "--port", server_port]
    with (
        run_server(*arguments, "--public-url", f"https://localhost:{proxy_port}") as sign_in_url,
        subprocess.Popen(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx,
    ):
        try:
            wait_until(lambda: is_port_open(proxy_port))
            accept_first_proposal(browser, sign_in_url)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError) as raised:
                opener.open(f"http://127.0.0.1:{server_port}/sign-in")
            assert raised.value.code == 403
        finally:
            nginx.kill()
    assert "p1.png" in get_labels(home, project)


def test_unconfigured_proxy_is_refused(app):
    response = app.test_client().get("/sign-in", headers={"X-Forwarded-For": "192.0.2.7"})
    assert (response.status_code, "--public-url" in response.text) == (403, True)
