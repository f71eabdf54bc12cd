"""What changed between two versions of an app."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from apkjury.public import public
from apkjury.results.apps import App, Component
from apkjury.results.diff import Diff, SignerChange, Version
from apkjury.results.findings import Finding, Severity, worst_first
from apkjury.rules.ruleset import load_rules
from apkjury.scanning.discovery import AppLike, Paths, as_paths
from apkjury.scanning.inspection import inspect_each
from apkjury.scanning.settings import DIFF
from apkjury.scanning.workers import Readers


@public(DIFF)
def diff(old: AppLike, new: AppLike, *, rules: Paths = (), fail_on: Severity | None = None) -> Diff:
    """Compare two versions of an app: the signer, and what the new one gained and lost.

    `old` and `new` are each an app, as `inspect` takes it.

    >>> change = diff("app.apk", "app.apk")
    >>> change.gained["permissions"], change.findings
    ([], ())
    """
    with Readers(2) as readers:
        before, after = inspect_each([old, new], readers, load_rules(as_paths(rules)))
    return compare(before, after, fail_on)


def compare(before: App, after: App, fail_on: Severity | None = None) -> Diff:
    """The difference of two apps that have been inspected."""
    return Diff(
        signer=_signer_change(before, after),
        old=_version(before),
        new=_version(after),
        findings=_new_findings(before, after),
        lost_findings=_new_findings(after, before),
        gained=_gained(before, after),
        lost=_gained(after, before),
        fail_on=fail_on,
        notes=tuple(_notes(before, after)),
    )


def _version(app: App) -> Version:
    return Version(**{name: getattr(app, name) for name in Version.__struct_fields__})


def _signer_change(old: App, new: App) -> SignerChange:
    """Only verified signatures count, since anyone can copy a certificate."""
    if not old.signers:
        return "unknown"
    if old.signers == new.signers:
        return "same"
    earlier = {each.sha256 for each in new.signature.past_certificates} if new.signature else set()
    # An app with several signers cannot rotate its keys.
    return "rotated" if len(old.signers) == 1 and old.signers[0] in earlier else "changed"


def _new_findings(old: App, new: App) -> tuple[Finding, ...]:
    known = _findings(old)
    return worst_first(each for key, each in _findings(new).items() if key not in known)


def _findings(app: App) -> dict[tuple[str, bool], Finding]:
    """By id, and by whether it is an embedded app's. Those of embedded code are the app's own."""
    found = {(each.id, False): each for each in app.findings}
    for path, payload in app.all_payloads():
        for each in payload.findings if payload.form != "dex" else ():
            evidence = (f"payload:{path}", *each.evidence)
            found.setdefault((each.id, True), replace(each, evidence=evidence))
    return found


def _gained(old: App, new: App) -> dict[str, list[str]]:
    before, after = _facts(old), _facts(new)
    # A request that now holds on newer devices is new for those.
    ends = old.permission_max_sdk
    before["permissions"] -= {n for n in ends if new.permission_max_sdk.get(n, math.inf) > ends[n]}
    return {kind: sorted(names - before[kind]) for kind, names in after.items()}


def _facts(app: App) -> dict[str, set[str]]:
    """Callers are left out, because an obfuscator renames them in each build."""
    parts = [app, *(payload for _, payload in app.all_payloads())]
    components = app.component_details
    filters = [each for component in components for each in component.filters]
    return {
        "permissions": set(app.permissions),
        "flags": set(app.flags),
        "components": {f"{each.kind} {each.name}" for each in components},
        "exported": {_door(each) for each in components if each.exported},
        "intents": set(app.intents),
        "links": {link for each in filters for link in each.links},
        "hardware": set(app.hardware),
        "calls": {
            f"{call.method} in {call.library or 'its own code'}"
            for part in parts
            for call in part.calls
        },
        "libraries": {library.name for part in parts for library in part.libraries},
        "domains": {domain for part in parts for domain in part.domains},
        "urls": {url for part in parts for url in part.urls},
        "embedded_files": {f"{each.name} ({each.sha256})" for each in app.embedded_files},
        "apis": {api for part in parts for api in part.apis},
    }


def _door(component: Component) -> str:
    """With its guard, so that losing the guard shows as a gain."""
    return f"{component.name} ({component.guards() or 'no guard'})"


def _notes(old: App, new: App) -> Iterator[str]:
    if old.package != new.package:
        yield f"These are two different apps: {old.package} and {new.package}."
    elif (new.version_code or 0) < (old.version_code or 0):
        yield "The new version has the lower version code. Give the old one first."
    if (old.form == "bundle") != (new.form == "bundle"):
        yield "A store may sign APKs with another key than the one that signed their bundle."
    for role, app, other in ("old", old, new), ("new", new, old):
        for note in app.notes:
            # What was left unread may hide a change, even if both versions say the same.
            if note not in other.notes or (app is new and app.embedded.get("unread")):
                yield f"In the {role} version: {note}"
