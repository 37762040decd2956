//! Finds tokens for a column, keeps them while they suit it, and writes its strings with them.

use ::onpair::{Config, Parser, Rows, Threshold};
use bytes::Bytes;

use super::matcher::Matcher;
use super::parser::{self, Parsed};
use super::{MAX_TOKEN_SIZE, write_tokens};
use crate::encodings::ints::bit_packed::BlockFrames;
use crate::encodings::text::StringOptions;
use crate::encodings::{Encoding, lengths};
use crate::strings::PickedStrings;
use crate::wire::{put_bytes, put_length_prefixed};

const KIB: usize = 1024;

/// Less text than this repays neither a table nor the time to train it.
const MIN_TEXT: usize = 3 * KIB;
/// Tokens are kept only for this much text a segment, so that a wide table keeps few.
const KEEP_TEXT: usize = 96 * KIB;
/// The segments for which OnPair is left out after it has lost.
const REST: u8 = 7;
/// Text that takes this many times the codes that it first did has drifted from its tokens.
const DRIFT: f64 = 1.15;

/// A long string is sampled in fragments of this size.
const FRAGMENT: usize = KIB;
const MAX_FRAGMENTS: usize = 16 << 10;

/// The heap of the crate's trainer apart from its counts of pairs: tokens, their maps, and two
/// indexes by two-byte prefix. Building our matcher takes less.
const TRAINING_BYTES: usize = 1600 * KIB;

/// The text to train on. The largest stays just short of doubling the trainer's table of pairs.
fn sample_bytes(text: usize) -> usize {
    (text / 3).min(192 * KIB)
}

/// With more codes than this, the text would not shrink.
fn most_codes(text: usize) -> usize {
    text * 3 / 4
}

/// An upper bound on the heap that [`OnPairEncoder::encode`] adds for `text` bytes, besides its result
/// and what it needs for each row.
pub fn scratch_bound(text: usize) -> usize {
    if text < MIN_TEXT {
        return 0;
    }
    // At most a pair per byte, at 9 bytes a slot, and the half-sized table that it grew from.
    let pairs = (sample_bytes(text) * 4 / 3).next_power_of_two() * 9 * 3 / 2;
    let training = TRAINING_BYTES + pairs + MAX_FRAGMENTS * size_of::<&[u8]>();
    training.max(2 * size_of::<Matcher>() + parser::BATCH_BYTES + most_codes(text) * 2)
}

/// Parts of strings, as the `onpair` crate reads them.
struct Fragments<'a> {
    parts: Vec<&'a [u8]>,
    bytes: usize,
}

impl Rows for Fragments<'_> {
    fn num_rows(&self) -> usize {
        self.parts.len()
    }

    fn total_bytes(&self) -> usize {
        self.bytes
    }

    fn row(&self, index: usize) -> &[u8] {
        self.parts[index]
    }
}

struct Trained {
    matcher: Box<Matcher>,
    table: Bytes,
    /// Whether the table has a chunk of its own.
    shared: bool,
    /// Codes for each byte of the segment that it was trained on.
    rate: f64,
}

impl Trained {
    /// Trains on fragments spread evenly over the text.
    fn new(strings: PickedStrings, text: usize) -> Self {
        let wanted = sample_bytes(text);
        let (mut sample, mut seen) = (Fragments { parts: Vec::new(), bytes: 0 }, 0);
        for part in strings.iter().flat_map(|string| string.chunks(FRAGMENT)) {
            let behind = sample.bytes * text <= seen * wanted;
            if behind && sample.parts.len() * text <= seen * (MAX_FRAGMENTS - 1) {
                sample.parts.push(part);
                sample.bytes += part.len();
            }
            seen += part.len();
        }
        // A smaller sample would leave a table too empty to repay its wider codes.
        let bits = (sample.bytes / 12).max(1).ilog2().clamp(9, 12) as u8;
        let config = Config {
            max_dict_bits: bits.try_into().expect("9 to 12 bits are allowed"),
            threshold: Threshold::new(1.0).expect("the whole sample is a valid share of it"),
            seed: Some(0),
        };
        let found = Parser::train_rows(&sample, config).dict;
        let token = |[from, to]: &[u32; 2]| &found.bytes()[*from as usize..*to as usize];
        let tokens: Vec<&[u8]> = found.offsets().array_windows().map(token).collect();
        let table = write_tokens(&tokens).into_boxed_slice().into();
        Self { matcher: Matcher::new(&tokens), table, shared: false, rate: f64::INFINITY }
    }

    /// `None` if the text does not shrink, or has drifted.
    fn parse(&self, strings: PickedStrings, text: usize) -> Option<Parsed> {
        let most = most_codes(text).min((self.rate * DRIFT * text as f64) as usize);
        parser::parse(&self.matcher, strings.iter(), most)
    }

    fn write(&self, parsed: Parsed, bytes: &[i64], options: StringOptions) -> Vec<u8> {
        let (mut ends, mut before) = (parsed.ends.into_iter(), 0);
        let count = |&bytes: &i64| {
            let end = if bytes == 0 { before } else { ends.next().expect("each string has one") };
            i64::from(end - std::mem::replace(&mut before, end))
        };
        let mut out = Encoding::OnPair.start();
        put_length_prefixed(&mut out, if self.shared { &[] } else { &self.table });
        put_bytes(&mut out, &lengths::encode(bytes.iter().map(count).collect(), options.search));
        put_bytes(&mut out, &BlockFrames::of(&parsed.codes).encode(&parsed.codes));
        out
    }
}

/// What one column remembers of OnPair from segment to segment.
#[derive(Default)]
pub struct OnPairEncoder {
    kept: Option<Trained>,
    resting: u8,
}

impl OnPairEncoder {
    /// The strings, which have these `lengths`, and the table that they share. `None` unless they
    /// shrink, and come to less than `to_beat` bytes.
    pub(crate) fn encode(
        &mut self,
        strings: PickedStrings,
        lengths: &[i64],
        to_beat: usize,
        options: StringOptions,
    ) -> Option<(Vec<u8>, Option<Bytes>)> {
        let text = lengths.iter().sum::<i64>() as usize;
        let fewest = lengths.iter().map(|&len| (len as usize).div_ceil(MAX_TOKEN_SIZE));
        // A code of under 9 bits is possible, but only for text that a dictionary suits better.
        if !options.may_train
            || text < MIN_TEXT
            || fewest.sum::<usize>() * 9 / 8 >= to_beat.min(text)
        {
            return None;
        }
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        let keep = options.more_segments && text >= KEEP_TEXT;
        let kept = self.kept.take().and_then(|kept| Some((kept.parse(strings, text)?, kept)));
        let (found, mut cost) = (kept.is_some(), 0);
        self.resting = REST;
        let (parsed, trained) = kept.or_else(|| {
            let mut fresh = Trained::new(strings, text);
            let parsed = fresh.parse(strings, text)?;
            fresh.rate = parsed.codes.len() as f64 / text as f64;
            fresh.shared = keep && options.may_share;
            cost = if fresh.shared { fresh.table.len() } else { 0 };
            Some((parsed, fresh))
        })?;
        let bytes = trained.write(parsed, lengths, options);
        if bytes.len() + cost >= to_beat.min(text + lengths.len() / 2) {
            return None;
        }
        let table = trained.shared.then(|| trained.table.clone());
        (self.resting, self.kept) =
            (0, (keep || found && options.more_segments).then_some(trained));
        Some((bytes, table))
    }

    pub fn heap_bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| size_of::<Matcher>() + kept.table.len() + 64)
    }
}
