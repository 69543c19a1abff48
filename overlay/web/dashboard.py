"""The dashboard's files. They hold no data, so they need no token."""

from importlib.resources import files

from aiohttp import web
from msgspec import Struct

from overlay.daemon.live import Live
from overlay.web.route import Call, Refusal, Role, Routes

MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# With trusted types and no policy for them, the browser refuses any string as markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


class Files:
    """Read once, so that an upgrade on disk cannot pair a new page with the running daemon."""

    def __init__(self, _: Live) -> None:
        found = (file for file in (files("overlay.web") / "static").iterdir() if _media(file.name))
        self._contents = {file.name: file.read_bytes() for file in found}

    def response(self, name: str) -> web.Response:
        if name not in self._contents:
            raise Refusal(404, "The dashboard has no such file.")
        headers = {"Content-Security-Policy": POLICY}
        return web.Response(body=self._contents[name], content_type=_media(name), charset="utf-8", headers=headers)


class FileAsked(Struct):
    name: str


def _media(name: str) -> str | None:
    return MEDIA.get(name.rpartition(".")[2])


routes = Routes(Files)


@routes.add("GET", "/", Role.ANYONE, media="text/html")
async def get_dashboard(call: Call) -> web.Response:
    """The dashboard."""
    return call.kept(Files).response("index.html")


@routes.add("GET", "/static/{name}", Role.ANYONE, media="*/*")
async def get_dashboard_file(call: Call, asked: FileAsked) -> web.Response:
    """A script, style sheet or picture of the dashboard."""
    return call.kept(Files).response(asked.name)
