"""The service's endpoints and its page, as an ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor
from importlib.resources import files
from typing import Any, TypeAlias

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import apkjury
from apkjury.apk.limits import MB
from apkjury.apk.notes import shown_path
from apkjury.errors import UserError
from apkjury.files import PathLike
from apkjury.progress import log
from apkjury.report.html import page
from apkjury.report.sarif import sarif
from apkjury.report.scan_formats import CSV_HEADER, csv_line
from apkjury.results.apps import App, Scan, Verdict
from apkjury.results.base import Result
from apkjury.scanning.diffing import compare
from apkjury.scanning.discovery import Candidate
from apkjury.scanning.inspection import inspect_each
from apkjury.scanning.scan_queue import ScanQueue
from apkjury.web.access import Access
from apkjury.web.openapi import FORMATS, MEDIA_TYPES, Batch, Status, description
from apkjury.web.settings import WebSettings
from apkjury.web.uploads import Upload, Uploads

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

BATCH_BYTES = 64 * MB
HEADERS = {
    # `data:` is for an app's icon. Trusted Types leave the page one place that may insert HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types report"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {
    "/": ("apkjury.web", "index.html", "text/html"),
    "/app.css": ("apkjury.web", "app.css", "text/css"),
    "/app.js": ("apkjury.web", "app.js", "text/javascript"),
    "/icon.svg": ("apkjury.web", "icon.svg", "image/svg+xml"),
    "/report.css": ("apkjury.report", "page.css", "text/css"),
    "/report.js": ("apkjury.report", "page.js", "text/javascript"),
}


class Service:
    """`slow_work` runs what would hold up other requests. `options` are those of the scanner."""

    def __init__(
        self,
        settings: WebSettings,
        options: Mapping[str, Any],
        access: Access,
        uploads: Uploads,
        queue: ScanQueue,
        slow_work: Executor,
    ) -> None:
        self._settings, self._access, self._uploads = settings, access, uploads
        self._queue, self._scanner, self._slow_work = queue, queue.scanner, slow_work
        self._traces = options.get("traces")
        self._routes: dict[str, tuple[str, Endpoint]] = {
            "/v1/scan": ("POST", self._scan),
            "/v1/inspect": ("POST", self._inspect),
            "/v1/diff": ("POST", self._diff),
            "/v1/report": ("POST", self._report),
            "/v1/status": ("GET", self._status),
            "/openapi.json": ("GET", _openapi),
            **dict.fromkeys(_ASSETS, ("GET", _asset)),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            response = await self._answer(request)
        except HTTPException as error:
            response = _refusal(error.status_code, error.detail, error.headers)
        except ClientDisconnect:
            return
        except asyncio.CancelledError:
            response = _refusal(503, "The server is stopping.")
        except Exception as error:
            log.error(f"A request to {scope['path']} failed: {error!r}")
            response = _refusal(500, "The server failed on this request. Its terminal says why.")
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        self._access.check_site(request.headers, request.scope["server"][0])
        if path not in self._routes:
            raise HTTPException(404, "There is no such endpoint. /openapi.json lists them.")
        method, endpoint = self._routes[path]
        if request.method.replace("HEAD", "GET") != method:
            raise HTTPException(405, f"Use {method} for {path}.", {"Allow": method})
        # The page holds no data, and must load before it can ask for the token.
        if path.startswith("/v1/"):
            self._access.check_token(request.headers)
        return await endpoint(request)

    async def _scan(self, request: Request) -> Response:
        form = _format(request)
        async with self._uploads.receive(request) as (upload,):
            file = Candidate(upload.path, splits=tuple(upload.splits))
            verdict = await asyncio.wrap_future(self._queue.submit(file))
            verdict.path, verdict.splits = upload.name, tuple(upload.splits.values())
            # So that `curl --fail` does not take an app that was not judged for a good one.
            status = 422 if verdict.verdict == "error" else 200
            if form == "json":
                return _response(verdict.to_json() + "\n", form, status)
            result = self._scanner.result([verdict])
            return _response(await self._in_thread(_written, result, form), form, status)

    async def _inspect(self, request: Request) -> Response:
        form = _format(request)

        def work(upload: Upload) -> str:
            return _written(self._inspected([upload], self._traces)[0], form)

        async with self._uploads.receive(request) as uploads:
            return _response(await self._read(work, uploads), form)

    async def _diff(self, request: Request) -> Response:
        form = _format(request)

        def work(old: Upload, new: Upload) -> str:
            before, after = self._inspected([old, new])
            return _written(compare(before, after), form)

        async with self._uploads.receive(request, "old", "new") as uploads:
            return _response(await self._read(work, uploads), form)

    async def _report(self, request: Request) -> Response:
        form = _format(request)

        def work(upload: Upload) -> str:
            if upload.path.stat().st_size > BATCH_BYTES:
                raise HTTPException(413, f"The records are larger than {BATCH_BYTES // MB} MB.")
            try:
                batch = msgspec.json.decode(upload.path.read_bytes(), type=Batch)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise HTTPException(400, f"These are not records of a scan: {error}.") from None
            result = self._scanner.result(batch.apps, batch.seconds)
            known = {rule.id for rule in result.rules}
            if not all(_is_consistent(app, known) for app in batch.apps):
                raise HTTPException(400, "This server did not give these records. Scan again.")
            return _written(result, form)

        async with self._uploads.receive(request) as (upload,):
            return _response(await self._in_thread(work, upload), form)

    async def _status(self, _: Request) -> Response:
        empty = self._scanner.result([])
        status = Status(
            version=apkjury.__version__,
            detector=empty.detector,
            detector_sha256=empty.detector_sha256,
            threshold=empty.threshold,
            caveat=empty.caveat,
            notes=empty.notes,
            max_mb=self._settings.max_mb,
            max_requests=self._settings.max_requests,
            requests=self._uploads.active,
            rules=tuple(self._scanner.rules.summaries.values()),
        )
        return _response(status.to_json(), "json")

    def _inspected(self, uploads: list[Upload], traces: PathLike | None = None) -> list[App]:
        paths = [upload.whole for upload in uploads]
        apps = inspect_each(paths, self._scanner.readers, self._scanner.rules, traces)
        for app, upload in zip(apps, uploads, strict=True):
            app.path = upload.name
        return apps

    async def _read(self, work: Callable[..., str], uploads: list[Upload]) -> str:
        try:
            return await self._in_thread(work, *uploads)
        except UserError as error:
            message = str(error)
            for upload in uploads:
                for path in (upload.path, upload.whole):
                    message = message.replace(shown_path(path), upload.name)
            raise HTTPException(422, message) from None

    async def _in_thread(self, work: Callable[..., str], *arguments: object) -> str:
        return await asyncio.wrap_future(self._slow_work.submit(work, *arguments))


async def _asset(request: Request) -> Response:
    package, name, media_type = _ASSETS[request.scope["path"]]
    return Response((files(package) / "assets" / name).read_bytes(), 200, HEADERS, media_type)


async def _openapi(_: Request) -> Response:
    return _response(msgspec.json.format(msgspec.json.encode(description())).decode(), "json")


def _format(request: Request) -> str:
    form, known = request.query_params.get("format", "json"), FORMATS[request.scope["path"]]
    if form.lower() not in known:
        raise HTTPException(400, f"`format` must be one of {', '.join(known)}.")
    return form.lower()


def _is_consistent(app: Verdict, rules: set[str]) -> bool:
    has_score = app.verdict == "error" if app.score is None else 0 <= app.score <= 1
    return has_score and all(finding.id in rules for finding in app.findings)


def _written(result: Result, form: str) -> str:
    if isinstance(result, Scan) and form == "sarif":
        return sarif(result)
    if isinstance(result, Scan) and form == "csv":
        return "\n".join([CSV_HEADER, *map(csv_line, result.apps), ""])
    return page(result) if form == "html" else result.to_json()


def _response(text: str, form: str, status: int = 200) -> Response:
    return Response(text, status, HEADERS, MEDIA_TYPES[form])


def _refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body = msgspec.json.encode({"error": message}) + b"\n"
    return Response(body, status, {**HEADERS, **(headers or {})}, MEDIA_TYPES["json"])
