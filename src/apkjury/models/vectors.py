"""Loops that keep their sums in vector registers, written as LLVM code for Numba to inline.

At a batch of 32 rows, calling BLAS costs as much as the arithmetic, and Numba's own loops keep
their sums in memory. LLVM maps these vectors to AVX-512, AVX2 or NEON; the order of additions,
and so the result, does not depend on their width.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
# A tile's sums, one row of operands and one coefficient fill the 16 registers of AVX2.
TILE_ROWS, TILE_VECTORS = 4, 3
ROW_VECTORS = 13

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(64)
# The bits of one integer mark which of this many terms a sum takes.
_MARKS = _INDEX.width
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LANES)


class _Emitter:
    """Writes the instructions of one intrinsic; `arguments` has its arrays unpacked."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder, self.zero = builder, ir.Constant(_VECTOR, None)
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def plus(self, index: Any, offset: int) -> Any:
        return self.builder.add(index, _INDEX(offset))

    def at(self, array: Any, *indices: Any) -> Any:
        strides = cgutils.unpack_tuple(self.builder, array.strides)
        pointer = self.builder.bitcast(array.data, cgutils.voidptr_t)
        for index, stride in zip(indices, strides, strict=True):
            pointer = self.builder.gep(pointer, [self.builder.mul(index, stride)])
        return self.builder.bitcast(pointer, array.data.type)

    def load(self, pointer: Any, vector: int = 0) -> Any:
        return self.builder.load(self._vector_at(pointer, vector), align=4)

    def store(self, value: Any, pointer: Any, vector: int = 0) -> None:
        self.builder.store(value, self._vector_at(pointer, vector), align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(_LANE_NUMBERS, lanes))

    def rows(self, array: Any) -> Any:
        return self.builder.extract_value(array.shape, 0)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        """Call one of LLVM's own functions."""
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def if_nonzero(self, value: Any) -> Any:
        return self.builder.if_then(cgutils.is_true(self.builder, value))

    def widths(self, vectors: Any, most: int) -> Iterator[int]:
        """Registers cannot be indexed, so each width from 1 to `most` gets code of its own."""
        for width in range(1, most + 1):
            with self.builder.if_then(self.builder.icmp_signed("==", vectors, _INDEX(width))):
                yield width

    def new_sums(self, width: int) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, self.zero) for _ in range(width)]

    def add_term(self, sums: list[list[Any]], coefficients: list[Any], row: Any) -> None:
        """Add to each row of sums its coefficient times a shared row. Both are pointers."""
        builder, name = self.builder, f"fmuladd.v{LANES}f32"
        operands = [self.load(row, vector) for vector in range(len(sums[0]))]
        for coefficient, row_sums in zip(coefficients, sums, strict=True):
            first_lane = builder.insert_element(self.zero, builder.load(coefficient), _INDEX(0))
            factor = self.shuffle(first_lane, self.zero, [0] * LANES)
            for operand, total in zip(operands, row_sums, strict=True):
                builder.store(self.call(name, _VECTOR, factor, operand, builder.load(total)), total)

    def add_marked_terms(self, sums: list[Any], marks: Any, coefficients: Any, right: Any) -> None:
        """Add `coefficients[k] * right[k]` for each bit k that is set in `marks`."""
        builder = self.builder
        remaining = cgutils.alloca_once_value(builder, marks)
        with self.if_nonzero(marks):
            loop, done = builder.append_basic_block(), builder.append_basic_block()
            builder.branch(loop)
            builder.position_at_end(loop)
            marks = builder.load(remaining)
            k = self.call("cttz.i64", _INDEX, marks, cgutils.true_bit)
            self.add_term([sums], [builder.gep(coefficients, [k])], self.at(right, k, _INDEX(0)))
            marks = builder.and_(marks, self.plus(marks, -1))
            builder.store(marks, remaining)
            builder.cbranch(cgutils.is_true(builder, marks), loop, done)
            builder.position_at_end(done)

    def add_row(self, sums: list[Any], row: Any) -> None:
        for vector, total in enumerate(sums):
            summed = self.builder.fadd(self.load(row, vector), self.builder.load(total))
            self.builder.store(summed, total)

    def write(self, sums: list[Any], row: Any) -> None:
        for vector, total in enumerate(sums):
            self.store(self.builder.load(total), row, vector)

    def add_to(self, sums: list[Any], row: Any) -> None:
        self.add_row(sums, row)
        self.write(sums, row)

    def _vector_at(self, pointer: Any, vector: int) -> Any:
        moved = self.builder.gep(pointer, [_INDEX(vector * LANES)])
        return self.builder.bitcast(moved, _VECTOR.as_pointer())


def _emitted(emit: Callable[..., None]) -> Any:
    """Make `emit(emitter, *arguments)` callable from compiled code, as `emit(arguments)`."""

    def typed(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            unpacked = cgutils.unpack_tuple(builder, values[0])
            emitter = _Emitter(context, builder, types.void(*arguments), unpacked)
            emit(emitter, *emitter.arguments)
            return context.get_dummy_value()

        return types.void(arguments), generate

    return intrinsic(typed)


@_emitted
def add_tile(
    code: _Emitter, out: Any, left: Any, right: Any, row: Any, column: Any, vectors: Any
) -> None:
    """Add `left @ right` to `out`, in `TILE_ROWS` rows and some vectors from (row, column)."""
    rows = [code.plus(row, offset) for offset in range(TILE_ROWS)]
    for width in code.widths(vectors, TILE_VECTORS):
        sums = [code.new_sums(width) for _ in rows]
        with cgutils.for_range(code.builder, code.rows(right)) as loop:
            coefficients = [code.at(left, each, loop.index) for each in rows]
            code.add_term(sums, coefficients, code.at(right, loop.index, column))
        for each, row_sums in zip(rows, sums, strict=True):
            code.add_to(row_sums, code.at(out, each, column))


@_emitted
def add_rows(code: _Emitter, *arguments: Any) -> None:
    """Add `values[start:stop] @ right[indices[start:stop]]` to some vectors of one row."""
    out, values, indices, right, start, stop, row, column, vectors = arguments
    for width in code.widths(vectors, ROW_VECTORS):
        sums = code.new_sums(width)
        with cgutils.for_range(code.builder, stop, start=start) as loop:
            index = code.builder.zext(code.builder.load(code.at(indices, loop.index)), _INDEX)
            code.add_term([sums], [code.at(values, loop.index)], code.at(right, index, column))
        code.add_to(sums, code.at(out, row, column))


@_emitted
def mark_nonzeros(code: _Emitter, marks: Any, source: Any) -> None:
    """Fill the memory of `marks` with a bit for each value, which is set unless the value is 0.

    The number of values is a multiple of 64, as that of any padded matrix is.
    """
    builder, run = code.builder, ir.VectorType(ir.FloatType(), _MARKS)
    runs = builder.bitcast(source.data, run.as_pointer())
    words = builder.bitcast(marks.data, _INDEX.as_pointer())
    with cgutils.for_range(builder, builder.udiv(source.nitems, _INDEX(_MARKS))) as loop:
        values = builder.load(builder.gep(runs, [loop.index]), align=4)
        flags = builder.fcmp_unordered("!=", values, run(None))
        builder.store(builder.bitcast(flags, _INDEX), builder.gep(words, [loop.index]), align=4)


@_emitted
def multiply_panel(code: _Emitter, *arguments: Any) -> None:
    """Write the marked terms of `left[:, first : first + len(panel)] @ panel` to `out`.

    Unless `first` is 0, the sums go on from those in `out`. Then `base` is added, which has no
    rows, one for all, or one for each.
    """
    out, left, marks, first, panel, base, vectors = arguments
    builder, origin = code.builder, _INDEX(0)
    depth, last = builder.extract_value(left.shape, 1), code.plus(code.rows(base), -1)
    in_panel = builder.lshr(_INDEX(-1), builder.sub(_INDEX(_MARKS), code.rows(panel)))
    for width in code.widths(vectors, ROW_VECTORS):
        with cgutils.for_range(builder, code.rows(out)) as loop:
            row, sums = loop.index, code.new_sums(width)
            with code.if_nonzero(first):
                for vector, total in enumerate(sums):
                    builder.store(code.load(code.at(out, row, origin), vector), total)
            byte = builder.udiv(builder.add(builder.mul(row, depth), first), _INDEX(8))
            word = cgutils.pointer_add(builder, marks.data, byte, _INDEX.as_pointer())
            row_marks = builder.and_(builder.load(word, align=1), in_panel)
            code.add_marked_terms(sums, row_marks, code.at(left, row, first), panel)
            with code.if_nonzero(code.rows(base)):
                code.add_row(sums, code.at(base, code.call("smin.i64", _INDEX, row, last), origin))
            code.write(sums, code.at(out, row, origin))


@_emitted
def prefetch(code: _Emitter, array: Any, index: Any) -> None:
    """Start to fetch the cache line of `array[index]`. An index past the end does no harm."""
    pointer = code.builder.bitcast(code.at(array, index), cgutils.voidptr_t)
    for_reading, keep_close, as_data = map(cgutils.int32_t, (0, 3, 1))
    code.call("prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, as_data)


@_emitted
def transpose_block(code: _Emitter, out: Any, source: Any, row: Any, column: Any) -> None:
    """Transpose the square of `LANES` from (row, column), by swapping ever larger parts."""
    rows = [code.load(code.at(source, code.plus(row, i), column)) for i in range(LANES)]
    for step in (1 << bit for bit in range(LANES.bit_length() - 1)):
        low = [LANES + lane - step if lane & step else lane for lane in range(LANES)]
        high = [LANES + lane if lane & step else lane + step for lane in range(LANES)]
        for i in (i for i in range(LANES) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i], rows[i + step] = code.shuffle(*pair, low), code.shuffle(*pair, high)
    for i in range(LANES):
        code.store(rows[i], code.at(out, code.plus(column, i), row))


@intrinsic  # type: ignore[untyped-decorator]
def address(_: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = _Emitter(context, builder, signature, values)
        return code.at(*code.arguments)

    return types.CPointer(array.dtype)(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(_: Any, arrays: Any) -> Any:
    """The same tuple of arrays and tuples, without the atomic counting of references.

    Nothing then keeps the arrays alive, so they must be arguments from Python.
    """

    def borrow(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            owner = context.data_model_manager[kind].get_field_position("meminfo")
            return builder.insert_value(value, value.type.elements[owner](None), owner)
        if not isinstance(kind, types.BaseTuple):
            return value
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [borrow(context, builder, *p) for p in parts])

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return borrow(context, builder, arrays, values[0])

    return arrays(arrays), generate
