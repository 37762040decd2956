//! Makes Arrow arrays without Arrow's validation, which reads every row.
//!
//! These functions trust their callers, and so are private to this crate. Staging copies whole
//! values out of valid arrays, whose types and ranges it has checked. The decoder opens only a
//! [`TrustedColumn`](crate::TrustedColumn), and so gives back what the encoder took from a valid
//! array, or what validation has passed (S7 in `SAFETY.md`). The tests run Arrow's full validation
//! on all that either makes.
//!
//! Staging also sees lent bytes as Arrow's numbers here, which Arrow does only for its own buffers.

#![allow(unsafe_code)]

use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};

/// Builds the array that `parts` describe.
pub(super) fn assemble(parts: ArrayDataBuilder) -> ArrayData {
    // SAFETY: the parts hold the values of valid arrays of this type: either staging copied them
    // whole and rebased their offsets and keys with checked arithmetic, or they were read from a
    // column that the encoder made, or validation passed, for this type and row count, and any
    // strings are valid bytes too. Or they are those of a valid array with a dictionary's keys in its
    // place, and the type to match (S7).
    unsafe { parts.build_unchecked() }
}

/// Pairs a stored bitmap with its stored count of nulls.
pub(super) fn counted_nulls(valid: BooleanBuffer, nulls: usize) -> NullBuffer {
    // SAFETY: the encoder took the bitmap and the count from one `NullBuffer`, or validation has
    // counted the bitmap (S7).
    unsafe { NullBuffer::new_unchecked(valid, nulls) }
}

/// Panics unless the bytes are whole items, and aligned for them.
#[inline]
pub(super) fn as_items<T: ArrowNativeType>(bytes: &[u8]) -> &[T] {
    // SAFETY: `ArrowNativeType` is sealed, and any bytes are a value of each of its types (S7).
    let (before, items, after) = unsafe { bytes.align_to() };
    assert!(before.is_empty() && after.is_empty());
    items
}

/// As [`as_items`].
#[inline]
pub(super) fn as_items_mut<T: ArrowNativeType>(bytes: &mut [u8]) -> &mut [T] {
    // SAFETY: as above. Nor has any of those types padding, so what is written leaves initialised bytes (S7).
    let (before, items, after) = unsafe { bytes.align_to_mut() };
    assert!(before.is_empty() && after.is_empty());
    items
}
