//! Collects the answers of a test as a bitmap, in a way that the compiler vectorises.
//!
//! A loop that shifts each answer into a word handles one value at a time. So the answers for 64
//! values are first written as bytes, which takes a few vector instructions, and then packed.

use arrow_buffer::{BooleanBuffer, Buffer};

/// A bit for each value, which is set if it passes.
#[inline]
pub(super) fn collect<V: Copy>(values: &[V], passes: impl Fn(V) -> bool) -> BooleanBuffer {
    let word = |values: &[V]| {
        let mut bytes = [0; 64];
        bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = u8::from(passes(value)));
        pack(&bytes)
    };
    let (whole, rest) = values.as_chunks::<64>();
    let mut words = Vec::with_capacity(whole.len() + 1);
    words.extend(whole.iter().map(|values| word(values)));
    words.push(word(rest));
    BooleanBuffer::new(Buffer::from_vec(words), 0, values.len())
}

/// Packs 64 bytes that are each 0 or 1 into a word, with the first byte as its lowest bit.
#[inline]
fn pack(bytes: &[u8; 64]) -> u64 {
    // The product has the low bit of each of eight bytes in its top byte.
    let eight = |bytes| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let groups = bytes.as_chunks::<8>().0;
    u64::from_le_bytes(std::array::from_fn(|group| eight(groups[group])))
}

/// A bitmap of `len` bits that all equal `bit`.
#[inline]
pub fn uniform_bits(bit: bool, len: usize) -> BooleanBuffer {
    if bit { BooleanBuffer::new_set(len) } else { BooleanBuffer::new_unset(len) }
}
