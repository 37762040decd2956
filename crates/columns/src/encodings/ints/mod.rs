//! Lists of `i64`s whose length the reader knows, called *ints* in the formats.
//!
//! The first byte is an [`Encoding`]'s id. Most encodings turn the list into simpler lists, which
//! are ints again. [`encode`] searches for the smallest such tree, and [`open`] makes its reader.
//!
//! Some encodings map each row's value on its own: a divisor, a dictionary, ALP. Their inner list
//! has the same rows and comes last. These *layers* are where a column can be compared without
//! decoding it, and where it can be stored against another.

mod alp;
pub mod bit_packed;
mod constant;
mod delta;
pub mod dictionary;
pub mod difference;
mod divisor;
pub mod encoded;
mod exceptions;
mod interval;
mod lanes;
pub mod lookup;
pub mod parts;
mod runs;
pub mod sample;
mod search;
mod split_bits;
mod unpack;

use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use arrow_buffer::bit_chunk_iterator::BitChunks;
use bytes::Bytes;

pub use self::alp::FloatWidth;
pub use self::encoded::EncodedInts;
pub use self::interval::Interval;
use self::interval::Overlap;
pub use self::lanes::Lane;
pub use self::search::{SearchOptions, encode, scratch_bound};
use super::Encoding;
use super::mask::{RowMask, set_bits};
use crate::error::Result;
use crate::kernels::{BLOCK, compact, with_simd};
use crate::selection::{Selection, blocks};
use crate::wire::{Cursor, corrupt};

/// More than the heap of any one reader, apart from its tables.
const READER_BYTES: usize = 256;

/// Reads a list. Every call is for at least one row and at most [`BLOCK`], all within the list.
/// Whatever the stored bytes, a reader that has opened gives values and does not panic.
pub trait IntReader: Send + Sync {
    /// Fills `out` with the values from `start` on.
    fn read(&self, start: usize, out: &mut [i64]);

    /// The low bits of what [`read`](Self::read) gives.
    fn read_u32(&self, start: usize, out: &mut [u32]) {
        decode_and_narrow(self, start, out);
    }

    fn read_u16(&self, start: usize, out: &mut [u16]) {
        decode_and_narrow(self, start, out);
    }

    /// An interval that has every value in the block of `row`, if one is known without reading.
    fn bounds(&self, _row: usize) -> Option<Interval> {
        None
    }

    /// Fills `out` with the values at `offsets` into `rows`, which lie in one block.
    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        decode_and_pick(self, rows, offsets, out);
    }

    /// Sets each flag to 1 if its row is in `interval`, and to 0 if not. The rows lie in one block.
    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        decode_and_compare(self, start, interval, flags);
    }

    /// The next layer in, if this one maps each row on its own.
    fn inner(&self) -> Option<&IntList> {
        None
    }

    /// The values that the next layer has the positions of, if this one is a dictionary.
    fn entries(&self) -> Option<&[i64]> {
        None
    }
}

fn decode_and_pick(
    ints: &(impl IntReader + ?Sized),
    rows: Range<usize>,
    at: &[u16],
    out: &mut [i64],
) {
    let mut values = [0; BLOCK];
    ints.read(rows.start, &mut values[..rows.len()]);
    out.iter_mut().zip(at).for_each(|(slot, &at)| *slot = values[usize::from(at) % BLOCK]);
}

fn decode_and_narrow<L: Lane>(ints: &(impl IntReader + ?Sized), start: usize, out: &mut [L]) {
    let mut values = [0; BLOCK];
    ints.read(start, &mut values[..out.len()]);
    with_simd(
        #[inline(always)]
        || out.iter_mut().zip(&values).for_each(|(slot, &value)| *slot = L::low(value)),
    );
}

/// Compares in 16 bits where the block's bounds allow it.
fn decode_and_compare(
    ints: &(impl IntReader + ?Sized),
    start: usize,
    with: Interval,
    flags: &mut [u8],
) {
    let Some(bounds) = ints.bounds(start).filter(|bounds| bounds.span <= u16::MAX.into()) else {
        return flag_each(ints, start, flags, move |value| with.contains(value));
    };
    match with.overlap(bounds) {
        Overlap::Uniform(passes) => flags.fill(passes.into()),
        Overlap::Distances(low, high) => {
            let span = high.wrapping_sub(low) as u16;
            let low = bounds.low.wrapping_add_unsigned(low) as u16;
            flag_each(ints, start, flags, move |value: u16| value.wrapping_sub(low) <= span);
        }
    }
}

#[inline(never)]
fn flag_each<L: Lane>(
    ints: &(impl IntReader + ?Sized),
    start: usize,
    flags: &mut [u8],
    passes: impl Fn(L) -> bool,
) {
    let mut values = [L::zeroed(); BLOCK];
    L::read(ints, start, &mut values[..flags.len()]);
    let pairs = flags.iter_mut().zip(&values);
    with_simd(
        #[inline(always)]
        move || pairs.for_each(move |(flag, &value)| *flag = passes(value).into()),
    );
}

/// An open list.
#[derive(Clone)]
pub struct IntList {
    pub encoding: Encoding,
    /// Where it starts in its piece.
    pub offset: usize,
    reader: Arc<dyn IntReader>,
}

impl Deref for IntList {
    type Target = dyn IntReader;

    fn deref(&self) -> &Self::Target {
        &*self.reader
    }
}

impl IntList {
    /// This list and each layer within it.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.inner())
    }

    pub fn for_each_block<L: Lane>(&self, rows: Range<usize>, mut visit: impl FnMut(&[L])) {
        let mut values = [L::zeroed(); BLOCK];
        for block in blocks(rows) {
            L::read(&**self, block.start, &mut values[..block.len()]);
            visit(&values[..block.len()]);
        }
    }

    pub fn to_vec(&self, len: usize) -> Vec<i64> {
        self.collect(&Selection::all(0..len), |value| value)
    }

    /// The selected values, each passed through `map`. A block with none is not touched.
    pub(crate) fn collect<L: Lane, T>(
        &self,
        selection: &Selection,
        map: impl Fn(L) -> T + Copy,
    ) -> Vec<T> {
        let mut out = Vec::with_capacity(selection.count);
        let (rows, dense) = (&selection.rows, selection.dense());
        if let Some(keep) = selection.keep.as_ref().filter(|_| dense.is_none()) {
            self.for_each_kept(rows.clone(), keep, &mut |values| {
                out.extend(values.iter().copied().map(L::low).map(map));
            });
            return out;
        }
        let mut values = [L::zeroed(); BLOCK];
        for block in blocks(rows.clone()) {
            let values = &mut values[..block.len()];
            L::read(&**self, block.start, values);
            let count = dense.map_or(block.len(), |keep| {
                let bit = keep.offset() + block.start - rows.start;
                compact(values, BitChunks::new(keep.values(), bit, block.len()).iter_padded())
            });
            // With a copy of its own, the loop keeps what `map` refers to in registers.
            let mapped = values[..count].iter().copied().map(map);
            with_simd(
                #[inline(always)]
                || out.extend(mapped),
            );
        }
        out
    }

    fn for_each_kept(
        &self,
        rows: Range<usize>,
        keep: &BooleanBuffer,
        visit: &mut dyn FnMut(&[i64]),
    ) {
        let (mut values, mut offsets) = ([0; BLOCK], [0; BLOCK + 8]);
        for block in blocks(rows.clone()) {
            let bit = keep.offset() + block.start - rows.start;
            let words = BitChunks::new(keep.values(), bit, block.len());
            let offsets = set_bits(words.iter_padded(), &mut offsets);
            if !offsets.is_empty() {
                self.pick(block, offsets, &mut values[..offsets.len()]);
                visit(&values[..offsets.len()]);
            }
        }
    }

    /// Whether each of the first `len` values is in `0..limit`.
    pub fn all_below(&self, len: usize, limit: usize) -> bool {
        let Some(span) = (limit as u64).checked_sub(1) else { return len == 0 };
        let mut flags = [0; BLOCK];
        blocks(0..len).all(|block| {
            decode_and_compare(
                &**self,
                block.start,
                Interval::new(0, span),
                &mut flags[..block.len()],
            );
            flags[..block.len()].iter().fold(1, |all, flag| all & flag) == 1
        })
    }
}

/// What a list may refer to outside itself. Only a layer passes this on.
#[derive(Clone, Copy, Default)]
pub struct ReadContext<'a> {
    /// The rows whose values matter.
    pub valid: Option<&'a Arc<RowMask>>,
    pub table: Option<&'a Bytes>,
    /// The values of the column that this one is stored against.
    pub base: Option<&'a IntList>,
}

impl ReadContext<'_> {
    /// Reads which layer of the base a list refers to.
    fn base_layer(self, cursor: &mut Cursor) -> Result<IntList> {
        let depth = cursor.byte()?.into();
        let layer = self.base.and_then(|base| base.layers().nth(depth));
        layer.cloned().ok_or_else(|| corrupt("the column that it is stored against is missing"))
    }
}

pub(crate) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> Result<IntList> {
    let offset = cursor.position();
    let encoding = Encoding::read(cursor)?;
    cursor.count_heap(READER_BYTES)?;
    let open = match encoding {
        Encoding::Constant => constant::open,
        Encoding::BitPacked => bit_packed::open,
        Encoding::Dictionary => dictionary::open,
        Encoding::Alp => alp::open,
        Encoding::Exceptions => exceptions::open,
        Encoding::Delta => delta::open,
        Encoding::Runs => runs::open,
        Encoding::Sparse => runs::open_sparse,
        Encoding::Divisor => divisor::open,
        Encoding::SplitBits => split_bits::open,
        Encoding::Difference => difference::open,
        Encoding::Lookup => lookup::open,
        Encoding::Parts => parts::open,
        _ => return Err(corrupt("its encoding is not one for numbers")),
    };
    Ok(IntList {
        encoding,
        offset,
        reader: cursor.read_nested(|cursor| open(len, context, cursor))?,
    })
}

/// Opens a list that refers to nothing outside itself.
pub(crate) fn open_standalone(len: usize, cursor: &mut Cursor) -> Result<IntList> {
    open(len, ReadContext::default(), cursor)
}

/// Opens a list of its own, and reads all of it.
fn read_to_vec(len: usize, cursor: &mut Cursor) -> Result<Vec<i64>> {
    cursor.count_heap(len.saturating_mul(size_of::<i64>()))?;
    Ok(open_standalone(len, cursor)?.to_vec(len))
}

type OpenResult = Result<Arc<dyn IntReader>>;
