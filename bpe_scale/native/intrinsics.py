"""The machine operations that kernels need and Python has no spelling for.

Each is written as the code that emits it, in portable LLVM: vectors become whatever the processor has.
A kernel calls it without the first argument, a `compiler.Builder`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

EMITTERS: dict[Callable[..., Any], tuple[Callable[..., Any], str]] = {}


def _declare(emit: Callable[..., Any], result: str) -> Callable[..., Any]:
    @functools.wraps(emit)
    def name(*_: Any) -> Any:
        raise TypeError(f"{emit.__name__} runs only inside a kernel")

    EMITTERS[name] = emit, result
    return name


def _gives_int(emit: Callable[..., Any]) -> Callable[..., int]:
    return _declare(emit, "int")


def _gives_nothing(emit: Callable[..., Any]) -> Callable[..., None]:
    return _declare(emit, "none")


def _gives_array(emit: Callable[..., Any]) -> Callable[..., Any]:
    return _declare(emit, "array")


def _splat(b: Any, value: Any, lanes: int) -> Any:
    kind = b.vector(value.type, lanes)
    first = b.insert_element(kind(None), value, b.half(0))
    return b.shuffle_vector(first, first, b.vector(b.half, lanes)(None))


def _pick(b: Any, lanes: Sequence[int], first: Any, second: Any) -> Any:
    """Those lanes of two vectors that stand end to end."""
    return b.shuffle_vector(first, second, b.vector(b.half, len(lanes))([*lanes]))


@_gives_array
def window(b: Any, array: Any, start: Any, size: Any) -> Any:
    """array[start : start + size], as a view."""
    return b.insert_value(b.insert_value(array.value, array.address(start, size), 0), size, 1)


@_gives_int
def load64(b: Any, array: Any, index: Any) -> Any:
    """The eight bytes from array[index] on, at any alignment."""
    return array.load(index, b.word, 8)


@_gives_nothing
def store64(b: Any, array: Any, index: Any, word: Any) -> None:
    array.store(index, word, 8)


@_gives_nothing
def copy(b: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> None:
    """Copy the bytes of source[start : start + count] to target[at]. A constant count needs no call."""
    size = b.mul(count, b.word(source.width))
    ends = target.address(at, b.sdiv(size, b.word(target.width))), source.address(start, count)
    b.call_llvm("llvm.memmove.p0.p0.i64", b.void, *ends, size, b.integer(1)(0))


@_gives_nothing
def swap(b: Any, array: Any, first: Any, second: Any) -> None:
    """Exchange two rows. `a[i], a[j] = a[j], a[i]` would not, since a row is not a copy."""
    values = [array.load(index, array.element, array.width) for index in (first, second)]
    for index, value in zip((second, first), values, strict=True):
        array.store(index, value, array.width)


@_gives_nothing
def prefetch(b: Any, array: Any, index: Any) -> None:
    """Start fetching array[index] into the cache. Any index is harmless."""
    b.call_llvm("llvm.prefetch.p0", b.void, array.address(index), b.half(0), b.half(3), b.half(1))


@_gives_int
def fold(b: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, xored: a hash of two words in one multiplication."""
    wide = b.integer(128)
    product = b.mul(b.zext(left, wide), b.zext(right, wide))
    return b.xor(b.trunc(product, b.word), b.trunc(b.lshr(product, wide(64)), b.word))


@_gives_int
def lowest_bit(b: Any, word: Any) -> Any:
    """The index of the lowest set bit; 64 if there is none."""
    return b.cttz(word, b.integer(1)(0))


@_gives_int
def without_lowest_bit(b: Any, word: Any) -> Any:
    return b.and_(word, b.sub(word, b.word(1)))


@_gives_int
def bit_count(b: Any, word: Any) -> Any:
    return b.ctpop(word)


@_gives_int
def wrapping_add(b: Any, left: Any, right: Any) -> Any:
    """Unlike `+`, it may overflow."""
    return b.add(left, right)


def _load64(b: Any, data: Any, index: Any) -> Any:
    return data.load(index, b.vector(b.byte, 64), 64)


def _bytes64(b: Any, byte: Any) -> Any:
    return _splat(b, b.trunc(byte, b.byte), 64)


def _compare64(b: Any, relation: str, left: Any, right: Any) -> Any:
    """Left to itself, LLVM carries such a word as 64 lanes, which without AVX-512 it moves one by one."""
    return b.opaque(b.bitcast(b.icmp_unsigned(relation, left, right), b.word))


@_gives_int
def bytes_at_least(b: Any, data: Any, index: Any, byte: Any) -> Any:
    """A word whose bit k says whether data[index + k] >= byte."""
    return _compare64(b, ">=", _load64(b, data, index), _bytes64(b, byte))


@_gives_int
def bytes_equal(b: Any, data: Any, index: Any, byte: Any) -> Any:
    """A word whose bit k says whether data[index + k] == byte."""
    return _compare64(b, "==", _load64(b, data, index), _bytes64(b, byte))


@_gives_int
def bytes_between(b: Any, data: Any, index: Any, least: Any, most: Any) -> Any:
    """A word whose bit k says whether least <= data[index + k] <= most."""
    above = b.sub(_load64(b, data, index), _bytes64(b, least))
    return _compare64(b, "<=", above, _bytes64(b, b.sub(most, least)))


@_gives_int
def bytes_with_bits(b: Any, data: Any, index: Any, bits: Any) -> Any:
    """A word whose bit k says whether data[index + k] has any of those bits."""
    common = b.and_(_load64(b, data, index), _bytes64(b, bits))
    return _compare64(b, "!=", common, common.type(None))


@_gives_nothing
def store_widened(b: Any, target: Any, at: Any, word: Any, base: Any) -> None:
    """Add `base` to each of the word's eight bytes, and store the sums in an I32 target[at : at + 8]."""
    lanes = b.zext(b.bitcast(word, b.vector(b.byte, 8)), b.vector(b.half, 8))
    target.store(at, b.add(lanes, _splat(b, b.trunc(base, b.half), 8)), 32)


def _halves_product(b: Any, word: Any, salt: int) -> Any:
    word = b.xor(word, word.type(salt))
    return b.mul(b.and_(word, word.type(0xFFFFFFFF)), b.lshr(word, word.type(32)))


def _home_hash(b: Any, low: Any, high: Any) -> Any:
    """Each half of a salt has a byte that UTF-8 lacks, so that no text makes a factor 0."""
    total = b.add(_halves_product(b, low, 0x6D35F9CD9A6CFBA5), _halves_product(b, high, 0x4B33FD2FD433F6A3))
    return b.xor(total, b.lshr(total, total.type(32)))


@_gives_int
def home_hash(b: Any, low: Any, high: Any) -> Any:
    """A hash of two words, from products of 32 bits. Vectors have those, and not that of `fold`."""
    return _home_hash(b, low, high)


def _first_bytes(b: Any, words: Any, counts: Any) -> Any:
    kind, bits = words.type, b.shl(counts, counts.type(3))
    return b.and_(
        words, b.not_(b.select(b.icmp_unsigned("<", bits, kind(64)), b.shl(kind(-1), bits), kind(0)))
    )


@_gives_int
def eight_keys(b: Any, keys: Any, text: Any, starts: Any, index: Any, homes: Any) -> Any:
    """Make keys[index : index + 8] as `table.key_of` does for short chunks. Return a bit for each long one.

    `homes` is the mask that turns a hash into a slot.
    """
    kind, pair = b.vector(b.word, 8), b.vector(b.word, 2)
    # LLVM would take plain loads from the vector of `edges`, which is slower.
    places = [starts.address(b.add(index, b.word(chunk)), 1) for chunk in range(8)]
    places = [b.load_atomic(b.bitcast(place, b.half.as_pointer()), "unordered", 4) for place in places]
    parts = [text.load(b.zext(place, b.word), pair, 16) for place in places]
    while len(parts) > 2:
        parts = [
            _pick(b, range(2 * parts[0].type.count), *parts[at : at + 2]) for at in range(0, len(parts), 2)
        ]
    edges = [starts.load(b.add(index, b.word(step)), b.vector(b.half, 8), 32) for step in (1, 0)]
    sizes = b.zext(b.sub(*edges), kind)
    beyond = b.call_llvm("llvm.usub.sat.v8i64", kind, sizes, kind(8))
    low = _first_bytes(b, _pick(b, range(0, 16, 2), *parts), sizes)
    high = b.or_(_first_bytes(b, _pick(b, range(1, 16, 2), *parts), beyond), b.shl(sizes, kind(56)))
    home = b.and_(_home_hash(b, low, high), _splat(b, homes, 8))
    fields = _pick(b, range(16), low, high), _pick(b, range(16), home, home)
    keys.store(index, _pick(b, [8 * field + key for key in range(8) for field in range(3)], *fields), 192)
    return b.zext(b.bitcast(b.icmp_unsigned(">", sizes, kind(15)), b.byte), b.word)


@_gives_int
def words_near(b: Any, array: Any, index: Any, word: Any, bits: Any) -> Any:
    """A byte whose bit k says whether array[index + k] equals `word` in all but its low `bits`."""
    kind = b.vector(b.word, 8)
    high = b.lshr(b.xor(array.load(index, kind, 64), _splat(b, word, 8)), _splat(b, bits, 8))
    return b.zext(b.bitcast(b.icmp_unsigned("==", high, kind(None)), b.byte), b.word)


@_gives_int
def likely(b: Any, condition: Any) -> Any:
    """The condition, with a hint that keeps the rare case's code and registers out of the way."""
    return b.call_llvm("llvm.expect.i64", b.word, condition, b.word(1))


@_gives_int
def least_of(b: Any, array: Any, index: Any, count: Any) -> Any:
    """The least value << 5 | its offset, among the first `count` of an I32 array[index : index + 32]."""
    kind = b.vector(b.half, 32)
    lanes = kind([*range(32)])
    keys = b.or_(b.shl(array.load(index, kind, 128), kind([5] * 32)), lanes)
    wanted = b.icmp_signed("<", lanes, _splat(b, b.trunc(count, b.half), 32))
    keys = b.select(wanted, keys, kind([(1 << 31) - 1] * 32))
    return b.sext(b.call_llvm("llvm.vector.reduce.smin.v32i32", b.half, keys), b.word)


@_gives_nothing
def unpack_ids(b: Any, target: Any, at: Any, first: Any, second: Any) -> None:
    """Spread three ids of 21 bits from each of two words over target[at : at + 6], and spoil two more.

    Each lane takes the four bytes that its id starts in, which needs no vector wider than the result.
    """
    words = b.bitcast(b.insert_element(_splat(b, first, 2), second, b.half(1)), b.vector(b.byte, 16))
    bits = [64 * (lane // 3) + 21 * (lane % 3) for lane in (*range(6), 0, 0)]
    places = [min(bit // 8 + byte, 15) for bit in bits for byte in range(4)]
    kind = b.vector(b.half, 8)
    lanes = b.lshr(b.bitcast(_pick(b, places, words, words), kind), kind([bit % 8 for bit in bits]))
    target.store(at, b.and_(lanes, kind([(1 << 21) - 1] * 8)), 32)


# Atomic operations on a 64-bit field of a record, which `records.offset_of` names. Each also orders the
# thread's other reads and writes, so what was written before one is seen by whoever sees its result.


def _field(b: Any, row: Any, offset: Any) -> Any:
    return b.bitcast(b.gep(row, [offset]), b.word.as_pointer())


@_gives_int
def atomic_load(b: Any, row: Any, offset: Any) -> Any:
    """Its fence also slows a loop that waits, which leaves the core to a sibling thread."""
    b.fence("seq_cst")
    return b.load_atomic(_field(b, row, offset), "seq_cst", 8)


@_gives_int
def atomic_add(b: Any, row: Any, offset: Any, amount: Any) -> Any:
    """Return the value before."""
    return b.atomic_rmw("add", _field(b, row, offset), amount, "seq_cst")


@_gives_int
def atomic_replace(b: Any, row: Any, offset: Any, old: Any, new: Any) -> Any:
    """Compare and swap. Return whether the field held `old`."""
    return b.zext(b.extract_value(b.cmpxchg(_field(b, row, offset), old, new, "seq_cst"), 1), b.word)
