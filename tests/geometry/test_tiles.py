import numpy as np

from skysift.geometry.tiles import Tile
from skysift.schemas.values import Rect

ROWS, COLUMNS = np.indices((100, 100))
RECT = Rect(200, 300, 300, 400)


def shows(valid):
    tile = Tile(np.zeros((100, 100, 3), np.uint8), RECT, RECT, valid)
    return tile.shows(np.array([[220.0, 320, 280, 380]]))[0]


def test_a_box_may_reach_into_nodata_but_not_stand_where_its_corners_meet():
    assert shows(COLUMNS < 56) and shows(ROWS + COLUMNS < 108)
    assert shows((ROWS * 7 + COLUMNS) % 11 > 0), "specks"
    assert not shows(COLUMNS < 49)
    assert not shows((ROWS < 52) == (COLUMNS < 52))
