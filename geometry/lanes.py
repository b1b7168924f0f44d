"""A pixel's bands as one vector, which numba does not see for itself when they are interleaved.

Each operation takes LANES values whatever the bands, so arrays need that much room past their end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 4


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    lanes = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [index]), lanes.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def move(_: Any, into: Any, at: Any, source: Any, start: Any) -> Any:
    """into[at:] = source[start:]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = builder.load(_pointer(context, builder, source, *values[2:]), align=1)
        builder.store(lanes, _pointer(context, builder, into, *values[:2]), align=1)

    return types.void(into, types.intp, source, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def blend(_: Any, into: Any, at: Any, line: Any, left: Any, right: Any, share: Any) -> Any:
    """into[at:] = ((256 - share) * line[left:] + share * line[right:] + 32768) >> 16"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = ir.VectorType(ir.IntType(32), LANES)
        a, b = (
            builder.zext(
                builder.load(_pointer(context, builder, line, values[2], index), align=1), wide
            )
            for index in values[3:5]
        )
        first = builder.insert_element(wide(0), values[5], ir.IntType(32)(0))
        shares = builder.shuffle_vector(first, first, wide(0))
        total = builder.add(builder.shl(a, wide(8)), builder.mul(builder.sub(b, a), shares))
        total = builder.lshr(builder.add(total, wide(32768)), wide(16))
        result = builder.trunc(total, ir.VectorType(ir.IntType(8), LANES))
        builder.store(result, _pointer(context, builder, into, *values[:2]), align=1)

    return types.void(into, types.intp, line, types.intp, types.intp, types.int32), emit
