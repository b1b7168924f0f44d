import cv2
import numpy as np
import pytest
import rasterio

from skysift.formats import pixels
from skysift.formats.jpeg import JpegBlocks
from skysift.formats.probe import probe
from skysift.schemas.errors import InputError
from skysift.schemas.values import Rect
from tests.helpers import field, write_tif

GROUND = cv2.GaussianBlur(field(0, 603, 421)[0], (0, 0), 2)
LAYOUTS = {
    "tiled": {"tiled": True, "blockxsize": 128, "blockysize": 64, "photometric": "ycbcr"},
    "striped": {"photometric": "ycbcr"},
    "own tables": {"tiled": True, "photometric": "ycbcr", "jpegtablesmode": 0},
    "sparse": {"tiled": True, "photometric": "ycbcr", "sparse_ok": True},
    "gray": {"tiled": True},
}


@pytest.mark.parametrize("reduction", [1, 2, 8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_decode_to_the_means_of_what_gdal_reads(tmp_path, layout, reduction):
    ground, mask = GROUND[..., : 1 if layout == "gray" else 3].copy(), np.ones((421, 603), bool)
    ground[:256, :256] *= layout != "sparse"
    mask[200:, 400:] = False
    path = write_tif(tmp_path / "a.tif", ground, mask=mask, compress="jpeg", **LAYOUTS[layout])
    with rasterio.open(path) as dataset:
        full = dataset.read().transpose(1, 2, 0)[8:416, 16:600]
    rect = Rect(*(edge // reduction for edge in (16, 8, 600, 416)))
    with pixels.decoder(probe(str(path)), reduction) as decoder:
        values, valid = decoder.read(rect, list(range(ground.shape[2])))
        whole = Rect(0, 0, -(-603 // reduction), -(-421 // reduction))
        assert isinstance(decoder, JpegBlocks) and decoder.read(whole, [0])[0][-1, -1] > 0
    means = full.reshape(rect.height, reduction, rect.width, reduction, -1).mean(axis=(1, 3))
    assert np.abs(values - means).mean() < 1.5
    assert np.array_equal(valid, mask[8:416:reduction, 16:600:reduction])


@pytest.mark.parametrize("options", [{"photometric": "rgb"}, {"photometric": "ycbcr", "nodata": 0}])
def test_other_jpeg_rasters_are_left_to_gdal(tmp_path, options):
    path = write_tif(tmp_path / "a.tif", GROUND, compress="jpeg", tiled=True, **options)
    with pixels.decoder(probe(str(path)), 4) as decoder:
        assert isinstance(decoder, pixels.RasterDecoder)


def test_a_truncated_raster_is_called_damaged(tmp_path):
    path = write_tif(tmp_path / "a.tif", GROUND, compress="jpeg", **LAYOUTS["tiled"])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="damaged"), pixels.decoder(probe(str(path)), 2) as decoder:
        decoder.read(Rect(0, 0, 302, 211), [0, 1, 2])
