//! The loops that need more than safe, portable code: FastLanes' packing, behind the length check that
//! it leaves to the caller, and instructions that not every processor has.

#![allow(unsafe_code)]

use fastlanes::BitPacking;

use crate::arrow::buffer::BooleanBuffer;
use crate::arrow::buffer::bit_chunk_iterator::UnalignedBitChunk;

/// The values that a kernel takes at once.
pub(super) const BLOCK: usize = 1024;

/// Packs the low `width` bits of each value. Panics unless they fill `packed` exactly.
pub(super) fn pack<T: BitPacking>(width: usize, values: &[T; BLOCK], packed: &mut [T]) {
    assert!(width <= T::T && packed.len() == BLOCK * width / T::T, "not a block of that width");
    // SAFETY: `values` has 1,024 elements by its type, and the width and the length of `packed` have
    // just been checked (S8).
    unsafe { T::unchecked_pack(width, values, packed) }
}

/// Bytes of 0 or 1, as bits.
#[inline]
pub(super) fn pack_flags(flags: &[u8; BLOCK]) -> [u64; BLOCK / 64] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        use std::arch::x86_64::{_mm256_movemask_epi8, _mm256_slli_epi16};

        #[target_feature(enable = "avx2")]
        fn with_avx2(flags: &[u8; BLOCK]) -> [u64; BLOCK / 64] {
            let mut bits = [0; BLOCK / 32];
            for (bits, &flags) in bits.iter_mut().zip(flags.as_chunks::<32>().0) {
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

/// The set bits. Arrow's own count cannot use the processor's instruction for it.
pub(crate) fn count_ones(bits: &BooleanBuffer) -> usize {
    let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
    let ends = words.prefix().into_iter().chain(words.suffix()).map(u64::count_ones).sum::<u32>();
    ends as usize
        + wide(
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
pub(super) fn wide<T>(body: impl FnOnce() -> T) -> T {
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
