//! Chooses the encoding of a list of strings, and encodes it.
//!
//! 1. If at most half the rows are distinct, build a dictionary. A sample rules that out first for
//!    a long list with few repeats, which spares hashing all of it.
//! 2. Try the [`flat`] encodings against the dictionary's size.
//! 3. If the dictionary wins, try it against the entries that earlier segments share.
//!
//! String views are a special case. Many views can point to the same bytes, so their total length
//! can be far more than the array's size. A flat encoding would write out every copy, so such a
//! list can only be a dictionary.

use bytes::Bytes;

use super::flat::{self, Rival};
use super::{onpair, template, zstd};
use crate::encodings::dictionary::{Dictionary, DistinctValues, EntrySource};
use crate::encodings::ints::{self, SearchOptions};
use crate::encodings::sharing::DictionarySharing;
use crate::sampling::noise;
use crate::strings::{MAX_WORD_STRING_BYTES, PickedStrings, StringRows};
use crate::wire::MAX_DECODED;

/// A list shorter than this is not sampled for repeats, since hashing all of it is cheap.
const MIN_SAMPLED_ROWS: usize = 4096;

/// The sample for repeats has this many times the square root of the rows. If half the rows repeat
/// another, it can then expect at least twelve repeats, as in the birthday problem.
const SAMPLE_FACTOR: usize = 5;

/// The repeats that a sample must have for a dictionary to be tried.
const MIN_SAMPLE_REPEATS: usize = 4;

/// The scratch for each row while the distinct values are found: its length, its code, and the hash
/// table of entries. That table is freed before any other step.
const HASHING_BYTES_PER_ROW: usize = 116;

/// The scratch that each row holds through the later steps: its length, its code in two orders, and
/// the same for an entry.
const HELD_BYTES_PER_ROW: usize = 56;

/// How many times the text's size its encodings take at once. The best so far is kept while OnPair
/// has its codes, at one and a half times the text, and packs them into one and an eighth.
const TEXT_COPIES: usize = 4;

/// Encodes one column's strings, and keeps the tables that its segments share.
#[derive(Default)]
pub struct StringEncoder {
    /// The shared dictionary entries. A column of numbers keeps its own here too.
    pub entries: DictionarySharing,
    pub tokens: onpair::OnPairEncoder,
}

/// What the encoder may do for one segment's strings.
#[derive(Clone, Copy)]
pub struct StringOptions<'a> {
    /// The options for the lists of integers within the encoding, and the valid rows.
    pub search: SearchOptions<'a>,
    /// Whether OnPair, templates and zstd may be tried. Those take much more scratch memory.
    pub may_train: bool,
    /// Whether the result may refer to a shared table, which goes in a chunk of its own.
    pub may_share: bool,
    /// Whether more segments may follow. If not, there is no use in making or keeping a table.
    pub more_segments: bool,
}

/// Returns an upper bound on the heap that [`StringEncoder::encode`] uses for `rows` strings of
/// `text` bytes in all. That includes its result, and a copy of it.
///
/// A writer trains no tokens unless its budget can spare this much, so the bound has to be close.
/// Hashing, training and encoding each free their scratch before the next, so only the largest counts.
pub fn scratch_bound(rows: usize, text: usize, depth: u8, may_train: bool) -> usize {
    let hashing = rows * HASHING_BYTES_PER_ROW;
    let held = rows * HELD_BYTES_PER_ROW;
    let encoding = held + ints::scratch_bound(rows, depth) + TEXT_COPIES * text;
    if !may_train {
        return hashing.max(encoding);
    }
    // A dictionary's entries may be held while tokens are trained for another encoding.
    let training = held + text + onpair::training_bound(text);
    let compressing = held + TEXT_COPIES * text + zstd::scratch_bound(text, rows);
    let with_lists = encoding + onpair::parsing_bound(text).max(template::scratch_bound(text));
    hashing.max(training).max(compressing).max(with_lists)
}

impl StringEncoder {
    /// Returns the heap that is kept between segments.
    pub fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.tokens.heap_bytes()
    }

    /// Returns the smallest encoding of `strings`, and the shared table that it refers to, if any.
    ///
    /// `arrow_bytes` is their size in Arrow's buffers. Returns `None` if no dictionary suits them
    /// and a flat encoding would decode to too much, in which case the column stays plain.
    pub(crate) fn encode(
        &mut self,
        strings: &StringRows,
        arrow_bytes: usize,
        options: StringOptions,
    ) -> Option<(Vec<u8>, Option<Bytes>)> {
        // A null of a fixed-width type still has its bytes, so it is encoded like any other row.
        let search =
            options.search.with_valid(options.search.valid.filter(|_| strings.skips_nulls()));
        let source = StringEntries {
            strings,
            options: StringOptions { search: search.for_inner_list(), ..options },
        };
        let lengths = strings.lengths();
        let text = lengths.iter().sum::<i64>() as usize;
        let views_overlap = text > arrow_bytes;
        // Views can also overlap without being equal. The entries would then outgrow the array.
        let dictionary = find_distinct(strings, &lengths, views_overlap, search)
            .filter(|it| {
                it.rows.iter().map(|&row| lengths[row as usize]).sum::<i64>() <= arrow_bytes as i64
            })
            .map(|distinct| Dictionary::new(distinct, &source, search));
        let rival = dictionary.as_ref().map_or(Rival::None, |it| Rival::Dictionary {
            bytes: it.entries.len() + it.codes.bytes.len(),
            entries: it.distinct.rows.len(),
        });
        if !views_overlap && text <= MAX_DECODED / 2 {
            let all = PickedStrings { strings, rows: None };
            let found = flat::encode(
                all,
                lengths,
                rival,
                &mut self.tokens,
                StringOptions { search, ..options },
            );
            if found.is_some() {
                return found;
            }
        }
        let dictionary = dictionary?;
        Some(match options.may_share {
            true => self.entries.write(&dictionary, &source, search, options.more_segments),
            false => (dictionary.write(), None),
        })
    }
}

/// Returns the distinct strings, or `None` if more than half the rows are distinct. If
/// `views_overlap` there is no such limit, since only a dictionary will do.
fn find_distinct(
    strings: &StringRows,
    lengths: &[i64],
    views_overlap: bool,
    search: SearchOptions,
) -> Option<DistinctValues> {
    let rows = strings.len();
    if !views_overlap && search.valid.is_none() && !sample_has_repeats(strings) {
        return None;
    }
    let max_distinct =
        if views_overlap { rows } else { search.valid.map_or(rows, |it| it.count()).div_ceil(2) };
    if strings.views().is_none() && lengths.iter().all(|&length| length <= MAX_WORD_STRING_BYTES) {
        return DistinctValues::of(rows, max_distinct, search.valid, |row| strings.as_word(row));
    }
    let by_view = |views: &[u128]| {
        let halves = bytemuck::cast_slice::<u128, [u64; 2]>(views);
        DistinctValues::of(rows, max_distinct, search.valid, |row| (halves[row][0], halves[row][1]))
    };
    // Comparing views is faster than comparing text, and staging usually gives equal strings equal
    // views. It stops doing so if the first strings that it saw were all different, so if the views
    // have too many distinct values, the text is compared too.
    let by_view = strings.views().and_then(by_view);
    by_view.or_else(|| DistinctValues::of(rows, max_distinct, search.valid, |row| strings.get(row)))
}

/// Returns whether a random sample has enough repeats that half of all the rows might be repeats.
fn sample_has_repeats(strings: &StringRows) -> bool {
    let len = strings.len();
    if len < MIN_SAMPLED_ROWS {
        return true;
    }
    let mut rows: Vec<usize> =
        (0..SAMPLE_FACTOR * len.isqrt()).map(|at| noise(at) as usize % len).collect();
    // A row that was drawn twice must not count as a repeat.
    rows.sort_unstable();
    rows.dedup();
    let max_distinct = rows.len() - MIN_SAMPLE_REPEATS;
    DistinctValues::of(rows.len(), max_distinct, None, |at| strings.get(rows[at])).is_some()
}

/// The strings of a list as a source of dictionary entries.
struct StringEntries<'a> {
    strings: &'a StringRows<'a>,
    options: StringOptions<'a>,
}

impl EntrySource for StringEntries<'_> {
    fn key(&self, row: u32) -> &[u8] {
        self.strings.get(row as usize)
    }

    fn encode(&self, rows: &[u32]) -> Vec<u8> {
        let entries = PickedStrings { strings: self.strings, rows: Some(rows) };
        // The entries may become the column's shared table, so they cannot refer to one. If they
        // use OnPair, they carry their own tokens.
        let options = StringOptions { may_share: false, more_segments: false, ..self.options };
        let found = flat::encode(
            entries,
            entries.lengths(),
            Rival::NoneForEntries,
            &mut <_>::default(),
            options,
        );
        found.expect("there is no dictionary to beat").0
    }
}
