//! Numbers as distances from a base, with a base and a bit width for each block of 1,024.
//!
//! ```text
//! u8, signed    for each block: its width, 0 to 64, and its base less that of the block before
//! bytes         for each block, its distances
//! ```
//!
//! A full block is in FastLanes' order, over the narrowest words of 8, 16, 32 or 64 bits that hold
//! its width. A last, shorter block is a stream of bits, lowest first, so it pays for no unused
//! values. Narrow words are what make comparisons fast: 32 distances fit one AVX2 register.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::interval::Overlap;
use super::lanes::{Lane, impl_reads_with_fill};
use super::unpack::{Block, Word, with_word_type};
use super::{Encoding, IntReader, Interval, OpenResult, ReadContext, decode_and_compare};
use crate::kernels::{self, BLOCK, prefetch, with_simd};
use crate::selection::blocks;
use crate::wire::{Cursor, ensure, put_signed, signed_bytes};

/// Up to this many neighbours, or this many scattered values, are taken one by one.
const FEW_NEIGHBOURS: usize = 8;
const FEW_SCATTERED: usize = 48;

/// How far ahead of a block the list is fetched into the cache. The processor's own guesses stop at
/// the end of each page.
const AHEAD: usize = 4096;

/// The bits that a distance of up to `span` needs.
pub fn width_of(span: u64) -> usize {
    (u64::BITS - span.leading_zeros()) as usize
}

fn packed_bytes(values: usize, width: usize) -> usize {
    (values * width).div_ceil(8)
}

/// The base and width of each block of a list, from which its size is known before it is written.
pub struct BlockFrames {
    blocks: Vec<(i64, usize)>,
    pub min: i64,
    pub max: i64,
    pub size: usize,
}

impl BlockFrames {
    pub fn of<T: Copy + Ord + Into<i64>>(values: &[T]) -> Self {
        let blocks = Vec::with_capacity(values.len().div_ceil(BLOCK));
        let mut frames = Self { blocks, min: i64::MAX, max: i64::MIN, size: 1 };
        for block in values.chunks(BLOCK) {
            let (min, max) = with_simd(
                #[inline(always)]
                || block.iter().fold((block[0], block[0]), |(a, b), &it| (a.min(it), b.max(it))),
            );
            let (min, max): (i64, i64) = (min.into(), max.into());
            let width = width_of(max.abs_diff(min));
            let before = frames.blocks.last().map_or(0, |&(base, _)| base);
            frames.size += 1 + signed_bytes(min.wrapping_sub(before));
            frames.size += packed_bytes(block.len(), width);
            frames.blocks.push((min, width));
            (frames.min, frames.max) = (frames.min.min(min), frames.max.max(max));
        }
        frames
    }

    /// `values` must be those that the frames are of.
    pub fn encode<T: Copy + Into<i64>>(&self, values: &[T]) -> Vec<u8> {
        let (mut out, mut before) = (Vec::with_capacity(self.size), 0);
        out.push(Encoding::BitPacked as u8);
        for &(base, width) in &self.blocks {
            out.push(width as u8);
            put_signed(&mut out, base.wrapping_sub(std::mem::replace(&mut before, base)));
        }
        for (block, &(base, width)) in values.chunks(BLOCK).zip(&self.blocks) {
            match block.as_array() {
                _ if width == 0 => {}
                Some(block) => {
                    with_word_type!(width, W => write_block::<W>(block, base, width, &mut out))
                }
                None => write_bits(block, base, width, &mut out),
            }
        }
        out
    }
}

fn write_block<W: Word>(
    values: &[impl Copy + Into<i64>; BLOCK],
    base: i64,
    width: usize,
    out: &mut Vec<u8>,
) {
    let (mut distances, mut packed) = ([W::zeroed(); BLOCK], [W::zeroed(); BLOCK]);
    with_simd(
        #[inline(always)]
        || {
            for (distance, &value) in distances.iter_mut().zip(values) {
                *distance = W::truncate(value.into().wrapping_sub(base) as u64);
            }
        },
    );
    let packed = &mut packed[..BLOCK * width / W::T];
    kernels::pack(width, &distances, packed);
    out.extend_from_slice(bytemuck::cast_slice(packed));
}

fn write_bits(values: &[impl Copy + Into<i64>], base: i64, width: usize, out: &mut Vec<u8>) {
    let (mut pending, mut bits) = (0u128, 0);
    for &value in values {
        pending |= u128::from(value.into().wrapping_sub(base) as u64) << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= 64;
            bits -= 64;
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..bits.div_ceil(8)]);
}

pub(super) fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let count = len.div_ceil(BLOCK);
    cursor.count_heap(count * size_of::<(i64, usize, usize)>())?;
    let (mut frames, mut base, mut end) = (Vec::with_capacity(count), 0i64, 0);
    for block in blocks(0..len) {
        let width = cursor.byte()?.into();
        ensure(width <= 64, "a bit width is over 64")?;
        base = base.wrapping_add(cursor.signed()?);
        frames.push((base, width, end));
        end += packed_bytes(block.len(), width);
    }
    Ok(Arc::new(Packed { len, frames, packed: cursor.bytes(end)? }))
}

struct Packed {
    len: usize,
    /// Each block's base and width, and where in `packed` it starts.
    frames: Vec<(i64, usize, usize)>,
    packed: Bytes,
}

impl Packed {
    /// The block that has `row`. `wanted` of its values say whether later bytes will be wanted too.
    #[inline]
    fn block_of(&self, row: usize, wanted: usize) -> Block<'_> {
        let (base, width, start) = self.frames[row / BLOCK];
        let (packed, bytes) = (&self.packed[start..], packed_bytes(BLOCK, width));
        if row.is_multiple_of(BLOCK) && wanted * 512 > bytes {
            let from = if start == 0 { 0 } else { AHEAD };
            prefetch(&packed[from.min(packed.len())..(AHEAD + bytes).min(packed.len())]);
        }
        Block { base, width, packed, full: row / BLOCK < self.len / BLOCK }
    }

    fn fill<L: Lane>(&self, start: usize, mut out: &mut [L]) {
        for rows in blocks(start..start + out.len()) {
            let (block, first) = (self.block_of(rows.start, rows.len()), rows.start % BLOCK);
            let out = out.split_off_mut(..rows.len()).expect("the blocks add up to it");
            let base = L::low(block.base);
            let value = move |distance: u64| base.plus(L::low(distance as i64));
            if block.width == 0 {
                out.fill(base);
            } else if block.full && out.len() > FEW_NEIGHBOURS {
                with_word_type!(block.width, W => block.map(first, out, move |it: W| value(widen(it))));
            } else {
                block.each(first.., out, value);
            }
        }
    }
}

#[inline(always)]
fn widen(word: impl Word) -> u64 {
    word.into()
}

impl IntReader for Packed {
    impl_reads_with_fill!();

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        let (block, first) = (self.block_of(rows.start, out.len()), rows.start % BLOCK);
        let value = |distance| block.base.wrapping_add_unsigned(distance);
        if block.width == 0 {
            out.fill(block.base);
        } else if block.full && out.len() > FEW_SCATTERED {
            with_word_type!(block.width, W => {
                let mut distances = [W::default(); BLOCK];
                block.map(first, &mut distances[..rows.len()], |it: W| it);
                for (slot, &offset) in out.iter_mut().zip(offsets) {
                    *slot = value(widen(distances[usize::from(offset) % BLOCK]));
                }
            });
        } else {
            let positions = offsets.iter().map(|&offset| first + usize::from(offset));
            with_simd(
                #[inline(always)]
                || block.each(positions, out, value),
            );
        }
    }

    fn bounds(&self, row: usize) -> Option<Interval> {
        let block = self.block_of(row, 0);
        Some(Interval::new(block.base, block.most()))
    }

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        let block = self.block_of(start, flags.len());
        match interval.overlap(Interval::new(block.base, block.most())) {
            Overlap::Uniform(passes) => flags.fill(passes.into()),
            Overlap::Distances(low, high) if block.full => with_word_type!(block.width, W => {
                let (low, span) = (W::truncate(low), W::truncate(high.wrapping_sub(low)));
                block.map(start % BLOCK, flags, move |it: W| u8::from(it.minus(low) <= span));
            }),
            Overlap::Distances(..) => decode_and_compare(self, start, interval, flags),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{open_ints, seeded};

    #[test]
    fn the_codecs_bit_order_is_the_formats() {
        let mut rng = seeded();
        for width in 1..=64usize {
            let word = width.next_power_of_two().max(8);
            let lanes = BLOCK / word;
            let mut packed = vec![0; packed_bytes(BLOCK, width)];
            rng.fill(&mut packed);
            let header = [Encoding::BitPacked as u8, width as u8, 0];
            let values = open_ints([&header[..], &packed].concat(), BLOCK).to_vec(BLOCK);
            for (lane, row) in (0..lanes).flat_map(|lane| (0..word).map(move |row| (lane, row))) {
                let bit = |index: usize| {
                    let in_lane = row * width + index;
                    let at = (in_lane / word * lanes + lane) * word + in_lane % word;
                    i64::from(packed[at / 8] >> (at % 8) & 1) << index
                };
                let position = [0, 4, 2, 6, 1, 5, 3, 7][row / 8] * 16 + row % 8 * 128 + lane;
                assert_eq!(values[position], (0..width).map(bit).fold(0, |all, bit| all | bit));
            }
        }
    }

    #[test]
    fn every_width_is_read_and_compared_in_full_and_short_blocks() {
        let mut rng = seeded();
        for width in 0..=64 {
            let len = BLOCK + rng.usize(2..BLOCK);
            let span = u64::MAX.checked_shr(64 - width).unwrap_or(0);
            let mut any = || i64::MIN.wrapping_add_unsigned(rng.u64(..=span));
            let mut values: Vec<i64> = (0..len).map(|_| any()).collect();
            for first in [0, BLOCK] {
                values[first] = i64::MIN;
                values[first + 1] = i64::MIN.wrapping_add_unsigned(span);
            }
            let frames = BlockFrames::of(&values);
            let encoded = frames.encode(&values);
            assert_eq!(encoded.len(), frames.size);
            assert_eq!(encoded.len(), 14 + packed_bytes(len, width as usize));

            let reader = open_ints(encoded, len);
            assert_eq!(reader.to_vec(len), values);
            for (row, &value) in values.iter().enumerate() {
                let mut one = [0];
                reader.read(row, &mut one);
                assert_eq!(one, [value]);
            }
            let ends = [any(), any(), i64::MIN, i64::MAX, 0];
            for interval in ends.iter().flat_map(|&a| ends.map(|b| Interval::between(a, b))) {
                for rows in blocks(7..len) {
                    let mut flags = vec![2; rows.len()];
                    reader.compare(rows.start, interval, &mut flags);
                    let expected = values[rows].iter().map(|&it| u8::from(interval.contains(it)));
                    assert!(expected.eq(flags), "{interval:?} at width {width}");
                }
            }
        }
    }
}
