"""Vector operations that numba does not find for itself in short runs of interleaved bands.

Each takes a whole vector whatever is wanted of it, so arrays need that much room past their end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 4
"""Enough for most pixels."""
RUN = 16


def _pointer(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int = LANES
) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    lanes = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(builder.gep(data, [index]), lanes.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def move(_: Any, into: Any, at: Any, source: Any, start: Any) -> Any:
    """into[at:] = source[start:]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = builder.load(_pointer(context, builder, source, *values[2:]), align=1)
        builder.store(lanes, _pointer(context, builder, into, *values[:2]), align=1)

    return types.void(into, types.intp, source, types.intp), emit


def _mixed(context: Any, builder: Any, kind: Any, values: Any, wide: Any) -> Any:
    """(256 - share) * source[first:] + share * source[second:], given those four values."""
    source, *starts, share = values
    pointers = (_pointer(context, builder, kind, source, start, wide.count) for start in starts)
    a, b = (builder.zext(builder.load(pointer, align=1), wide) for pointer in pointers)
    lone = builder.insert_element(wide(0), share, ir.IntType(32)(0))
    shares = builder.shuffle_vector(lone, lone, ir.VectorType(ir.IntType(32), wide.count)(0))
    return builder.add(builder.shl(a, wide(8)), builder.mul(builder.sub(b, a), shares))


@intrinsic  # type: ignore[untyped-decorator]
def mix_rows(_: Any, line: Any, at: Any, source: Any, upper: Any, lower: Any, share: Any) -> Any:
    """A RUN of line[at:] = (256 - share) * source[upper:] + share * source[lower:]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        total = _mixed(context, builder, source, values[2:], ir.VectorType(ir.IntType(16), RUN))
        builder.store(total, _pointer(context, builder, line, values[0], values[1], RUN), align=1)

    return types.void(line, types.intp, source, types.intp, types.intp, types.uint16), emit


@intrinsic  # type: ignore[untyped-decorator]
def mix_pixels(_: Any, into: Any, at: Any, line: Any, left: Any, right: Any, share: Any) -> Any:
    """into[at:] = ((256 - share) * line[left:] + share * line[right:] + 32768) >> 16"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = ir.VectorType(ir.IntType(32), LANES)
        total = builder.add(_mixed(context, builder, line, values[2:], wide), wide(32768))
        result = builder.trunc(builder.lshr(total, wide(16)), ir.VectorType(ir.IntType(8), LANES))
        builder.store(result, _pointer(context, builder, into, *values[:2]), align=1)

    return types.void(into, types.intp, line, types.intp, types.intp, types.int32), emit
