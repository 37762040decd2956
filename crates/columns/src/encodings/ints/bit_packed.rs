//! Bit-packing with a frame of reference: each number as its offset from a base, in as few bits as
//! the largest offset needs.
//!
//! Each block of 1,024 values has its own base, which is its least value, and its own bit width. It
//! suits numbers that are close to their neighbours. It is also what the search falls back on, so
//! nearly every chain of encodings ends here.
//!
//! ```text
//! for each block:   u8        its width in bits: 0 to 64
//!                   signed    its base, less that of the block before, or less 0
//! for each block:   bytes     its offsets: values * width / 8 bytes, rounded up
//! ```
//!
//! A full block is in FastLanes' interleaved order, which [`unpack`](super::unpack) describes, in
//! the narrowest words of 8, 16, 32 or 64 bits that hold its width. A last, shorter block is a
//! plain stream of bits, lowest first, so that it pays for no unused values.
//!
//! Reading unpacks the offsets and adds the base. A filter does not add it: it subtracts the base
//! from its own range once, and compares the offsets as they are unpacked. Narrow words are what
//! make that fast, since 32 offsets of a byte fit one AVX2 register. A block whose base and width
//! put it wholly inside or outside the range is not read at all.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::interval::Overlap;
use super::lanes::{Lane, impl_reads_with_fill};
use super::unpack::{PackedBlock, Word, with_word_type};
use super::{Encoding, IntReader, Interval, OpenResult, ReadContext, decode_and_compare};
use crate::kernels::{self, BLOCK, prefetch, with_simd};
use crate::selection::blocks;
use crate::wire::{Cursor, ensure, put_signed, signed_bytes};

/// A read of up to this many consecutive values unpacks them one by one, and not with vectors.
const FEW_NEIGHBOURS: usize = 8;
/// A pick of up to this many scattered values unpacks them one by one. For more, it is faster to
/// unpack the whole range and pick from that.
const FEW_SCATTERED: usize = 48;

/// How far ahead of the block being read the list is prefetched. The processor's own prefetcher
/// stops at the end of each page.
const PREFETCH_DISTANCE_BYTES: usize = 4096;

/// A read that wants less than one value for this many bytes of its block does not prefetch. It
/// would not touch most of what was fetched.
const MAX_PREFETCH_BYTES_PER_VALUE: usize = 512;

/// Returns the bits that it takes to store any number from 0 to `span`.
pub fn width_of(span: u64) -> usize {
    (u64::BITS - span.leading_zeros()) as usize
}

/// Returns the largest number that `width` bits can hold, for a width of 0 to 64.
#[inline]
pub fn max_of_width(width: usize) -> u64 {
    // A shift by 64 overflows, so a width of 0 needs its own answer.
    u64::MAX.checked_shr(64 - width as u32).unwrap_or(0)
}

fn packed_bytes(values: usize, width: usize) -> usize {
    (values * width).div_ceil(8)
}

/// The base and the width of each block of a list. They give its bit-packed size without writing
/// it.
pub struct BlockFrames {
    /// Each block's base and width.
    blocks: Vec<(i64, usize)>,
    /// The least value in the list, or `i64::MAX` if it is empty.
    pub min: i64,
    /// The greatest value in the list, or `i64::MIN` if it is empty.
    pub max: i64,
    /// The exact number of bytes that [`encode`](Self::encode) returns.
    pub size: usize,
}

impl BlockFrames {
    /// Measures `values`, in one pass.
    pub fn of<T: Copy + Ord + Into<i64>>(values: &[T]) -> Self {
        let blocks = Vec::with_capacity(values.len().div_ceil(BLOCK));
        // The size starts with the byte for the encoding's id.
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
            frames.min = frames.min.min(min);
            frames.max = frames.max.max(max);
        }
        frames
    }

    /// The bits that each of the list's `rows` takes when it is bit-packed.
    pub fn bits_per_row(&self, rows: usize) -> f64 {
        (self.size * 8) as f64 / rows as f64
    }

    /// Bit-packs `values`, which must be the ones that were measured.
    pub fn encode<T: Copy + Into<i64>>(&self, values: &[T]) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size);
        let mut before = 0;
        out.push(Encoding::BitPacked as u8);
        for &(base, width) in &self.blocks {
            out.push(width as u8);
            put_signed(&mut out, base.wrapping_sub(std::mem::replace(&mut before, base)));
        }
        for (block, &(base, width)) in values.chunks(BLOCK).zip(&self.blocks) {
            match block.as_array() {
                _ if width == 0 => {}
                Some(block) => {
                    with_word_type!(width, W => write_full_block::<W>(block, base, width, &mut out))
                }
                None => write_short_block(block, base, width, &mut out),
            }
        }
        out
    }
}

/// Appends the offsets of a full block from `base`, in FastLanes' order over words of type `W`.
fn write_full_block<W: Word>(
    values: &[impl Copy + Into<i64>; BLOCK],
    base: i64,
    width: usize,
    out: &mut Vec<u8>,
) {
    let mut offsets = [W::zeroed(); BLOCK];
    let mut packed = [W::zeroed(); BLOCK];
    with_simd(
        #[inline(always)]
        || {
            for (offset, &value) in offsets.iter_mut().zip(values) {
                *offset = W::truncate(value.into().wrapping_sub(base) as u64);
            }
        },
    );
    // `W::T` is FastLanes' name for the bits in a word.
    let packed = &mut packed[..BLOCK * width / W::T];
    kernels::pack(width, &offsets, packed);
    out.extend_from_slice(bytemuck::cast_slice(packed));
}

/// Appends the offsets of a short block from `base`, as a stream of bits, lowest first.
fn write_short_block(values: &[impl Copy + Into<i64>], base: i64, width: usize, out: &mut Vec<u8>) {
    // The low `bits` bits of `pending` are yet to be written. They are fewer than 64 between
    // values, so another value always fits.
    let mut pending = 0u128;
    let mut bits = 0;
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
    cursor.count_heap(count * size_of::<Frame>())?;
    let mut frames = Vec::with_capacity(count);
    let mut base = 0i64;
    let mut end = 0;
    for block in blocks(0..len) {
        let width = cursor.byte()?.into();
        ensure(width <= 64, "a bit width is over 64")?;
        base = base.wrapping_add(cursor.signed()?);
        frames.push(Frame { base, width, start: end });
        end += packed_bytes(block.len(), width);
    }
    Ok(Arc::new(BitPackedReader { len, frames, packed: cursor.bytes(end)? }))
}

/// What the reader knows of one block from the list's header.
#[derive(Clone, Copy)]
struct Frame {
    base: i64,
    width: usize,
    /// Where the block's bytes start in [`BitPackedReader::packed`].
    start: usize,
}

struct BitPackedReader {
    len: usize,
    frames: Vec<Frame>,
    /// The packed offsets of all the blocks.
    packed: Bytes,
}

impl BitPackedReader {
    /// Returns the block that has `row`, of which the caller is about to read `wanted` values.
    ///
    /// A read from a block's first row is taken for part of a scan, and prefetches later blocks.
    #[inline]
    fn block_of(&self, row: usize, wanted: usize) -> PackedBlock<'_> {
        let Frame { base, width, start } = self.frames[row / BLOCK];
        let packed = &self.packed[start..];
        let bytes = packed_bytes(BLOCK, width);
        if row.is_multiple_of(BLOCK) && wanted * MAX_PREFETCH_BYTES_PER_VALUE > bytes {
            // Each block fetches its own length, one distance ahead. The first also fetches
            // everything up to there.
            let from = if start == 0 { 0 } else { PREFETCH_DISTANCE_BYTES };
            let to = PREFETCH_DISTANCE_BYTES + bytes;
            prefetch(&packed[from.min(packed.len())..to.min(packed.len())]);
        }
        PackedBlock { base, width, packed, is_full: row / BLOCK < self.len / BLOCK }
    }

    fn fill<L: Lane>(&self, start: usize, mut out: &mut [L]) {
        for rows in blocks(start..start + out.len()) {
            let block = self.block_of(rows.start, rows.len());
            let first = rows.start % BLOCK;
            let out = out.split_off_mut(..rows.len()).expect("the blocks add up to it");
            let base = L::low(block.base);
            let value = move |offset: u64| base.plus(L::low(offset as i64));
            if block.width == 0 {
                with_simd(
                    #[inline(always)]
                    || out.fill(base),
                );
            } else if !block.is_full {
                block.unpack_short(first, out, value);
            } else if out.len() > FEW_NEIGHBOURS {
                with_word_type!(block.width, W => {
                    block.unpack_range(first, out, move |it: W| value(widen(it)));
                });
            } else {
                block.unpack_at(first.., out, value);
            }
        }
    }
}

#[inline(always)]
fn widen(word: impl Word) -> u64 {
    word.into()
}

impl IntReader for BitPackedReader {
    impl_reads_with_fill!();

    fn pick(&self, rows: Range<usize>, picked: &[u16], out: &mut [i64]) {
        let block = self.block_of(rows.start, out.len());
        let first = rows.start % BLOCK;
        let value = |offset| block.base.wrapping_add_unsigned(offset);
        if block.width == 0 {
            out.fill(block.base);
        } else if block.is_full && out.len() > FEW_SCATTERED {
            with_word_type!(block.width, W => {
                let mut offsets = [W::default(); BLOCK];
                block.unpack_range(first, &mut offsets[..rows.len()], |it: W| it);
                for (slot, &at) in out.iter_mut().zip(picked) {
                    // The remainder changes nothing, but it spares a bounds check.
                    *slot = value(widen(offsets[usize::from(at) % BLOCK]));
                }
            });
        } else {
            let positions = picked.iter().map(|&at| first + usize::from(at));
            with_simd(
                #[inline(always)]
                || block.unpack_at(positions, out, value),
            );
        }
    }

    fn bounds(&self, row: usize) -> Option<Interval> {
        let block = self.block_of(row, 0);
        Some(Interval::new(block.base, block.max_offset()))
    }

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        let block = self.block_of(start, flags.len());
        match interval.overlap(Interval::new(block.base, block.max_offset())) {
            Overlap::Uniform(passes) => flags.fill(passes.into()),
            Overlap::Offsets(low, high) if block.is_full => with_word_type!(block.width, W => {
                // This is `Interval::contains`, in the block's own narrow words.
                let (low, span) = (W::truncate(low), W::truncate(high.wrapping_sub(low)));
                let passes = move |it: W| u8::from(it.minus(low) <= span);
                block.unpack_range(start % BLOCK, flags, passes);
            }),
            Overlap::Offsets(..) => decode_and_compare(self, start, interval, flags),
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
