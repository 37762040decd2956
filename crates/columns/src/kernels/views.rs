//! Making Arrow's views of strings, four to a vector.

/// Appends to `out` the views of the first few strings, or none if the processor has no instructions for it.
///
/// The strings are in buffer 0, which is `text`. It must have 16 bytes from each of `offsets` on.
#[allow(unused_variables, clippy::ptr_arg)]
pub fn push_some_views<V: bytemuck::Pod>(offsets: &[u32], text: &[u8], out: &mut Vec<V>) {
    #[cfg(target_arch = "x86_64")]
    if super::vectors::has_avx512() {
        // SAFETY: the processor has each feature that the function enables (S8).
        unsafe { x86::push_views(offsets, text, out) }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::kernels::vectors::{load, store};
    use arrow_data::MAX_INLINE_VIEW_LEN;
    use bytemuck::{Pod, pod_read_unaligned as read};
    use std::arch::x86_64::*;
    use std::array::from_fn;

    /// The strings whose offsets are one vector.
    const GROUP: usize = 16;
    /// Masks of the first word of each view, and of its last.
    const FIRST_WORDS: u16 = 0x1111;
    const LAST_WORDS: u16 = 0x8888;

    #[target_feature(enable = "avx512bw")]
    pub fn push_views<V: Pod>(offsets: &[u32], text: &[u8], out: &mut Vec<V>) {
        let max_inline = _mm512_set1_epi32(MAX_INLINE_VIEW_LEN as i32);
        let view_of_word = load(&from_fn::<u32, 16, _>(|word| word as u32 / 4));
        // The first word gets positions that are past any text.
        let position_in_text =
            load(&from_fn::<u8, 64, _>(|byte| (byte as u8 % 16).wrapping_sub(4)));
        for offsets in offsets.array_windows::<{ GROUP + 1 }>().step_by(GROUP) {
            let starts = load(offsets);
            let lengths = _mm512_sub_epi32(load(&offsets[1..]), starts);
            // A long string's view shows four bytes of it, and has its offset.
            let is_long = _mm512_cmpgt_epu32_mask(lengths, max_inline);
            let shown = _mm512_mask_set1_epi32(lengths, is_long, 4);
            let shown = _mm512_mullo_epi32(shown, _mm512_set1_epi8(1));
            let long_starts = _mm512_maskz_mov_epi32(is_long, starts);

            let mut group = [V::zeroed(); GROUP];
            for (views, first) in group.chunks_exact_mut(4).zip([0, 4, 8, 12]) {
                let head = |at: usize| read(&text[offsets[first + at] as usize..][..16]);
                let heads = _mm512_inserti32x4::<1>(_mm512_castsi128_si512(head(0)), head(1));
                let heads =
                    _mm512_inserti32x4::<3>(_mm512_inserti32x4::<2>(heads, head(2)), head(3));
                let rows = _mm512_add_epi32(view_of_word, _mm512_set1_epi32(first as i32));
                let is_shown =
                    _mm512_cmplt_epu8_mask(position_in_text, _mm512_permutexvar_epi32(rows, shown));
                let texts = _mm512_maskz_mov_epi8(is_shown, _mm512_bslli_epi128::<4>(heads));
                let with_lengths = _mm512_mask_permutexvar_epi32(texts, FIRST_WORDS, rows, lengths);
                let starts = _mm512_maskz_permutexvar_epi32(LAST_WORDS, rows, long_starts);
                store(views, _mm512_or_si512(with_lengths, starts));
            }
            out.extend_from_slice(&group);
        }
    }
}
