//! Lists of byte strings whose length the reader knows, called *strings* in the formats.
//!
//! The first byte is an [`Encoding`]'s id: packed lengths, OnPair, or a dictionary whose entries are
//! one of those two.

mod decoded;
mod dictionary;
mod onpair;
mod packed_lengths;

use arrow_schema::DataType;
use bytes::Bytes;

pub(crate) use self::decoded::DecodedStrings;
pub(crate) use self::dictionary::StringDictionaryReader;
use super::dictionary::{Dictionary, DistinctValues, EntrySource};
use super::ints::{self, ReadContext, SearchOptions};
use super::sharing::DictionarySharing;
use super::{Encoding, lengths};
use crate::error::Result;
use crate::sampling::noise;
use crate::selection::{Selection, blocks};
use crate::strings::{PickedStrings, StringLayout, StringRows};
use crate::wire::{Cursor, MAX_DECODED, corrupt, ensure};

/// What one column remembers from segment to segment.
#[derive(Default)]
pub struct StringEncoder {
    pub entries: DictionarySharing,
    tokens: onpair::OnPairEncoder,
}

/// What one segment's strings may use.
#[derive(Clone, Copy)]
pub struct StringOptions<'a> {
    pub search: SearchOptions<'a>,
    /// Whether there is room to train tokens.
    pub may_train: bool,
    /// Whether a table may go in a chunk of its own.
    pub may_share: bool,
    /// Whether more segments may follow.
    pub more_segments: bool,
}

/// An upper bound on the heap that [`StringEncoder::encode`] uses for `text` bytes, with its result.
pub fn scratch_bound(rows: usize, text: usize, depth: u8, train: bool) -> usize {
    // Lengths and two orders of codes, the index of entries, and three results.
    let lists = rows * 104 + ints::scratch_bound(rows, depth);
    lists + 3 * text + if train { onpair::scratch_bound(text) } else { 0 }
}

impl StringEncoder {
    pub fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.tokens.heap_bytes()
    }

    /// The smallest encoding and the table that it shares, unless the strings decode to too much.
    /// `stored` is the bytes that they take in Arrow's buffers.
    pub(crate) fn encode(
        &mut self,
        strings: &StringRows,
        stored: usize,
        options: StringOptions,
    ) -> Option<(Vec<u8>, Option<Bytes>)> {
        let search =
            options.search.with_valid(options.search.valid.filter(|_| strings.skips_nulls()));
        let source = Entries {
            strings,
            options: StringOptions { search: search.for_inner_list(), ..options },
        };
        let lengths = strings.lengths();
        let text = lengths.iter().sum::<i64>() as usize;
        // Views can share their bytes. Only a dictionary keeps them shared when they are decoded.
        let shared = text > stored;
        let dictionary = find_distinct(strings, shared, search)
            .filter(|it| {
                it.rows.iter().map(|&row| lengths[row as usize]).sum::<i64>() <= stored as i64
            })
            .map(|distinct| Dictionary::new(distinct, &source, search));
        let to_beat =
            dictionary.as_ref().map_or(usize::MAX, |it| it.entries.len() + it.codes.bytes.len());
        if !shared && text <= MAX_DECODED / 2 {
            let all = PickedStrings { strings, rows: None };
            let found = encode_flat(
                all,
                lengths,
                to_beat,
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

/// The distinct strings, unless over half differ and none need to stay `shared`.
fn find_distinct(
    strings: &StringRows,
    shared: bool,
    search: SearchOptions,
) -> Option<DistinctValues> {
    let rows = strings.len();
    if !shared && search.valid.is_none() && !sample_has_repeats(strings) {
        return None;
    }
    let most = if shared { rows } else { search.valid.map_or(rows, |it| it.count()).div_ceil(2) };
    let by_view = |views: &[u128]| {
        let halves = bytemuck::cast_slice::<u128, [u64; 2]>(views);
        DistinctValues::of(rows, most, search.valid, |row| (halves[row][0], halves[row][1]))
    };
    // Staging gives equal strings equal views, unless the first that it saw were all different.
    let by_view = strings.views().and_then(by_view);
    by_view.or_else(|| DistinctValues::of(rows, most, search.valid, |row| strings.get(row)))
}

/// Whether half of the rows might be repeats. If so, a sample of this size expects at least twelve.
fn sample_has_repeats(strings: &StringRows) -> bool {
    let len = strings.len();
    if len < 4096 {
        return true;
    }
    let mut rows: Vec<usize> = (0..5 * len.isqrt()).map(|at| noise(at) as usize % len).collect();
    rows.sort_unstable();
    rows.dedup();
    DistinctValues::of(rows.len(), rows.len() - 4, None, |at| strings.get(rows[at])).is_some()
}

/// The strings as tokens or as they are, if either takes less than `to_beat`.
fn encode_flat(
    strings: PickedStrings,
    lengths: Vec<i64>,
    to_beat: usize,
    trainer: &mut onpair::OnPairEncoder,
    options: StringOptions,
) -> Option<(Vec<u8>, Option<Bytes>)> {
    let text = lengths.iter().sum::<i64>() as usize;
    let tokens = trainer.encode(strings, &lengths, to_beat, options);
    if text >= tokens.as_ref().map_or(to_beat, |(bytes, _)| bytes.len()) {
        return tokens;
    }
    let lengths = lengths::encode(lengths, options.search);
    let size = tokens.as_ref().map_or(to_beat, |(bytes, _)| bytes.len());
    if lengths.len() + text < size {
        return Some((packed_lengths::encode(strings, &lengths, text), None));
    }
    tokens
}

struct Entries<'a> {
    strings: &'a StringRows<'a>,
    options: StringOptions<'a>,
}

impl EntrySource for Entries<'_> {
    fn key(&self, row: u32) -> &[u8] {
        self.strings.get(row as usize)
    }

    fn encode(&self, rows: &[u32]) -> Vec<u8> {
        let entries = PickedStrings { strings: self.strings, rows: Some(rows) };
        let options = StringOptions { may_share: false, more_segments: false, ..self.options };
        let found =
            encode_flat(entries, entries.lengths(), usize::MAX, &mut <_>::default(), options);
        found.expect("anything is under that size").0
    }
}

/// What the strings of a type must keep to.
#[derive(Clone, Copy)]
pub(crate) struct StringRules {
    pub layout: StringLayout,
    utf8: bool,
}

impl StringRules {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let utf8 = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        Some(Self { layout: StringLayout::of(data_type)?, utf8 })
    }

    fn check(self, text: &DecodedStrings) -> Result<()> {
        if let StringLayout::Fixed(width) = self.layout {
            let exact =
                text.offsets.array_windows().all(|[from, to]| (to - from) as usize == width);
            ensure(exact, "a value does not have the width of its type")?;
        }
        let bytes = text.bytes();
        let whole = |it: &str| text.offsets.iter().all(|&end| it.is_char_boundary(end as usize));
        let valid = !self.utf8 || bytes.is_ascii() || str::from_utf8(bytes).is_ok_and(whole);
        ensure(valid, "its text is not UTF-8")
    }
}

/// Reads strings that lie end to end.
pub(crate) trait FlatReader: Send + Sync {
    fn read(&self, selection: &Selection) -> DecodedStrings;
}

pub(crate) enum StringReader {
    Flat(Box<dyn FlatReader>),
    Dictionary(StringDictionaryReader),
}

impl StringReader {
    pub fn open(
        rules: StringRules,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let valid = context.valid.filter(|_| !matches!(rules.layout, StringLayout::Fixed(_)));
        Ok(match Encoding::read(cursor)? {
            Encoding::Dictionary => {
                Self::Dictionary(StringDictionaryReader::open(rules, rows, context, cursor)?)
            }
            flat => {
                Self::Flat(open_flat(flat, rules, rows, ReadContext { valid, ..context }, cursor)?)
            }
        })
    }
}

fn open_flat(
    encoding: Encoding,
    rules: StringRules,
    rows: usize,
    context: ReadContext,
    cursor: &mut Cursor,
) -> Result<Box<dyn FlatReader>> {
    cursor.count_heap(256)?;
    let mut surely_valid = false;
    let reader: Box<dyn FlatReader> = match encoding {
        Encoding::PackedLengths => {
            Box::new(packed_lengths::PackedLengthsReader::open(rows, context, cursor)?)
        }
        Encoding::OnPair => {
            let reader = onpair::OnPairReader::open(rows, context, cursor)?;
            surely_valid =
                !matches!(rules.layout, StringLayout::Fixed(_)) && (!rules.utf8 || reader.is_ascii);
            Box::new(reader)
        }
        _ => return Err(corrupt("its encoding is not one for strings")),
    };
    if cursor.is_validating() && !surely_valid {
        for rows in blocks(0..rows) {
            rules.check(&reader.read(&Selection::all(rows)))?;
        }
    }
    Ok(reader)
}
