"""The dashboard's files."""

import gzip
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path

import xxhash
from aiohttp import web

from fastcol_server.core.http.account import add_account_page
from fastcol_server.core.http.auth import AuthMiddleware, Permission

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def add_pages(guard: AuthMiddleware) -> None:
    if guard.policy.prefix:  # the pages' links are relative, and need the slash
        guard.add("GET", "", Permission.NOTHING, _add_slash)
    pages = Path(str(files("fastcol_web")))
    add_account_page(guard, pages / "index.html", partial(_page, pages / "index.html"))
    for path in pages.rglob("*"):
        if path.suffix in _TYPES and not (guard.policy.auth and path.name == "index.html"):
            name = path.relative_to(pages).as_posix().removesuffix("index.html")
            guard.add("GET", f"/{name}", Permission.NOTHING, partial(_page, path))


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
