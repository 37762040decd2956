//! Which rows a sample takes.

/// At most `count` rows of `rows`, ascending, with one from each of `count` equal stretches.
///
/// They look random, so that they fall in with no period of the data, but are the same every time,
/// so that equal input gives equal bytes.
pub(super) fn sample_positions(
    rows: usize,
    count: usize,
) -> impl ExactSizeIterator<Item = usize> + Clone {
    let count = count.min(rows);
    let stride = ((rows as u64) << 16).checked_div(count as u64).unwrap_or(0);
    (0..count).map(move |index| {
        let [first, next] = [index, index + 1].map(|index| (index as u64 * stride) >> 16);
        (first + ((noise(index) * (next - first)) >> 32)) as usize
    })
}

/// 32 bits that look random.
pub(super) fn noise(index: usize) -> u64 {
    let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}
