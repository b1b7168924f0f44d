import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image as Picture
from PIL import ImageOps
from rasterio.enums import Resampling

from skysift.formats import pixels as decoding
from skysift.formats.probe import probe
from skysift.formats.working import View
from skysift.schemas.errors import InputError, LimitError
from skysift.schemas.manifest import Imagery
from skysift.schemas.values import Rect, Source
from tests.helpers import SHARED, field, needs_shared, write_photo, write_tif

PIXELS = field(0, 256, 192)[0]
RGB = Imagery(
    bands=("red", "green", "blue"),
    dtype="uint8",
    low=(0,) * 3,
    high=(255,) * 3,
    resolution=None,
    scale=1,
)


def seen(path, imagery=RGB, bands=()):
    return View.of(Source.of(probe(str(path))), imagery, bands).tile()


def decoded(name):
    image = probe(str(SHARED / "files" / name))
    with decoding.decoder(image) as decoder:
        return image, *decoder.read(
            image.rect, [i for i, b in enumerate(image.bands) if b != "alpha"]
        )


@pytest.mark.parametrize(
    "options",
    [
        {"compress": c, "tiled": t}
        for c in ("none", "lzw", "deflate", "zstd", "packbits", "lzma", "lerc")
        for t in (False, True)
    ]
    + [{"bigtiff": "yes"}, {"interleave": "band"}, {"compress": "webp", "webp_lossless": True}],
    ids=str,
)
def test_lossless_tiffs(tmp_path, options):
    assert np.array_equal(seen(write_tif(tmp_path / "a.tif", PIXELS, **options)).pixels, PIXELS)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.tif", {"driver": "COG"}, 0),
        ("a.tif", {"driver": "COG", "compress": "jpeg", "quality": 95}, 3),
        ("a.vrt", {"driver": "VRT"}, 0),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}, 0),
        ("a.png", {"driver": "PNG"}, 0),
        ("a.jpg", {"driver": "JPEG", "quality": 95}, 3),
    ],
)
def test_other_containers_keep_pixels_and_place(tmp_path, name, options, error):
    rasterio.shutil.copy(
        original := write_tif(tmp_path / "source.tif", PIXELS), tmp_path / name, **options
    )
    assert np.abs(seen(tmp_path / name).pixels.astype(int) - PIXELS).mean() <= error
    assert probe(str(tmp_path / name)).resolution == pytest.approx(probe(str(original)).resolution)


@pytest.mark.parametrize(
    ("name", "world"), [("a.jpg", "a.jgw"), ("a.png", "a.pgw"), ("a.jpg", "a.wld")]
)
def test_world_files(tmp_path, name, world):
    write_photo(tmp_path / name, PIXELS)
    (tmp_path / world).write_text("2\n0\n0\n-2\n101\n199\n")
    assert probe(str(tmp_path / name)).transform == (2, 0, 100, 0, -2, 200)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_agrees_with_pillow(tmp_path, suffix, orientation):
    (exif := Picture.Exif())[274] = orientation
    Picture.fromarray(PIXELS).save(path := tmp_path / f"a{suffix}", exif=exif)
    wanted = np.asarray(ImageOps.exif_transpose(Picture.open(path)))
    assert np.abs(seen(path).pixels.astype(int) - wanted).max() <= 2


def test_bands_follow_their_tags_unless_chosen(tmp_path):
    path = write_tif(tmp_path / "a.tif", PIXELS[..., ::-1], photometric="minisblack")
    assert np.array_equal(seen(path, bands=(3, 2, 1)).pixels, PIXELS)
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = "Blue", "Green", "Red"
    assert np.array_equal(seen(path).pixels, PIXELS)
    with pytest.raises(InputError, match="no band red: it has gray"):
        seen(write_tif(tmp_path / "b.tif", PIXELS[..., 0]))


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 16), ("int16", 16), ("float32", 1 / 255)])
def test_other_value_ranges_need_a_model_of_their_kind(tmp_path, dtype, gain):
    path = write_tif(tmp_path / "a.tif", (PIXELS * np.float64(gain)).astype(dtype))
    own = RGB.model_copy(update={"dtype": dtype, "high": (255 * gain,) * 3})
    assert np.array_equal(seen(path, own).pixels, PIXELS)
    for image, imagery in ((path, RGB), (write_tif(tmp_path / "b.tif", PIXELS), own)):
        with pytest.raises(InputError, match="another value range"):
            seen(image, imagery)


def test_resolution_is_in_true_metres(tmp_path):
    at_sixty_north = Affine(1, 0, 0, 0, -1, 8_399_738)
    mercator = probe(str(write_tif(tmp_path / "a.tif", PIXELS, at_sixty_north, "EPSG:3857")))
    degrees = probe(
        str(write_tif(tmp_path / "b.tif", PIXELS, Affine(1e-5, 0, 0, 0, -1e-5, 60), "EPSG:4326"))
    )
    assert mercator.resolution == pytest.approx((0.5, 0.5), rel=0.01)
    assert degrees.resolution == pytest.approx((0.558, 1.114), rel=0.01)
    with pytest.raises(InputError, match="too coarse"):
        seen(mercator.path, RGB.model_copy(update={"resolution": 0.05}))


@pytest.mark.parametrize(("method", "used"), [(Resampling.average, 4), (Resampling.nearest, 1)])
def test_overviews_are_used_only_if_they_are_means(tmp_path, method, used):
    path, quarter = write_tif(tmp_path / "a.tif", PIXELS), RGB.model_copy(update={"scale": 0.25})
    wanted = seen(path, quarter).pixels
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4], method)
    with decoding.decoder(probe(str(path)), 4) as decoder:
        assert decoder.reduction == used
    assert np.abs(seen(path, quarter).pixels.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("scale", [1, 0.5, 0.37, 0.125, 1.7])
def test_a_tile_is_that_part_of_the_whole(tmp_path, scale):
    image = probe(str(write_tif(tmp_path / "a.tif", PIXELS[:191, :255])))
    view = View.of(Source.of(image), RGB.model_copy(update={"scale": scale}))
    core = Rect(16, 8, view.rect.x1, view.rect.y1)
    assert np.array_equal(view.tile(core).pixels, view.tile().pixels[core.slices])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6])
def test_a_truncated_file_is_never_taken_for_an_image(tmp_path, suffix, share):
    path = (write_tif if suffix == ".tif" else write_photo)(tmp_path / f"a{suffix}", PIXELS)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(InputError, match=r"damaged|empty"):
        seen(path)


def test_a_jpeg_with_a_hole_is_damaged(tmp_path):
    data = bytearray(write_photo(path := tmp_path / "a.jpg", PIXELS).read_bytes())
    data[3000:9000] = bytes(6000)
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        seen(path)


def test_what_would_decode_to_too_much_is_refused_from_its_header(tmp_path):
    data = bytearray(write_photo(path := tmp_path / "a.jpg", PIXELS).read_bytes())
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = b"\xf0\x00\xf0\x00"
    path.write_bytes(data)
    profile = {"width": 65536, "height": 65536, "count": 1, "dtype": "uint8", "sparse_ok": True}
    rasterio.open(
        tmp_path / "b.tif",
        "w",
        "GTiff",
        tiled=True,
        blockxsize=40960,
        blockysize=40960,
        compress="deflate",
        **profile,
    ).close()
    for bomb in (path, tmp_path / "b.tif"):
        with pytest.raises(LimitError, match="1024 MiB"):
            probe(str(bomb))


@needs_shared
class TestFilesOfOtherTools:
    def test_nodata_needs_every_band(self):
        assert (~decoded("deepforest/OSBS_029.tif")[2]).sum() == 461

    def test_near_infrared_tagged_as_alpha(self):
        image, values, valid = decoded("nir_tagged_as_alpha.tif")
        assert image.bands[3] == "nir" and values.shape[2] == 4 and valid is None

    @pytest.mark.parametrize(
        "name",
        ["rasterio/alpha.tif", "rio-cogeo/image_rgb_mask.tif", "rasterio/RGBA.uint16.tif", "rasterio/all-nodata.tif",
         "rasterio/float_nan.tif", "rio-cogeo/image_nodata.tif"],
    )  # fmt: skip
    def test_masks_agree_with_gdal(self, name):
        with rasterio.open(SHARED / "files" / name) as dataset:
            assert np.array_equal(decoded(name)[2], dataset.dataset_mask() > 0)

    def test_band_order_and_depth(self):
        image = decoded("rasterio/RGBA.uint16.tif")[0]
        assert (image.bands, image.dtype) == (("blue", "green", "red", "alpha"), "uint16")
        image = decoded("solaris/sample_geotiff.tif")[0]
        assert (image.bands, image.dtype) == (("gray",), "uint16")

    def test_a_palette_is_read_as_its_colours(self):
        with rasterio.open(SHARED / "files" / "rio-cogeo" / "image_colormap.tif") as dataset:
            wanted = [dataset.colormap(1)[entry][:3] for entry in dataset.read(1)[300]]
        assert np.array_equal(decoded("rio-cogeo/image_colormap.tif")[1][300], wanted)

    def test_a_rotated_transform(self):
        assert decoded("rasterio/rotated.tif")[0].transform[1] != 0

    @pytest.mark.parametrize("name", ["cogeo.tif", "rgb1_fake_nir_epsg3857.tif", "world.rgb.tif"])
    def test_map_units_are_not_metres(self, name):
        with rasterio.open(path := SHARED / "files" / "rasterio" / name) as dataset:
            unit = 111_319 if dataset.crs.is_geographic else 1
            wanted = dataset.res[0] * unit * np.cos(np.radians(dataset.lnglat()[1]))
        assert probe(str(path)).resolution[0] == pytest.approx(wanted, rel=0.01)
