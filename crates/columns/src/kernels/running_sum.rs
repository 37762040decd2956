//! Replacing each value with the sum of those up to it.

use bytemuck::Pod;

/// `plus` must be the wrapping sum of integers as wide as `T`.
#[inline]
pub fn running_sum<T: Pod>(values: &mut [T], plus: impl Fn(T, T) -> T) {
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 2 | 4 | 8) && super::vectors::has_avx512() {
        // SAFETY: the processor has each feature that the function enables (S8).
        let done = unsafe { x86::whole_vectors(values) };
        return running_sum_portably(&mut values[done.saturating_sub(1)..], plus);
    }
    running_sum_portably(values, plus);
}

fn running_sum_portably<T: Pod>(values: &mut [T], plus: impl Fn(T, T) -> T) {
    // Sums within a group do not depend on the groups before, so only one addition in four waits for the last.
    let (groups, rest) = values.as_chunks_mut();
    let mut sum = T::zeroed();
    for group in groups {
        let [a, b, c, d] = *group;
        let ab = plus(a, b);
        *group = [a, ab, plus(ab, c), plus(ab, plus(c, d))].map(|it| plus(sum, it));
        sum = group[3];
    }
    for value in rest {
        sum = plus(sum, *value);
        *value = sum;
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::kernels::vectors::{VECTOR_BYTES, load, store};
    use bytemuck::Pod;
    use std::arch::x86_64::*;

    /// Returns how many values it has done.
    #[target_feature(enable = "avx512bw")]
    pub fn whole_vectors<T: Pod>(values: &mut [T]) -> usize {
        let plus = |a, b| match size_of::<T>() {
            2 => _mm512_add_epi16(a, b),
            4 => _mm512_add_epi32(a, b),
            _ => _mm512_add_epi64(a, b),
        };
        // Vectors are rearranged in parts of two bytes, whatever the type.
        let parts = || size_of::<T>() as u16 / 2;
        let own_parts = load(&std::array::from_fn::<u16, 32, _>(|part| part as u16));
        let last_value =
            load(&std::array::from_fn::<u16, 32, _>(|part| 32 - parts() + part as u16 % parts()));
        // Each step doubles the number of values that a sum covers.
        let step = |sums, distance: u16| {
            if distance < parts() {
                return sums;
            }
            let earlier = _mm512_sub_epi16(own_parts, _mm512_set1_epi16(distance as i16));
            plus(sums, _mm512_maskz_permutexvar_epi16(!0 << distance, earlier, sums))
        };
        let (mut before, lanes) = (_mm512_setzero_si512(), VECTOR_BYTES / size_of::<T>());
        for vector in values.chunks_exact_mut(lanes) {
            let sums = step(step(step(step(step(load(vector), 1), 2), 4), 8), 16);
            store(vector, plus(sums, before));
            before = plus(before, _mm512_permutexvar_epi16(last_value, sums));
        }
        values.len() - values.len() % lanes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_wrap_at_every_width_and_length() {
        fn check<T: Pod + PartialEq>(rng: &mut fastrand::Rng, plus: fn(T, T) -> T) {
            for len in 0..200 {
                let mut steps = vec![T::zeroed(); len];
                rng.fill(bytemuck::cast_slice_mut(&mut steps));
                let sum = |row| steps[..=row].iter().copied().fold(T::zeroed(), plus);
                for way in [running_sum, running_sum_portably] {
                    let mut values = steps.clone();
                    way(&mut values, plus);
                    assert!((0..len).map(sum).eq(values), "{len} values");
                }
            }
        }
        let rng = &mut fastrand::Rng::with_seed(0);
        check(rng, u16::wrapping_add);
        check(rng, u32::wrapping_add);
        check(rng, i64::wrapping_add);
    }
}
