//! Makes Arrow arrays without Arrow's validation, which reads every row.
//!
//! These functions trust their callers, and so are private to this crate. Staging copies whole
//! values out of valid arrays, whose types and ranges it has checked. The decoder opens only a
//! [`TrustedColumn`](crate::TrustedColumn), and so gives back what the encoder took from a valid
//! array, or what validation has passed (S7 in `SAFETY.md`). The tests run Arrow's full validation
//! on all that either makes.

#![allow(unsafe_code)]

use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};

/// Builds the array that `parts` describe.
pub(super) fn assemble(parts: ArrayDataBuilder) -> ArrayData {
    // SAFETY: the parts hold the values of valid arrays of this type: either staging copied them
    // whole and rebased their offsets and keys with checked arithmetic, or they were read from a
    // column that the encoder made, or validation passed, for this type and row count. Or they are
    // those of a valid array with a dictionary's keys in its place, and the type to match (S7).
    unsafe { parts.build_unchecked() }
}

/// Pairs a stored bitmap with its stored count of nulls.
pub(super) fn counted_nulls(valid: BooleanBuffer, nulls: usize) -> NullBuffer {
    // SAFETY: the encoder took the bitmap and the count from one `NullBuffer`, or validation has
    // counted the bitmap (S7).
    unsafe { NullBuffer::new_unchecked(valid, nulls) }
}
