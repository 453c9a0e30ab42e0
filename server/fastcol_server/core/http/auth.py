"""Finds out who is calling, and lets a request through only to a route that says who may use it."""

import asyncio
import ipaddress
import time
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from aiohttp import web

from fastcol_server.core.auth.policy import Policy, is_loopback
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.ingest.peers import account_name, peer_uid
from fastcol_server.core.inventory.scope import EVERYTHING, Scope

COOKIE = "fastcol_session"
PROXY_HEADER = "X-Fastcol-Proxy"
# With one of these, the account that made the connection acts for somebody else.
FORWARDING_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Permission(Enum):
    NOTHING = auto()
    SIGN_IN = auto()  # the handler decides the rest
    READ_OWN = auto()  # the handler keeps to the caller's scope
    READ_ALL = auto()
    ADMIN = auto()
    WRITE = auto()
    WRITE_OWN = auto()  # the handler keeps to the runs that the caller may write to


class Caller(NamedTuple):
    role: str
    scope: Scope | None  # None for one who may read nothing
    user: str | None = None
    groups: Sequence[str] = ()
    token: Token | None = None  # None for one whom the proxy has signed in
    uid: int | None = None  # for one who is admitted as an account of this machine

    @property
    def name(self) -> str:
        """For the audit log."""
        if token := self.token:
            owner = self.user or token.name
            return f"token {token.parent or token.id}" + (f" ({owner})" if owner else "")
        if self.uid is not None:
            return f"account {account_name(self.uid)}"
        return f"user {self.user}" if self.user else "anyone (no sign-in)"


CALLER = web.RequestKey("caller", Caller)
PERMISSIONS = web.AppKey("permissions", dict[object, Permission])  # by route


def caller_of(request: web.Request) -> Caller:
    return request[CALLER]


def scope_of(request: web.Request) -> Scope:
    scope = caller_of(request).scope
    assert scope is not None
    return scope


def hosts_of(request: web.Request) -> Sequence[str] | None:
    token = caller_of(request).token
    return token.hosts if token else None


class AuthMiddleware:
    def __init__(self, app: web.Application, policy: Policy, tokens: Tokens) -> None:
        self.policy, self.tokens = policy, tokens
        app[PERMISSIONS] = {}
        self._peers = WeakKeyDictionary[object, int | None]()  # by each connection's task

        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            await self._check(request)
            return await handler(request)

        app.middlewares.append(check)

    async def _check(self, request: web.Request) -> None:
        _check_origin(request)
        if PROXY_HEADER not in request.headers or not self.policy.user_header:
            self._check_host(request)
        if request.match_info.http_exception:
            return
        permission = request.app[PERMISSIONS].get(request.match_info.route)
        if permission is None:
            raise web.HTTPForbidden(text="this route does not say who may use it")
        if not self.policy.auth:
            request[CALLER] = Caller("admin", EVERYTHING)
        elif permission != Permission.NOTHING:
            caller = request[CALLER] = await self.identify(request, permission)
            _authorise(caller, permission)

    def _check_host(self, request: web.Request) -> None:
        """Another site can point its own name at loopback, and then read as the same origin."""
        names, header = self.policy.host_names, request.headers.get("Host")
        if names is not None and header is not None:
            host = _split_host(f"//{header}")[1]
            if not is_loopback(host) and host not in names:
                raise web.HTTPForbidden(
                    text=f"this server is on loopback, and does not answer to the name '{host}' "
                    "unless it is started with --allow-host"
                )

    async def identify(self, request: web.Request, permission: Permission) -> Caller:
        caller = self._by_account(request)
        return caller or await asyncio.to_thread(self._by_token, request, permission)

    def _by_account(self, request: web.Request) -> Caller | None:
        policy, headers = self.policy, request.headers
        if not policy.uids or any(name in headers for name in FORWARDING_HEADERS):
            return None
        # The owner's browser also runs other sites' pages, which may point their name here.
        host = _split_host(f"//{headers.get('Host', 'localhost')}")[1]
        if not (is_loopback(host) or host in policy.own_names or _is_address(host)):
            return None
        if request.task not in self._peers:
            self._peers[request.task] = peer_uid(request.transport)
        uid = self._peers[request.task]
        return Caller("admin", EVERYTHING, uid=uid) if uid in policy.uids else None

    def _by_token(self, request: web.Request, permission: Permission) -> Caller:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        # A single sign-on may send a bearer token of its own along.
        is_ours = scheme.lower() == "bearer" and secret.strip().startswith("fastcol_")
        if not is_ours and (caller := self._through_proxy(request)):
            return caller
        if not (secret := secret.strip() if is_ours else request.cookies.get(COOKIE, "")):
            roles = {Permission.WRITE: "ingest", Permission.ADMIN: "admin"}
            role = roles.get(permission, "viewer --user NAME")
            whom = " from all but its own account and root" if self.policy.uids else ""
            raise web.HTTPUnauthorized(
                text=f"this server needs a token{whom}: its admin makes one with `fastcol token "
                f"create --role {role}`; give it with --token-file or FASTCOL_TOKEN, or sign in on "
                "the account page"
            )
        if (token := self.tokens.check(secret, int(time.time()), with_suspended=True)) is None:
            raise web.HTTPUnauthorized(text="the token is unknown, revoked or expired")
        if token.suspended:
            # Prometheus and OpenTelemetry's senders drop what gets a 401, and keep what gets a 503.
            waits = permission == Permission.WRITE and token.role == "ingest"
            refusal = web.HTTPServiceUnavailable if waits else web.HTTPUnauthorized
            raise refusal(text=token.why_suspended)
        return self._caller(token.role, token.user, token.groups or (), token)

    def _through_proxy(self, request: web.Request) -> Caller | None:
        """An address would not do as proof: any user of the proxy's machine has that too."""
        policy, headers = self.policy, request.headers
        if not policy.user_header or PROXY_HEADER not in headers:
            return None
        proxy = self.tokens.check(headers[PROXY_HEADER], int(time.time()), with_suspended=True)
        if proxy is None or proxy.role != "proxy":
            raise web.HTTPUnauthorized(text=f"{PROXY_HEADER} does not hold a proxy's token")
        if proxy.suspended:
            raise web.HTTPUnauthorized(text=proxy.why_suspended)
        users = headers.getall(policy.user_header, [])
        lists = headers.getall(policy.groups_header, []) if policy.groups_header else []
        # A proxy that adds to the browser's header, where it should replace it, gives two.
        if len(users) > 1 or len(lists) > 1 or not "".join([*users, *lists]).isprintable():
            raise web.HTTPUnauthorized(text="the proxy must send the user and groups once, as text")
        if not (user := "".join(users).strip()):
            return None
        groups = sorted({name.strip() for name in "".join(lists).split(",")} - {""})
        self.tokens.note_groups(user, groups)
        names = {f"@{group}" for group in groups} | (set() if user.startswith("@") else {user})
        return self._caller("viewer" if names.isdisjoint(policy.admins) else "admin", user, groups)

    def _caller(
        self, role: str, user: str | None, groups: Sequence[str], token: Token | None = None
    ) -> Caller:
        sees_all = not self.policy.private or (token and token.all_jobs)
        scope = None
        if role == "admin":
            scope = EVERYTHING
        elif role == "viewer" and sees_all:
            scope = Scope(viewer=user or "")
        elif role == "viewer" and user:
            scope = Scope(user, frozenset({*groups, *self.tokens.accounts_of(user)}))
        return Caller(role, scope, user, groups, token)


def _authorise(caller: Caller, permission: Permission) -> None:
    if permission == Permission.WRITE:
        if caller.role not in ("ingest", "admin"):
            raise web.HTTPForbidden(text=f"sending needs the role ingest, not {caller.role}")
    elif permission == Permission.WRITE_OWN:
        is_bound = caller.token is not None and caller.token.hosts is not None
        if is_bound or not (caller.user or caller.role in ("ingest", "admin")):
            raise web.HTTPForbidden(
                text="writing to a run needs a user's own token, an admin's, or an ingest token "
                "that is not bound to hosts"
            )
    elif permission == Permission.ADMIN and caller.role != "admin":
        raise web.HTTPForbidden(text=f"this needs the role admin, not {caller.role}")
    elif caller.role not in ("viewer", "admin"):
        raise web.HTTPForbidden(text=f"this needs the role viewer or admin, not {caller.role}")
    elif caller.scope is None:
        raise web.HTTPForbidden(
            text="this server is private, so a viewer token must be made with --user or --all-jobs"
        )
    elif permission == Permission.READ_ALL and caller.scope.is_private:
        raise web.HTTPForbidden(
            text="this server is private: you see only your own jobs and their GPUs"
        )


def _is_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host) is not None
    except ValueError:
        return False


def _split_host(url: str) -> tuple[str, str]:
    """The host with its port, and without."""
    try:
        parts = urlsplit(url)
        return parts.netloc.lower(), parts.hostname or ""
    except ValueError:
        return "", ""


def _check_origin(request: web.Request) -> None:
    headers = request.headers
    site, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin")
    if site == "same-origin":  # the browser's own word, which holds behind any proxy
        return
    own = {headers[name].lower() for name in ("Host", "X-Forwarded-Host") if headers.get(name)}
    writes = request.method not in ("GET", "HEAD")
    if (origin is not None and _split_host(origin)[0] not in own) or (
        writes and site not in (None, "none")
    ):
        raise web.HTTPForbidden(text="the request comes from a page of another site")
