"""Sizes past which input is refused. All lie well above real use; docs/inputs.md lists them."""

DECODED_BYTES = 1 << 30
"""Pixels decoded at once: a whole photo, one block of a raster, or one window of it."""

RASTER_SIDE = 4_000_000
BANDS = 512
LABEL_FILE_BYTES = 512 << 20
SMALL_FILE_BYTES = 16 << 20
"""A manifest, a class list or a data.yaml."""

XML_BYTES = 64 << 20
NESTING = 64
CLASSES = 1000
