//! Unpacks one block of [bit-packed](super::bit_packed) offsets.
//!
//! A full block is in FastLanes' layout. For words of `T` bits it has `1024 / T` *lanes*. Each lane
//! is a stream of `T` values, packed lowest bit first into words of its own. The lanes' words are
//! interleaved, so that the block is a series of *rows* of 128 bytes, each with one word of every
//! lane:
//!
//! ```text
//!           lane 0   lane 1   ...   last lane
//! row 0     word 0   word 0         word 0
//! row 1     word 1   word 1         word 1      (as many rows as the width has bits)
//! ```
//!
//! The n-th value of every lane is at the same bit of the same one or two rows, and those values
//! are neighbours in the list. So they all unpack with the same two shifts, which the compiler
//! turns into vector instructions. `docs/encodings.md` gives the position of each value.
//!
//! The `fastlanes` crate packs the blocks, but its own unpacking is not used. Ours can unpack any
//! part of a block, from bytes at any alignment, and hands each value to a closure while it is
//! still in a register.

use std::ops::BitAnd;

use bytemuck::Pod;
use fastlanes::{BitPacking, FL_ORDER, FastLanes};

use super::bit_packed::max_of_width;
use crate::kernels::{BLOCK, with_simd};

/// The bytes in a row: one word of every lane, whatever the type of word.
const ROW_BYTES: usize = 128;

/// FastLanes sees a block as 8 stripes of this many consecutive values, each made of 8 tiles.
const STRIPE_LEN: usize = 128;
const STRIPES: usize = BLOCK / STRIPE_LEN;
const TILE_LEN: usize = 16;

/// An unsigned type that a block is packed in. From FastLanes it has `T`, its number of bits, and
/// `LANES`.
pub trait Word: BitPacking + Pod + Ord + Into<u64> + BitAnd<Output = Self> {
    /// Returns the low bits of `value`.
    fn truncate(value: u64) -> Self;
    /// Subtracts, wrapping.
    fn minus(self, other: Self) -> Self;
    /// Returns a word's worth of bits, starting at bit `shift` of `self` and running on into
    /// `high`.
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
                // `high` must move left by `T - shift`, which is out of range if `shift` is 0. So
                // it moves by 1 and then by `T - 1 - shift`, which is what `!shift` wraps to.
                self.wrapping_shr(shift) | (high << 1u32).wrapping_shl(!shift)
            }
        }
    )*};
}
words!(u8, u16, u32, u64);

/// Evaluates `$body` with `$word` as the narrowest [`Word`] type that holds `$width` bits.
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

/// One block of a bit-packed list.
pub struct PackedBlock<'a> {
    /// The number that each offset is added to.
    pub base: i64,
    /// The bits in each offset.
    pub width: usize,
    /// The bytes from the block's start to the end of the whole list.
    pub packed: &'a [u8],
    /// Whether it has 1,024 values, in FastLanes' layout. If not, it is a plain stream of bits.
    pub is_full: bool,
}

impl PackedBlock<'_> {
    /// Returns the largest offset that the width can hold, which is also the mask of an offset's
    /// bits.
    pub fn max_offset(&self) -> u64 {
        max_of_width(self.width)
    }

    /// Returns the two rows that hold the offset at `position`, and the bit of the first row's word
    /// at which it starts.
    ///
    /// If the offset lies within one word, both are the same row. The bits that are then joined on
    /// from the second fall above the width, and are masked off.
    #[inline(always)]
    fn rows_of<W: Word>(&self, position: usize) -> ([&[u8; ROW_BYTES]; 2], u32) {
        // A lane takes one value from each stripe of a tile, and then goes on to another tile, in
        // the order of `FL_ORDER`. That permutation is its own inverse, so it also gives a tile's
        // turn. The tile is that of the value which lane 0 unpacks together with this one.
        let tile = position % STRIPE_LEN / W::LANES * W::LANES / TILE_LEN;
        let index_in_lane = FL_ORDER[tile] * STRIPES + position / STRIPE_LEN;
        let bit = index_in_lane * self.width;
        let rows = self.packed.as_chunks().0;
        ([&rows[bit / W::T], &rows[(bit + self.width - 1) / W::T]], (bit % W::T) as u32)
    }

    /// Fills `out` with `map` of each offset from position `first` on, a row of lanes at a time.
    ///
    /// The block must be full, and its width must not be 0.
    #[inline(always)]
    pub fn unpack_range<W: Word, T: Pod>(
        &self,
        first: usize,
        mut out: &mut [T],
        map: impl Fn(W) -> T + Copy,
    ) {
        let mask = W::truncate(self.max_offset());
        with_simd(
            #[inline(always)]
            move || {
                let mut position = first;
                while !out.is_empty() {
                    let ([low, high], shift) = self.rows_of::<W>(position);
                    let lane = position % W::LANES;
                    let count = out.len().min(W::LANES - lane);
                    let part = out.split_off_mut(..count).expect("it is no longer");
                    if count == W::LANES {
                        unpack_row(low, high, shift, mask, part, map);
                    } else {
                        // At either end of the range, unpack every lane and keep those wanted.
                        let mut all = [T::zeroed(); ROW_BYTES];
                        unpack_row(low, high, shift, mask, &mut all, map);
                        part.copy_from_slice(&all[lane..lane + count]);
                    }
                    position += count;
                }
            },
        );
    }

    /// Fills `out` with `map` of the offset at each of `positions`, one at a time.
    ///
    /// The block may be short, but its width must not be 0.
    #[inline(always)]
    pub fn unpack_at<T>(
        &self,
        positions: impl Iterator<Item = usize>,
        out: &mut [T],
        map: impl Fn(u64) -> T,
    ) {
        let mask = self.max_offset();
        let slots = out.iter_mut().zip(positions);
        if !self.is_full {
            return slots.for_each(|(slot, at)| *slot = map(self.short_block_bits(at) & mask));
        }
        with_word_type!(self.width, W => slots.for_each(|(slot, at)| {
            let ([low, high], shift) = self.rows_of::<W>(at % BLOCK);
            let bits = word::<W>(low, at % W::LANES).joined(word(high, at % W::LANES), shift);
            *slot = map(Into::<u64>::into(bits) & mask);
        }));
    }

    /// Fills `out` with `map` of each offset of a short block from position `first` on.
    ///
    /// Most of a small table's inner lists are such a block.
    #[inline(always)]
    pub fn unpack_short<T>(&self, first: usize, out: &mut [T], map: impl Fn(u64) -> T + Copy) {
        /// Eight offsets take a whole number of bytes, so the shifts repeat from one group to the next.
        const GROUP: usize = 8;
        /// Eight bytes hold such an offset, at whichever bit it starts.
        const MAX_WIDTH: usize = 56;
        const WINDOW_BYTES: usize = 64 + size_of::<u64>();

        let (width, mask) = (self.width, self.max_offset());
        let mut done = 0;
        if width <= MAX_WIDTH {
            let start = first * width;
            let bits: [usize; GROUP] = std::array::from_fn(|at| start % 8 + at * width);
            let mut rest = &self.packed[start / 8..];
            with_simd(
                #[inline(always)]
                || {
                    for group in out.as_chunks_mut::<GROUP>().0 {
                        let Some(window) = rest.first_chunk::<WINDOW_BYTES>() else { break };
                        // The remainder changes nothing, but it spares a bounds check.
                        let word = |bit: usize| word_at(window, bit / 8 % 64) >> (bit % 8);
                        *group = bits.map(|bit| map(word(bit) & mask));
                        (rest, done) = (&rest[width..], done + GROUP);
                    }
                },
            );
        }
        self.unpack_at(first + done.., &mut out[done..], map);
    }

    /// Returns 64 bits of a short block, from the start of the offset at `position`.
    #[inline]
    fn short_block_bits(&self, position: usize) -> u64 {
        let bit = position * self.width;
        let rest = &self.packed[bit / 8..];
        // An offset can start within a byte and so span nine. Load 16, padded at the list's end.
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        (u128::from_le_bytes(window) >> (bit % 8)) as u64
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], start: usize) -> u64 {
    bytemuck::pod_read_unaligned(&bytes[start..start + size_of::<u64>()])
}

/// Returns the word of `lane` in `row`.
#[inline(always)]
fn word<W: Word>(row: &[u8; ROW_BYTES], lane: usize) -> W {
    bytemuck::pod_read_unaligned(&row[lane * size_of::<W>()..][..size_of::<W>()])
}

/// Unpacks one offset from every lane, and writes `map` of each to `out`. `mask` has the bits of an offset.
#[inline(always)]
fn unpack_row<W: Word, T>(
    low: &[u8; ROW_BYTES],
    high: &[u8; ROW_BYTES],
    shift: u32,
    mask: W,
    out: &mut [T],
    map: impl Fn(W) -> T,
) {
    // Copies of the rows cannot overlap `out`, so the compiler vectorises the loop without checking
    // for that.
    let (low, high) = (*low, *high);
    let slots = out[..W::LANES].iter_mut().enumerate();
    if size_of::<W>() == 1 {
        let offsets = unpack_bytes(low, high, shift, mask.into());
        slots.for_each(|(lane, slot)| *slot = map(word(&offsets, lane)));
    } else {
        for (lane, slot) in slots {
            *slot = map(word::<W>(&low, lane).joined(word(&high, lane), shift) & mask);
        }
    }
}

/// The offsets of a row whose words are bytes.
///
/// x86 has no vector shift of bytes. So eight are shifted as one number, and masks drop the bits that cross between them.
#[inline(always)]
fn unpack_bytes(
    low: [u8; ROW_BYTES],
    high: [u8; ROW_BYTES],
    shift: u32,
    mask: u64,
) -> [u8; ROW_BYTES] {
    const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
    let from_low = mask & (0xff >> shift);
    let [from_low, from_high] = [from_low, mask ^ from_low].map(|bits| bits * EACH_BYTE);
    let [mut offsets, high]: [[u64; ROW_BYTES / 8]; 2] = bytemuck::cast([low, high]);
    for (low, high) in offsets.iter_mut().zip(high) {
        *low = ((*low >> shift) & from_low) | ((high << (8 - shift)) & from_high);
    }
    bytemuck::cast(offsets)
}
