"""Who is let in.

- A token comes only in the Authorization header: never in an address, which logs keep, nor in a cookie, which a browser
  would send on another site's behalf.
- A request that a page of another site makes is refused, unless `origins` lists that site.
- Without tokens, Host must be a name that no outsider can point at this machine. Otherwise another site could rebind
  its own name to our address, and so pass for our own page.
"""

import ipaddress
import logging
import socket
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from updater.config.settings import Role
from updater.daemon import Daemon
from updater.web.assets import plotly_styles
from updater.web.http.bridge import refusal
from updater_client.errors import RequestError, shown

log = logging.getLogger("updater")

PRIVATE = ("/api/", "/metrics")  # the page's own files and the probes hold no data
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {plotly_styles()}; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "updater",
    "Vary": "Origin",
}
CORS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding, Idempotency-Key",
    "Access-Control-Expose-Headers": "X-Total-Count, Retry-After",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Max-Age": "600",
}


class Guard:
    """Checks every request before its handler runs, and turns errors into responses."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._names = {"localhost", socket.gethostname().lower(), _host_name(daemon.config.daemon.http)}

    def role(self, request: web.Request) -> Role:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        role = self._daemon.gate.access.role_of_token(token.strip() if scheme.lower() == "bearer" else "")
        if role is None:
            raise RequestError("unauthorized", "send a token that [access] lists, as `Authorization: Bearer TOKEN`")
        return role

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._check_host(request)
            self._check_site(request)
            if request.method == "OPTIONS":
                return web.Response(status=204)
            route = request.match_info.route.resource
            if route and route.canonical.startswith(PRIVATE):
                self.role(request)
            return await handler(request)
        except RequestError as error:
            return refusal(error)
        except web.HTTPMethodNotAllowed as error:
            response = refusal(RequestError("wrong_method", f"use {min(error.allowed_methods)} here"))
            response.headers["Allow"] = error.headers["Allow"]
            return response
        except web.HTTPNotFound:
            return refusal(RequestError("not_found", f"there is no route {shown(request.path)}"))
        except ConnectionError:
            raise
        except Exception:
            log.exception("an HTTP request failed")
            return refusal(RequestError("internal", "a fault in the daemon, which has logged it"))

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)
        response.headers["Content-Security-Policy"] += " ".join(self._origins) or "'none'"
        response.headers.setdefault("Cache-Control", "no-store")
        if (origin := request.headers.get("Origin")) in self._origins:
            response.headers.update(CORS | {"Access-Control-Allow-Origin": origin})
            response.headers["Cross-Origin-Resource-Policy"] = "cross-origin"

    @property
    def _origins(self) -> list[str]:
        """As a browser writes them: in lower case, and without a default port."""
        origins = (origin.lower() for origin in self._daemon.config.daemon.origins)
        return [origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in origins]

    def _check_host(self, request: web.Request) -> None:
        name = _host_name(host := request.headers.get("Host", "localhost"))
        if self._daemon.gate.access.needs_token or name in self._names or _is_address(name):
            return
        if name not in [_host_name(origin.partition("//")[2]) for origin in self._origins]:
            advice = f"add {shown(f'http://{host}')} to origins in [daemon]"
            raise RequestError("forbidden", f"this daemon does not know itself by that name; {advice}")

    def _check_site(self, request: web.Request) -> None:
        origin = request.headers.get("Origin")
        if origin is None:  # not a browser, or our own page, or a link, an image or a script on another
            is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
            is_allowed = not is_foreign or request.path == "/"
        else:
            is_allowed = origin in self._origins or origin.partition("://")[2] == request.host
        if not is_allowed:
            raise RequestError(
                "forbidden", "pages from other sites are refused; list the site under origins in [daemon]"
            )


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
