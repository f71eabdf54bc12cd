"""The facts of one app."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from apkjury.apk.notes import shown_path
from apkjury.errors import UserError, require
from apkjury.features.matching import lookup_for
from apkjury.files import PathLike
from apkjury.public import public
from apkjury.results.apps import App
from apkjury.rules.payloads import add_findings
from apkjury.rules.ruleset import RuleSet, load_rules
from apkjury.scanning.discovery import AppLike, Candidate, Paths, Search, as_files, as_paths
from apkjury.scanning.settings import INSPECT
from apkjury.scanning.splits import join_splits
from apkjury.scanning.workers import Readers


@public(INSPECT)
def inspect(path: AppLike, *, rules: Paths = (), traces: PathLike | None = None) -> App:
    """Read an app's findings, manifest, calls, URLs and signature, without running any of it.

    `path` is an APK, a bundle, a split set or a folder with one app's split APKs. It may also be
    an app's bytes, or a file that is open in binary mode.

    >>> inspect("app.apk").permissions
    ['android.permission.INTERNET']
    """
    with Readers(1) as readers:
        (app,) = inspect_each([path], readers, load_rules(as_paths(rules)), traces)
    return app


def inspect_each(
    apps: Sequence[AppLike], readers: Readers, rule_set: RuleSet, traces: PathLike | None = None
) -> list[App]:
    """The apps with all their details and findings, or a `UserError` if one cannot be read."""
    with as_files(*apps) as (given, names):
        require(len(given) == len(apps), "`inspect` takes one app. Use `scan` for several.")
        files = [_one_app(path, readers) for path in given]
        calls = rule_set.methods.union(sensitive_methods())
        lookup = replace(lookup_for(also=rule_set.features), details=True, calls=calls)
        replies = list(readers.read(files, lookup))
    read = []
    for file, reply in zip(files, replies, strict=True):
        name = names.get(file.path) or shown_path(file.path)
        if reply.app is None:
            raise UserError(f"Cannot read {name}: {reply.error}")
        reply.app.path = name
        read.append(reply.app)
        if traces is not None:
            _add_traces(reply.app, file.path, Path(traces))
        add_findings(reply.app, rule_set)
    return read


def _add_traces(app: App, path: Path, folder: Path) -> None:
    from apkjury.traces.folder import TraceFolder

    app.traces = TraceFolder(folder).traces_of(path, app.sha256, app.package)
    app.notes += app.traces.notes


def sensitive_methods() -> Iterator[str]:
    """Those whose callers are listed even if no rule names them."""
    for line in Path(__file__).with_name("sensitive_methods.txt").read_text("utf-8").splitlines():
        owner, *names = line.split()
        if owner != "#":
            yield from (f"L{owner.replace('.', '/')};->{name}" for name in names)


def _one_app(path: Path, readers: Readers) -> Candidate:
    if not os.path.isdir(path):  # noqa: PTH112 (`Path` would raise for a bad name)
        return Candidate(path)
    found = join_splits(Search([path]).files([path]), readers)
    apps = [file for file in found if file.expected or file.splits]
    require(
        len(apps) == 1 and apps[0].splits,
        f"{shown_path(path)} is a folder, and does not hold the split APKs of just one app. "
        "Name one app, or use `scan`.",
    )
    return apps[0]
