"""Identify loopback addresses, the only ones on which unencrypted HTTP is allowed."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
