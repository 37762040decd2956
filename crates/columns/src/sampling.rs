//! Chooses the rows of a sample, from which an encoder estimates sizes without encoding every row.
//!
//! Evenly spaced rows could fall in step with a period in the data, and random ones would make
//! equal input give different bytes. So the rows come from a fixed hash of their index.

/// At most `count` of `rows` positions, ascending, with one from each of `count` equal stretches.
pub(super) fn sample_positions(
    rows: usize,
    count: usize,
) -> impl ExactSizeIterator<Item = usize> + Clone {
    let count = count.min(rows);
    // The length of a stretch, with 16 bits after the binary point.
    let stride = ((rows as u64) << 16).checked_div(count as u64).unwrap_or(0);
    (0..count).map(move |index| {
        let [first, next] = [index, index + 1].map(|index| (index as u64 * stride) >> 16);
        (first + ((noise(index) * (next - first)) >> 32)) as usize
    })
}

/// 32 bits that look random, and are always the same for the same `index`.
pub(super) fn noise(index: usize) -> u64 {
    let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}
