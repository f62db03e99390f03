"""The innermost loop of a matrix product of bytes, which is up to four times as fast as one of float32.

Sums are kept in 16 bits and wrap around. So a result is right whenever it fits in 16 bits itself, whatever its partial
sums did. Every CPU gives the same integers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from featcore._kernels.simd import repeated

GROUP_ROWS = 6
"""The rows of one call. With AVX2, their sums with one panel fill 12 of the 16 registers."""

PANEL_ATOMS = 32
"""A panel holds two neighbouring features of so many atoms in each cache line."""

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_INSTRUCTIONS = {"+avx512bw": (64, "llvm.x86.avx512.pmaddubs.w.512"), "+avx2": (32, "llvm.x86.avx2.pmadd.ub.sw")}


def _instruction(context: Any) -> tuple[int, str | None]:
    """Return the bytes in a register, and the instruction that multiplies pairs of bytes if the CPU has one."""
    features = context.codegen().magic_tuple()[2].split(",")
    return next((found for feature, found in _INSTRUCTIONS.items() if feature in features), (32, None))


def _pair_products(builder: Any, instruction: str | None, unsigned: Any, signed: Any) -> Any:
    """Multiply bytes lane by lane, and add neighbours."""
    shorts = ir.VectorType(_SHORT, unsigned.type.count // 2)
    if instruction:
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(shorts, [signed.type] * 2), instruction
        )
        return builder.call(function, [unsigned, signed])

    def half(values: Any, first: int) -> Any:
        picks = ir.Constant(ir.VectorType(_INT, shorts.count), list(range(first, values.type.count, 2)))
        return builder.sext(builder.shuffle_vector(values, values, picks), shorts)  # the unsigned ones are below 128

    return builder.add(*(builder.mul(half(unsigned, first), half(signed, first)) for first in (0, 1)))


@intrinsic
def multiply_panels(_: Any, group: Any, starts: Any, panels: Any, out: Any) -> Any:
    """Set ``out``, (`GROUP_ROWS`, 2 · `PANEL_ATOMS`), to ``starts`` plus the products of some rows with two panels.

    ``group`` is (n_pairs, `GROUP_ROWS`) of int32, each a pair of signed bytes twice over, since 32 bits are the fewest
    that a load alone can spread over a register. ``panels`` is (2 or more, n_pairs, `PANEL_ATOMS`) of 16 bits, each a
    pair of bytes from 0 to 127.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, each) for kind, each in zip(signature.args, args, strict=True)
        ]
        n_pairs = builder.extract_value(arrays[0].shape, 0)
        size, instruction = _instruction(context)
        shorts, octets, index = ir.VectorType(_SHORT, size // 2), ir.VectorType(_BYTE, size), n_pairs.type

        def address(array: Any, kind: Any, *offsets: Any) -> Any:
            start = array.data
            for offset in offsets:
                start = builder.gep(start, [index(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(start, kind.as_pointer())

        def sweep(atoms: range) -> None:
            """Sum over all pairs, for the two registers of atoms that begin at these."""
            sums: dict[tuple[int, int], Any] = {}
            for row in range(GROUP_ROWS):
                start = repeated(builder, builder.load(address(arrays[1], _SHORT, row)), shorts.count)
                sums |= {(row, atom): cgutils.alloca_once_value(builder, start) for atom in atoms}
            with cgutils.for_range(builder, n_pairs) as loop:
                loaded = {}
                for atom in atoms:
                    line = builder.add(builder.mul(n_pairs, index(atom // PANEL_ATOMS)), loop.index)
                    at = builder.mul(line, index(PANEL_ATOMS))
                    loaded[atom] = builder.load(address(arrays[2], octets, at, atom % PANEL_ATOMS), align=1)
                for row in range(GROUP_ROWS):
                    pair = builder.load(address(arrays[0], _INT, builder.mul(loop.index, index(GROUP_ROWS)), row))
                    spread = builder.bitcast(repeated(builder, pair, size // 4), octets)
                    for atom in atoms:
                        product = _pair_products(builder, instruction, loaded[atom], spread)
                        builder.store(builder.add(builder.load(sums[row, atom]), product), sums[row, atom])
            for (row, atom), total in sums.items():
                builder.store(builder.load(total), address(arrays[3], shorts, 2 * PANEL_ATOMS * row + atom), align=1)

        for first in range(0, 2 * PANEL_ATOMS, size):
            sweep(range(first, first + size, size // 2))

    return types.void(group, starts, panels, out), build
