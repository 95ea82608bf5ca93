"""Ranks within segments. A row's rank is the number of rows in its segment with a higher score, so ties share a rank.

Short segments count this directly, with SIMD comparisons. Long segments are sorted together as 64-bit entries. From the
top bit down, an entry holds the segment's index among the long ones, as many of the key's bits as fit, and the row.
The first two are the entry's prefix. `offsets` always has shape (segments + 1,).
"""

from fastml._runtime.arrays import Array
from fastml._runtime.jit import always_inline, as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import fill_zeros, get_segment, get_span
from fastml._runtime.simd import VECTOR_BYTES, full, get_lane_count, get_lane_indices, load, select, store, store_where
from fastml._sorting.kernels.keys import get_bit_length

# Comparing each row with every candidate is faster than sorting, up to about this many vectors of candidates.
_MAX_CANDIDATE_VECTORS = 16
# Padding after keys, candidates and ranks, because the last two vectors of a segment extend past its end.
RANK_MARGIN = VECTOR_BYTES
_NO_CUTOFF = ~as_unsigned(0)


@inline
def _count_lower_keys(keys: Array, start: int, size: int, candidates: Array, cutoff: int, ranks: Array) -> None:
    """Write to `ranks` the number of `candidates` below each of ``keys[start : start + size]``.

    A key above `cutoff` gets one of the last ranks. Up to two vectors of `ranks` after the span are overwritten.
    """
    lane_count = get_lane_count(keys)
    one = full(keys, 1)
    row = start
    cutoffs = full(keys, cutoff)
    # These differ by lane, because repeated additions to one bin would stall the bincount by rank.
    last_ranks = full(keys, size - 1) - get_lane_indices(keys)
    while row < start + size:
        first_keys = load(keys, row)
        second_keys = load(keys, row + lane_count)
        first_ranks = second_ranks = full(keys, 0)
        for i in range(candidates.size):
            candidate = full(keys, candidates[i])
            first_ranks = select(candidate < first_keys, first_ranks + one, first_ranks)
            second_ranks = select(candidate < second_keys, second_ranks + one, second_ranks)
        store(ranks, row, select(cutoffs < first_keys, last_ranks, first_ranks))
        store(ranks, row + lane_count, select(cutoffs < second_keys, last_ranks, second_ranks))
        row += 2 * lane_count


@always_inline  # Compiled separately, it would add a sixth of a second to the first call.
def _select_candidates(
    keys: Array, start: int, size: int, depth: int, candidates: Array, candidate_ranks: Array
) -> tuple[int, int]:
    """Find a cutoff with at least `depth` keys at or below it, and copy the keys below it to `candidates`.

    Return the number of candidates and the cutoff. `candidate_ranks` is scratch.
    """
    # The minima of interleaved stripes include most of the lowest keys, even if the segment is sorted.
    lane_count = get_lane_count(keys)
    stripe_count = (depth + depth // 2 + lane_count - 1) // lane_count * lane_count
    for stripe in range(0, stripe_count, lane_count):
        minima = load(keys, start + stripe)
        row = stripe + stripe_count
        while row + lane_count <= size:
            next_keys = load(keys, start + row)
            minima = select(next_keys < minima, next_keys, minima)
            row += stripe_count
        store(candidates, stripe, minima)

    _count_lower_keys(candidates, 0, stripe_count, get_span(candidates, 0, stripe_count), _NO_CUTOFF, candidate_ranks)
    cutoff = as_unsigned(0)
    for i in range(stripe_count):
        raises_cutoff = (candidate_ranks[i] < depth) & (cutoff < candidates[i])
        cutoff = select(raises_cutoff, as_unsigned(candidates[i]), cutoff)

    candidate_count = 0
    for row in range(0, size, lane_count):
        row_keys = load(keys, start + row)
        is_in_segment = get_lane_indices(keys) < full(keys, size - row)
        is_candidate = (row_keys < full(keys, cutoff)) & is_in_segment
        candidate_count = store_where(candidates, candidate_count, row_keys, is_candidate)
    return candidate_count, cutoff


@kernel
def rank_short_segments(
    keys: Array, offsets: Array, depth: int | None, scratch: tuple[Array, Array], ranks: Array, long_segments: Array
) -> int:
    """Rank the rows of the segments that need no sort. List the others in `long_segments`, and return their number.

    `keys` and `ranks` have shape (rows + RANK_MARGIN,), and `scratch` holds one array like each. `long_segments` needs
    one item per segment. With a `depth`, a row whose rank is at least `depth` may get any rank from `depth` on.
    """
    candidate_keys, candidate_ranks = scratch
    lane_count = get_lane_count(keys)
    long_count = 0
    for segment in range(offsets.size - 1):
        start = as_signed(offsets[segment])
        size = offsets[segment + 1] - start
        candidates = get_span(keys, start, size)
        cutoff = _NO_CUTOFF
        if depth is not None and size > 2 * (depth + lane_count):
            candidate_count, cutoff = _select_candidates(keys, start, size, depth, candidate_keys, candidate_ranks)
            candidates = get_span(candidate_keys, 0, candidate_count)
        if candidates.size <= _MAX_CANDIDATE_VECTORS * lane_count:
            _count_lower_keys(keys, start, size, candidates, cutoff, ranks)
        else:
            long_segments[long_count] = segment
            long_count += 1
    return long_count


@kernel
def pack_long_segments(keys: Array, offsets: Array, long_segments: Array, entries: Array) -> tuple[int, bool]:
    """Write an entry for each row of `long_segments`. Return the number of entries, and whether keys were truncated.

    `keys` and `entries` have at least one item per row.
    """
    entry_count = 0
    is_truncated = False
    available_bits = 64 - get_bit_length(long_segments.size - 1)
    for long_index in range(long_segments.size):
        segment_keys = get_segment(keys, offsets, long_segments[long_index])
        # Subtracting the segment's lowest key preserves the most bits of closely spaced scores.
        min_key = max_key = segment_keys[0]
        for row in range(segment_keys.size):
            min_key = select(segment_keys[row] < min_key, segment_keys[row], min_key)
            max_key = select(max_key < segment_keys[row], segment_keys[row], max_key)
        row_bits = get_bit_length(segment_keys.size)
        excess_bits = get_bit_length(max_key - min_key) + row_bits - available_bits
        dropped_bits = as_unsigned(select(excess_bits > 0, excess_bits, 0))
        segment_field = as_unsigned(long_index << (available_bits - 1) << 1)  # One shift by 64 would be undefined.
        segment_entries = get_span(entries, entry_count, segment_keys.size)
        for row in range(segment_keys.size):
            key_field = (segment_keys[row] - min_key) >> dropped_bits << as_unsigned(row_bits)
            segment_entries[row] = segment_field | key_field | as_unsigned(row)
        entry_count += segment_keys.size
        is_truncated |= excess_bits > 0
    return entry_count, is_truncated


@inline
def _split_entry(entry: int, segment_size: int) -> tuple[int, int]:
    """An entry's prefix and its row."""
    row_bits = as_unsigned(get_bit_length(segment_size))
    prefix = entry >> row_bits
    return prefix, entry - (prefix << row_bits)


@kernel
def rank_long_segments(entries: Array, offsets: Array, long_segments: Array, ranks: Array) -> None:
    """Rank the rows of `long_segments` from their sorted `entries`. `ranks` has at least one item per row."""
    entry_offset = 0
    for long_index in range(long_segments.size):
        segment_ranks = get_segment(ranks, offsets, long_segments[long_index])
        segment_entries = get_span(entries, entry_offset, segment_ranks.size)
        rank = 0
        previous_prefix = ~as_unsigned(0)
        for i in range(segment_ranks.size):
            prefix, row = _split_entry(segment_entries[i], segment_ranks.size)
            rank = select(prefix == previous_prefix, rank, i)
            segment_ranks[row] = rank
            previous_prefix = prefix
        entry_offset += segment_ranks.size


@kernel
def find_false_ties(
    entries: Array, keys: Array, offsets: Array, long_segments: Array, tied_rows: Array, run_offsets: Array
) -> int:
    """List the runs of sorted `entries` that have one prefix but different keys, and return the number of runs.

    `tied_rows` receives the rows of those runs, and `run_offsets` delimits them. Each needs one item per entry.
    """
    entry_offset = 0
    run_count = 0
    run_offsets[0] = 0
    for long_index in range(long_segments.size):
        segment_start = as_signed(offsets[long_segments[long_index]])
        segment_keys = get_segment(keys, offsets, long_segments[long_index])
        segment_size = segment_keys.size
        segment_entries = get_span(entries, entry_offset, segment_size)
        run_start = 0
        while run_start < segment_size:
            run_prefix, first_row = _split_entry(segment_entries[run_start], segment_size)
            run_size = 1
            has_different_keys = False
            while run_start + run_size < segment_size:
                prefix, row = _split_entry(segment_entries[run_start + run_size], segment_size)
                if prefix != run_prefix:
                    break
                has_different_keys |= segment_keys[row] != segment_keys[first_row]
                run_size += 1
            if has_different_keys:
                for i in range(run_size):
                    _, tied_row = _split_entry(segment_entries[run_start + i], segment_size)
                    tied_rows[run_offsets[run_count] + i] = segment_start + tied_row
                run_offsets[run_count + 1] = run_offsets[run_count] + run_size
                run_count += 1
            run_start += run_size
        entry_offset += segment_size
    return run_count


@kernel
def rank_by_radix(
    row_count: int, keys: tuple[Array, Array], rows: tuple[Array, Array], byte_counts: Array, ranks: Array
) -> None:
    """Rank one segment with an LSD radix sort, for compiled callers, which cannot use NumPy's sort.

    The first array of `keys` is the input, and is overwritten. The second, both of `rows`, and `byte_counts` are
    scratch. `byte_counts` has shape (256,), and the other arrays have at least `row_count` items.
    """
    source_keys, target_keys = keys
    source_rows, target_rows = rows
    varying_bits = as_unsigned(0)
    for row in range(row_count):
        varying_bits = varying_bits | (source_keys[row] ^ source_keys[0])
        source_rows[row] = row
    for shift in range(0, 64, 8):
        if _get_byte(varying_bits, shift):
            unsorted_keys = get_span(source_keys, 0, row_count)
            _sort_by_byte(unsorted_keys, source_rows, shift, byte_counts, target_keys, target_rows)
            source_keys, target_keys = target_keys, source_keys
            source_rows, target_rows = target_rows, source_rows
    rank = 0
    for i in range(row_count):
        rank = select(source_keys[i] == source_keys[as_unsigned(rank)], rank, i)
        ranks[source_rows[i]] = rank


@inline
def _get_byte(key: int, shift: int) -> int:
    return (key >> as_unsigned(shift)) & as_unsigned(255)


@inline
def _sort_by_byte(keys: Array, rows: Array, shift: int, cursors: Array, sorted_keys: Array, sorted_rows: Array) -> None:
    """One pass of the radix sort: a stable counting sort by the byte at bit `shift`. `cursors` is scratch."""
    fill_zeros(cursors, 256)
    for key in keys:
        cursors[_get_byte(key, shift)] += 1
    start = 0
    for byte in range(256):
        key_count = cursors[byte]
        cursors[byte] = start
        start += key_count
    for i in range(keys.size):
        key = keys[i]
        key_byte = _get_byte(key, shift)
        destination = cursors[key_byte]
        row = rows[i]
        cursors[key_byte] = destination + 1
        sorted_keys[destination] = key
        sorted_rows[destination] = row
