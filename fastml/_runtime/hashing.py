"""Hashes of 64-bit words."""

from fastml._runtime.jit import as_unsigned, inline

# 2**64 over the golden ratio: multiplying by it spreads evenly spaced ids over the top bits.
GOLDEN_RATIO_MULTIPLIER = as_unsigned(0x9E3779B97F4A7C15)
# Any odd multiplier is invertible modulo 2**64.
_ODD_MULTIPLIER = as_unsigned(0xD6E8FEB86659FD93)


@inline
def mix_bits(word: int) -> int:
    """A bijection of 64-bit words under which each bit affects every output bit."""
    word = (word ^ word >> as_unsigned(32)) * GOLDEN_RATIO_MULTIPLIER
    word = (word ^ word >> as_unsigned(29)) * _ODD_MULTIPLIER
    return word ^ word >> as_unsigned(32)
