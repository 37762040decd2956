//! Numbers as distances from a base, with a base and a bit width for each block of 1,024. The other
//! encodings store their codes and lengths this way too.
//!
//! ```text
//! u8        for each block, its width: 0 to 64
//! i64       for each block, its base
//! padding   to a multiple of 8, if there is a full block
//! bytes     for each block, its distances
//! ```
//!
//! A full block is in FastLanes' order, over 32-bit words if its width allows and 64-bit words if
//! not. A last, shorter block is a stream of bits, lowest first, so it pays for no unused values.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use fastlanes::BitPacking;

use super::Plan;
use crate::column::kernels::{self, BLOCK};
use crate::column::piece::Encoding;
use crate::column::wire::{Cursor, corrupt};
use crate::error::Result;

const WORD: usize = size_of::<u64>();

/// The base and width of one block.
#[derive(Clone, Copy)]
struct Frame {
    base: i64,
    width: usize,
}

fn packed_bytes(values: usize, width: usize) -> usize {
    (values * width).div_ceil(8)
}

/// The heap that a [`Packing`] of `len` values holds.
pub fn scratch_bound(len: usize) -> usize {
    len.div_ceil(BLOCK) * size_of::<Frame>()
}

/// Values, owned or borrowed, with the frame of each block.
pub struct Packing<V> {
    values: V,
    frames: Vec<Frame>,
    size: usize,
}

impl<T: Copy + Ord + Into<i64>, V: std::ops::Deref<Target = [T]>> Packing<V> {
    pub fn new(values: V) -> Self {
        let mut size = if values.len() >= BLOCK { WORD - 1 } else { 0 };
        let frame = |block: &[T]| {
            let (min, max) = block
                .iter()
                .fold((block[0], block[0]), |(min, max), &value| (min.min(value), max.max(value)));
            let span = max.into().abs_diff(min.into());
            let width = (u64::BITS - span.leading_zeros()) as usize;
            size += 1 + WORD + packed_bytes(block.len(), width);
            Frame { base: min.into(), width }
        };
        let frames = values.chunks(BLOCK).map(frame).collect();
        Self { values, frames, size }
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T: Copy + Into<i64>, V: std::ops::Deref<Target = [T]>> Plan for Packing<V> {
    fn encoding(&self) -> Encoding {
        Encoding::BitPacked
    }

    fn size(&self) -> usize {
        self.size
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.frames.iter().map(|frame| frame.width as u8));
        out.extend(self.frames.iter().flat_map(|frame| frame.base.to_le_bytes()));
        if self.values.len() >= BLOCK {
            out.resize(out.len().next_multiple_of(WORD), 0);
        }
        for (block, &Frame { base, width }) in self.values.chunks(BLOCK).zip(&self.frames) {
            let distances = block.iter().map(|&value| value.into().wrapping_sub(base) as u64);
            match width {
                0 => {}
                _ if block.len() < BLOCK => write_bits(distances, width, out),
                1..=32 => write_block(distances.map(|distance| distance as u32), width, out),
                _ => write_block(distances, width, out),
            }
        }
    }
}

fn write_block<W: BitPacking + Pod>(
    distances: impl Iterator<Item = W>,
    width: usize,
    out: &mut Vec<u8>,
) {
    let (mut block, mut packed) = ([W::zeroed(); BLOCK], [W::zeroed(); BLOCK]);
    block.iter_mut().zip(distances).for_each(|(slot, distance)| *slot = distance);
    let packed = &mut packed[..BLOCK * width / W::T];
    kernels::pack(width, &block, packed);
    out.extend_from_slice(bytemuck::cast_slice(packed));
}

fn write_bits(distances: impl Iterator<Item = u64>, width: usize, out: &mut Vec<u8>) {
    let (mut pending, mut bits) = (0u128, 0);
    for distance in distances {
        pending |= u128::from(distance) << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= 64;
            bits -= 64;
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..bits.div_ceil(8)]);
}

pub struct Reader {
    len: usize,
    /// Each block's frame, and where in `packed` it starts.
    blocks: Vec<(Frame, usize)>,
    packed: Bytes,
}

impl Reader {
    pub fn open(len: usize, cursor: &mut Cursor) -> Result<Self> {
        let widths = cursor.slice(len.div_ceil(BLOCK))?;
        let bases = cursor.slice(widths.len() * WORD)?.as_chunks().0;
        if widths.iter().any(|&width| width > 64) {
            return Err(corrupt("a bit width is over 64"));
        }
        if len >= BLOCK {
            cursor.align(WORD)?;
        }
        let mut end = 0;
        let mut blocks = Vec::with_capacity(widths.len());
        for (index, (&width, &base)) in widths.iter().zip(bases).enumerate() {
            let frame = Frame { base: i64::from_le_bytes(base), width: width.into() };
            blocks.push((frame, end));
            end += packed_bytes(BLOCK.min(len - index * BLOCK), frame.width);
        }
        Ok(Self { len, blocks, packed: cursor.bytes(end)? })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<(Frame, usize)>()
    }

    /// Whether every value is in `0..limit`. Unpacks only the blocks whose frames leave it open.
    pub fn all_below(&self, limit: usize) -> bool {
        let mut within = Vec::new();
        self.blocks.iter().zip(self.ranges()).all(|(&(Frame { base, width }, _), range)| {
            if base >= 0 && i128::from(base) + (1 << width) <= limit as i128 {
                return true;
            }
            within.clear();
            self.read_into(range, |value| (value as u64) < limit as u64, &mut within);
            !within.contains(&false)
        })
    }

    /// The positions of each block.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let len = self.len;
        (0..len).step_by(BLOCK).map(move |first| first..len.min(first + BLOCK))
    }

    /// The values in `range`, each passed through `map`.
    pub fn read<T>(&self, range: Range<usize>, map: impl Fn(i64) -> T) -> Vec<T> {
        let mut out = Vec::with_capacity(range.len());
        self.read_into(range, map, &mut out);
        out
    }

    /// As [`read`](Self::read), appending to `out`.
    pub fn read_into<T>(&self, range: Range<usize>, map: impl Fn(i64) -> T, out: &mut Vec<T>) {
        for index in range.start / BLOCK..range.end.div_ceil(BLOCK) {
            let (Frame { base, width }, start) = self.blocks[index];
            let first = index * BLOCK;
            let wanted = range.start.saturating_sub(first)..BLOCK.min(range.end - first);
            let packed = &self.packed[start..];
            let value = |distance: u64| map(base.wrapping_add(distance as i64));
            match width {
                0 => out.extend(wanted.map(|_| value(0))),
                _ if self.len - first < BLOCK => {
                    out.extend(wanted.map(|position| value(read_bits(packed, position, width))));
                }
                1..=32 => read_block::<u32, T>(packed, width, wanted, value, out),
                _ => read_block::<u64, T>(packed, width, wanted, value, out),
            }
        }
    }
}

fn read_block<W: BitPacking + Pod + Into<u64>, T>(
    packed: &[u8],
    width: usize,
    wanted: Range<usize>,
    value: impl Fn(u64) -> T,
    out: &mut Vec<T>,
) {
    let mut block = [W::zeroed(); BLOCK];
    kernels::unpack(width, bytemuck::cast_slice(&packed[..packed_bytes(BLOCK, width)]), &mut block);
    out.extend(block[wanted].iter().map(|&distance| value(distance.into())));
}

#[inline]
fn read_bits(packed: &[u8], position: usize, width: usize) -> u64 {
    let bit = position * width;
    let rest = &packed[bit / 8..];
    let window = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    (u128::from_le_bytes(window) >> (bit % 8)) as u64 & (u64::MAX >> (64 - width))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::tests::{aligned, seeded};

    #[test]
    fn the_codecs_bit_order_is_the_formats() {
        let mut rng = seeded();
        for width in 1..=64 {
            let word = if width <= 32 { 32 } else { 64 };
            let lanes = BLOCK / word;
            let mut packed = vec![0; packed_bytes(BLOCK, width)];
            rng.fill(&mut packed);
            let piece = aligned([&[width as u8][..], &[0; 15], &packed]);
            let reader = Reader::open(BLOCK, &mut Cursor::new(&piece)).unwrap();
            let values = reader.read(0..BLOCK, |value| value);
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
    fn every_width_comes_back_from_full_and_short_blocks() {
        let mut rng = seeded();
        for width in 0..=64 {
            let len = BLOCK + rng.usize(2..BLOCK);
            let span = u64::MAX.checked_shr(64 - width).unwrap_or(0);
            let mut values: Vec<i64> =
                (0..len).map(|_| i64::MIN.wrapping_add_unsigned(rng.u64(..=span))).collect();
            for first in [0, BLOCK] {
                values[first] = i64::MIN;
                values[first + 1] = i64::MIN.wrapping_add_unsigned(span);
            }
            let (packing, mut out) = (Packing::new(&values[..]), Vec::new());
            packing.write(&mut out);
            assert!(out.len() <= packing.size());
            assert_eq!(out.len(), 24 + packed_bytes(len, width as usize));

            let piece = aligned([&out[..]]);
            let reader = Reader::open(len, &mut Cursor::new(&piece)).unwrap();
            let start = rng.usize(..BLOCK);
            assert_eq!(reader.read(start..len, |value| value), values[start..]);
        }
    }
}
