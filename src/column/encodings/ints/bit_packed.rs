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

use bytemuck::Pod;
use bytes::Bytes;
use fastlanes::{BitPacking, FL_ORDER};

use super::{Context, Encoding, Interval, Ints, Opened, decode_and_compare};
use crate::column::kernels::{self, BLOCK, wide};
use crate::column::selection::blocks;
use crate::column::wire::{Cursor, ensure, put_signed, signed_bytes};

/// Up to this many values are taken one by one, and not by unpacking their block.
const FEW: usize = 24;

trait Word: BitPacking + Pod + Ord + Into<u64> {
    fn truncate(value: u64) -> Self;
    fn minus(self, other: Self) -> Self;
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
        }
    )*};
}
words!(u8, u16, u32, u64);

/// Calls a function that is generic over the word for a width.
macro_rules! by_word {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            ..=8 => $function::<u8>($($argument),*),
            9..=16 => $function::<u16>($($argument),*),
            17..=32 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

/// The bits that a distance of up to `span` needs.
pub fn width_of(span: u64) -> usize {
    (u64::BITS - span.leading_zeros()) as usize
}

fn packed_bytes(values: usize, width: usize) -> usize {
    (values * width).div_ceil(8)
}

/// The base and width of each block of a list, from which its size is known before it is written.
pub struct Frames {
    blocks: Vec<(i64, usize)>,
    pub min: i64,
    pub max: i64,
    pub size: usize,
}

impl Frames {
    pub fn of<T: Copy + Ord + Into<i64>>(values: &[T]) -> Self {
        let blocks = Vec::with_capacity(values.len().div_ceil(BLOCK));
        let mut frames = Self { blocks, min: i64::MAX, max: i64::MIN, size: 1 };
        for block in values.chunks(BLOCK) {
            let (min, max) = wide(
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
                Some(block) => by_word!(width, write_block(block, base, width, &mut out)),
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
    wide(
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

pub(super) fn open(len: usize, _: Context, cursor: &mut Cursor) -> Opened {
    let count = len.div_ceil(BLOCK);
    cursor.hold(count * size_of::<(i64, usize, usize)>())?;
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

struct Block<'a> {
    base: i64,
    width: usize,
    /// From the block's first byte to the end of the list.
    packed: &'a [u8],
    full: bool,
}

impl Packed {
    fn block_of(&self, row: usize) -> Block<'_> {
        let (base, width, start) = self.frames[row / BLOCK];
        Block { base, width, packed: &self.packed[start..], full: row / BLOCK < self.len / BLOCK }
    }
}

impl Ints for Packed {
    fn read(&self, start: usize, mut out: &mut [i64]) {
        for rows in blocks(start..start + out.len()) {
            let (block, first) = (self.block_of(rows.start), rows.start % BLOCK);
            let out = out.split_off_mut(..rows.len()).expect("the blocks add up to it");
            if block.worth_unpacking(out.len()) {
                by_word!(block.width, read_block(&block, first, out));
            } else {
                block.get_each(first.., out);
            }
        }
    }

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        let (block, first) = (self.block_of(rows.start), rows.start % BLOCK);
        let positions = offsets.iter().map(|&offset| first + usize::from(offset));
        if block.worth_unpacking(out.len()) {
            by_word!(block.width, pick_from_block(&block, positions, out));
        } else {
            block.get_each(positions, out);
        }
    }

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        let block = self.block_of(start);
        let most = u64::MAX.checked_shr(64 - block.width as u32).unwrap_or(0);
        let [low, high] =
            [interval.low, interval.high()].map(|end| end.wrapping_sub(block.base) as u64);
        if block.width == 0 || (low > most && high > most) {
            flags.fill(interval.contains(block.base).into());
        } else if block.full {
            let ends = (if low > most { 0 } else { low }, high.min(most));
            by_word!(block.width, compare_block(&block, start % BLOCK, ends, flags));
        } else {
            decode_and_compare(self, start, interval, flags);
        }
    }
}

impl Block<'_> {
    fn worth_unpacking(&self, wanted: usize) -> bool {
        self.full && self.width > 0 && wanted > FEW
    }

    #[inline(always)]
    fn unpack<W: Word>(&self, distances: &mut [W; BLOCK]) {
        let bytes = &self.packed[..packed_bytes(BLOCK, self.width)];
        if let Ok(words) = bytemuck::try_cast_slice(bytes) {
            return kernels::unpack(self.width, words, distances);
        }
        let aligned = &mut [W::zeroed(); BLOCK][..bytes.len() / size_of::<W>()];
        bytemuck::cast_slice_mut(aligned).copy_from_slice(bytes);
        kernels::unpack(self.width, aligned, distances);
    }

    fn get_each(&self, positions: impl Iterator<Item = usize>, out: &mut [i64]) {
        if self.width == 0 {
            return out.fill(self.base);
        }
        let mask = u64::MAX >> (64 - self.width);
        for (slot, position) in out.iter_mut().zip(positions) {
            let bits = if self.full {
                by_word!(self.width, lane_bits(self, position))
            } else {
                self.stream_bits(position)
            };
            *slot = self.base.wrapping_add_unsigned(bits & mask);
        }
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

/// A distance in a full block, with other bits above it.
#[inline(always)]
fn lane_bits<W: Word>(block: &Block, position: usize) -> u64 {
    let lane = position % W::LANES;
    let bit = (FL_ORDER[(position % 128 - lane) / 16] * 8 + position / 128) * block.width;
    let word = |index: usize| -> u64 {
        let at = (index * W::LANES + lane) * size_of::<W>();
        bytemuck::pod_read_unaligned::<W>(&block.packed[at..at + size_of::<W>()]).into()
    };
    // If the distance lies in one word, the second copy of that word falls above it.
    let (low, high) = (word(bit / W::T), word((bit + block.width - 1) / W::T));
    ((u128::from(high) << W::T | u128::from(low)) >> (bit % W::T)) as u64
}

fn read_block<W: Word>(block: &Block, first: usize, out: &mut [i64]) {
    let (mut distances, base) = ([W::zeroed(); BLOCK], block.base);
    block.unpack(&mut distances);
    wide(
        #[inline(always)]
        || {
            for (slot, &distance) in out.iter_mut().zip(&distances[first..]) {
                *slot = base.wrapping_add_unsigned(distance.into());
            }
        },
    );
}

fn pick_from_block<W: Word>(
    block: &Block,
    positions: impl Iterator<Item = usize>,
    out: &mut [i64],
) {
    let mut distances = [W::zeroed(); BLOCK];
    block.unpack(&mut distances);
    for (slot, position) in out.iter_mut().zip(positions) {
        *slot = block.base.wrapping_add_unsigned(distances[position % BLOCK].into());
    }
}

fn compare_block<W: Word>(block: &Block, first: usize, ends: (u64, u64), flags: &mut [u8]) {
    let mut distances = [W::zeroed(); BLOCK];
    block.unpack(&mut distances);
    let low = W::truncate(ends.0);
    let span = W::truncate(ends.1).minus(low);
    wide(
        #[inline(always)]
        || {
            for (flag, distance) in flags.iter_mut().zip(&distances[first..]) {
                *flag = (distance.minus(low) <= span).into();
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::tests::{open_ints, seeded};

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
            let frames = Frames::of(&values);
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
