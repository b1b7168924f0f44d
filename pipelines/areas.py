"""The polygons of `detect --area`: where to scan, what to keep, and a count for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from skysift.formats import georeference
from skysift.formats.labels.loading import read_areas
from skysift.geometry.boxes import centres
from skysift.schemas.values import Array, Detections, Image, Source

NAME_COLUMNS = ("name", "label", "id", "fid")


@dataclass(frozen=True)
class Areas:
    names: list[str]
    on: dict[str, tuple[Array, Array]]
    """By image name, the numbers of the polygons on it and their shapes in its pixels."""

    @classmethod
    def read(cls, path: str, images: Sequence[Image]) -> "Areas":
        layer, placement = read_areas(path, images)
        names = [
            str(
                next(
                    (x.attributes[k] for k in NAME_COLUMNS if x.attributes.get(k) is not None),
                    number,
                )
            )
            for number, x in enumerate(layer.labels, 1)
        ]
        on = {
            images[i].name: (rows, shapely.make_valid(s)) for i, (rows, s) in placement.on.items()
        }
        return cls(names, on)

    def only(self, images: Sequence[Image]) -> "Areas":
        return Areas(self.names, {i.name: self.on[i.name] for i in images if i.name in self.on})

    def of_source(self, source: Source) -> Any:
        """All that lies on a source, in its pixels."""
        shapes = []
        for image in (part.image for part in source.files if part.image.name in self.on):
            own = shapely.intersection(
                shapely.union_all(self.on[image.name][1]), shapely.box(*image.rect)
            )
            if len(source.files) > 1:
                own = georeference.shapes_to_pixels(
                    source.grid, georeference.shapes_to_map(image, own), image.crs
                )
            shapes.append(own)
        return shapely.union_all(shapes)

    def keep(self, image: Image, found: Detections, counts: Array) -> Detections:
        """Those centred in a polygon. Adds to `counts`, one a polygon."""
        rows, shapes = self.on.get(image.name, (np.zeros(0, np.int64), np.zeros(0, object)))
        polygons, inside = shapely.STRtree(shapely.points(centres(found.boxes))).query(
            shapes, "intersects"
        )
        np.add.at(counts, rows[polygons], 1)
        return found[np.unique(inside)]
