//! Finds the smallest encoding of a list.
//!
//! Each encoding estimates its size from a sample. Those that promise a saving encode the whole
//! list, searching in turn for their inner lists, and the least [weight](Encoded::weight) wins. So a wrong estimate
//! costs time or a missed saving, and never makes a list larger than bit-packing does.

use std::ops::Range;

use super::alp::{self, Float};
use super::bit_packed::Frames;
use super::sample::Sample;
use super::{
    Encoded, Encoding, constant, delta, dictionary, divisor, exceptions, parts, runs, split_bits,
};
use crate::encodings::mask::Mask;

/// A shorter list cannot repay the header of anything but bit-packing.
const SHORTEST: usize = 16;

/// An estimate leaves out what inner encodings save, so it may be this much over the size to beat.
const OPTIMISM: f64 = 1.4;

/// How far to search, and what is known of the list.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// How many more encodings may lie within each other.
    depth: u8,
    /// A bit for each encoding that the caller has covered itself.
    banned: u32,
    pub(super) float: Option<Float>,
    /// The rows whose values matter. The others must be as [`Mask::fill_outside`] leaves them, and
    /// the reader needs the same mask in its context.
    pub valid: Option<&'a Mask>,
}

impl<'a> Search<'a> {
    pub fn new(depth: u8) -> Self {
        Self { depth, banned: 0, float: None, valid: None }
    }

    pub fn of_floats(self, float: Option<Float>) -> Self {
        Self { float, ..self }
    }

    pub fn among<'b>(self, valid: Option<&'b Mask>) -> Search<'b> {
        Search { depth: self.depth, banned: self.banned, float: self.float, valid }
    }

    pub fn without(self, encoding: Encoding) -> Self {
        Self { banned: self.banned | 1 << encoding as u8, ..self }
    }

    /// For an inner list with other rows and another meaning.
    pub fn apart(self) -> Search<'static> {
        Search::new(self.depth.saturating_sub(1))
    }

    /// For an inner list of some of these values.
    pub fn subset(self) -> Search<'static> {
        self.apart().of_floats(self.float)
    }

    /// For the next layer in.
    pub fn layer(self) -> Self {
        self.apart().among(self.valid)
    }

    /// For a list that only says where things are.
    pub fn shallow(self) -> Search<'static> {
        Search::new(self.depth.saturating_sub(1).min(1))
    }

    fn allows(self, encoding: Encoding) -> bool {
        self.banned >> encoding as u8 & 1 == 0
    }
}

/// An upper bound on the heap that [`encode`] uses, with its input and its result.
pub fn scratch_bound(len: usize, depth: u8) -> usize {
    // Each level keeps its values, a copy without the nulls, its best bytes and a sibling's.
    let search = len.min(parts::ROWS) * (32 + 28 * usize::from(depth));
    let whole = if len > parts::ROWS { len * 3 * size_of::<i64>() } else { 0 };
    search + whole + (2 + usize::from(depth)) * (len.min(1024) * 8 + 512)
}

/// A list, and what every encoding wants to know of it.
pub(super) struct List<'a> {
    pub values: &'a [i64],
    pub sample: Sample,
    pub min: i64,
    pub max: i64,
    /// What bit-packing takes for a row.
    pub bits: f64,
    pub search: Search<'a>,
}

/// An encoding's estimate in bits a row, and the way to make it.
pub(super) struct Offer<'a> {
    pub bits: f64,
    pub encode: Box<dyn FnOnce() -> Option<Encoded> + 'a>,
}

impl<'a> Offer<'a> {
    pub fn new(bits: f64, encode: impl FnOnce() -> Option<Encoded> + 'a) -> Option<Self> {
        Some(Self { bits, encode: Box::new(encode) })
    }
}

type Bidder = for<'a> fn(&'a List<'a>) -> Option<Offer<'a>>;

/// Encodings that leave the rows where they are, and so can lie outside [`Encoding::Sparse`].
const LAYERS: [(Encoding, Bidder); 2] =
    [(Encoding::Alp, alp::offer), (Encoding::Dictionary, dictionary::offer)];
const OTHERS: [(Encoding, Bidder); 4] = [
    (Encoding::Runs, runs::offer),
    (Encoding::Exceptions, exceptions::offer),
    (Encoding::Delta, delta::offer),
    (Encoding::SplitBits, split_bits::offer),
];

pub fn encode(mut values: Vec<i64>, mut search: Search) -> Encoded {
    let len = values.len();
    if len > parts::ROWS {
        let part = |rows: Range<usize>| Some(encode(values[rows].to_vec(), search.among(None)));
        return parts::encode(len, part).expect("every part is given");
    }
    let frames = Frames::of(&values);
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
        let list = List { values: &values, sample, min, max, bits, search };
        let others = if best.is_some() { &[][..] } else { &OTHERS };
        let bidders = LAYERS.iter().chain(others).filter(|(encoding, _)| search.allows(*encoding));
        let mut offers: Vec<Offer> = bidders.filter_map(|(_, offer)| offer(&list)).collect();
        offers.sort_by(|a, b| a.bits.total_cmp(&b.bits));
        // Only the rows that matter are paid for.
        let rows = search.valid.map_or(len, Mask::count) as f64;
        for offer in offers.into_iter().filter(|offer| offer.bits < bits * 0.95) {
            let weight = best.as_ref().map_or(frames.size, Encoded::weight);
            if offer.bits * rows / 8. < weight as f64 * OPTIMISM {
                best = (offer.encode)().filter(|found| found.weight() < weight).or(best);
            }
        }
    }
    best.filter(|best| best.weight() < frames.size).unwrap_or_else(|| frames.encode(&values).into())
}
