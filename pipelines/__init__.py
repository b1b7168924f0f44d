"""Jobs, and the Beam transforms that they are made of.

Every transform has a plain function as its twin. Beam takes a second to import, so it is loaded
only when a transform is asked for.
"""

import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skysift.pipelines.transforms import Detect, Ingest, Mine

__all__ = ["Detect", "Ingest", "Mine"]

# Without [gcp], importing Beam warns about BigQuery, which nothing here uses.
logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from skysift.pipelines import transforms

    return getattr(transforms, name)
