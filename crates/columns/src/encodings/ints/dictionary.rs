//! A [dictionary](crate::encodings::dictionary) whose entries are ints.

use std::ops::Range;
use std::sync::Arc;

use super::encoded::LOOKUP_PENALTY;
use super::sample::entropy;
use super::search::{Candidate, ListStats};
use super::{IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::dictionary::{Dictionary, DictionaryHeader, DistinctValues, EntrySource};
use crate::wire::Cursor;

/// The values of a list, and the search for their entries.
pub struct IntEntries<'a>(pub &'a [i64], pub SearchOptions<'a>);

impl EntrySource for IntEntries<'_> {
    fn key(&self, row: u32) -> &[u8] {
        bytemuck::bytes_of(&self.0[row as usize])
    }

    fn encode(&self, rows: &[u32]) -> Vec<u8> {
        let entries = rows.iter().map(|&row| self.0[row as usize]).collect();
        super::encode(entries, self.1.for_subset().without(super::Encoding::Dictionary)).bytes
    }
}

impl IntEntries<'_> {
    /// `None` if over half of the rows differ.
    pub fn dictionary(&self) -> Option<Dictionary> {
        let Self(values, search) = *self;
        let most = search.valid.map_or(values.len(), |valid| valid.count()) / 2;
        let mut distinct = DistinctValues::of(values.len(), most, None, |row| values[row])?;
        // In order, the entries have small steps, and a range of values is a range of codes.
        distinct.sort_by_key(|_, row| values[row as usize]);
        Some(Dictionary::new(distinct, self, search))
    }
}

pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let (sample, rows) = (&list.sample, list.values.len() as f64);
    let distinct = sample.distinct();
    // The entropy of a sample is too low by what it has seen only once.
    let unseen = sample.counts(0).filter(|&count| count == 1).count() as f64;
    let hidden = unseen / sample.sorted.len() as f64 * (distinct / unseen.max(1.)).log2();
    let code = (entropy(sample.counts(0)) + hidden + 1.2).min(distinct.log2().ceil());
    let entry = (sample.width() as f64 - distinct.log2()).max(0.) + 3.;
    Candidate::new(code + entry * distinct / rows + LOOKUP_PENALTY, move || {
        let dictionary = IntEntries(list.values, list.search).dictionary()?;
        let mut out = super::EncodedInts::from(dictionary.write());
        out.add_penalty(
            LOOKUP_PENALTY * rows
                + 8. * (dictionary.codes.cost() - dictionary.codes.bytes.len()) as f64,
        );
        Some(out)
    })
}

pub(super) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let header = DictionaryHeader::read(len, context.table, cursor)?;
    let mut entries = Vec::new();
    for (count, bytes) in header.lists() {
        let list = cursor.read_other(bytes, |cursor| super::read_to_vec(count, cursor))?;
        entries.reserve_exact(count);
        entries.extend(list);
    }
    Ok(Arc::new(IntDictionaryReader { entries, codes: header.codes(len, context, cursor)? }))
}

/// Replaces each code with its entry, or with the last if it has none.
fn look_up(entries: &[i64], codes: &mut [i64]) {
    let Some(last) = entries.len().checked_sub(1) else { return };
    codes.iter_mut().for_each(|code| *code = entries[(*code as usize).min(last)]);
}

struct IntDictionaryReader {
    entries: Vec<i64>,
    codes: IntList,
}

impl IntReader for IntDictionaryReader {
    fn read(&self, start: usize, out: &mut [i64]) {
        self.codes.read(start, out);
        look_up(&self.entries, out);
    }

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        self.codes.pick(rows, offsets, out);
        look_up(&self.entries, out);
    }

    fn inner(&self) -> Option<&IntList> {
        Some(&self.codes)
    }

    fn entries(&self) -> Option<&[i64]> {
        Some(&self.entries)
    }
}
