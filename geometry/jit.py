"""numba with the options that every compiled loop here shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile once, keep the result on disk, and release the GIL so that threads fill the cores."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
