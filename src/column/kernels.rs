//! FastLanes' bit-packing kernels, behind the length checks that they leave to the caller, and the
//! choice of instructions for our own loops.

#![allow(unsafe_code)]

use fastlanes::BitPacking;

/// The values that a kernel takes at once.
pub(super) const BLOCK: usize = 1024;

fn check<T: BitPacking>(width: usize, packed: &[T]) {
    assert!(width <= T::T && packed.len() == BLOCK * width / T::T, "not a block of that width");
}

/// Packs the low `width` bits of each value. Panics unless they fill `packed` exactly.
pub(super) fn pack<T: BitPacking>(width: usize, values: &[T; BLOCK], packed: &mut [T]) {
    check(width, packed);
    // SAFETY: `values` has 1,024 elements by its type, and `check` has passed the width and the
    // length of `packed` (S8).
    unsafe { T::unchecked_pack(width, values, packed) }
}

/// Undoes [`pack`]. Panics unless `packed` is exactly one block of that width.
pub(super) fn unpack<T: BitPacking>(width: usize, packed: &[T], values: &mut [T; BLOCK]) {
    check(width, packed);
    // SAFETY: `values` has 1,024 elements by its type, and `check` has passed the width and the
    // length of `packed` (S8).
    unsafe { T::unchecked_unpack(width, packed, values) }
}

/// Runs `body`, compiled for AVX2 if the processor has it. Only what is inlined into `body` gains,
/// and the closure must itself be `#[inline(always)]`.
#[inline(always)]
pub(super) fn wide<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }

        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: the processor has each feature that the function enables (S8).
            return unsafe { with_avx2(body) };
        }
    }
    body()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "not a block")]
    fn short_input_never_reaches_the_kernel() {
        unpack::<u32>(3, &[0; 95], &mut [0; BLOCK]);
    }

    #[test]
    #[should_panic(expected = "not a block")]
    fn excess_width_never_reaches_the_kernel() {
        pack::<u32>(33, &[0; BLOCK], &mut [0; 33 * 32]);
    }
}
