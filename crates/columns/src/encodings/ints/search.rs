//! Finds the smallest encoding of a list.
//!
//! Each encoding estimates its size from a sample. Those that promise a saving encode the whole
//! list, searching in turn for their inner lists, and the least [weight](Encoded::weight) wins. So a wrong estimate
//! costs time or a missed saving, and never makes a list larger than bit-packing does.

use std::ops::Range;

use super::alp::{self, FloatWidth};
use super::bit_packed::BlockFrames;
use super::sample::Sample;
use super::{
    EncodedInts, Encoding, constant, delta, dictionary, divisor, exceptions, parts, runs,
    split_bits,
};
use crate::encodings::mask::RowMask;

/// A shorter list cannot repay the header of anything but bit-packing.
const SHORTEST: usize = 16;

/// An estimate leaves out what inner encodings save, so it may be this much over the size to beat.
const OPTIMISM: f64 = 1.4;

/// How far to search, and what is known of the list.
#[derive(Clone, Copy)]
pub struct SearchOptions<'a> {
    /// How many more encodings may lie within each other.
    depth: u8,
    /// A bit for each encoding that the caller has covered itself.
    banned: u32,
    pub(super) float: Option<FloatWidth>,
    /// The rows whose values matter. The others must be as [`RowMask::fill_outside`] leaves them, and
    /// the reader needs the same mask in its context.
    pub valid: Option<&'a RowMask>,
}

impl<'a> SearchOptions<'a> {
    pub fn new(depth: u8) -> Self {
        Self { depth, banned: 0, float: None, valid: None }
    }

    pub fn with_float(self, float: Option<FloatWidth>) -> Self {
        Self { float, ..self }
    }

    pub fn with_valid<'b>(self, valid: Option<&'b RowMask>) -> SearchOptions<'b> {
        SearchOptions { depth: self.depth, banned: self.banned, float: self.float, valid }
    }

    pub fn without(self, encoding: Encoding) -> Self {
        Self { banned: self.banned | 1 << encoding as u8, ..self }
    }

    /// For an inner list with other rows and another meaning.
    pub fn for_inner_list(self) -> SearchOptions<'static> {
        SearchOptions::new(self.depth.saturating_sub(1))
    }

    /// For an inner list of some of these values.
    pub fn for_subset(self) -> SearchOptions<'static> {
        self.for_inner_list().with_float(self.float)
    }

    /// For the next layer in.
    pub fn for_layer(self) -> Self {
        self.for_inner_list().with_valid(self.valid)
    }

    /// For a list that only says where things are.
    pub fn for_positions(self) -> SearchOptions<'static> {
        SearchOptions::new(self.depth.saturating_sub(1).min(1))
    }

    fn allows(self, encoding: Encoding) -> bool {
        self.banned >> encoding as u8 & 1 == 0
    }
}

/// An upper bound on the heap that [`encode`] uses, with its input and its result.
pub fn scratch_bound(len: usize, depth: u8) -> usize {
    // Each level keeps its values, a copy without the nulls, its best bytes and a sibling's.
    let search = len.min(parts::PART_LEN) * (32 + 28 * usize::from(depth));
    let whole = if len > parts::PART_LEN { len * 3 * size_of::<i64>() } else { 0 };
    search + whole + (2 + usize::from(depth)) * (len.min(1024) * 8 + 512)
}

/// A list, and what every encoding wants to know of it.
pub(super) struct ListStats<'a> {
    pub values: &'a [i64],
    pub sample: Sample,
    pub min: i64,
    pub max: i64,
    /// What bit-packing takes for a row.
    pub bits: f64,
    pub search: SearchOptions<'a>,
}

/// An encoding's estimate in bits a row, and the way to make it.
pub(super) struct Candidate<'a> {
    pub bits: f64,
    pub encode: Box<dyn FnOnce() -> Option<EncodedInts> + 'a>,
}

impl<'a> Candidate<'a> {
    pub fn new(bits: f64, encode: impl FnOnce() -> Option<EncodedInts> + 'a) -> Option<Self> {
        Some(Self { bits, encode: Box::new(encode) })
    }
}

type Proposer = for<'a> fn(&'a ListStats<'a>) -> Option<Candidate<'a>>;

/// Encodings that leave the rows where they are, and so can lie outside [`Encoding::Sparse`].
const LAYERS: [(Encoding, Proposer); 2] =
    [(Encoding::Alp, alp::candidate), (Encoding::Dictionary, dictionary::candidate)];
const OTHERS: [(Encoding, Proposer); 4] = [
    (Encoding::Runs, runs::candidate),
    (Encoding::Exceptions, exceptions::candidate),
    (Encoding::Delta, delta::candidate),
    (Encoding::SplitBits, split_bits::candidate),
];

pub fn encode(mut values: Vec<i64>, mut search: SearchOptions) -> EncodedInts {
    let len = values.len();
    if len > parts::PART_LEN {
        let part =
            |rows: Range<usize>| Some(encode(values[rows].to_vec(), search.with_valid(None)));
        return parts::encode(len, part).expect("every part is given");
    }
    let frames = BlockFrames::of(&values);
    if frames.min >= frames.max {
        return constant::encode(values.first().copied().unwrap_or(0)).into();
    }
    if len < SHORTEST {
        return frames.encode(&values).into();
    }
    if search.float.is_none()
        && search.allows(Encoding::Divisor)
        && let Some(divisor) = divisor::find(&values, frames.min)
    {
        return divisor::encode(std::mem::take(&mut values), frames.min, divisor, search);
    }
    let (min, max, bits) = (frames.min, frames.max, (frames.size * 8) as f64 / len as f64);
    search.valid = search.valid.filter(|valid| runs::is_sparse(valid, bits));
    let mut best = search.valid.map(|valid| runs::encode_sparse(&values, valid, search));
    if search.depth > 0 {
        let sample = Sample::of(len, |row| values[row]);
        let list = ListStats { values: &values, sample, min, max, bits, search };
        let others = if best.is_some() { &[][..] } else { &OTHERS };
        let proposers =
            LAYERS.iter().chain(others).filter(|(encoding, _)| search.allows(*encoding));
        let mut candidates: Vec<Candidate> =
            proposers.filter_map(|(_, candidate)| candidate(&list)).collect();
        candidates.sort_by(|a, b| a.bits.total_cmp(&b.bits));
        // Only the rows that matter are paid for.
        let rows = search.valid.map_or(len, RowMask::count) as f64;
        for candidate in candidates.into_iter().filter(|candidate| candidate.bits < bits * 0.95) {
            let weight = best.as_ref().map_or(frames.size, EncodedInts::cost);
            if candidate.bits * rows / 8. < weight as f64 * OPTIMISM {
                best = (candidate.encode)().filter(|found| found.cost() < weight).or(best);
            }
        }
    }
    best.filter(|best| best.cost() < frames.size).unwrap_or_else(|| frames.encode(&values).into())
}
