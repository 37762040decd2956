//! FastLanes' bit-packing kernels, behind the length checks that they leave to the caller.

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
