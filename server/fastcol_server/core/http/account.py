"""`/account`: plain forms to sign in with a token, to sign out, and to get a token for the CLI."""

import asyncio
import time
from html import escape
from pathlib import Path

from aiohttp import web

from fastcol_server.core.auth.tokens import SESSION_S
from fastcol_server.core.http.auth import COOKIE, AuthMiddleware, Caller, Handler, Permission
from fastcol_server.core.http.bodies import read_form
from fastcol_server.core.http.token_routes import create_own_token, list_tokens, revoke_token

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>Account · fastcol</title>
<link rel="icon" href="icon.svg"><link rel="stylesheet" href="theme.css">
<link rel="stylesheet" href="layout.css">
<header class="masthead"><a class="brand" href="./">fastcol</a></header>
<main><h1>Account</h1>{}</main></html>"""


def _form(action: str, button: str, fields: str = "") -> str:
    return (
        f'<form method="post" action="account"><p>{fields} '
        f'<button name="action" value="{action}">{button}</button></p></form>'
    )


_OWN_ACCOUNT = (
    "<p>Without a token, this server admits only the account that runs it, and root, on its own "
    "machine or through <code>ssh -L</code>.</p>"
)
_LINK = '<a href="account">Account</a>'
_ADVICE = "<p>An admin makes you a token with <code>fastcol token create --role viewer</code>.</p>"
_SIGN_IN = _ADVICE + _form(
    "sign-in",
    "Sign in",
    '<label>Token <input type="password" name="token" size="40" required autofocus '
    'autocomplete="current-password"></label>',
)


def _page(content: str, status: int = 200) -> web.Response:
    return web.Response(text=_PAGE.format(content), content_type="text/html", status=status)


def _refusal(reason: str) -> web.Response:
    return _page(f'<p role="alert">{reason}</p>{_SIGN_IN}', 401)


class AccountPage:
    def __init__(self, auth: AuthMiddleware) -> None:
        self._auth, self._tokens = auth, auth.tokens

    async def handle(self, request: web.Request) -> web.Response:
        if not self._auth.policy.auth:
            return _page("<p>This server needs no sign-in.</p>")
        form = await read_form(request)
        action = form.get("action")
        if action == "sign-in":
            return await asyncio.to_thread(self._sign_in, request, form.get("token", "").strip())
        try:
            caller = await self._auth.identify(request, Permission.SIGN_IN)
        except web.HTTPUnauthorized:
            content = _OWN_ACCOUNT * bool(self._auth.policy.uids) + _SIGN_IN
            return _page(content, 401 if action else 200)
        return await asyncio.to_thread(self._answer, request, caller, form)

    async def front_page(
        self, index: Path, plain: Handler, request: web.Request
    ) -> web.StreamResponse:
        """The dashboard with a link to here, or the way here for one who has not signed in."""
        try:
            caller = await self._auth.identify(request, Permission.SIGN_IN)
        except web.HTTPUnauthorized:
            return web.Response(status=303, headers={"Location": "account"})
        if caller.uid is not None:
            return await plain(request)
        page = index.read_text("utf-8").replace("</header>", f"{_LINK}</header>")
        return web.Response(text=page, content_type="text/html")

    def _answer(self, request: web.Request, caller: Caller, form: dict[str, str]) -> web.Response:
        action, notice = form.get("action"), ""
        if action == "sign-out" and caller.token and caller.token.parent:
            self._tokens.revoke(caller.token.id)
            return _redirect(request, "account", "", 0)
        if action == "revoke":
            revoke_token(self._tokens, caller, form.get("id", ""))
        elif action == "create":
            notice = (
                "<p>Here is your token, this once. Keep it in a file that only you can read, and "
                "give that to <code>--token-file</code>.</p>"
                f'<p><code id="token">{create_own_token(self._tokens, caller)}</code></p>'
            )
        return _page(notice + self._overview(caller))

    def _sign_in(self, request: web.Request, secret: str) -> web.Response:
        now = int(time.time())
        token = self._tokens.check(secret, now, with_suspended=True)
        if token and token.suspended:
            return _refusal(f"Not signed in: {token.why_suspended}.")
        if token is None or token.parent or token.role not in ("viewer", "admin"):
            return _refusal("That is not a current token of a viewer or an admin.")
        return _redirect(request, "./", self._tokens.open_session(token, now), SESSION_S)

    def _overview(self, caller: Caller) -> str:
        if caller.uid is not None:
            return f"<p>You are admitted as the {escape(caller.name)}, and need no sign-in.</p>"
        who = caller.user or (caller.token and caller.token.name) or "a token"
        visible = "everything" if caller.scope else "nothing, since the token names no user"
        if caller.scope and caller.scope.is_private:
            accounts = ", ".join(sorted(caller.scope.accounts))
            visible = "your own jobs" + (f" and those of {accounts}" if accounts else "")
        parts = [
            f"<p>Signed in as <b>{escape(who)}</b> ({caller.role}): you see {escape(visible)}.</p>"
        ]
        if caller.token:
            return parts[0] + _form("sign-out", "Sign out")
        for token in list_tokens(self._tokens, caller._replace(role="viewer"))["tokens"]:
            made = time.strftime("%Y-%m-%d", time.gmtime(token["created"]))
            field = f'<input type="hidden" name="id" value="{token["id"]}">'
            parts.append(_form("revoke", "Revoke", f"Token {token['id']} of {made}{field}"))
        return "".join(parts) + _form("create", "Make a token for the command line")


def _redirect(request: web.Request, to: str, session: str, seconds: int) -> web.Response:
    """With no Path, the cookie is for this page's folder, whatever prefix a proxy has put on it."""
    cookie = f"{COOKIE}={session}; Max-Age={seconds}; HttpOnly; SameSite=Lax"
    if request.secure or request.headers.get("Origin", "").startswith("https:"):
        cookie += "; Secure"
    return web.Response(status=303, headers={"Location": to, "Set-Cookie": cookie})
