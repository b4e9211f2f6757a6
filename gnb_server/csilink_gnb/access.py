"""Who may connect: tokens, TLS, and the rule that only loopback needs no token."""

import hmac
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from csilink.errors import SpecError
from csilink.link.transport import format_bearer_token


@dataclass(frozen=True)
class Access:
    """The gNB's security settings. `hosts` are the names of --allow-host."""

    token: str | None = None
    no_auth: bool = False
    hosts: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def validate_settings(self, listen_hosts: dict[str, str]) -> None:
        """Refuse settings that are unsafe or unusable. `listen_hosts` has each option's host."""
        if self.token:
            format_bearer_token(self.token)
        for option, host in listen_hosts.items():
            try:
                addresses = socket.getaddrinfo(host, None)
            except (OSError, UnicodeError) as error:
                raise SpecError(f"{option}: cannot find the host {host}: {error}") from None
            is_loopback = all(ipaddress.ip_address(info[4][0]).is_loopback for info in addresses)
            if not (is_loopback or self.token or self.no_auth):
                raise SpecError(
                    f"{option} on {host} is open to other machines; set a secret with "
                    "CSILINK_TOKEN or --token, or opt out with --no-auth"
                )
        if bool(self.tls_cert) != bool(self.tls_key):
            raise SpecError("TLS needs both --tls-cert and --tls-key")
        try:
            if self.tls_cert:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise SpecError(f"--tls-cert and --tls-key are no matching PEM pair: {error}") from None

    def is_authorized(self, authorization: str) -> bool:
        """Return whether this value of the authorization header grants access."""
        if not self.token:
            return True
        return hmac.compare_digest(authorization.encode(), format_bearer_token(self.token).encode())

    def is_allowed_host(self, host: str) -> bool:
        """Return whether a browser may use this name. Any other could be a DNS rebinding."""
        try:
            return bool(ipaddress.ip_address(host))
        except ValueError:
            names = ("localhost", socket.gethostname(), *self.hosts)
            return host in (name.lower() for name in names)
