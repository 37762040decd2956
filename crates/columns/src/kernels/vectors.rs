//! AVX-512's vectors as bytes.

use std::arch::x86_64::{__m512i, _mm512_loadu_si512, _mm512_storeu_si512};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

pub const VECTOR_BYTES: usize = 64;

/// Whether the processor has `avx512bw` and `popcnt`, and runs them at full speed, which those with VBMI2 do.
#[inline]
pub fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("popcnt")
}

/// The first 64 bytes. Panics if there are fewer.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn load<T: Pod>(values: &[T]) -> __m512i {
    let bytes: &[u8] = &cast_slice(values)[..VECTOR_BYTES];
    // SAFETY: the slice has a vector's bytes, and the load needs no alignment (S8).
    unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) }
}

/// Overwrites the first 64 bytes. Panics if there are fewer.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn store<T: Pod>(values: &mut [T], vector: __m512i) {
    let bytes: &mut [u8] = &mut cast_slice_mut(values)[..VECTOR_BYTES];
    // SAFETY: the slice has a vector's bytes, and the store needs no alignment (S8).
    unsafe { _mm512_storeu_si512(bytes.as_mut_ptr().cast(), vector) }
}
