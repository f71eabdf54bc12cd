"""The detector file: safetensors, with everything but the arrays as JSON in its metadata."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from apkjury.arrays import Floats
from apkjury.detector.detector import Detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.files import PathLike, write_bytes
from apkjury.network.network import Activation, Network, parameter_count
from apkjury.network.scaling import Scaling
from apkjury.results.detector import Card

FORMAT_VERSION = 1
# One key only: safetensors orders several at random, and equal detectors should be equal files.
METADATA_KEY = "apkjury"
BUNDLED = Path(__file__).with_name("default.safetensors")

DetectorLike: TypeAlias = Detector | PathLike | None


class _Description(msgspec.Struct):
    features: tuple[Feature, ...]
    sizes: tuple[int, ...]
    activation: Activation
    ceiling: float
    threshold: float
    card: Card


class _Envelope(msgspec.Struct):
    format_version: int
    sha256: str = ""
    detector: msgspec.Raw = msgspec.Raw()


def save_detector(detector: Detector, path: PathLike) -> None:
    write_bytes(path, encode_detector(detector))


def encode_detector(detector: Detector) -> bytes:
    """The bytes of a detector's file."""
    network, scaling = detector.network, detector.scaling
    arrays = {
        "parameters": network.parameters,
        "low": scaling.low,
        "high": scaling.high,
        "prevalence": detector.prevalence,
    }
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
    description = msgspec.json.encode(
        _Description(
            detector.features,
            network.sizes,
            network.activation,
            scaling.ceiling,
            detector.threshold,
            detector.card,
        )
    )
    envelope = _Envelope(FORMAT_VERSION, _checksum(description, arrays), msgspec.Raw(description))
    return save(arrays, {METADATA_KEY: msgspec.json.encode(envelope).decode()})


def load_detector(source: DetectorLike = None, *, threshold: float | None = None) -> Detector:
    """Read a detector file, by default the bundled one; `threshold` replaces its own."""
    require(
        source is None or isinstance(source, Detector | str | os.PathLike),
        f"A {type(source).__name__} is no detector or file name. A run's is its `.detector`.",
    )
    detector = source if isinstance(source, Detector) else _read(Path(source or BUNDLED))
    if threshold is None:
        return detector
    require(0 < threshold < 1, f"--threshold must lie between 0 and 1, not {threshold}.")
    return replace(detector, threshold=threshold)


def _read(path: Path) -> Detector:
    require(path.is_file(), f"There is no detector file at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = (file.metadata() or {}).get(METADATA_KEY, "")
            require(metadata, f"{path} is a safetensors file, but no apkjury detector.")
            envelope = msgspec.json.decode(metadata, type=_Envelope)
            require(
                envelope.format_version <= FORMAT_VERSION,
                f"{path} has detector format {envelope.format_version}, which is newer than this "
                f"apkjury reads ({FORMAT_VERSION}). Upgrade apkjury.",
            )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if envelope.sha256 != _checksum(bytes(envelope.detector), arrays):
            raise ValueError("its checksum does not match")
        return _assemble(msgspec.json.decode(envelope.detector, type=_Description), arrays)
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is no detector file: {error}.") from error


def _checksum(description: bytes, arrays: Mapping[str, Floats]) -> str:
    digest = hashlib.sha256(description)
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _assemble(about: _Description, arrays: Mapping[str, Floats]) -> Detector:
    count, sizes, prevalence = len(about.features), about.sizes, arrays["prevalence"]
    fits = (
        len(sizes) >= 2
        and (sizes[0], sizes[-1]) == (count, 1)
        and min(sizes) >= 1
        and arrays["parameters"].shape == (parameter_count(sizes),)
        and arrays["low"].shape == arrays["high"].shape == prevalence.shape[1:] == (count,)
        and len(prevalence) >= 1
        and all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values())
        and 0 <= about.threshold <= 1
        and 0 < about.ceiling <= 1
    )
    if not fits:
        raise ValueError("its parts do not fit together")
    scaling = Scaling(arrays["low"], arrays["high"], about.ceiling)
    network = Network(sizes, arrays["parameters"], about.activation)
    return Detector(about.features, scaling, network, about.threshold, prevalence, about.card)
