"""The HTML report: one file that fetches nothing and runs nothing."""

import base64
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.resources import files as resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from skysift.evaluation import charts, pictures
from skysift.evaluation.metrics import Found
from skysift.evaluation.pictures import Marks
from skysift.evaluation.review import LIKELY, Evaluation
from skysift.evaluation.sites import count_sites
from skysift.geometry import boxes
from skysift.schemas.values import Rect

COLOURS = {"hit": "#00e5ff", "miss": "#ff8a1f", "false": "#ff4fd8", "missing": "#ffdc00"}
GALLERY, CHIP_SIDE, CHIP_CONTEXT = 36, 160, 2.2
SCENES, SCENE_SIDE = 6, 1280


@dataclass
class Contents:
    title: str
    model: str
    scored: Evaluation
    """What the figures are of."""
    searched: Evaluation
    """Where missing labels were looked for."""
    layer: str | None
    """The name of the file that holds them."""
    validation: bool
    """Whether the figures are of ground that was held out from training."""
    rounds: Sequence[Mapping[str, Any]] = field(default_factory=list)


def _address(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _photo(picture: Image.Image) -> str:
    return _address("jpeg", pictures.jpeg(picture))


def _marks(evaluation: Evaluation, image: int) -> dict[str, Marks]:
    kinds = {
        "hit": evaluation.hits,
        "miss": evaluation.misses[0],
        "false": evaluation.false_alarms[0],
        "missing": evaluation.likely_missing,
    }
    return {k: Marks(own.boxes[own.images == image], COLOURS[k]) for k, own in kinds.items()}


def _chip(evaluation: Evaluation, found: Found, row: int, why: str) -> dict[str, str]:
    image = int(found.images[row])
    view, box = evaluation.views[image], found.boxes[row : row + 1]
    working = boxes.scaled(box, view.scale)
    side = max(16, round(boxes.longer_sides(working)[0] * CHIP_CONTEXT))
    x, y = np.round(boxes.centres(working)[0] - side / 2).astype(int).tolist()
    marks = list(_marks(evaluation, image).values())
    picture = pictures.draw(view, Rect(x, y, x + side, y + side), marks, CHIP_SIDE / side)
    return {
        "picture": _photo(picture),
        "label": evaluation.classes[found.labels[row]],
        "why": why,
        "image": view.source.grid.name,
        "at": "{:.0f}, {:.0f}".format(*boxes.centres(box)[0]),
    }


def _gallery(evaluation: Evaluation, found: Found, reasons: Sequence[str]) -> dict[str, Any]:
    """Spread evenly over a list that is too long to show."""
    rows = np.linspace(0, len(found) - 1, min(GALLERY, len(found))).round().astype(int).tolist()
    with ThreadPoolExecutor(4) as pool:
        chips = pool.map(lambda row: _chip(evaluation, found, row, reasons[row]), rows)
        return {"count": len(found), "chips": list(chips)}


def _galleries(scored: Evaluation, searched: Evaluation) -> dict[str, dict[str, Any]]:
    (misses, reasons), (false, on_label) = scored.misses, scored.false_alarms
    why_missed = [
        f"{reason} ({score:.2f})" if score else reason
        for score, reason in zip(misses.scores, reasons, strict=True)
    ]
    why_false = [
        f"{score:.2f}, {'beside or on a label' if aimed else 'background'}"
        for score, aimed in zip(false.scores, on_label, strict=True)
    ]
    missing = searched.likely_missing
    return {
        "misses": _gallery(scored, misses, why_missed),
        "false_alarms": _gallery(scored, false, why_false),
        "missing": _gallery(searched, missing, [f"{score:.2f}" for score in missing.scores]),
    }


def _scenes(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The images with the most mistakes and, among equals, the most objects."""
    wrong = Found.join(
        [evaluation.misses[0], evaluation.false_alarms[0], evaluation.likely_missing]
    )
    mistakes, hits = (
        np.bincount(own.images, minlength=len(evaluation.views)) for own in (wrong, evaluation.hits)
    )
    scenes = []
    for image in np.lexsort((-hits, -mistakes))[:SCENES].tolist():
        view, marks = evaluation.views[image], _marks(evaluation, image)
        wanted = wrong.boxes[wrong.images == image] if mistakes[image] else marks["hit"].boxes
        if pieces := pictures.pieces(view, SCENE_SIDE, wanted):
            rect = max(pieces, key=lambda piece: piece[1])[0]
            zoom = max(1, SCENE_SIDE // 2 // max(rect.width, rect.height))
            scenes.append(
                {
                    "picture": _photo(pictures.draw(view, rect, list(marks.values()), zoom)),
                    "name": view.source.grid.name,
                    "part": rect != view.rect,
                    **{kind: len(own.boxes) for kind, own in marks.items()},
                }
            )
    return scenes


def render(contents: Contents) -> str:
    scored, rounds = contents.scored, contents.rounds
    template = resources("skysift.evaluation").joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["share"] = lambda value: "–" if value is None else f"{value:.3f}"
    environment.filters["whole"] = "{:,}".format
    return environment.from_string(template).render(
        **vars(contents),
        **_galleries(scored, contents.searched),
        summary=scored.summary,
        images=len(scored.views),
        sites=count_sites([view.source.grid for view in scored.views]),
        colours=COLOURS,
        likely=max(LIKELY, scored.summary["threshold"]),
        curves=_address("svg+xml", charts.precision_recall(scored)),
        funnel=_address("svg+xml", charts.funnel(scored.summary)),
        mining=_address("svg+xml", charts.mining(rounds)) if rounds else None,
        scenes=_scenes(scored),
    )
