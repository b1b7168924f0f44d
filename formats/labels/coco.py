"""COCO JSON."""

from typing import Any

import numpy as np

from skysift.formats.labels.layer import CLASS, PIXELS, Label, Layer, is_true, outline
from skysift.schemas.errors import InputError


def _geometry(annotation: dict[str, Any]) -> Any:
    """The box or, where it spans the same, the outline."""
    rings = annotation.get("segmentation")
    rings = [ring for ring in rings if len(ring) >= 6] if isinstance(rings, list) else []
    shape = outline([float(value) for ring in rings for value in ring]) if rings else None
    if not annotation.get("bbox"):
        return shape
    x, y, width, height = map(float, annotation["bbox"][:4])
    box = (x, y, x + width, y + height)
    return shape if len(rings) == 1 and shape and np.array_equal(shape.bounds, box) else box


def read_coco(path: str, document: dict[str, Any]) -> Layer:
    layer = Layer(path, (PIXELS,), classes_stated=True)
    layer.is_result = "skysift_model" in (document.get("info") or {})
    names = {str(c["id"]): c["name"] for c in document.get("categories") or []}
    images: dict[str, str] = {}
    for image in document["images"]:
        name = str(image["file_name"]).strip()
        if images.setdefault(str(image["id"]), name) != name:
            raise InputError(f"{path} gives the id {image['id']} to two images.")
        stated = image.get("width") and image.get("height")
        layer.listed[name] = (float(image["width"]), float(image["height"])) if stated else None
    for annotation in document.get("annotations") or []:
        geometry = _geometry(annotation)
        if geometry is None or str(annotation["image_id"]) not in images:
            layer.unreadable += 1
            continue
        category = annotation.get("category_id")
        layer.labels.append(
            Label(
                geometry,
                images[str(annotation["image_id"])],
                {CLASS: names.get(str(category), category)},
                is_true(annotation.get("iscrowd")) or is_true(annotation.get("ignore")),
            )
        )
    return layer
