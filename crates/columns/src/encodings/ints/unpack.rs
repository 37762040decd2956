//! Reads one block of [bit-packed](super::bit_packed) distances.
//!
//! A full block is rows of 128 bytes, and a row unpacks to neighbouring values with the same two
//! shifts in every lane. So any stretch of a block can be unpacked alone, from any alignment, and
//! each distance is used while it is in a register. FastLanes' own kernels allow none of that.

use std::ops::BitAnd;

use bytemuck::Pod;
use fastlanes::{BitPacking, FL_ORDER, FastLanes};

use crate::kernels::{BLOCK, with_simd};

const ROW_BYTES: usize = 128;

pub trait Word: BitPacking + Pod + Ord + Into<u64> + BitAnd<Output = Self> {
    fn truncate(value: u64) -> Self;
    fn minus(self, other: Self) -> Self;
    /// A word's worth of bits from `shift` on, which run from `self` into `high`.
    fn joined(self, high: Self, shift: u32) -> Self;
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn joined(self, high: Self, shift: u32) -> Self {
                self.wrapping_shr(shift) | (high << 1u32).wrapping_shl(!shift)
            }
        }
    )*};
}
words!(u8, u16, u32, u64);

/// Evaluates `$body` with `$word` as the type of word for a width.
macro_rules! with_word_type {
    ($width:expr, $word:ident => $body:expr) => {
        with_word_type!($width, $word => $body, 0..=8 => u8, 9..=16 => u16, 17..=32 => u32, _ => u64)
    };
    ($width:expr, $word:ident => $body:expr, $($widths:pat => $type:ty),*) => {
        match $width {$(
            $widths => {
                type $word = $type;
                $body
            }
        )*}
    };
}
pub(super) use with_word_type;

pub struct Block<'a> {
    pub base: i64,
    pub width: usize,
    /// From the block's first byte to the end of the list.
    pub packed: &'a [u8],
    pub full: bool,
}

impl Block<'_> {
    /// The largest distance that the width can hold.
    pub fn most(&self) -> u64 {
        u64::MAX.checked_shr(64 - self.width as u32).unwrap_or(0)
    }

    /// The two rows of words that hold the distance at `position`, and the bit at which it starts.
    /// If it lies in one word they are the same, and the second copy falls above the width.
    #[inline(always)]
    fn rows<W: Word>(&self, position: usize) -> ([&[u8; ROW_BYTES]; 2], u32) {
        let first_lane = position % 128 / W::LANES * W::LANES;
        let bit = (FL_ORDER[first_lane / 16] * 8 + position / 128) * self.width;
        let rows = self.packed.as_chunks().0;
        ([&rows[bit / W::T], &rows[(bit + self.width - 1) / W::T]], (bit % W::T) as u32)
    }

    /// Fills `out` from the distances from `first` on. The block must be full, and have a width.
    #[inline(always)]
    pub fn map<W: Word, T: Pod>(
        &self,
        first: usize,
        mut out: &mut [T],
        map: impl Fn(W) -> T + Copy,
    ) {
        let mask = W::truncate(self.most());
        with_simd(
            #[inline(always)]
            move || {
                let mut position = first;
                while !out.is_empty() {
                    let (([low, high], shift), lane) =
                        (self.rows::<W>(position), position % W::LANES);
                    let count = out.len().min(W::LANES - lane);
                    let part = out.split_off_mut(..count).expect("it is no longer");
                    if count == W::LANES {
                        map_row(low, high, shift, part, |bits: W| map(bits & mask));
                    } else {
                        let mut all = [T::zeroed(); ROW_BYTES];
                        map_row(low, high, shift, &mut all, |bits: W| map(bits & mask));
                        part.copy_from_slice(&all[lane..lane + count]);
                    }
                    position += count;
                }
            },
        );
    }

    /// Takes the distances one by one. The block must have a width.
    #[inline(always)]
    pub fn each<T>(
        &self,
        positions: impl Iterator<Item = usize>,
        out: &mut [T],
        map: impl Fn(u64) -> T,
    ) {
        let (mask, slots) = (self.most(), out.iter_mut().zip(positions));
        if !self.full {
            return slots.for_each(|(slot, at)| *slot = map(self.stream_bits(at) & mask));
        }
        with_word_type!(self.width, W => slots.for_each(|(slot, at)| {
            let ([low, high], shift) = self.rows::<W>(at % BLOCK);
            let bits = word::<W>(low, at % W::LANES).joined(word(high, at % W::LANES), shift);
            *slot = map(Into::<u64>::into(bits) & mask);
        }));
    }

    #[inline]
    fn stream_bits(&self, position: usize) -> u64 {
        let bit = position * self.width;
        let rest = &self.packed[bit / 8..];
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        (u128::from_le_bytes(window) >> (bit % 8)) as u64
    }
}

#[inline(always)]
fn word<W: Word>(row: &[u8; ROW_BYTES], lane: usize) -> W {
    bytemuck::pod_read_unaligned(&row[lane * size_of::<W>()..][..size_of::<W>()])
}

#[inline(always)]
fn map_row<W: Word, T>(
    low: &[u8; ROW_BYTES],
    high: &[u8; ROW_BYTES],
    shift: u32,
    out: &mut [T],
    map: impl Fn(W) -> T,
) {
    // Copies cannot overlap `out`, so the loop needs no check that they do not.
    let (low, high) = (*low, *high);
    for (lane, slot) in out[..W::LANES].iter_mut().enumerate() {
        *slot = map(word::<W>(&low, lane).joined(word(&high, lane), shift));
    }
}
