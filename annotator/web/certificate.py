"""The certificate for serving one home on the local network, and the CA that issued it.

iOS lets a user trust only a CA certificate. The CA's private key signs the server's certificate and
is never stored, so a device that trusts the CA trusts only this server.
"""

import ipaddress
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from annotator.storage.home import Home
from learner.core.atomic_write import write_atomically

_VALIDITY_PERIOD = timedelta(days=800)  # Apple's systems refuse more than 825
_RENEWAL_MARGIN = timedelta(days=30)
_PEM = serialization.Encoding.PEM
_UNROUTABLE_PREFIXES = ("127.", "169.254.")
_VIRTUAL_PREFIXES = ("docker", "br-", "virbr", "vEthernet", "vmnet", "utun")


def list_local_addresses() -> list[str]:
    """Return this machine's IPv4 addresses, with virtual and then loopback interfaces last."""
    interface_stats = psutil.net_if_stats()
    candidates = [
        (name, address.address)
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET and name in interface_stats
        if interface_stats[name].isup
    ]

    def get_sort_key(candidate: tuple[str, str]) -> tuple[bool, bool]:
        name, address = candidate
        return address.startswith(_UNROUTABLE_PREFIXES), name.startswith(_VIRTUAL_PREFIXES)

    return [address for _, address in sorted(candidates, key=get_sort_key)]


def list_machine_names() -> list[str]:
    name = socket.gethostname().lower()
    return [name, f"{name.partition('.')[0]}.local"] if name.isascii() else []


def _to_general_name(name: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(name))
    return x509.DNSName(name)


def _build_key_usage(is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )


def _issue_chain(alternative_names: set[x509.GeneralName]) -> bytes:
    """Return a new server key, its certificate and the issuing CA's certificate, as PEM."""
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    # A device lists CAs by common name, and may hold those of several homes.
    ca_name = f"annotator CA {secrets.token_hex(4)}"
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, ca_name)])
    now = datetime.now(UTC)
    issuer_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())

    def start_certificate(
        name: str, key: ec.EllipticCurvePublicKey, is_ca: bool
    ) -> x509.CertificateBuilder:
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        return (
            x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _VALIDITY_PERIOD)
            .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
            .add_extension(_build_key_usage(is_ca), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(issuer_key_id, critical=False)
        )

    server = (
        start_certificate("annotator", server_key.public_key(), is_ca=False)
        .add_extension(
            x509.SubjectAlternativeName(sorted(alternative_names, key=str)), critical=False
        )
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    ca = start_certificate(ca_name, ca_key.public_key(), is_ca=True)
    return server_key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ) + b"".join(
        builder.sign(ca_key, hashes.SHA256()).public_bytes(_PEM) for builder in (server, ca)
    )


def _read_chain(path: Path) -> list[x509.Certificate]:
    """Return the certificates in `path`, the server's first; none if it is missing or damaged."""
    try:
        content = path.read_bytes()
        serialization.load_pem_private_key(content, None)
        return x509.load_pem_x509_certificates(content)
    except FileNotFoundError, ValueError:
        return []


def get_ca_path(home: Home) -> Path:
    """Return the file that a device installs to trust this home's server."""
    return home.directory / "tls" / "certificate.pem"


def get_or_create_certificate(home: Home, names: list[str]) -> tuple[Path, str]:
    """Return a file with the server's key and chain, and its certificate's SHA-256 fingerprint.

    The stored chain is reused while it covers `names`, since each device must install a new CA.
    """
    path = get_ca_path(home).with_name("server.pem")
    alternative_names = set(map(_to_general_name, names))
    covered_names: set[x509.GeneralName] = set()
    if chain := _read_chain(path):
        extension = chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName)
        covered_names = set(extension.value)
    if not (
        len(chain) == 2  # a self-signed certificate has no CA
        and alternative_names <= covered_names
        and chain[0].not_valid_after_utc > datetime.now(UTC) + _RENEWAL_MARGIN
    ):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, _issue_chain(alternative_names | covered_names), private=True)
        chain = _read_chain(path)
    server, ca = chain
    write_atomically(get_ca_path(home), ca.public_bytes(_PEM))
    return path, server.fingerprint(hashes.SHA256()).hex(" ").upper()
