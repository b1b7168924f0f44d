"""Arrow schemas of the store and of mined samples. docs/formats.md describes each column."""

import pyarrow as pa

STORE_FORMAT = 1
SAMPLES_FORMAT = 1
STORE_FILE = "store.json"
SAMPLES_FILE = "samples.json"

CORNERS = ("xmin", "ymin", "xmax", "ymax")

SCENES = pa.schema(
    [
        ("scene", pa.int64()),
        ("image_path", pa.string()),
        ("image_width", pa.int64()),
        ("image_height", pa.int64()),
        ("window", pa.list_(pa.int64())),
        ("core", pa.list_(pa.int64())),
        ("bands", pa.list_(pa.string())),
        ("dtype", pa.string()),
        ("transform", pa.list_(pa.float64())),
        ("crs", pa.string()),
        ("resolution", pa.list_(pa.float64())),
        ("area", pa.binary()),
        ("low", pa.list_(pa.float64())),
        ("high", pa.list_(pa.float64())),
        ("values", pa.list_(pa.float64())),
        ("codec", pa.string()),
        ("orientation", pa.int8()),
        ("pixels", pa.large_binary()),
    ],
    metadata={"skysift.store": str(STORE_FORMAT)},
)

OBJECTS = pa.schema(
    [
        ("image_path", pa.string()),
        *((name, pa.float64()) for name in CORNERS),
        ("label", pa.string()),
        ("ignored", pa.bool_()),
        ("geometry", pa.binary()),
    ],
    metadata={"skysift.store": str(STORE_FORMAT)},
)

SAMPLES = pa.schema(
    [
        ("scene", pa.int64()),
        ("image_path", pa.string()),
        ("level", pa.int8()),
        ("column", pa.int32()),
        ("row", pa.int32()),
        ("x", pa.float64()),
        ("y", pa.float64()),
        ("size", pa.float64()),
        ("scale", pa.float64()),
        ("score", pa.float32()),
        ("time", pa.float64()),
        ("round", pa.int32()),
        ("background", pa.bool_()),
        ("pixels", pa.binary()),
    ],
    metadata={"skysift.samples": str(SAMPLES_FORMAT)},
)
