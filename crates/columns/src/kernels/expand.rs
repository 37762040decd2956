//! Repeating each of some values until the row at which the next one starts.

use bytemuck::Pod;

/// Expands the values at the front of `values` over all of it. Each set bit of `starts` is a row that takes the next
/// value, and any other row repeats the one before. The first bit must be set, and none past the last row.
///
/// It goes from the last row to the first, so that no value is overwritten before it has been read.
pub fn expand<T: Pod>(values: &mut [T], starts: &[u64]) {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 8 && super::vectors::has_avx512() {
        // SAFETY: the processor has each feature that the function enables (S8).
        return unsafe { x86::expand_wide(values, starts) };
    }
    expand_without_avx512(values, starts);
}

fn expand_without_avx512<T: Pod>(values: &mut [T], starts: &[u64]) {
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 2 | 4 | 8)
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: the processor has each feature that the function enables (S8).
        return unsafe { x86::expand(values, starts) };
    }
    expand_portably(values, starts);
}

fn expand_portably<T: Pod>(values: &mut [T], starts: &[u64]) {
    expand_words(values, starts, |values, first, word, count| {
        expand_rows(values, first..first + 64, word, count);
    });
}

/// `whole_word` expands 64 rows. It is given their first, their bits, and the number of values up to their last.
#[inline(always)]
fn expand_words<T: Pod>(
    values: &mut [T],
    starts: &[u64],
    whole_word: impl Fn(&mut [T], usize, u64, usize),
) {
    let mut count = starts.iter().map(|word| word.count_ones() as usize).sum::<usize>();
    for (index, &word) in starts.iter().enumerate().rev() {
        let rows = index * 64..values.len().min(index * 64 + 64);
        if word == 0 {
            let value = values[count - 1];
            values[rows].fill(value);
        } else if rows.len() == 64 {
            whole_word(values, rows.start, word, count);
        } else {
            expand_rows(values, rows, word, count);
        }
        count -= word.count_ones() as usize;
    }
}

#[inline(always)]
fn expand_rows<T: Pod>(
    values: &mut [T],
    rows: std::ops::Range<usize>,
    word: u64,
    mut count: usize,
) {
    for row in rows.rev() {
        values[row] = values[count - 1];
        count -= (word >> (row % 64) & 1) as usize;
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::kernels::vectors::{load, store};
    use bytemuck::{Pod, bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned as read};
    use std::arch::x86_64::*;

    /// For the bits of a group's rows after its first, the shuffle that gives each row its value, from the first
    /// row's on. A value is `parts` lanes of the shuffle wide.
    const fn shuffles(parts: usize) -> [[u8; 16]; 128] {
        let mut all = [[0; 16]; 128];
        let mut at = 0;
        while at < 128 * 16 {
            let (bits, lane) = (at / 16, at % 16);
            let value = (bits & ((1 << (lane / parts)) - 1)).count_ones() as usize;
            all[bits][lane] = (value * parts + lane % parts) as u8;
            at += 1;
        }
        all
    }

    /// For values of eight bytes.
    #[target_feature(enable = "avx512bw,popcnt")]
    pub fn expand_wide<T: Pod>(values: &mut [T], starts: &[u64]) {
        let shuffles = &const { shuffles(1) };
        super::expand_words(values, starts, |values, first, word, count| {
            let values = &mut values[..first + 64];
            for lane in [56, 48, 40, 32, 24, 16, 8, 0] {
                let later_starts = word >> lane >> 1;
                let from = count - 1 - later_starts.count_ones() as usize;
                let order = _mm512_cvtepu8_epi64(cast(shuffles[later_starts as usize % 128]));
                let to = _mm512_permutexvar_epi64(order, load(&values[from..from + 8]));
                store(&mut values[first + lane..][..8], to);
            }
        });
    }

    #[target_feature(enable = "avx2,popcnt")]
    pub fn expand<T: Pod>(values: &mut [T], starts: &[u64]) {
        // Values of two bytes are shuffled as bytes, and wider ones in parts of four bytes.
        let shuffles = &const { shuffles(if size_of::<T>() < 4 { 2 } else { size_of::<T>() / 4 }) };
        let lanes = (32 / size_of::<T>()).min(8);
        super::expand_words(values, starts, |values, first, word, count| {
            let values = &mut values[..first + 64];
            for lane in (0..64).step_by(lanes).rev() {
                let later_starts = word >> lane >> 1;
                let from = count - 1 - later_starts.count_ones() as usize;
                let from = cast_slice(&values[from..from + lanes]);
                let order = cast(shuffles[later_starts as usize % (1 << (lanes - 1))]);
                let to = match size_of::<T>() {
                    2 => _mm256_zextsi128_si256(_mm_shuffle_epi8(read(from), order)),
                    _ => _mm256_permutevar8x32_epi32(read(from), _mm256_cvtepu8_epi32(order)),
                };
                cast_slice_mut(&mut values[first + lane..][..lanes])
                    .copy_from_slice(&bytes_of(&to)[..lanes * size_of::<T>()]);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow_buffer::BooleanBuffer;

    #[test]
    fn each_row_gets_the_value_of_its_run_at_every_width_and_length() {
        fn check<T: Pod + PartialEq>(rng: &mut fastrand::Rng, len: usize) {
            let (mut stored, share) = (vec![T::zeroed(); len], 1 << rng.u8(..=8));
            rng.fill(bytemuck::cast_slice_mut(&mut stored));
            let starts = BooleanBuffer::collect_bool(len, |row| row == 0 || rng.u32(..256) < share);
            let words = Vec::from_iter(starts.bit_chunks().iter_padded().take(len.div_ceil(64)));
            let value = |row| stored[starts.slice(0, row + 1).count_set_bits() - 1];
            for way in [expand, expand_without_avx512, expand_portably] {
                let mut values = stored.clone();
                way(&mut values, &words);
                assert!((0..len).map(value).eq(values), "{len} values");
            }
        }
        let rng = &mut fastrand::Rng::with_seed(0);
        for check in [check::<u16>, check::<u32>, check::<i64>] {
            (1..200).chain([1024; 30]).for_each(|len| check(rng, len));
        }
    }
}
