"""The dashboard's files."""

import gzip
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path

import xxhash
from aiohttp import web

from fastcol_server.core.http.account import AccountPage
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Handler, Permission

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def add_pages(api: Api) -> None:
    folder, account = Path(str(files("fastcol_web"))), AccountPage(api.auth)
    pages: dict[str, Handler] = {"/account": account.handle}
    for path in folder.rglob("*"):
        if path.suffix in _TYPES:
            name = path.relative_to(folder).as_posix().removesuffix("index.html")
            pages[f"/{name}"] = partial(_page, path)
    if api.auth.policy.auth:
        pages["/"] = partial(account.front_page, folder / "index.html", pages["/"])
    if api.auth.policy.prefix:  # the pages' links are relative, and need the slash
        pages[""] = _add_slash
    for name, handler in pages.items():
        api.add("GET", name, Permission.NOTHING, handler, None)
    api.add("POST", "/account", Permission.NOTHING, account.handle, None)


async def _add_slash(request: web.Request) -> web.Response:
    return web.Response(status=308, headers={"Location": f"{request.path}/"})


@lru_cache(512)
def _content(path: Path, changed_ns: int, packed: bool) -> tuple[bytes, str]:
    body = gzip.compress(path.read_bytes(), mtime=0) if packed else path.read_bytes()
    return body, xxhash.xxh3_64_hexdigest(body)


async def _page(path: Path, request: web.Request) -> web.Response:
    # aiohttp's own compression of files sends a body also where there must be none.
    packed = "gzip" in request.headers.get("Accept-Encoding", "")
    body, tag = _content(path, path.stat().st_mtime_ns, packed)
    headers = {"ETag": f'"{tag}"', "Vary": "Accept-Encoding", "Cache-Control": "no-cache"}
    if any(known.value == tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    if packed:
        headers["Content-Encoding"] = "gzip"
    media = _TYPES[path.suffix]
    return web.Response(body=body, headers=headers, content_type=media, charset="utf-8")
