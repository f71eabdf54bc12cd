"""The results of `inspect`, `extract` and `scan`."""

from collections.abc import Iterator
from typing import Literal, overload

from msgspec.structs import replace

from apkjury.results.base import Record, Result, Row
from apkjury.results.findings import Finding, RuleSummary
from apkjury.results.training import Reason

INSIDE = "!/"
"""In the name of an embedded file, this follows the name of the archive that holds it."""


class Certificate(Record, kw_only=True):
    """The certificate of a key that signed an app."""

    sha256: str
    sha1: str
    subject: str
    """Whatever its owner wrote. Only the fingerprints identify a signer."""
    debug: bool = False
    """It has the name that Android's build tools give to a developer's debug key."""
    test_key: str | None = None
    """The key's name, if its private half is published, so that anyone can sign with it."""


class Signature(Record, kw_only=True):
    """Whether an app's signature verifies. Only one that does has schemes and certificates."""

    status: Literal["verified", "invalid", "unsigned", "unchecked"]
    problem: str | None = None
    """Why it is invalid or unchecked."""
    schemes: tuple[str, ...] = ()
    """Those of `v1`, `v2`, `v3` and `v3.1` that were verified."""
    certificates: tuple[Certificate, ...] = ()
    past_certificates: tuple[Certificate, ...] = ()
    """After key rotation, the earlier ones, oldest first."""

    @property
    def signers(self) -> list[str]:
        return sorted({certificate.sha256 for certificate in self.certificates})


class EmbeddedFile(Record, kw_only=True):
    """A file in an app that is code, an archive, or data that looks encrypted."""

    name: str
    kind: str
    """`dex`, `archive`, `native`, `compressed` or `blob`."""
    size: int
    sha256: str | None = None
    """None if the file is damaged or past a limit."""
    entropy: float | None = None
    """Of its first 64 KB, in bits a byte. Encrypted data has nearly 8."""

    def __str__(self) -> str:
        return self.name


class Icon(Record, kw_only=True):
    """A PNG, WebP or JPEG image of a checked size. In JSON, `data` is in Base64."""

    name: str
    sha256: str
    media_type: str
    width: int
    height: int
    data: bytes


class IntentFilter(Record, kw_only=True):
    """The intents that a component accepts."""

    actions: list[str]
    categories: list[str]
    links: list[str]
    """Each as `scheme:` or `scheme://host:port/path`. A path prefix ends in `*`."""
    mime_types: list[str]
    priority: int

    def __str__(self) -> str:
        priority = [f"priority {self.priority}"] if self.priority else []
        return ", ".join(self.actions + self.categories + self.links + self.mime_types + priority)


class Component(Record, kw_only=True):
    """An activity, service, receiver or provider, as Android sets it up."""

    kind: str
    name: str
    exported: bool
    """Whether other apps can reach it, if they hold its guard."""
    enabled: bool
    """Whether it is on after installation. The app can change that."""
    guard: str | None
    """The permission that a caller needs. For a provider, the next two count."""
    read_guard: str | None = None
    write_guard: str | None = None
    authorities: list[str] = []
    alias_of: str | None = None
    filters: list[IntentFilter]

    def guards(self) -> str:
        """The guard as text, or a provider's two if they differ. It is empty if there is none."""
        if self.read_guard != self.write_guard:
            return f"read {self.read_guard or 'unguarded'}, write {self.write_guard or 'unguarded'}"
        return (self.read_guard if self.kind == "provider" else self.guard) or ""

    def __str__(self) -> str:
        return self.name


class Library(Record):
    """A third-party SDK, known by the package of its classes."""

    name: str
    category: str

    def __str__(self) -> str:
        return self.name


class Call(Record):
    """A call of a sensitive method. Both methods are spelled `Lclass;->name`."""

    method: str
    caller: str
    library: str | None
    """The known library whose package holds the caller. None means the app's own code."""

    def __str__(self) -> str:
        return f"{self.method} from {self.caller}"


class Traces(Record, kw_only=True):
    """The traces of one app. A field is None if that was not recorded, which is not "none seen"."""

    files: list[str] = []
    """The files that were read."""
    syscalls: dict[str, int] | None = None
    """How often it made each system call, from `strace`. Names are those of arm64."""
    granted: list[str] | None = None
    """The permissions that it held, from `dumpsys package`."""
    appops: list[str] | None = None
    """The guarded operations that it used or tried to use, from `appops`."""
    calls: dict[str, int] | None = None
    """How often it called each method, as `Lclass;->name`, from MobSF's API monitor."""
    notes: tuple[str, ...] = ()


class App(Result, kw_only=True):
    """The facts of one app. Lists are sorted, and `notes` tells what else was seen."""

    path: str
    sha256: str
    size: int
    form: Literal["apk", "bundle", "dex"] = "apk"
    """A DEX file, which is only read as a payload, has no package and no manifest."""
    package: str
    label: str | None = None
    """The name that an English device shows."""
    version_name: str | None
    version_code: int | None
    min_sdk: int | None
    target_sdk: int | None
    flags: list[str] = []
    """Attributes such as `debuggable` that hold for the app, also by Android's default."""
    signers: list[str]
    """The SHA-256 of each verified signer's certificate."""
    signature: Signature | None = None
    """None only where just the features were read."""
    permissions: list[str]
    protection_levels: dict[str, str]
    permission_max_sdk: dict[str, int] = {}
    """For each request that `maxSdkVersion` ends, the last API level at which it holds."""
    intents: list[str]
    """The actions and categories of its intent filters."""
    components: dict[str, list[str]]
    """Classes by `activity`, `service`, `receiver` and `provider`."""
    guards: dict[str, list[str]] = {}
    """For each permission that a caller needs, the components that demand it."""
    hardware: list[str]
    apis: list[str]
    """The framework methods that its code refers to, as `Lclass;->name`."""
    indirect_apis: list[str] = []
    """Those of `apis` that it calls only through a subclass or a bundled copy of their class."""
    library_methods: list[str]
    """Those of the other methods looked for that its code refers to."""
    strings: list[str]
    """Those of the texts looked for that its code holds."""
    embedded: dict[str, list[str]] = {}
    """The names of its files by their kind, as in `EmbeddedFile`, and of those left `unread`."""
    payloads: list["App"] = []
    """The apps and DEX files inside it. The `path` of each is its name in this app."""
    findings: tuple[Finding, ...] = ()
    """The worst comes first."""

    # Only `inspect` and `diff` look for these.
    component_details: list[Component] = []
    calls: list[Call] = []
    libraries: list[Library] = []
    urls: list[str] = []
    domains: list[str] = []
    """The hosts of `urls`, and the strings in its code that are a domain or an IP address."""
    embedded_files: list[EmbeddedFile] = []
    icon: Icon | None = None
    totals: dict[str, int] = {}
    """Counts of its files, their unpacked bytes, and its components' intent filters and actions."""
    traces: Traces | None = None
    """What was recorded while it ran, if a folder of traces was given."""

    def all_payloads(self) -> Iterator[tuple[str, "App"]]:
        """The payloads at every depth, each with its whole name."""
        for payload in self.payloads:
            yield payload.path, payload
            for name, inner in payload.all_payloads():
                yield payload.path + INSIDE + name, inner

    def payloads_as_run(self) -> Iterator["App"]:
        """The payloads at every depth, each as it would run, and with its whole name as `path`.

        A DEX file runs inside the app that loads it. So it comes as that app, with the code added.
        """
        for payload in self.payloads:
            yield self._loading(payload) if payload.form == "dex" else payload
            for inner in payload.payloads_as_run():
                yield replace(inner, path=payload.path + INSIDE + inner.path)

    def _loading(self, code: "App") -> "App":
        direct = {api for app in (self, code) for api in set(app.apis) - set(app.indirect_apis)}
        return replace(
            self,
            path=code.path,
            sha256=code.sha256,
            size=code.size,
            form="dex",
            apis=sorted({*self.apis, *code.apis}),
            indirect_apis=sorted({*self.indirect_apis, *code.indirect_apis} - direct),
            library_methods=sorted({*self.library_methods, *code.library_methods}),
            strings=sorted({*self.strings, *code.strings}),
            payloads=[],
            findings=(),
        )

    def _main_rows(self) -> Iterator[Row]:
        """A row for each thing that the app requests, declares or uses."""
        kinds = {
            "permission": self.permissions,
            "intent": self.intents,
            **self.components,
            "hardware": self.hardware,
            "api": self.apis,
            "library_method": self.library_methods,
            "string": self.strings,
            "url": self.urls,
            "domain": self.domains,
        }
        return ({"kind": kind, "name": name} for kind, names in kinds.items() for name in names)


class Failure(Record):
    """A file that could not be read."""

    path: str
    error: str


class Extraction(Result, kw_only=True):
    """What `extract` wrote."""

    output: str | None
    rows: int
    malware: int
    benign: int
    unlabelled: int
    features: dict[str, int]
    """The number of columns of each kind."""
    duplicates: int
    """Files left out because another has the same bytes."""
    resumed: int
    """Files that an interrupted run had read already."""
    failures: list[Failure]
    passed_over: list[str]
    """Files in the folders that are not Android apps."""
    skipped_links: list[str] = []
    """Symbolic links that lead out of the folders, and were not followed."""
    seconds: float

    @property
    def exit_status(self) -> int:
        """3 if the table lacks apps that could not be read; 2 would mean that there is none."""
        return 3 if self.failures else 0


class Verdict(Record, kw_only=True):
    """What `scan` made of one file. It is suspicious exactly if its score is above the threshold.

    An app that could not be read has no score.
    """

    path: str
    sha256: str | None
    verdict: Literal["suspicious", "unflagged", "error"]
    score: float | None = None
    reasons: tuple[Reason, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None
    package: str | None = None
    version_name: str | None = None
    target_sdk: int | None = None
    signers: tuple[str, ...] = ()
    signature: Signature | None = None
    splits: tuple[str, ...] = ()
    """The split APKs beside `path` that were read as parts of this app."""
    findings: tuple[Finding, ...] = ()
    """The worst comes first."""
    model_score: float | None = None
    """The detector's own score, before findings and the allow list changed it."""
    allowed: bool = False
    """It is on the allow list, so its score is 0 whatever was found."""

    def to_row(self) -> Row:
        return self._flat(signature=self.signature and self.signature.status)


class Scan(Result, kw_only=True):
    """A verdict for each app, in the order of the paths. `sources` are the detector's tables."""

    detector: str
    threshold: float
    apps: list[Verdict]
    passed_over: list[str] = []
    """Files in the folders that are not Android apps."""
    skipped_links: list[str] = []
    """Symbolic links that lead out of the folders, and were not followed."""
    detector_sha256: str | None = None
    """Of the detector's file. One that was passed as an object has none."""
    caveat: str = ""
    """What to keep in mind when reading these verdicts."""
    rules: tuple[RuleSummary, ...] = ()
    """The rules that fired on any of the apps."""
    seconds: float

    _main_table = "apps"

    def __len__(self) -> int:
        return len(self.apps)

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.apps)

    @overload
    def __getitem__(self, index: int) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> list[Verdict]: ...
    def __getitem__(self, index: int | slice) -> Verdict | list[Verdict]:
        return self.apps[index]

    def __repr__(self) -> str:
        counts = (f"{self.count(each):,} {each}" for each in ("suspicious", "unflagged", "error"))
        return f"Scan({', '.join(counts)})"

    def ranked(self) -> list[Verdict]:
        """The apps by risk: the suspicious, the unreadable, and then the others, each by score."""
        order = ("suspicious", "error", "unflagged")
        return sorted(self.apps, key=lambda app: (order.index(app.verdict), -(app.score or 0)))

    def count(self, verdict: str) -> int:
        return sum(app.verdict == verdict for app in self.apps)

    @property
    def exit_status(self) -> int:
        """1 if anything is flagged, else 2 on any error, else 0."""
        return 1 if self.count("suspicious") else 2 if self.count("error") else 0
