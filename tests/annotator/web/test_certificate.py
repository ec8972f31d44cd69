"""The TLS certificate chain for the local network."""

from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import PolicyBuilder, Store

from annotator.web.certificate import get_ca_path, get_or_create_certificate


def test_certificate_chain_meets_apple_requirements(home):
    path, _ = get_or_create_certificate(home, ["clinic.local", "192.0.2.7"])
    server = x509.load_pem_x509_certificate(path.read_bytes())
    ca = x509.load_pem_x509_certificate(get_ca_path(home).read_bytes())
    assert ca.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    verifier = PolicyBuilder().store(Store([ca]))
    assert verifier.build_server_verifier(x509.DNSName("clinic.local")).verify(server, []) == [
        server,
        ca,
    ]
    usage = server.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(usage) == [ExtendedKeyUsageOID.SERVER_AUTH]
    assert server.not_valid_after_utc - server.not_valid_before_utc <= timedelta(days=825)


def test_only_stored_private_key_cannot_issue_certificates(home):
    path, _ = get_or_create_certificate(home, ["localhost"])
    stored_bytes = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert stored_bytes.count(b"BEGIN PRIVATE KEY") == 1
    server = x509.load_pem_x509_certificate(path.read_bytes())
    assert load_pem_private_key(stored_bytes, None).public_key() == server.public_key()
    assert not server.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


@pytest.mark.parametrize("corruption", ["no CA", "truncated"])
def test_unusable_chain_is_reissued(home, corruption):
    path, fingerprint = get_or_create_certificate(home, ["localhost"])
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"-----BEGIN") if corruption == "no CA" else 50])
    assert get_or_create_certificate(home, ["localhost"])[1] != fingerprint
    _, ca = x509.load_pem_x509_certificates(path.read_bytes())
    assert ca == x509.load_pem_x509_certificate(get_ca_path(home).read_bytes())
