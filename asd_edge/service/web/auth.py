"""Access control. It applies to every request, including clips and static files."""

import hashlib
import hmac
import threading
import time
from collections import deque
from urllib.parse import urlencode, urlsplit

from flask import after_this_request, redirect, request
from werkzeug import Response

from asd_edge.service.settings import is_loopback
from asd_edge.service.web.access_token import API_TOKEN_FILE, PAGE_TOKEN_FILE
from asd_edge.service.web.api.errors import build_error_response
from asd_edge.service.web.context import is_api_request
from asd_edge.service.web.live import SiteConfig

COOKIE_SECONDS = 365 * 86_400
_MAX_FAILURES, _LOCKOUT_SECONDS, _MAX_STORED_FAILURES = 10, 60, 1000
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class RequestAuthorizer:
    """Rejects cross-site requests, and checks the password or, without one, the page's token.

    The API also accepts its own bearer token, which is never logged or stored in a browser.
    """

    def __init__(self, site: SiteConfig) -> None:
        self._site = site
        self._failures: deque[tuple[float, str | None, int]] = deque(maxlen=_MAX_STORED_FAILURES)
        self._lock = threading.Lock()

    def check_request(self) -> Response | None:
        """Return the response that rejects the current request, or None to allow it."""
        if self._is_cross_site():
            return _build_rejection(403, "Another site may not use this page.")
        # Against DNS rebinding: a name that resolves to 127.0.0.1 still appears in `Host`.
        if self._site.password is None and not is_loopback(_parse_host_name(request.host)):
            return _build_rejection(403, "Without a password, the page answers only to localhost.")
        if is_api_request() and _is_same_secret(_get_bearer_token(), self._site.api_token):
            return None
        if self._site.password is not None:
            return self._check_password(self._site.password)
        assert self._site.token
        return _check_token(self._site.token)

    def _is_cross_site(self) -> bool:
        headers = request.headers
        if request.method not in ("GET", "HEAD"):
            if is_api_request() and not ("Origin" in headers or "Sec-Fetch-Site" in headers):
                return False  # A browser sends `Origin` with these methods, so this is a script.
            return headers.get("Origin") not in (f"http://{request.host}", self._site.address)
        is_followed_link = headers.get("Sec-Fetch-Dest") == "document"
        return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_followed_link

    def _check_password(self, password: str) -> Response | None:
        if request.authorization:
            submitted = request.authorization.get("password") or _get_bearer_token()
            client, now = request.remote_addr, time.monotonic()
            with self._lock:
                # Count distinct passwords, or a tab that retries an old one would cause a lockout.
                recent_digests = {
                    digest
                    for failed_at, address, digest in self._failures
                    if address == client and failed_at > now - _LOCKOUT_SECONDS
                }
                if len(recent_digests) >= _MAX_FAILURES:
                    return _build_rejection(429, "Too many wrong passwords. Try again in a minute.")
                if _is_same_secret(submitted, password):
                    return None
                if hash(submitted) not in recent_digests:
                    self._failures.append((now, client, hash(submitted)))
        response = _build_challenge("Give the page's password, with any user name.")
        response.headers.add("WWW-Authenticate", 'Basic realm="asd-edge", charset="UTF-8"')
        return response


def add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response


def _check_token(token: str) -> Response | None:
    """Accept `token` as a bearer, in the query or in a cookie, to which a browser moves it."""
    # Cookies ignore the port, so each gateway on a host needs its own cookie name.
    cookie_name = f"asd-edge-{hashlib.sha256(token.encode()).hexdigest()[:8]}"
    submitted = (
        _get_bearer_token() or request.args.get("token") or request.cookies.get(cookie_name, "")
    )
    if not _is_same_secret(submitted, token):
        return _build_challenge(
            "Open the address that `asd-edge watch` printed, which ends in ?token=. The token is "
            f"also in the file {PAGE_TOKEN_FILE} in the gateway's state directory."
        )
    if "token" not in request.args:
        return None

    @after_this_request
    def set_cookie(response: Response) -> Response:
        response.set_cookie(cookie_name, token, COOKIE_SECONDS, httponly=True, samesite="Lax")
        return response

    if request.headers.get("Sec-Fetch-Dest") != "document":  # A script may keep no cookies.
        return None
    query = urlencode({key: value for key, value in request.args.items() if key != "token"})
    return redirect(f"{request.base_url}?{query}".removesuffix("?"), 303)


def _get_bearer_token() -> str:
    authorization = request.authorization
    return (authorization.token or "") if authorization and authorization.type == "bearer" else ""


def _is_same_secret(submitted: str, expected: str) -> bool:
    return hmac.compare_digest(submitted.encode(), expected.encode())


def _parse_host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _build_challenge(page_reason: str) -> Response:
    """Return a 401 response. Outside the API, its text is `page_reason`."""
    if not is_api_request():
        return _build_rejection(401, page_reason)
    response = _build_rejection(
        401,
        f"send the header `Authorization: Bearer TOKEN`, with the contents of {API_TOKEN_FILE} in "
        "the gateway's state directory",
    )
    response.headers["WWW-Authenticate"] = 'Bearer realm="asd-edge"'
    return response


def _build_rejection(status: int, reason: str) -> Response:
    if is_api_request():
        return build_error_response(status, reason)
    return Response(reason, status, mimetype="text/plain")
