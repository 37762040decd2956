//! Replacing codes with the entries of a table.

use bytemuck::Pod;

/// Fills `out` with `narrow` of each code's entry. A code that is out of range gets the last entry.
///
/// `T` must have 2, 4 or 8 bytes. Panics if there are no `entries`.
#[inline]
pub fn look_up<T: Pod>(entries: &[i64], codes: &[u16], out: &mut [T], narrow: impl Fn(i64) -> T) {
    let last = entries.len().checked_sub(1).expect("a table has entries");
    #[allow(unused_mut)]
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if entries.len() <= x86::max_entries::<T>() && super::vectors::has_avx512() {
        // SAFETY: the processor has each feature that the function enables (S8).
        done = unsafe { x86::in_registers(entries, codes, out, &narrow) };
    }
    let codes = &codes[done..out.len()];
    let slots = out[done..].iter_mut().zip(codes);
    // One pass that vectorises spares the loop a comparison for each code.
    let greatest = super::with_simd(
        #[inline(always)]
        || codes.iter().fold(0, |greatest, &code| code.max(greatest)),
    );
    if usize::from(greatest) <= last {
        // SAFETY: no code is greater than the last index (S8).
        let entry = |code: u16| unsafe { *entries.get_unchecked(usize::from(code)) };
        slots.for_each(|(slot, &code)| *slot = narrow(entry(code)));
    } else {
        slots.for_each(|(slot, &code)| *slot = narrow(entries[usize::from(code).min(last)]));
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::kernels::vectors::{VECTOR_BYTES, load, store};
    use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned as read};
    use std::arch::x86_64::*;

    /// One instruction chooses among the lanes of two vectors. The table is two such pairs.
    const TABLE_VECTORS: usize = 4;

    pub const fn max_entries<T>() -> usize {
        TABLE_VECTORS * VECTOR_BYTES / size_of::<T>()
    }

    /// Looks up whole vectors of codes, and returns how many codes that was.
    #[target_feature(enable = "avx512bw")]
    pub fn in_registers<T: Pod>(
        entries: &[i64],
        codes: &[u16],
        out: &mut [T],
        narrow: impl Fn(i64) -> T,
    ) -> usize {
        let lanes = VECTOR_BYTES / size_of::<T>();
        let mut table = [[0u64; VECTOR_BYTES / 8]; TABLE_VECTORS];
        let slots = cast_slice_mut::<_, T>(&mut table).iter_mut();
        slots.zip(entries).for_each(|(slot, &entry)| *slot = narrow(entry));
        let [a, b, c, d] = table.each_ref().map(|vector| load(vector));
        let last = (entries.len() - 1) as u16;
        macro_rules! choose {
            ($codes:expr, $splat:ident, $min:ident, $permute:ident, $is_below:ident, $blend:ident) => {{
                let codes = $min($codes, $splat(last as _));
                let is_in_first_pair = $is_below(codes, $splat((2 * lanes) as _));
                $blend(is_in_first_pair, $permute(c, codes, d), $permute(a, codes, b))
            }};
        }
        let done = out.len() - out.len() % lanes;
        for (out, codes) in out.chunks_exact_mut(lanes).zip(codes[..done].chunks_exact(lanes)) {
            let codes: &[u8] = cast_slice(codes);
            #[rustfmt::skip]
            let values = match size_of::<T>() {
                2 => choose!(load(codes), _mm512_set1_epi16, _mm512_min_epu16,
                    _mm512_permutex2var_epi16, _mm512_cmplt_epu16_mask, _mm512_mask_blend_epi16),
                4 => choose!(_mm512_cvtepu16_epi32(read(codes)), _mm512_set1_epi32, _mm512_min_epu32,
                    _mm512_permutex2var_epi32, _mm512_cmplt_epu32_mask, _mm512_mask_blend_epi32),
                _ => choose!(_mm512_cvtepu16_epi64(read(codes)), _mm512_set1_epi64, _mm512_min_epu64,
                    _mm512_permutex2var_epi64, _mm512_cmplt_epu64_mask, _mm512_mask_blend_epi64),
            };
            store(out, values);
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "a table has entries")]
    fn an_empty_table_is_never_indexed() {
        look_up(&[], &[0], &mut [0], |entry| entry);
    }

    #[test]
    fn each_code_gets_its_entry_at_every_width_and_size_of_table() {
        fn check<T: Pod + PartialEq>(rng: &mut fastrand::Rng, narrow: fn(i64) -> T) {
            for count in 1..140 {
                let entries = Vec::from_iter((0..count).map(|_| rng.i64(..)));
                let mut code = |_| {
                    if count % 3 == 0 && rng.u8(..10) == 0 { rng.u16(..) } else { rng.u16(..count) }
                };
                let codes = Vec::from_iter((0..300 + count).map(&mut code));
                let mut found = vec![T::zeroed(); codes.len()];
                look_up(&entries, &codes, &mut found, narrow);
                let entry = |&code: &u16| narrow(entries[usize::from(code.min(count - 1))]);
                assert!(codes.iter().map(entry).eq(found), "{count} entries");
            }
        }
        let rng = &mut fastrand::Rng::with_seed(0);
        check(rng, |it| it as u16);
        check(rng, |it| it as u32);
        check(rng, |it| it);
    }
}
