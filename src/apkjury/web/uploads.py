"""A request's body as private temporary files, within the limits of size, queue and time."""

import asyncio
import errno
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from apkjury.apk.limits import MB
from apkjury.text import LONGEST_NAME, counted, option
from apkjury.web.settings import WebSettings

STALL_SECONDS = 30.0
"""How long a caller may send nothing."""
DEFAULT_NAME = "upload.apk"
MOST_FILES = 64


class Upload(NamedTuple):
    path: Path
    name: str
    """What the caller calls it. This is only ever shown, and never part of a path."""
    splits: Mapping[Path, str] = {}
    """The split APKs that came with it, and their names."""

    @property
    def whole(self) -> Path:
        """The app's file, or the folder of its parts."""
        return self.path.parent if self.splits else self.path


class Uploads:
    """Admits requests, and keeps the files of each until it ends. For the event loop only."""

    def __init__(self, folder: Path, settings: WebSettings) -> None:
        self._folder, self._settings = folder, settings
        self._numbers = count()
        self.active = 0

    @asynccontextmanager
    async def receive(self, request: Request, *fields: str) -> AsyncIterator[list[Upload]]:
        """The body as one app, or an app from each of these fields of a form.

        The time limit also covers the work in the block.
        """
        self._admit(request)
        place, cleanup = self._folder / str(next(self._numbers)), ExitStack()
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
        self.active += 1
        status = 408
        try:
            async with asyncio.timeout(self._settings.timeout):
                if is_form or fields:
                    cleanup.callback(shutil.rmtree, place, ignore_errors=True)
                    uploads = await self._save_form(request, fields, place)
                else:
                    cleanup.callback(place.unlink, missing_ok=True)
                    uploads = [await self._save_body(request, place)]
                status = 504
                yield uploads
        except TimeoutError:
            limit = f"{self._settings.timeout:g} seconds ({option('timeout')})"
            raise HTTPException(status, f"The request took longer than {limit}.") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise HTTPException(507, "The server's temporary folder is full.") from None
        finally:
            self.active -= 1
            cleanup.close()

    def _admit(self, request: Request) -> None:
        """Before any of the body is asked for."""
        self._check_size(int(request.headers.get("content-length", 0)))
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HTTPException(415, "Send the file as it is, without a Content-Encoding.")
        if self.active >= self._settings.max_requests:
            busy = f"{counted(self.active, 'request')} ({option('max_requests')})"
            raise HTTPException(
                503, f"The server is busy with {busy}. Try again.", {"Retry-After": "1"}
            )

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_mb * MB:
            limit = f"{self._settings.max_mb:,} MB ({option('max_mb')})"
            raise HTTPException(413, f"The upload is larger than the limit of {limit}.")

    async def _save_body(self, request: Request, path: Path) -> Upload:
        with _private_file(path) as file:
            async for piece in self._body(request):
                file.write(piece)
            if not file.tell():
                raise HTTPException(400, "The body is empty. Send the app as the body.")
        return Upload(path, _shown(request.query_params.get("name")))

    async def _save_form(
        self, request: Request, fields: Sequence[str], folder: Path
    ) -> list[Upload]:
        """Without `fields`, the form has one field of files, under any name."""
        wanted = f"the apps in the fields {' and '.join(fields)}" if fields else "one app"
        advice = f"Send a multipart form with {wanted}, in at most {MOST_FILES} files."
        if "content-type" not in request.headers:
            raise HTTPException(400, advice)
        parser = MultiPartParser(
            request.headers, self._body(request), max_files=MOST_FILES, max_fields=8
        )
        parser.spool_max_size = 64 << 10
        try:
            form = await parser.parse()
        except (MultiPartException, FormParserError):
            raise HTTPException(400, advice) from None
        try:
            files = defaultdict(list)
            for key, part in form.multi_items():
                if isinstance(part, UploadFile):
                    files[key].append(part)
            if not (files.keys() == set(fields) if fields else len(files) == 1):
                raise HTTPException(400, advice)
            name = None if fields else request.query_params.get("name")
            return [
                await _save_parts(files[key], folder / str(number), name)
                for number, key in enumerate(fields or files)
            ]
        finally:
            await form.close()

    async def _body(self, request: Request) -> AsyncGenerator[bytes, None]:
        size, has_more = 0, True
        while has_more:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await request.receive()
            except TimeoutError:
                stalled = f"The upload stopped for {STALL_SECONDS:g} seconds."
                raise HTTPException(408, stalled) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            piece, has_more = message["body"], message["more_body"]
            size += len(piece)
            self._check_size(size)  # A chunked body does not say its size beforehand.
            yield piece


async def _save_parts(parts: Sequence[UploadFile], folder: Path, name: str | None) -> Upload:
    """The first part is the app, or its base APK if others follow."""
    folder.mkdir(0o700, parents=True)
    names = {}
    for number, part in enumerate(parts):
        path = folder / (f"split-{number}.apk" if number else "base.apk")
        names[path] = _shown(part.filename)
        with _private_file(path) as file:
            await asyncio.to_thread(shutil.copyfileobj, part.file, file, MB)
    base = folder / "base.apk"
    own_name = names.pop(base)
    return Upload(base, _shown(name or own_name), names)


def _shown(name: str | None) -> str:
    return (name or DEFAULT_NAME)[:LONGEST_NAME]


def _private_file(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 1 << 16)
