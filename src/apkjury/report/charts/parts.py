"""What all charts share: sizes, colours and channels."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from apkjury.report.blocks import printable

Spec: TypeAlias = dict[str, Any]

# Widths in pixels, by how much of a row a chart takes. A page scales them a little to fit.
THIRD, HALF, FULL = 340, 450, 1060
HEIGHT, LINE = 250, 20
LONGEST_LABEL = 150

INK, MUTED, RULE, GREY = "#1c2433", "#5b6678", "#e6e9ef", "#a9b2c1"
BLUE, RED, AMBER, GREEN = "#2563c9", "#d1392b", "#e69a17", "#14866d"
PALETTE = [BLUE, AMBER, GREEN, "#8a56c2", "#3aa9d9", "#c2558f", "#7a8a21", "#8c5a33", MUTED, INK]
BLUES = ["#eaf1fc", "#1c4fa8"]

# Vega groups rows in JavaScript objects, and fails on a name that every object inherits.
_INHERITED = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+"
)
_LABELS = {"labelColor": MUTED, "titleColor": MUTED, "labelFontSize": 11, "titleFontSize": 12}
CONFIG = {
    # vl-convert measures text in Liberation Sans, which is as wide as Arial.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "background": None,
    "padding": 4,
    "view": {"stroke": None},
    "range": {"category": PALETTE},
    "mark": {"color": BLUE},
    "axis": _LABELS | {"gridColor": RULE, "titleFontWeight": 400, "ticks": False, "domain": False},
    "axisX": {"labelPadding": 6, "labelSeparation": 10, "labelFlush": False},
    "axisY": {"labelPadding": 6, "labelLimit": LONGEST_LABEL},
    "axisQuantitative": {"tickCount": 5},
    "axisDiscrete": {"labelColor": INK},
    "legend": _LABELS | {"orient": "top", "title": None, "labelLimit": 100, "labelFontSize": 12},
}


def plot(
    rows: Iterable[Mapping[str, Any]],
    *layers: Spec,
    width: int = THIRD,
    height: int = HEIGHT,
    lines: int = 0,
    **encoding: Spec,
) -> Spec:
    """Layers of marks on the same rows. With `lines`, it is as high as so many labels need."""
    return {
        "data": data(rows),
        "width": width,
        "height": lines * LINE or height,
        "autosize": {"type": "fit-x" if lines else "fit", "contains": "padding"},
        "encoding": encoding,
        "layer": list(layers),
    }


def data(rows: Iterable[Mapping[str, Any]]) -> Spec:
    return {"values": [{name: _safe(value) for name, value in row.items()} for row in rows]}


def _safe(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A control character would abort the process inside vl-convert.
    text = printable(value).replace("\n", " ")
    return f"{text} " if _INHERITED.fullmatch(text) else text


def layer(mark: str, style: Spec | None = None, **encoding: Spec) -> Spec:
    return {"mark": {"type": mark, **(style or {})}, "encoding": encoding}


def amount(field: str, title: str | None, form: str = "~g", **scale: Any) -> Spec:
    """A number on an axis, whose labels have the d3 format `form`."""
    whole = {"tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : datum.label"}
    axis = {"format": form} | (whole if form == ",d" else {})
    return {"field": field, "type": "quantitative", "title": title, "axis": axis, "scale": scale}


def share(field: str, title: str | None, **scale: Any) -> Spec:
    return amount(field, title, ".2~%", **scale)


def names(field: str, **more: Any) -> Spec:
    """Categories, in the order of the rows."""
    return {"field": field, "type": "nominal", "title": None, "sort": None, **more}


def colours(field: str, scheme: Mapping[str, str], **more: Any) -> Spec:
    return names(field, scale={"domain": list(scheme), "range": list(scheme.values())}, **more)


def shade(field: str, domain: tuple[float, float], ends: list[str] = BLUES) -> Spec:
    """A number as a colour. It has no legend, since the figures stand in the cells."""
    scale = {"domain": domain, "range": ends, "clamp": True, "interpolate": "rgb"}
    return {"field": field, "type": "quantitative", "scale": scale, "legend": None}


def cell_text(field: str, light_when: str) -> Spec:
    """The figure in each cell of a heat map."""
    colour = {"condition": {"test": light_when, "value": "white"}, "value": INK}
    return layer("text", {"aria": False, "fontSize": 11}, text={"field": field}, color=colour)


TIP: Spec = {"field": "tip"}
"""As `description`: what a screen reader says of a mark, and its tooltip."""
ROUNDS = amount("round", "Round", ",d", zero=False, nice=False)
CELL: Spec = {"stroke": "white", "strokeWidth": 1.5}
