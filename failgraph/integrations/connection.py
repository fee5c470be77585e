"""Reach a Failgraph server from inside a user's process."""

import os
from ipaddress import ip_address

import httpx2

_DEFAULT_URL = "http://127.0.0.1:8000"


def connect(url: str | None, key: str | None, timeout: float | httpx2.Timeout) -> httpx2.Client:
    """`url` and `key` default to FAILGRAPH_URL and FAILGRAPH_API_KEY."""
    url = (url or os.environ.get("FAILGRAPH_URL") or _DEFAULT_URL).strip()
    return http_client(url, (key or os.environ.get("FAILGRAPH_API_KEY", "")).strip(), timeout)


def http_client(url: str, key: str | None, timeout: float | httpx2.Timeout) -> httpx2.Client:
    if not url.startswith(("http://", "https://")):
        raise ValueError("the server's URL must start with http:// or https://")
    if key and not (key.isascii() and key.isprintable()):
        raise ValueError("the key has characters that no key has")
    try:
        address = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise ValueError(f"the server's URL is not valid: {error}") from None
    return httpx2.Client(
        base_url=address,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=timeout,
        # Naming a transport switches HTTP_PROXY off. A proxy would get the key, and reach its own machine.
        transport=httpx2.HTTPTransport() if is_this_machine(address.host) else None,
    )


def is_this_machine(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
