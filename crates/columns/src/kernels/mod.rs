//! The loops that need more than safe, portable code.
//!
//! There are two kinds: FastLanes' bit packing, which leaves a length check to its caller, and
//! vector instructions that not every processor has. Each function here makes that check, or
//! detects the instructions at run time and otherwise falls back to a portable loop with the same
//! result. So all are safe to call (S8 in `SAFETY.md`). The larger ones have a file each.

#![allow(unsafe_code)]

mod expand;
mod look_up;
mod running_sum;
#[cfg(target_arch = "x86_64")]
mod vectors;
mod views;

use arrow_buffer::BooleanBuffer;
use arrow_buffer::bit_chunk_iterator::UnalignedBitChunk;
use bytemuck::Pod;
use fastlanes::BitPacking;

pub(super) use self::{
    expand::expand, look_up::look_up, running_sum::running_sum, views::push_some_views,
};

/// The number of values in a block, which is what FastLanes packs and unpacks at once.
pub const BLOCK: usize = 1024;

/// Packs the low `width` bits of each value. Panics unless they fill `packed` exactly.
pub(super) fn pack<T: BitPacking>(width: usize, values: &[T; BLOCK], packed: &mut [T]) {
    assert!(width <= T::T && packed.len() == BLOCK * width / T::T, "not a block of that width");
    // SAFETY: `values` has 1,024 elements by its type, and the width and the length of `packed`
    // have just been checked (S8).
    unsafe { T::unchecked_pack(width, values, packed) }
}

/// Packs a block of bytes that are each 0 or 1 into bits, with the first byte as the lowest bit.
#[inline]
pub(super) fn pack_flags(flags: &[u8; BLOCK]) -> [u64; BLOCK / 64] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        use std::arch::x86_64::{_mm256_movemask_epi8, _mm256_slli_epi16};

        #[target_feature(enable = "avx2")]
        fn with_avx2(flags: &[u8; BLOCK]) -> [u64; BLOCK / 64] {
            let mut bits = [0; BLOCK / 32];
            for (bits, &flags) in bits.iter_mut().zip(flags.as_chunks::<32>().0) {
                // `movemask` gathers the top bit of each byte, so the flags are shifted up to
                // there.
                *bits = _mm256_movemask_epi8(_mm256_slli_epi16::<7>(bytemuck::cast(flags)));
            }
            bytemuck::cast(bits)
        }

        // SAFETY: the processor has the feature that the function enables (S8).
        return unsafe { with_avx2(flags) };
    }
    pack_flags_portably(flags)
}

fn pack_flags_portably(flags: &[u8; BLOCK]) -> [u64; BLOCK / 64] {
    let mut bytes = [0u8; BLOCK / 8];
    for (byte, eight) in bytes.iter_mut().zip(flags.as_chunks().0) {
        // The product adds the low bit of each byte into the top byte, each at its own place.
        *byte = (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    bytemuck::cast(bytes)
}

/// Moves the values whose bit is set to the front, in order, and returns how many there are. The
/// values after those are left arbitrary.
///
/// Each word of `keep` has the bits of 64 values, and no bit is set past the last value.
#[allow(unused_mut)]
pub(super) fn compact<T: Pod>(values: &mut [T], mut keep: impl Iterator<Item = u64>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 2 | 4 | 8 | 16)
        && is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
    {
        use std::arch::x86_64::*;

        #[target_feature(enable = "avx512vbmi2,bmi2,popcnt")]
        fn whole_words<T: Pod>(values: &mut [T], keep: impl Iterator<Item = u64>) -> usize {
            let lanes = 64 / size_of::<T>();
            let mut kept = 0;
            assert_eq!(lanes * size_of::<T>(), 64);
            for (word, first) in keep.zip((0..).step_by(64)) {
                for lane in (0..64).step_by(lanes) {
                    let from = vectors::load(&values[first + lane..][..lanes]);
                    let bits = word >> lane;
                    let to = match size_of::<T>() {
                        2 => _mm512_maskz_compress_epi16(bits as u32, from),
                        4 => _mm512_maskz_compress_epi32(bits as u16, from),
                        8 => _mm512_maskz_compress_epi64(bits as u8, from),
                        // A value of 16 bytes is two lanes of 8, so each bit is doubled.
                        _ => _mm512_maskz_compress_epi64(_pdep_u64(bits, 0x55) as u8 * 3, from),
                    };
                    vectors::store(&mut values[kept..][..lanes], to);
                    kept += (bits << (64 - lanes)).count_ones() as usize;
                }
            }
            kept
        }

        // The vector loop takes whole groups of 64 values, and the portable one the rest.
        let words = values.len() / 64;
        // SAFETY: the processor has each feature that the function enables (S8).
        let kept = unsafe { whole_words(values, keep.by_ref().take(words)) };
        return compact_portably(values, keep, words * 64, kept);
    }
    compact_without_avx512(values, keep)
}

/// [`compact`] with AVX2, which has no instruction for it, and so looks up a shuffle for each group
/// of bits. Without AVX2 it is the portable loop.
#[allow(unused_mut)]
fn compact_without_avx512<T: Pod>(values: &mut [T], mut keep: impl Iterator<Item = u64>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 2 | 4 | 8 | 16)
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("popcnt")
    {
        use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned as read};
        use std::arch::x86_64::*;

        /// For each byte of mask bits, the shuffle that moves the chosen values to the front. A
        /// value is `parts` lanes of the shuffle wide.
        const fn shuffles(parts: usize) -> [[u8; 16]; 256] {
            let mut all = [[0; 16]; 256];
            let mut bits = 0;
            while bits < 256 {
                let mut from = 0;
                let mut to = 0;
                while from < 16 {
                    all[bits][to] = from as u8;
                    to += bits >> (from / parts) & 1;
                    from += 1;
                }
                bits += 1;
            }
            all
        }

        #[target_feature(enable = "avx2,popcnt")]
        fn whole_words<T: Pod>(values: &mut [T], keep: impl Iterator<Item = u64>) -> usize {
            // Values of two bytes are shuffled as bytes, and wider ones in parts of four bytes.
            let shuffles =
                &const { shuffles(if size_of::<T>() < 4 { 2 } else { size_of::<T>() / 4 }) };
            let lanes = (32 / size_of::<T>()).min(8);
            let mut kept = 0;
            for (word, first) in keep.zip((0..).step_by(64)) {
                let values = &mut values[..first + 64];
                for lane in (0..64).step_by(lanes) {
                    let bits = (word >> lane) as usize % (1 << lanes);
                    let from = cast_slice(&values[first + lane..][..lanes]);
                    let order = cast(shuffles[bits]);
                    let to = match size_of::<T>() {
                        2 => _mm256_zextsi128_si256(_mm_shuffle_epi8(read(from), order)),
                        _ => _mm256_permutevar8x32_epi32(read(from), _mm256_cvtepu8_epi32(order)),
                    };
                    cast_slice_mut(&mut values[kept..][..lanes])
                        .copy_from_slice(&bytes_of(&to)[..lanes * size_of::<T>()]);
                    kept += bits.count_ones() as usize;
                }
            }
            kept
        }

        let words = values.len() / 64;
        // SAFETY: the processor has each feature that the function enables (S8).
        let kept = unsafe { whole_words(values, keep.by_ref().take(words)) };
        return compact_portably(values, keep, words * 64, kept);
    }
    compact_portably(values, keep, 0, 0)
}

/// [`compact`] for the values from `start` on, when `kept` earlier ones are already at the front.
fn compact_portably<T: Copy>(
    values: &mut [T],
    keep: impl Iterator<Item = u64>,
    start: usize,
    mut kept: usize,
) -> usize {
    for (mut word, first) in keep.zip((start..values.len()).step_by(64)) {
        for at in first..values.len().min(first + 64) {
            // Copy every value, and advance only past those that are kept, to avoid a branch.
            values[kept] = values[at];
            kept += (word & 1) as usize;
            word >>= 1;
        }
    }
    kept
}

/// The number of set bits. This is faster than Arrow's own count, which is compiled without the
/// processor's instruction for it.
pub fn count_ones(bits: &BooleanBuffer) -> usize {
    let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
    let ends = words.prefix().into_iter().chain(words.suffix()).map(u64::count_ones).sum::<u32>();
    ends as usize
        + with_simd(
            #[inline(always)]
            || words.chunks().iter().map(|word| word.count_ones() as usize).sum::<usize>(),
        )
}

/// Starts to fetch these bytes into the processor's cache, where there is a way to ask.
#[inline]
pub(super) fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

        // SAFETY: every x86-64 processor has SSE, and a prefetch changes no memory (S8).
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) }
    }
    let _ = bytes;
}

/// Runs `body`, compiled for AVX-512 or AVX2 if the processor has it. Only what is inlined into
/// `body` gains, and the closure must itself be `#[inline(always)]`.
#[inline(always)]
pub(super) fn with_simd<T>(body: impl FnOnce() -> T) -> T {
    macro_rules! run_if_detected {
        ($($feature:tt),*) => {
            #[cfg(target_arch = "x86_64")]
            if $(is_x86_feature_detected!($feature))&&* {
                $(#[target_feature(enable = $feature)])*
                fn with_features<T>(body: impl FnOnce() -> T) -> T {
                    body()
                }

                // SAFETY: the processor has each feature that the function enables (S8).
                return unsafe { with_features(body) };
            }
        };
    }

    // VBMI2 rules out the early processors whose clock slows down for 512-bit instructions.
    run_if_detected!("avx512vbmi2", "avx512dq", "avx512vl", "bmi1", "bmi2", "popcnt");
    run_if_detected!("avx2", "bmi1", "bmi2", "popcnt");
    body()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_becomes_its_own_bit() {
        for row in 0..BLOCK {
            let (mut flags, mut bits) = ([0; BLOCK], [0; BLOCK / 64]);
            (flags[row], bits[row / 64]) = (1, 1 << (row % 64));
            assert_eq!([pack_flags(&flags), pack_flags_portably(&flags)], [bits; 2]);
        }
    }

    #[test]
    fn squeezing_keeps_the_chosen_values_at_every_width_and_length() {
        fn check<T: Pod + PartialEq>(rng: &mut fastrand::Rng, len: usize) {
            let (mut all, share) = (vec![T::zeroed(); len], rng.u8(..=8));
            rng.fill(bytemuck::cast_slice_mut(&mut all));
            let keep = BooleanBuffer::collect_bool(len, |_| rng.u8(..8) < share);
            let expected = Vec::from_iter(keep.set_indices().map(|at| all[at]));
            for way in 0..3 {
                let (mut values, words) = (all.clone(), keep.bit_chunks().iter_padded());
                let count = match way {
                    0 => compact(&mut values, words),
                    1 => compact_without_avx512(&mut values, words),
                    _ => compact_portably(&mut values, words, 0, 0),
                };
                assert!(values[..count] == expected, "{len} values, way {way}");
            }
        }
        let rng = &mut fastrand::Rng::with_seed(0);
        for check in [check::<u8>, check::<u16>, check::<u32>, check::<i64>, check::<u128>] {
            (0..200).chain([BLOCK; 50]).for_each(|len| check(rng, len));
        }
    }

    #[test]
    #[should_panic(expected = "not a block")]
    fn short_output_never_reaches_the_kernel() {
        pack::<u32>(3, &[0; BLOCK], &mut [0; 95]);
    }

    #[test]
    #[should_panic(expected = "not a block")]
    fn excess_width_never_reaches_the_kernel() {
        pack::<u32>(33, &[0; BLOCK], &mut [0; 33 * 32]);
    }
}
