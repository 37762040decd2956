//! Encodes a column's strings with OnPair, and decides when to train new tokens.
//!
//! *Training* finds the tokens: the `onpair` crate counts how often each *pair* of tokens is
//! adjacent in a sample, and merges the frequent pairs into longer tokens. *Parsing* turns text
//! into codes, with a [`Matcher`] that finds the longest token at a position.
//!
//! Training is by far the slowest step, so the tokens of one segment are kept for the next. For
//! each segment, [`OnPairEncoder::encode`] does this:
//!
//! 1. It gives up at once if the options forbid OnPair, or if the text is too short or could not
//!    win even with the longest tokens.
//! 2. It parses the text with the tokens that it kept. If that takes [`MAX_DRIFT`] times as many
//!    codes for each byte as it did at first, the data has drifted, and the tokens are dropped.
//! 3. If it has no tokens, it trains some on a sample of the text, and parses with those. If they
//!    are worth keeping for later segments, and `may_share` allows it, they become the column's
//!    shared table. Otherwise each segment that uses them stores a copy.
//! 4. If the result is not small enough, it leaves OnPair out for the next few segments that pass
//!    step 1, for as long as they look like the one on which it lost.

use ::onpair::{Config, Parser, Rows, Threshold};
use bytes::Bytes;

use super::matcher::Matcher;
use super::parser::{self, ParsedCodes};
use super::tokens::{CODE_BITS, MAX_TOKEN_SIZE, TokenTable, write_tokens};
use crate::encodings::ints::bit_packed::BlockFrames;
use crate::encodings::ints::sample::entropy;
use crate::encodings::sharing::TABLE_HANDLE_BYTES;
use crate::encodings::text::StringOptions;
use crate::encodings::{Encoding, lengths};
use crate::error::Result;
use crate::sampling::sample_positions;
use crate::strings::PickedStrings;
use crate::wire::{Cursor, Trust, ensure, put_bytes, put_length_prefixed};

const KIB: usize = 1024;

/// Less text than this repays neither the stored tokens nor the time to train them.
const MIN_TEXT_BYTES: usize = 3 * KIB;
/// New tokens are kept for later segments only if this one has this much text. A matcher takes well
/// over 100 KiB, and a dataset with many columns of little text must not keep one for each.
const MIN_TEXT_BYTES_TO_KEEP: usize = 96 * KIB;
/// For how many segments OnPair is not tried after it has lost. Those that would not have tried it
/// anyway do not count.
const BACKOFF_SEGMENTS: u8 = 7;
/// A back-off ends when the size to beat is this many times the share of the text that it was.
const MAX_RIVAL_GROWTH: f32 = 1.25;
/// It also ends when the text's bytes have this many bits less entropy than they had.
const MAX_ENTROPY_DROP_BITS: f32 = 0.5;
/// About how many bytes that entropy is estimated from.
const ENTROPY_SAMPLE_BYTES: usize = 4 * KIB;
/// Tokens are replaced when text takes this many times the codes for each byte that it first did.
const MAX_DRIFT: f64 = 1.15;

/// New tokens are first tried on so many rows, and on at most one in [`ESTIMATE_DIVISOR`].
const ESTIMATE_ROWS: usize = 512;
const ESTIMATE_DIVISOR: usize = 8;

/// A long string is sampled in fragments of this size, so that a few cannot fill the sample.
const FRAGMENT_BYTES: usize = KIB;
/// The most fragments in a sample, which bounds the heap for the list of them.
const MAX_FRAGMENTS: usize = 16 << 10;
/// A sample is the text divided by this, up to [`MAX_SAMPLE_BYTES`].
const SAMPLE_DIVISOR: usize = 3;
/// The largest sample. Any more would double what [`training_bound`] must allow for the trainer's
/// hash table of pairs.
const MAX_SAMPLE_BYTES: usize = 192 * KIB;
/// The trainer may make one token for this many bytes of sample, rounded down to a power of two and
/// kept within what 9 to 12 bits can number. A small sample would find too few good tokens to repay
/// wider codes.
const SAMPLE_BYTES_PER_TOKEN: usize = 12;
/// The fewest bits that the trainer allows a code. The 256 single bytes are always tokens, so 8
/// bits would leave no code for a longer one.
const MIN_CODE_BITS: u32 = 9;

/// The heap of the `onpair` crate's trainer, apart from its counts of pairs: the tokens, their
/// maps, and two indexes by two-byte prefix. Building our matcher afterwards takes less.
const TRAINING_BYTES: usize = 1600 * KIB;

/// Returns how many bytes to train on, out of `text` bytes.
fn sample_bytes(text: usize) -> usize {
    (text / SAMPLE_DIVISOR).min(MAX_SAMPLE_BYTES)
}

/// Returns the most codes that are worth keeping for `text` bytes. A code takes 9 to 12 bits, so
/// with more the text would hardly shrink, if at all.
fn max_codes(text: usize) -> usize {
    text * 3 / 4
}

/// Returns an upper bound on the heap that training takes for `text` bytes. All of it but the matcher
/// is freed before parsing starts.
pub fn training_bound(text: usize) -> usize {
    if text < MIN_TEXT_BYTES {
        return 0;
    }
    // The trainer counts at most one pair for each byte of the sample, in a hash table that is up
    // to three quarters full and takes 9 bytes a slot. While the hash table grows, the half-sized
    // one is alive too.
    let pairs = (sample_bytes(text) * 4 / 3).next_power_of_two() * 9 * 3 / 2;
    TRAINING_BYTES + pairs + MAX_FRAGMENTS * size_of::<&[u8]>()
}

/// Returns an upper bound on the heap that parsing `text` bytes takes, besides the codes and what it
/// needs for each row.
pub fn parsing_bound(text: usize) -> usize {
    // The second matcher's worth covers the stored tokens, and the spare capacity for codes.
    if text < MIN_TEXT_BYTES { 0 } else { 2 * size_of::<Matcher>() + parser::SCRATCH_BYTES }
}

/// The fragments of strings to train on, in the form that the `onpair` crate reads.
struct TrainingSample<'a> {
    parts: Vec<&'a [u8]>,
    bytes: usize,
}

impl Rows for TrainingSample<'_> {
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

/// A set of tokens, ready to encode with.
struct TrainedTokens {
    matcher: Box<Matcher>,
    /// The tokens as they are stored.
    table: Bytes,
    /// Whether `table` is the column's shared table. If not, each segment stores its own copy.
    is_shared: bool,
    /// The codes for each byte of the segment that the tokens were trained on, against which drift
    /// is measured. It is infinite until that segment has been parsed.
    codes_per_byte: f64,
}

impl TrainedTokens {
    /// Trains tokens on fragments taken evenly from all of `strings`, which have `text` bytes.
    fn new(strings: PickedStrings, text: usize) -> Self {
        let wanted = sample_bytes(text);
        let mut sample = TrainingSample { parts: Vec::new(), bytes: 0 };
        let mut seen = 0;
        for part in strings.iter().flat_map(|string| string.chunks(FRAGMENT_BYTES)) {
            // Take a fragment whenever the sample is behind: when it has a smaller share of its
            // bytes, and of its fragments, than the share of the text that has been seen.
            let behind = sample.bytes * text <= seen * wanted;
            if behind && sample.parts.len() * text <= seen * (MAX_FRAGMENTS - 1) {
                sample.parts.push(part);
                sample.bytes += part.len();
            }
            seen += part.len();
        }
        let token_count = (sample.bytes / SAMPLE_BYTES_PER_TOKEN).max(1);
        let bits = token_count.ilog2().clamp(MIN_CODE_BITS, CODE_BITS) as u8;
        let config = Config {
            max_dict_bits: bits.try_into().expect("9 to 12 bits are allowed"),
            // The trainer adjusts how often a pair must occur to be merged, so as to find its
            // tokens over this share of its input. Ours is a sample already.
            threshold: Threshold::new(1.0).expect("the whole sample is a valid share of it"),
            // A fixed seed, so that equal input gives equal bytes.
            seed: Some(0),
        };
        let found = Parser::train_rows(&sample, config).dict;
        let token = |[from, to]: &[u32; 2]| &found.bytes()[*from as usize..*to as usize];
        let tokens: Vec<&[u8]> = found.offsets().array_windows().map(token).collect();
        let table = write_tokens(&tokens).into_boxed_slice().into();
        Self {
            matcher: Matcher::new(&tokens),
            table,
            is_shared: false,
            codes_per_byte: f64::INFINITY,
        }
    }

    /// Turns `strings` into codes. Returns `None` if the text does not shrink, or has drifted.
    fn parse(&self, strings: PickedStrings, text: usize) -> Option<ParsedCodes> {
        // For new tokens the product is infinite. The cast saturates, so only `max_codes` applies.
        let limit = max_codes(text).min((self.codes_per_byte * MAX_DRIFT * text as f64) as usize);
        parser::parse(&self.matcher, strings.iter(), limit)
    }

    /// About the least that the codes of `strings` will take, going by a sample.
    fn estimated_bytes(&self, strings: PickedStrings, text: usize) -> usize {
        let rows =
            sample_positions(strings.len(), ESTIMATE_ROWS.min(strings.len() / ESTIMATE_DIVISOR));
        let sample = rows
            .map(|row| strings.get(row))
            .map(|string| &string[..string.len().min(FRAGMENT_BYTES)]);
        let sample_bytes: usize = sample.clone().map(<[u8]>::len).sum();
        if sample_bytes < MIN_TEXT_BYTES {
            return 0;
        }
        let Some(parsed) = parser::parse(&self.matcher, sample, max_codes(sample_bytes)) else {
            return text;
        };
        let code_bits =
            parsed.codes.iter().max().map_or(0, |&code| code.max(1).ilog2() + 1) as usize;
        parsed.codes.len() * code_bits / 8 * text / sample_bytes
    }

    /// Lays out the encoded list. `bytes` has each string's length in bytes.
    fn write(&self, parsed: ParsedCodes, bytes: &[i64], options: StringOptions) -> Vec<u8> {
        // The parser skips empty strings, so they take no item of `ends`.
        let mut ends = parsed.ends.into_iter();
        let mut before = 0;
        let count = |&bytes: &i64| {
            let end = if bytes == 0 { before } else { ends.next().expect("each string has one") };
            i64::from(end - std::mem::replace(&mut before, end))
        };
        let mut out = Encoding::OnPair.start();
        // An empty list of tokens tells the reader to use the column's shared table.
        put_length_prefixed(&mut out, if self.is_shared { &[] } else { &self.table });
        put_bytes(&mut out, &lengths::encode(bytes.iter().map(count).collect(), options.search));
        // The codes are just bit-packed, with no search for a better encoding.
        let packed = BlockFrames::of(&parsed.codes).encode(&parsed.codes);
        // Free the codes before the packed ones are copied, which the scratch bound relies on.
        drop(parsed.codes);
        put_bytes(&mut out, &packed);
        out
    }
}

/// What decides whether OnPair can win on a segment, as far as that is cheap to know.
///
/// A column's text can change its kind, as a log's does from one file to the next. That OnPair lost
/// to a dictionary, or on noise, says nothing of a segment that has neither.
#[derive(Clone, Copy)]
struct Prospects {
    /// The size to beat, for each byte of text.
    rival_share: f32,
    /// The entropy of a byte of the text, in bits.
    entropy: f32,
}

impl Prospects {
    /// For `strings`, which have `text` bytes, and can be stored in `rival_bytes` in another way.
    fn of(strings: PickedStrings, text: usize, rival_bytes: usize) -> Self {
        let mut positions = sample_positions(text, ENTROPY_SAMPLE_BYTES).peekable();
        let mut counts = [0; 256];
        let mut start = 0;
        for string in strings.iter() {
            let end = start + string.len();
            while let Some(position) = positions.next_if(|&position| position < end) {
                counts[usize::from(string[position - start])] += 1;
            }
            start = end;
        }
        let rival_share = rival_bytes as f32 / text as f32;
        Self { rival_share, entropy: entropy(counts.into_iter()) as f32 }
    }

    fn are_better_than(self, other: Self) -> bool {
        self.rival_share > other.rival_share * MAX_RIVAL_GROWTH
            || self.entropy < other.entropy - MAX_ENTROPY_DROP_BITS
    }
}

/// A pause in trying OnPair, after a segment on which it lost.
struct Backoff {
    segments_left: u8,
    lost_with: Prospects,
}

/// What one column's encoder remembers of OnPair from segment to segment.
#[derive(Default)]
pub struct OnPairEncoder {
    /// The tokens to try first on the next segment.
    kept: Option<TrainedTokens>,
    backoff: Option<Backoff>,
}

impl OnPairEncoder {
    /// Encodes `strings`, which have these `lengths`, and returns them with the shared table that
    /// they refer to, if any.
    ///
    /// Returns `None` if OnPair is not tried, or loses. To win, the result and any new shared table
    /// must together be smaller than `to_beat` bytes, and than about what the plain text and its
    /// lengths would take.
    pub(crate) fn encode(
        &mut self,
        strings: PickedStrings,
        lengths: &[i64],
        to_beat: usize,
        options: StringOptions,
    ) -> Option<(Vec<u8>, Option<Bytes>)> {
        let text = lengths.iter().sum::<i64>() as usize;
        // At best every token is of the longest kind, and every code of the shortest. Packed codes
        // can be shorter still, but only for text that a dictionary suits better.
        let fewest_codes = lengths.iter().map(|&len| (len as usize).div_ceil(MAX_TOKEN_SIZE));
        let least_bytes = || fewest_codes.sum::<usize>() * MIN_CODE_BITS as usize / 8;
        // Without `may_train`, even the tokens that were kept are not used, though they stay kept.
        if !options.may_train || text < MIN_TEXT_BYTES || least_bytes() >= to_beat.min(text) {
            return None;
        }
        // Packed lengths would take the text, and about half a byte for each length.
        let to_beat = to_beat.min(text + lengths.len() / 2);
        let prospects = || Prospects::of(strings, text, to_beat);
        if let Some(backoff) = &mut self.backoff
            && backoff.segments_left > 0
            && !prospects().are_better_than(backoff.lost_with)
        {
            backoff.segments_left -= 1;
            return None;
        }
        let found = self.try_encode(strings, lengths, to_beat, options);
        self.backoff = (found.is_none() && options.more_segments)
            .then(|| Backoff { segments_left: BACKOFF_SEGMENTS, lost_with: prospects() });
        found
    }

    /// Encodes `strings` with the kept tokens or with new ones. `None` unless that takes under
    /// `to_beat` bytes.
    fn try_encode(
        &mut self,
        strings: PickedStrings,
        lengths: &[i64],
        to_beat: usize,
        options: StringOptions,
    ) -> Option<(Vec<u8>, Option<Bytes>)> {
        let text = lengths.iter().sum::<i64>() as usize;
        let keep = options.more_segments && text >= MIN_TEXT_BYTES_TO_KEEP;
        let kept = self.kept.take().and_then(|kept| Some((kept.parse(strings, text)?, kept)));
        let is_reused = kept.is_some();
        // A new shared table is not among the segment's bytes, but the segment must pay for it.
        let mut new_table_bytes = 0;
        let (parsed, trained) = kept.or_else(|| {
            let mut fresh = TrainedTokens::new(strings, text);
            let is_promising = fresh.estimated_bytes(strings, text) < to_beat;
            let parsed = is_promising.then(|| fresh.parse(strings, text))??;
            fresh.codes_per_byte = parsed.codes.len() as f64 / text as f64;
            fresh.is_shared = keep && options.may_share;
            new_table_bytes = if fresh.is_shared { fresh.table.len() } else { 0 };
            Some((parsed, fresh))
        })?;
        let bytes = trained.write(parsed, lengths, options);
        if bytes.len() + new_table_bytes >= to_beat {
            return None;
        }
        let table = trained.is_shared.then(|| trained.table.clone());
        self.kept = (keep || is_reused && options.more_segments).then_some(trained);
        Some((bytes, table))
    }

    /// Whether it has won on an earlier segment, and has those tokens to try first.
    pub fn has_tokens(&self) -> bool {
        self.kept.is_some()
    }

    /// Frees the tokens, since another encoding has won.
    pub fn forget_tokens(&mut self) {
        self.kept = None;
    }

    /// If `table` is the shared table of the kept tokens, returns what their drift is measured against.
    pub fn codes_per_byte_of(&self, table: &Bytes) -> Option<f64> {
        let kept = self.kept.as_ref().filter(|kept| kept.table.as_ptr() == table.as_ptr())?;
        Some(kept.codes_per_byte)
    }

    /// Keeps the tokens of a shared table, as if it had trained them.
    pub fn restore(&mut self, table: Bytes, codes_per_byte: f64) -> Result<()> {
        let stored = TokenTable::read(&mut Cursor::new(&table, Trust::Unknown))?;
        let tokens: Vec<&[u8]> = stored.iter().collect();
        let mut is_token = [false; 256];
        let single_bytes = tokens.iter().filter(|token| token.len() == 1);
        single_bytes.for_each(|token| is_token[usize::from(token[0])] = true);
        ensure(!is_token.contains(&false), "its tokens lack a byte")?;
        let matcher = Matcher::new(&tokens);
        self.kept = Some(TrainedTokens { matcher, table, is_shared: true, codes_per_byte });
        Ok(())
    }

    /// Returns the heap that is kept between segments.
    pub fn heap_bytes(&self) -> usize {
        self.kept
            .as_ref()
            .map_or(0, |kept| size_of::<Matcher>() + kept.table.len() + TABLE_HANDLE_BYTES)
    }
}
