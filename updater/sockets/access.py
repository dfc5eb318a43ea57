"""Who may do what: CURVE keys for the sockets, and tokens for HTTP. Where there are none, everyone may do all."""

import hmac
from pathlib import Path

import zmq

from updater.config import AccessConfig, ConfigError
from updater.config.settings import ROLES, Role, allows
from updater_client.link import read_key

SHORTEST_TOKEN = 16


class Access:
    """The role of each key and token."""

    def __init__(self, config: AccessConfig) -> None:
        """Reads the files. One that is listed under two roles has the greater."""
        try:
            self.secret = read_key(_private(config.key), secret=True) if config.key else None
            self.keys = {read_key(path, secret=False): role for role in ROLES for path in config.clients.get(role, ())}
            self._tokens = {_read_token(path): role for role in ROLES for path in config.tokens.get(role, ())}
        except OSError as error:
            raise ConfigError(f"access: cannot read {error.filename}: {error.strerror}") from None
        except ValueError as error:
            raise ConfigError(f"access: {error}") from None
        if self.secret:
            self.keys.setdefault(zmq.curve_public(self.secret), "write")  # a cluster's workers connect with it

    @property
    def needs_token(self) -> bool:
        return bool(self._tokens)

    def role_of_key(self, public_key: bytes) -> Role | None:
        return self.keys.get(public_key) if self.secret else "admin"

    def admits(self, public_key: bytes, needed: Role) -> bool:
        role = self.role_of_key(public_key)
        return role is not None and allows(role, needed)

    def role_of_token(self, token: str) -> Role | None:
        given = token.encode(errors="replace")
        found = [role for known, role in self._tokens.items() if hmac.compare_digest(known, given)]
        return (found[0] if found else None) if self._tokens else "admin"

    def protect(self, socket: zmq.SyncSocket, name: str) -> None:
        """Call before binding. Every handshake is then put to the gate under this name, and fails if there is none."""
        socket.zap_domain = name.encode()
        socket.zap_enforce_domain = 1
        if self.secret:
            socket.curve_server = 1
            socket.curve_secretkey = self.secret


def _private(path: str) -> str:
    if Path(path).stat().st_mode & 0o007:
        raise ValueError(f"{path} is a secret, but anyone on this machine can read it; run chmod 600 on it")
    return path


def _read_token(path: str) -> bytes:
    token = Path(_private(path)).read_bytes().strip()
    if len(token) < SHORTEST_TOKEN:
        raise ValueError(f"the token in {path} is too short to be safe; make one with `updater keygen --token`")
    return token
