"""How many places a set of images shows: figures from one place say little about the next."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from skysift.formats.georeference import WGS84, to_map
from skysift.schemas.values import Image

EARTH_METRES = 6_371_000
SAME_SITE_METRES = 5000
STEPS = 8


def count_sites(images: Sequence[Image]) -> int | None:
    """Groups of images that lie within about SAME_SITE_METRES of each other. None if unknown."""
    if len(images) == 1:
        return 1
    if not all(image.crs for image in images):
        return None
    shares = np.mgrid[: STEPS + 1, : STEPS + 1].reshape(2, -1).T / STEPS
    lon, lat = np.radians(np.vstack([to_map(i, shares * i.rect[2:], WGS84) for i in images])).T
    xyz = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    # Rounded to a fifth of the distance, so that dense tiles do not make pairs by the million.
    cells, of_point = np.unique(
        np.round(xyz * EARTH_METRES / SAME_SITE_METRES * 5), axis=0, return_inverse=True
    )
    own = np.column_stack([of_point, of_point[:: len(shares)].repeat(len(shares))])
    pairs = np.vstack([own, KDTree(cells).query_pairs(5, output_type="ndarray")])
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells),) * 2)
    return int(csgraph.connected_components(links, directed=False)[0])
