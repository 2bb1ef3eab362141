"""Who may call the server."""

from __future__ import annotations

import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gqa_compiler.server.errors import ApiError
from gqa_compiler.support.errors import GqaError

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d*)?")


@dataclass(frozen=True)
class Access:
    """With a key, whoever has it. Without one, any program that reaches the port, but no web page.

    A page can post to a loopback port, and then its browser adds an Origin. It can also point its
    own name at loopback and read the answers, and then the Host is that name.
    """

    api_key: str | None = field(repr=False)
    loopback_only: bool

    def __post_init__(self) -> None:
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise GqaError("The API key must be visible ASCII characters, at least one.")

    def check(self, headers: Mapping[str, str]) -> None:
        if self.api_key is not None:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key.strip().encode(), self.api_key.encode())
            if scheme.lower() != "bearer" or not is_right:
                message = "Send the server's key as `Authorization: Bearer KEY`."
                raise ApiError(401, message, "invalid_api_key")
        elif "origin" in headers:
            raise ApiError(403, "A server without an API key does not answer web pages.")
        elif self.loopback_only:
            host = _HOST.fullmatch(headers.get("host", "localhost"))
            if not host or not is_loopback(host[1] or host[2]):
                message = "Without an API key, call this server as localhost or by its address."
                raise ApiError(403, message)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
