"""Encode the distinct keys of a cache-sized batch as consecutive integers, with a linear-probing hash table."""

from fastml._runtime.arrays import Array
from fastml._runtime.hashing import GOLDEN_RATIO_MULTIPLIER
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import fill_zeros
from fastml._sorting.kernels.keys import get_bit_length, to_sort_key


@kernel
def encode_keys(keys: Array, table: Array, codes: Array, distinct_keys: Array, counts: Array) -> int:
    """Assign codes to keys in order of first appearance. Return the number of codes, or -1 if `table` is too small.

    `keys` and the output `codes` have shape (rows,). The outputs `distinct_keys` and `counts` are indexed by code,
    and need up to one item per row. `table` is scratch whose size is a power of two, and is at most half filled.
    """
    fill_zeros(table, table.size)  # An entry is a code plus one, or zero if it is empty.
    hash_shift = as_unsigned(65 - get_bit_length(table.size))
    index_mask = as_unsigned(table.size - 1)
    one = as_unsigned(1)
    code_count = as_unsigned(0)
    for row in range(keys.size):
        key = keys[row]
        index = to_sort_key(key) * GOLDEN_RATIO_MULTIPLIER >> hash_shift
        while table[index] and distinct_keys[table[index] - one] != key:
            index = (index + one) & index_mask
        if not table[index]:
            if code_count > index_mask >> one:
                return -1
            distinct_keys[code_count] = key
            counts[code_count] = 0
            code_count += one
            table[index] = code_count
        code = table[index] - one
        codes[row] = code
        counts[code] += 1
    return as_signed(code_count)
