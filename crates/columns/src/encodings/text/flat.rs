//! Chooses among the flat encodings of strings.
//!
//! They are not equally fast to read, so the least *cost* wins, and not the least size. That is the size, with penalties
//! for zstd and for each value in a template. Each is tried against the best so far, and
//! most give up after a look at a sample:
//!
//! 1. Templates.
//! 2. zstd and OnPair. OnPair goes first if it won the last segment, since its tokens are then trained already.
//!    Otherwise training is by far the slowest step, and is left out where it has little chance.
//! 3. Packed lengths.
//!
//! Nothing but OnPair's tokens and its back-off carries over from one segment to the next, so the choice follows the data.

use bytes::Bytes;

use super::onpair::OnPairEncoder;
use super::{StringOptions, packed_lengths, template, zstd};
use crate::encodings::{Encoding, lengths};
use crate::strings::PickedStrings;

/// zstd must save one byte in this many.
const ZSTD_SAVING: usize = 8;
/// It must also save this for each row, which it has to find in a block and copy.
const ZSTD_ROW_PENALTY_BITS: usize = 2;
/// Tokens could in theory make text 14 times smaller, but on real logs they stay under this.
const MOST_ONPAIR_RATIO: usize = 8;

/// Encoded strings, and the shared table that they refer to, if any.
type EncodedStrings = (Vec<u8>, Option<Bytes>);

/// What the flat encodings are up against.
#[derive(Clone, Copy)]
pub enum Rival {
    /// The strings are a dictionary's entries.
    NoneForEntries,
    None,
    /// The dictionary of these strings.
    Dictionary {
        bytes: usize,
        entries: usize,
    },
}

impl Rival {
    /// A dictionary is small if it has at most one entry for so many rows.
    const ROWS_PER_ENTRY: usize = 8;

    fn bytes(self) -> usize {
        if let Self::Dictionary { bytes, .. } = self { bytes } else { usize::MAX }
    }

    /// Nothing is faster to read and to filter than a small dictionary, so zstd must save a quarter.
    const SMALL_AGAINST_ZSTD: f64 = 0.75;
    /// Any read or filter of a large one decodes all its entries, so it pays most of the others' penalties too.
    const LARGE_AGAINST_ZSTD: f64 = 1.25;
    const LARGE_AGAINST_TEMPLATES: f64 = 1.75;

    /// The cost that zstd or templates must go under.
    fn cost_for(self, encoding: Encoding, rows: usize) -> usize {
        let Self::Dictionary { bytes, entries } = self else { return usize::MAX };
        let is_small = entries * Self::ROWS_PER_ENTRY <= rows;
        let factor = match (is_small, encoding) {
            // Its entries can have templates themselves, and its codes take no more than the rows' fields would.
            (true, Encoding::Template) => 0.,
            (true, _) => Self::SMALL_AGAINST_ZSTD,
            (false, Encoding::Template) => Self::LARGE_AGAINST_TEMPLATES,
            (false, _) => Self::LARGE_AGAINST_ZSTD,
        };
        (bytes as f64 * factor) as usize
    }
}

/// Encodes `strings`, which have these `lengths`. `None` if the rival is better.
pub fn encode(
    strings: PickedStrings,
    lengths: Vec<i64>,
    rival: Rival,
    onpair: &mut OnPairEncoder,
    options: StringOptions,
) -> Option<EncodedStrings> {
    let text = lengths.iter().sum::<i64>() as usize;
    let mut contest = Contest { best: None, cost: usize::MAX, rival_bytes: rival.bytes() };
    if options.may_train {
        let valid_rows = options.search.valid.map(|valid| {
            let mut rows = Vec::with_capacity(valid.count());
            valid.for_each_inside(0..valid.len(), |row| rows.push(row as u32));
            rows
        });
        // Only a whole column has nulls, and never a dictionary's entries.
        let not_null = PickedStrings { rows: valid_rows.as_deref().or(strings.rows), ..strings };
        // Packed lengths would take the text, and about half a byte for each length.
        let packed_bytes = text + not_null.len() / 2;
        let limit_for = |encoding| rival.cost_for(encoding, not_null.len()).min(packed_bytes);

        if let Some(found) = template::encode(
            not_null,
            text,
            limit_for(Encoding::Template),
            options.search.with_valid(None),
        ) {
            contest.cost = found.cost();
            contest.best = Some((found.bytes, None));
        }
        if onpair.has_tokens() {
            contest.take(onpair.encode(strings, &lengths, contest.bytes_to_beat(), options));
            contest.try_zstd(not_null, text, limit_for(Encoding::Zstd));
            if contest.leader() != Some(Encoding::OnPair) {
                onpair.forget_tokens();
            }
        } else {
            contest.try_zstd(not_null, text, limit_for(Encoding::Zstd));
            let has_chance = match contest.leader() {
                None => true,
                // Tokens are no match for numbers.
                Some(Encoding::Template) => false,
                // Entries would be trained for again in each segment.
                Some(_) => {
                    !matches!(rival, Rival::NoneForEntries)
                        && contest.cost > text / MOST_ONPAIR_RATIO
                }
            };
            if has_chance {
                contest.take(onpair.encode(strings, &lengths, contest.bytes_to_beat(), options));
            }
        }
    }
    // Packed lengths take more than the text itself, so they may have lost already.
    if text < contest.bytes_to_beat() {
        let lengths = lengths::encode(lengths, options.search);
        if lengths.len() + text < contest.bytes_to_beat() {
            // The best so far goes first, so that the two are never held together.
            contest.best = None;
            contest.take(Some((packed_lengths::encode(strings, &lengths, text), None)));
        }
    }
    contest.best
}

struct Contest {
    best: Option<EncodedStrings>,
    /// The cost of that, or `usize::MAX`.
    cost: usize,
    rival_bytes: usize,
}

impl Contest {
    fn leader(&self) -> Option<Encoding> {
        self.best.as_ref().map(|(bytes, _)| Encoding::of(bytes))
    }

    /// The size that OnPair or packed lengths must go under.
    fn bytes_to_beat(&self) -> usize {
        self.cost.min(self.rival_bytes)
    }

    /// Takes one of those two, if it has gone under that size.
    fn take(&mut self, found: Option<EncodedStrings>) {
        if let Some(found) = found {
            self.cost = found.0.len();
            self.best = Some(found);
        }
    }

    fn try_zstd(&mut self, strings: PickedStrings, text: usize, limit: usize) {
        let cost = self.cost.min(limit);
        let penalty = strings.len() * ZSTD_ROW_PENALTY_BITS / 8;
        let to_beat = (cost - cost / ZSTD_SAVING).saturating_sub(penalty);
        if let Some(bytes) = zstd::encode(strings, text, to_beat) {
            self.cost = (bytes.len() + penalty) * ZSTD_SAVING / (ZSTD_SAVING - 1);
            self.best = Some((bytes, None));
        }
    }
}
