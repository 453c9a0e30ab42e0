"""Prometheus's text format. The library reads a series' labels, which is needed only once."""

import io
from collections.abc import Iterator
from urllib.parse import urlsplit

from fastcol import limits
from fastcol.errors import BadInput

PORT = 9400
ACCEPT = "text/plain;version=0.0.4"
SERIES_CHARS = 8192


def readings(
    body: bytes, prefix: str = "", most_lines: int = limits.SCRAPE_LINES
) -> Iterator[tuple[str, float | None, int | None]]:
    """Each line's series as written, its value, and its milliseconds. A garbled line has None."""
    if body.count(b"\n") > most_lines:
        raise BadInput(f"its answer is over the limit of {most_lines} lines")
    for raw in io.BytesIO(body.removeprefix(b"\xef\xbb\xbf")):
        line = raw.decode(errors="replace").strip()
        if not line or line[0] == "#" or not line.startswith(prefix):
            continue
        cut = line.rfind("}") + 1 or len(line.split(None, 1)[0])
        try:
            value, *time = line[cut:].split(None, 1)
            yield line[:cut], float(value), int(time[0]) if time else None
        except ValueError:
            yield line, None, None


def name_and_labels(series: str) -> tuple[str, dict[str, str]]:
    # Imported late, since it is large and the agent needs it only with --dcgm.
    from prometheus_client.parser import text_string_to_metric_families as parse

    try:
        [family] = parse(f"{series} 0" if len(series) <= SERIES_CHARS else "")
        [sample] = family.samples
    except (ValueError, IndexError):
        raise BadInput("it is not in Prometheus's text format") from None
    return sample.name, sample.labels


def exporter_url(text: str, scheme: str = "http", path: str = "/metrics") -> str:
    """From a host, a host and port, or a URL."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"{scheme}://{text}")
        port = "" if parts.port is not None or "://" in text else f":{PORT}"
    except ValueError:
        parts, port = urlsplit(""), ""
    if "@" in parts.netloc:
        raise BadInput("an exporter's address cannot hold a user or a password")
    is_plain = text.isascii() and text.isprintable() and " " not in text
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise BadInput(f"{text!r} is not an exporter's address, such as node1:{PORT}")
    return parts._replace(netloc=parts.netloc + port, path=parts.path or path).geturl()
