//! Chooses the encoding of a list of integers, and encodes it.
//!
//! [`encode`] goes through these steps:
//!
//! 1. A list that is too long is cut into [`parts`], and each is encoded by itself.
//! 2. A list of one value is [`constant`], and a very short one is bit-packed.
//! 3. If the values have a common [`divisor`], it is taken out.
//! 4. The best so far is bit-packing, whose size is known without writing it. If many rows are null,
//!    sparse ([`runs`]) is a candidate.
//! 5. Each of the other encodings estimates its cost from a [`Sample`], as a [`Candidate`].
//! 6. If the list is long, the candidates first encode an [`Excerpt`] of it, which gives far closer estimates.
//! 7. From the lowest estimate up, each candidate that might still win encodes the whole list. To
//!    encode its inner lists it calls [`encode`] again, with less depth left.
//! 8. The result with the least [cost](EncodedInts::cost) wins.
//!
//! So a wrong estimate costs time or a missed saving. It never loses a value, and no candidate is
//! kept unless it beats bit-packing.

use std::borrow::Cow;
use std::ops::Range;

use super::alp::{self, FloatWidth};
use super::bit_packed::BlockFrames;
use super::excerpt::Excerpt;
use super::sample::Sample;
use super::{
    EncodedInts, Encoding, constant, delta, dictionary, divisor, exceptions, parts, runs,
    split_bits,
};
use crate::encodings::mask::RowMask;

/// A list shorter than this is just bit-packed, since it could not repay another encoding's header.
const MIN_SEARCH_LEN: usize = 16;

/// A candidate is tried if its estimate is less than this many times the best cost so far. An
/// estimate leaves out what inner encodings save, so the real cost is often lower.
const ESTIMATE_SLACK: f64 = 1.4;

/// The same for a dictionary, which is the slowest to try.
const DICTIONARY_SLACK: f64 = 1.1;

/// The same for a candidate whose estimate comes from encoding an excerpt. A near tie is not worth encoding the list again.
const EXCERPT_SLACK: f64 = 0.98;

/// A candidate is tried only if its estimate is under this share of the size of bit-packing.
const MAX_SHARE_OF_PACKED: f64 = 0.95;

/// How far to search for a list's encoding, and what is known about the list.
#[derive(Clone, Copy)]
pub struct SearchOptions<'a> {
    /// How many more levels of candidates may nest. At 0 none is tried.
    depth: u8,
    /// The encodings not to try on this list, as a bit for each id.
    excluded: u32,
    /// The type of float that the values are the bits of, if any.
    pub(super) float: Option<FloatWidth>,
    /// Whether a result that is a dictionary should come with [its parts](EncodedInts::dictionary).
    pub(super) keeps_dictionary: bool,
    /// The rows whose values must be kept, or `None` for all of them.
    ///
    /// The other rows must be as [`RowMask::fill_outside`] leaves them, and may decode to anything.
    /// The reader must be given the same mask, as
    /// [`ReadContext::valid`](super::ReadContext::valid).
    pub valid: Option<&'a RowMask>,
}

impl<'a> SearchOptions<'a> {
    /// Returns the options for a list of integers that are all valid.
    pub fn new(depth: u8) -> Self {
        Self { depth, excluded: 0, float: None, keeps_dictionary: false, valid: None }
    }

    /// Says which type of float the values are the bits of, if any.
    pub fn with_float(self, float: Option<FloatWidth>) -> Self {
        Self { float, ..self }
    }

    /// Replaces the mask of [valid](Self::valid) rows.
    pub fn with_valid<'b>(self, valid: Option<&'b RowMask>) -> SearchOptions<'b> {
        let Self { depth, excluded, float, keeps_dictionary, .. } = self;
        SearchOptions { depth, excluded, float, keeps_dictionary, valid }
    }

    /// Has a result that is a dictionary come with [its parts](EncodedInts::dictionary).
    pub fn keeping_dictionary(self) -> Self {
        Self { keeps_dictionary: true, ..self }
    }

    /// Rules out `encoding` for this list. The `for_*` methods allow it again for inner lists.
    pub fn without(self, encoding: Encoding) -> Self {
        Self { excluded: self.excluded | 1 << encoding as u8, ..self }
    }

    /// Returns the options for an inner list that has nothing in common with this one, such as the
    /// steps between its values.
    pub fn for_inner_list(self) -> SearchOptions<'static> {
        SearchOptions::new(self.depth.saturating_sub(1))
    }

    /// Returns the options for an inner list of some of these values, which are floats if these
    /// are.
    pub fn for_subset(self) -> SearchOptions<'static> {
        self.for_inner_list().with_float(self.float)
    }

    /// Returns the options for the next layer in, which has the same rows and so the same nulls.
    pub fn for_layer(self) -> Self {
        self.for_inner_list().with_valid(self.valid)
    }

    /// Returns the options for a short inner list that only says where things are, such as the gaps
    /// in a mask. It is not worth more than one level of search.
    pub fn for_positions(self) -> SearchOptions<'static> {
        SearchOptions::new(self.depth.saturating_sub(1).min(1))
    }

    pub(super) fn allows(self, encoding: Encoding) -> bool {
        self.excluded >> encoding as u8 & 1 == 0
    }
}

/// Returns an upper bound on the heap that [`encode`] uses for `len` values, its input and its
/// result included.
pub fn scratch_bound(len: usize, depth: u8) -> usize {
    /// The bytes for each value that a search takes even with no depth.
    const BASE_BYTES_PER_VALUE: usize = 32;
    /// Each level keeps its values, a copy without the nulls, its best bytes and a sibling's.
    const LEVEL_BYTES_PER_VALUE: usize = 28;
    /// Each level also has samples, of at most this many values in all, and small allocations.
    const LEVEL_SAMPLED_VALUES: usize = 1024;
    const LEVEL_FIXED_BYTES: usize = 512;

    let depth = usize::from(depth);
    let search = len.min(parts::PART_LEN) * (BASE_BYTES_PER_VALUE + LEVEL_BYTES_PER_VALUE * depth);
    // Parts are searched one at a time, but all of the input stays, and so does the result, which
    // may be copied as it grows.
    let whole = if len > parts::PART_LEN { len * 3 * size_of::<i64>() } else { 0 };
    let level_overhead = len.min(LEVEL_SAMPLED_VALUES) * size_of::<i64>() + LEVEL_FIXED_BYTES;
    search + whole + (2 + depth) * level_overhead
}

/// A list, and the facts about it from which each encoding makes its estimate.
pub(super) struct ListStats<'a> {
    pub values: &'a [i64],
    pub sample: Sample,
    pub min: i64,
    pub max: i64,
    /// The bits a row that the list takes if it is just bit-packed.
    pub packed_bits: f64,
    pub search: SearchOptions<'a>,
}

/// An encoding that might suit a list.
pub(super) struct Candidate<'a> {
    /// The estimated cost in bits a row.
    pub bits: f64,
    /// Encodes the whole list. Returns `None` if the encoding turns out not to suit it.
    pub encode: EncodeList<'a>,
}

type EncodeList<'a> = Box<dyn FnOnce() -> Option<EncodedInts> + 'a>;

impl<'a> Candidate<'a> {
    /// Always returns `Some`, so that a [`Proposer`] can end with this call.
    pub fn new(bits: f64, encode: impl FnOnce() -> Option<EncodedInts> + 'a) -> Option<Self> {
        Some(Self { bits, encode: Box::new(encode) })
    }
}

/// An encoding's `candidate` function, which returns `None` if it does not apply to the list.
type Proposer = for<'a> fn(&'a ListStats<'a>) -> Option<Candidate<'a>>;

/// The candidates whose inner list has the same rows. They pass the nulls on to it, so they are
/// tried even for a sparse list, with [`Encoding::Sparse`] inside them.
const LAYER_ENCODINGS: [(Encoding, Proposer); 2] =
    [(Encoding::Alp, alp::candidate), (Encoding::Dictionary, dictionary::candidate)];
/// The other candidates. For a sparse list they are tried only inside [`Encoding::Sparse`], on the
/// valid rows.
const OTHER_ENCODINGS: [(Encoding, Proposer); 4] = [
    (Encoding::Runs, runs::candidate),
    (Encoding::Exceptions, exceptions::candidate),
    (Encoding::Delta, delta::candidate),
    (Encoding::SplitBits, split_bits::candidate),
];

/// Encodes `values` in the cheapest way that the search finds. The module's doc has the steps.
pub fn encode<'a>(values: impl Into<Cow<'a, [i64]>>, search: SearchOptions) -> EncodedInts {
    encode_list(values.into(), search)
}

fn encode_list(values: Cow<[i64]>, mut search: SearchOptions) -> EncodedInts {
    let len = values.len();
    if len > parts::PART_LEN {
        let part = |rows: Range<usize>| Some(encode(&values[rows], search.with_valid(None)));
        return parts::encode(len, part).expect("every part is given");
    }
    let frames = BlockFrames::of(&values);
    // The least is above the greatest only for an empty list.
    if frames.min >= frames.max {
        return constant::encode(values.first().copied().unwrap_or(0)).into();
    }
    if len < MIN_SEARCH_LEN {
        return frames.encode(&values).into();
    }
    if search.float.is_none()
        && search.allows(Encoding::Divisor)
        && let Some(divisor) = divisor::find(&values, frames.min)
    {
        return divisor::encode(values.into_owned(), frames.min, divisor, search);
    }

    // If the nulls are too few to leave out, treat every row as valid from here on.
    search.valid = search.valid.filter(|valid| runs::is_sparse(valid, frames.bits_per_row(len)));
    let list = (search.depth > 0).then(|| ListStats::of(&values, &frames, search));
    let mut attempts = list.as_ref().map_or_else(Vec::new, ListStats::attempts);
    if let Some(valid) = search.valid {
        let values = &values;
        let sparse = Box::new(move || Some(runs::encode_sparse(values, valid, search)));
        attempts.push(Attempt::untried(Encoding::Sparse, 0., sparse));
    }
    attempts.sort_by(|a, b| a.estimate.total_cmp(&b.estimate));
    if attempts.len() > 1
        && let Some(excerpt) = Excerpt::of(&values, search)
    {
        try_on_excerpt(&mut attempts, &excerpt, search);
    }

    // `None` stands for bit-packing, which is written only if nothing beats it.
    let mut best: Option<EncodedInts> = None;
    for attempt in attempts {
        let best_cost = best.as_ref().map_or(frames.size, EncodedInts::cost);
        if attempt.might_beat(best_cost as f64) {
            best = (attempt.encode)().filter(|found| found.cost() < best_cost).or(best);
        }
    }
    best.unwrap_or_else(|| frames.encode(&values).into())
}

impl<'a> ListStats<'a> {
    fn of(values: &'a [i64], frames: &BlockFrames, search: SearchOptions<'a>) -> Self {
        Self {
            values,
            sample: Sample::of(values.len(), |row| values[row]),
            min: frames.min,
            max: frames.max,
            packed_bits: frames.bits_per_row(values.len()),
            search,
        }
    }

    fn proposers(&self) -> impl Iterator<Item = &'static (Encoding, Proposer)> {
        let others = if self.search.valid.is_some() { &[][..] } else { &OTHER_ENCODINGS };
        LAYER_ENCODINGS.iter().chain(others).filter(|(encoding, _)| self.search.allows(*encoding))
    }

    /// The candidates that promise to be clearly smaller than bit-packing.
    fn attempts(&'a self) -> Vec<Attempt<'a>> {
        // A sparse list stores only its valid rows, so an estimate is multiplied by those.
        let rows = self.search.valid.map_or(self.values.len(), RowMask::count) as f64;
        let attempt = |&(encoding, propose): &(Encoding, Proposer)| {
            let Candidate { bits, encode } = propose(self)?;
            (bits < self.packed_bits * MAX_SHARE_OF_PACKED)
                .then(|| Attempt::untried(encoding, bits * rows / 8., encode))
        };
        self.proposers().filter_map(attempt).collect()
    }
}

/// An encoding that the search may run on the whole list.
struct Attempt<'a> {
    encoding: Encoding,
    /// Its likely cost in bytes.
    estimate: f64,
    /// By what factor the real cost may be under that.
    slack: f64,
    encode: EncodeList<'a>,
}

impl<'a> Attempt<'a> {
    fn untried(encoding: Encoding, estimate: f64, encode: EncodeList<'a>) -> Self {
        let slack =
            if encoding == Encoding::Dictionary { DICTIONARY_SLACK } else { ESTIMATE_SLACK };
        Self { encoding, estimate, slack, encode }
    }

    fn might_beat(&self, cost: f64) -> bool {
        self.estimate < cost * self.slack
    }
}

/// Replaces estimates with what the encodings cost on the excerpt, as in step 6, and puts the lowest first.
fn try_on_excerpt(attempts: &mut Vec<Attempt>, excerpt: &Excerpt, search: SearchOptions) {
    let (values, search) = (&excerpt.values[..], excerpt.search(search));
    let frames = BlockFrames::of(values);
    if frames.min == frames.max {
        return;
    }
    let list = ListStats::of(values, &frames, search);
    let mut least_cost = f64::INFINITY;
    attempts.retain_mut(|attempt| {
        if !attempt.might_beat(least_cost) {
            return false;
        }
        let found = match (attempt.encoding, search.valid) {
            (Encoding::Sparse, Some(valid)) => Some(runs::encode_sparse(values, valid, search)),
            // The entries of a large dictionary would weigh far more in the excerpt than in the whole.
            (Encoding::Dictionary, _) if !dictionary::is_small_for(&list) => None,
            (wanted, _) => {
                let proposer = list.proposers().find(|(encoding, _)| *encoding == wanted);
                proposer.and_then(|(_, propose)| (propose(&list)?.encode)())
            }
        };
        if let Some(found) = found {
            attempt.estimate = found.cost() as f64 * excerpt.scale;
            attempt.slack = EXCERPT_SLACK;
            least_cost = least_cost.min(attempt.estimate);
        }
        true
    });
    attempts.sort_by(|a, b| a.estimate.total_cmp(&b.estimate));
}
