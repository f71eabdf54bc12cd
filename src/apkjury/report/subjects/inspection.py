"""What `inspect` and `diff` show. Every address is defanged, so that nothing makes a link of it."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from apkjury.report.blocks import Block, Grid, Heading, PageBlock, Picture, Tile, one_line
from apkjury.results.apps import App, Certificate, Component, Signature, Traces
from apkjury.results.diff import Diff, Version
from apkjury.results.findings import Finding
from apkjury.text import counted, listed

_BUSIEST_PACKAGES, _MOST_CALLS = 12, 20
_MOST_EVIDENCE, _MOST_CHANGES = 8, 100
_LEVEL_ORDER = ("dangerous", "signature", "internal", "unknown", "normal")
_SEVERE = ("high", "critical")
_URL_START = re.compile(r"([a-zA-Z][\w+]{0,20})://([^\s/]*)")
_DEFANGED = "Addresses are defanged: `hxxp` is `http`, and `[.]` is a dot. JSON has them as found."
_FILE_KINDS = {
    "dex": "DEX code",
    "archive": "archive",
    "native": "native code",
    "compressed": "compressed",
    "blob": "looks encrypted",
}
_CHANGE_TITLES = {
    "permissions": "Permission",
    "flags": "Flag",
    "components": "Component",
    "exported": "Exported component",
    "intents": "Intent",
    "links": "Link that it opens",
    "hardware": "Hardware",
    "calls": "Sensitive call",
    "libraries": "Library",
    "domains": "Domain",
    "urls": "URL",
    "embedded_files": "Embedded file",
}


def app_view(app: App) -> Iterator[Block]:
    yield _identity(app)
    for _, blocks in _sections(app):
        yield from blocks


def app_page(app: App) -> Iterator[PageBlock]:
    yield _answer(app)
    if icon := app.icon:
        yield Picture("The app's icon", icon.media_type, base64.b64encode(icon.data).decode())
    dangerous = list(app.protection_levels.values()).count("dangerous")
    exported = sum(each.exported for each in app.component_details)
    yield Tile("Signature", app.signature.status if app.signature else "-")
    yield Tile("Permissions", f"{len(app.permissions):,}", f"{dangerous:,} dangerous")
    yield Tile("Components", f"{len(app.component_details):,}", f"{exported:,} exported")
    yield Tile("Domains", f"{len(app.domains):,}", f"in {counted(len(app.urls), 'URL')}")
    yield Tile("Embedded files", f"{len(app.embedded_files):,}", f"{len(app.payloads):,} read")
    yield _identity(app)
    for title, blocks in _sections(app):
        yield Heading(title)
        yield from blocks


def _answer(app: App) -> str:
    name = _shown(f"{app.label} ({app.package})" if app.label else app.package)
    name = name.replace("`", "'")  # which would set a part of the sentence as code
    if not app.findings:
        return f"{name} has no findings. It can still be malware."
    worst = app.findings[0]
    return f"{name} has {counted(len(app.findings), 'finding')}. The worst is {worst.severity}."


def _sections(app: App) -> Iterator[tuple[str, Iterable[Block]]]:
    yield "What it can do", [_findings("Findings", app.findings), *_calls(app)]
    if app.embedded_files:
        yield "What it carries", _embedded(app)
    if app.traces:
        yield "What it did when it ran", _traces(app.traces)
    yield "Network and code", _code(app)
    yield "Manifest", _manifest(app)


def _identity(app: App) -> Grid:
    facts = [
        ("Label", app.label or "-"),
        ("File", app.path),
        ("SHA-256", app.sha256),
        ("Size", f"{app.size:,} bytes"),
        ("Version", _version(app)),
        ("Minimum SDK", str(app.min_sdk or "-")),
        ("Target SDK", str(app.target_sdk or "-")),
        ("Flags", ", ".join(app.flags) or "none"),
        *([("Icon", f"{app.icon.name} (SHA-256 {app.icon.sha256})")] if app.icon else []),
        *_signature_facts(app.signature),
    ]
    return Grid(_shown(app.package), (), [list(map(_shown, row)) for row in facts])


def _version(app: App | Version) -> str:
    code = f" (code {app.version_code})" if app.version_code is not None else ""
    return f"{app.version_name or '-'}{code}"


def _signature_facts(signature: Signature | None) -> Iterator[tuple[str, str]]:
    if signature is None:
        return
    detail = signature.problem or ", ".join(signature.schemes)
    yield "Signature", f"{signature.status} ({detail})" if detail else signature.status
    for role, certificates in (
        ("Signer", signature.certificates),
        ("Earlier signer", signature.past_certificates),
    ):
        for certificate in certificates:
            yield role, certificate.subject + _key_warning(certificate)
            yield f"{role}'s SHA-256", certificate.sha256


def _key_warning(certificate: Certificate) -> str:
    if certificate.test_key:
        return f" (the public test key {certificate.test_key}, which anyone can sign with)"
    return " (a debug key)" if certificate.debug else ""


def _findings(title: str, findings: Sequence[Finding]) -> Block:
    rows = [
        (
            each.severity,
            [
                f"{each.title} ({', '.join((each.id, *each.attack))})",
                *(f"  {fact}" for fact in _first(each.evidence, _MOST_EVIDENCE)),
            ],
        )
        for each in findings
    ]
    severe = range(sum(each.severity in _SEVERE for each in findings))
    return _table(title, ("Severity", "Finding, rule, ATT&CK ids and evidence"), rows, "", severe)


def _calls(app: App) -> Iterator[Block]:
    """The app's own calls come first, each with its callers."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path, part in (("", app), *app.all_payloads()):
        for call in part.calls:
            caller = f"  from {call.caller}" + (f" in {path}" if path else "")
            groups.setdefault((call.library or "", call.method), []).append(caller)
    rows = [
        (f"{library} library" if library else "the app", [method, *_first(callers, _MOST_EVIDENCE)])
        for (library, method), callers in sorted(groups.items())
    ]
    caption = "A library is known only by its package name, which any code can take."
    if rows:
        yield _table("Sensitive calls", ("Whose code", "Method and its callers"), rows, caption)


def _embedded(app: App) -> Iterator[Block]:
    unread = set(app.embedded.get("unread", ()))
    rows = [
        (
            _FILE_KINDS[each.kind] + ", not read" * (each.name in unread),
            f"{each.size:,}",
            "-" if each.entropy is None else f"{each.entropy:.2f}",
            [each.name, f"  {each.sha256 or 'no hash'}"],
        )
        for each in app.embedded_files
    ]
    caption = "Entropy is in bits a byte. Encrypted and compressed data have nearly 8."
    yield _table("Embedded files", ("Kind", "Bytes", "Entropy", "Name and SHA-256"), rows, caption)
    if payloads := [(path, list(_about_payload(each))) for path, each in app.all_payloads()]:
        yield _table("Embedded apps and code", ("File", "What it holds"), payloads)


def _about_payload(payload: App) -> Iterator[str]:
    if payload.form == "dex":
        yield f"DEX code that refers to {counted(len(payload.apis), 'framework method')}"
    else:
        yield payload.package + (f" ({payload.label})" if payload.label else "")
        yield f"SHA-256: {payload.sha256}"
        yield from (f"Signer's SHA-256: {signer}" for signer in payload.signers)
        names = (name.removeprefix("android.permission.") for name in payload.permissions)
        yield f"Permissions: {', '.join(names) or 'none'}"
    if payload.domains:
        yield f"Domains: {', '.join(_first(list(map(_host, payload.domains)), _MOST_CHANGES))}"
    yield from (f"{each.severity}: {each.title} ({each.id})" for each in payload.findings)


def _code(app: App) -> Iterator[Block]:
    yield _table("Domains and IP addresses", ("Host",), [(_host(each),) for each in app.domains])
    yield _table("URLs", ("URL",), [(url,) for url in app.urls], _DEFANGED)
    libraries = [(each.name, each.category) for each in app.libraries]
    yield _table("Third-party libraries and SDKs", ("Name", "Category"), libraries)
    if app.apis:
        packages = Counter(api[1 : api.rfind("/")].replace("/", ".") for api in app.apis)
        rows = [(_shown(name), f"{n:,}") for name, n in packages.most_common(_BUSIEST_PACKAGES)]
        caption = "These packages are used most. The JSON result lists every method."
        yield Grid(f"Framework methods ({len(app.apis):,})", ("Package", "Methods"), rows, caption)
    if app.strings:
        yield f"Texts found in its code: {_shown(', '.join(app.strings))}"


def _manifest(app: App) -> Iterator[Block]:
    levels = sorted(app.protection_levels.items(), key=lambda item: _LEVEL_ORDER.index(item[1]))
    yield _table("Permissions", ("Name", "Protection level"), levels)
    components = sorted(app.component_details, key=lambda each: not each.exported)
    rows = [
        (each.kind, "yes" if each.exported else "no", list(_about_component(each)))
        for each in components
    ]
    caption = "Other apps can reach an exported component, if they hold its guard permission."
    yield _table("Components", ("Kind", "Exported", "Class, guard and filters"), rows, caption)
    yield _table("Hardware and software", ("Name",), [(name,) for name in app.hardware])


def _about_component(component: Component) -> Iterator[str]:
    yield component.name + " (disabled)" * (not component.enabled)
    for title, text in (
        ("alias of", component.alias_of),
        ("guard", component.guards()),
        ("authorities", ", ".join(component.authorities)),
        *(("filter", str(each)) for each in component.filters),
    ):
        if text:
            yield f"  {title}: {text}"


def _traces(traces: Traces) -> Iterator[Block]:
    yield one_line(f"Traces: {listed(traces.files, 3) or 'none found'}")
    if not traces.files:
        return
    for title, names in (
        ("Permissions held at run time", traces.granted),
        ("Guarded operations used or tried", traces.appops),
    ):
        if names:
            yield Grid(f"{title} ({len(names):,})", ("Name",), [[name] for name in names])
        else:
            yield f"{title}: {'not recorded' if names is None else 'none'}"
    for title, counts in (("System calls", traces.syscalls), ("Methods called", traces.calls)):
        if not counts:
            yield f"{title}: not recorded"
            continue
        rows = [[name, f"{count:,}"] for name, count in Counter(counts).most_common(_MOST_CALLS)]
        caption = "These are the commonest. The JSON result lists all." * (
            len(counts) > _MOST_CALLS
        )
        yield Grid(f"{title} ({len(counts):,})", ("Name", "Times"), rows, caption)


def diff_view(result: Diff) -> Iterator[Block]:
    yield _signer_sentence(result)
    yield from _changes(result)


def diff_page(result: Diff) -> Iterator[PageBlock]:
    yield _signer_sentence(result)
    yield Tile("Signer", result.signer)
    yield Tile("New findings", f"{len(result.findings):,}", f"{len(result.lost_findings):,} gone")
    for kind in ("permissions", "components", "domains", "libraries"):
        gained, lost = len(result.gained[kind]), len(result.lost[kind])
        yield Tile(f"New {kind}", f"{gained:,}", f"{lost:,} gone")
    yield from _changes(result)


def _signer_sentence(result: Diff) -> str:
    new = result.new.signature
    if result.signer == "unknown":
        return "The signers cannot be compared, because the old version has no verified signature."
    if result.signer == "changed":
        if new and new.status != "verified":
            return f"The signer changed: the new version's signature is {new.status}."
        return "The signer changed, and the old key does not vouch for the new one."
    sentence = "The signer is the same."
    if result.signer == "rotated":
        sentence = "The signing key was rotated: the old key vouches for the new one."
    old = result.old.signature
    if old and any(each.test_key for each in old.certificates):
        return f"{sentence} But the old version has a public test key, which anyone can sign with."
    return sentence


def _changes(result: Diff) -> Iterator[Block]:
    old, new = _version_facts(result.old), _version_facts(result.new)
    rows = [(name, old.get(name, ["-"]), new.get(name, ["-"])) for name in old | new]
    changed = {
        row
        for row, (name, before, after) in enumerate(rows)
        if before != after and name.startswith(("Sign", "Package")) and result.signer != "rotated"
    }
    yield Grid("Versions", ("Fact", "Old", "New"), _cells(rows), marked=changed)
    yield _findings("New findings", result.findings)
    yield _change_table("Gained", result.gained)
    if result.lost_findings:
        rows_lost = [(each.severity, f"{each.title} ({each.id})") for each in result.lost_findings]
        yield _table("Findings that are gone", ("Severity", "Finding"), rows_lost)
    yield _change_table("Lost", result.lost)
    gained, lost = len(result.gained["apis"]), len(result.lost["apis"])
    yield f"Framework methods: {gained:,} gained, {lost:,} lost. The JSON result lists them."


def _version_facts(version: Version) -> dict[str, list[str]]:
    facts: dict[str, list[str]] = {}
    for name, value in (
        *_signature_facts(version.signature),
        ("File", version.path),
        ("SHA-256", version.sha256),
        ("Package", version.package),
        ("Label", version.label or "-"),
        ("Version", _version(version)),
        ("Minimum and target SDK", f"{version.min_sdk}, {version.target_sdk}"),
    ):
        facts.setdefault(name, []).append(value)
    return facts


def _change_table(title: str, changes: dict[str, list[str]]) -> Block:
    rows = [
        (label, _host(name) if kind == "domains" else name)
        for kind, label in _CHANGE_TITLES.items()
        for name in _first(changes[kind], _MOST_CHANGES)
    ]
    caption = _DEFANGED if changes["domains"] or changes["urls"] else ""
    return Grid(title, ("Kind", "Name"), _cells(rows), caption) if rows else f"{title}: nothing"


def _table(
    title: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[str | list[str]]],
    caption: str = "",
    marked: range = range(0),
) -> Block:
    if not rows:
        return f"{title}: none"
    return Grid(f"{title} ({len(rows):,})", columns, _cells(rows), caption, marked)


def _cells(rows: Iterable[Iterable[str | list[str]]]) -> list[list[str]]:
    """A cell is a text, or a list of lines."""
    return [
        [_shown(cell) if isinstance(cell, str) else "\n".join(map(_shown, cell)) for cell in row]
        for row in rows
    ]


def _first(texts: Sequence[str], most: int) -> Sequence[str]:
    rest = len(texts) - most
    return [*texts[:most], f"  and {rest:,} more, in the JSON result"] if rest > 1 else texts


def _shown(text: str) -> str:
    """Text from an app on one line, with any URL in it defanged."""
    return _URL_START.sub(_defanged, one_line(text)) if "://" in text else one_line(text)


def _defanged(url: re.Match[str]) -> str:
    scheme = re.sub("(?i)http", "hxxp", url[1])
    return f"{scheme}{'[:]' if scheme == url[1] else ':'}//{_host(url[2])}"


def _host(name: str) -> str:
    return name.replace(".", "[.]")
