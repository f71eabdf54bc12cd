"""What an app's manifest declares."""

from dataclasses import dataclass, field

from apkjury.apk.binary_xml import Attribute, Element, parse
from apkjury.apk.limits import Unreadable
from apkjury.apk.notes import Notes

_ANDROID = "http://schemas.android.com/apk/res/android"
_RESOURCE_IDS = {
    "name": 0x01010003,
    "protectionLevel": 0x01010009,
    "minSdkVersion": 0x0101020C,
    "versionCode": 0x0101021B,
    "versionName": 0x0101021C,
    "targetSdkVersion": 0x01010270,
}
_REQUESTS = ("uses-permission", "uses-permission-sdk-23", "uses-permission-sdk-m")
_COMPONENTS = {
    "activity": "activity",
    "activity-alias": "activity",
    "service": "service",
    "receiver": "receiver",
    "provider": "provider",
}
_LEVELS = {0: "normal", 1: "dangerous", 2: "signature", 3: "signature", 4: "internal"}


@dataclass
class Manifest:
    package: str
    split: str | None
    """The part's name, for a part of a split set other than its base."""
    version_code: int | None
    version_name: str | None
    min_sdk: int | None = None
    target_sdk: int | None = None
    permissions: set[str] = field(default_factory=set)
    own_levels: dict[str, str] = field(default_factory=dict)
    """The protection level of each permission that the app defines."""
    intents: set[str] = field(default_factory=set)
    hardware: set[str] = field(default_factory=set)
    components: set[tuple[str, str]] = field(default_factory=set)
    """Each one's kind and class."""


def read_manifest(data: bytes, notes: Notes) -> Manifest:
    """Only what stands where Android looks for it counts."""
    root = parse(data, notes)
    package = _by_name(root, None, "package")
    if root.tag != "manifest" or not package:
        raise Unreadable("The manifest is damaged: it names no package.")
    values = _Values(notes)
    manifest = Manifest(
        package,
        _by_name(root, None, "split"),
        values.number(root, "versionCode"),
        values.text(root, "versionName"),
    )
    for sdk in root.all("uses-sdk"):
        manifest.min_sdk = values.number(sdk, "minSdkVersion")
        manifest.target_sdk = values.number(sdk, "targetSdkVersion")
    for request in root.all(*_REQUESTS):
        if name := values.text(request, "name"):
            manifest.permissions.add(name)
            if request.tag != _REQUESTS[0]:
                notes.add(f"Requested through {request.tag}", name)
    for own in root.all("permission"):
        level = _LEVELS.get((values.number(own, "protectionLevel") or 0) & 0xF, "unknown")
        manifest.own_levels[values.text(own, "name") or ""] = level
    needs = (values.text(need, "name") for need in root.all("uses-feature"))
    manifest.hardware.update(filter(None, needs))
    for application in root.all("application")[:1]:
        for component in application.all(*_COMPONENTS):
            _add_component(manifest, component, values)
    return manifest


def _add_component(manifest: Manifest, component: Element, values: "_Values") -> None:
    if name := values.text(component, "name"):
        if name.startswith(".") or "." not in name:
            name = f"{manifest.package}.{name.removeprefix('.')}"
        manifest.components.add((_COMPONENTS[str(component.tag)], name))
    for intent_filter in component.all("intent-filter"):
        for item in intent_filter.all("action", "category"):
            if intent := _by_name(item, _ANDROID, "name") or values.text(item, "name"):
                manifest.intents.add(intent)


def _by_name(element: Element, namespace: str | None, name: str) -> str | None:
    for attribute in element.attributes:
        if (attribute.namespace or None, attribute.name) == (namespace, name):
            return attribute.raw or (attribute.value if isinstance(attribute.value, str) else None)
    return None


@dataclass
class _Values:
    """Finds attributes by resource id, as Android does."""

    notes: Notes

    def text(self, element: Element, name: str) -> str | None:
        attribute = self._find(element, name)
        if attribute is None:
            return None
        if name == "name" and attribute.is_reference:
            self.notes.add("A name that refers to a resource, left out", f"<{element.tag}>")
        elif name == "name" and attribute.value is None:
            raise Unreadable(f"The manifest is damaged: a <{element.tag}> has no readable name.")
        return attribute.value if isinstance(attribute.value, str) else None

    def number(self, element: Element, name: str) -> int | None:
        attribute = self._find(element, name)
        return attribute.value if attribute and isinstance(attribute.value, int) else None

    def _find(self, element: Element, name: str) -> Attribute | None:
        found = None
        for attribute in element.attributes:
            if attribute.resource_id == _RESOURCE_IDS[name]:
                found = found or attribute
                if (attribute.namespace, attribute.name) != (_ANDROID, name):
                    self.notes.add("Garbled attribute names or namespaces, matched by resource id")
            elif attribute.name == name:
                self.notes.add("Attributes without their resource id, ignored as Android does")
        return found
