//! A [dictionary](crate::encodings::dictionary) whose entries are ints. That module has the layout.
//!
//! It suits numbers that take few distinct values but are spread over a wide range, so that a code
//! is much narrower than a value. The search estimates the number of distinct values and their
//! entropy from a sample. The entries are sorted, unless putting the common ones first is smaller.
//!
//! Opening decodes all the entries. A read decodes the codes and looks each one up. A filter on the
//! column uses [`IntReader::entries`] to test each entry once, and then compares only the codes,
//! which are the next layer.

use std::ops::Range;
use std::sync::Arc;

use super::bit_packed::BlockFrames;
use super::encoded::LOOKUP_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::sample::entropy;
use super::search::{Candidate, ListStats};
use super::{IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::dictionary::{Dictionary, DictionaryHeader, DistinctValues, EntrySource};
use crate::kernels::{BLOCK, look_up, with_simd};
use crate::wire::Cursor;

/// By how many bits a row codes are estimated to exceed their entropy.
const CODE_OVERHEAD_BITS: f64 = 1.2;

/// The bits that an entry is estimated to take beyond those of the average gap between entries.
const ENTRY_OVERHEAD_BITS: f64 = 3.;

/// A dictionary must have so many rows for each entry. It is not begun if a sample promises fewer.
const MIN_ROWS_PER_ENTRY: usize = 2;

/// A dictionary is small if it has at most one entry for so many rows.
const MIN_ROWS_PER_ENTRY_IF_SMALL: f64 = 64.;

/// The values of a list as a source of dictionary entries, and the options to encode those with.
pub struct IntEntries<'a>(pub &'a [i64], pub SearchOptions<'a>);

impl EntrySource for IntEntries<'_> {
    fn key(&self, row: u32) -> &[u8] {
        bytemuck::bytes_of(&self.0[row as usize])
    }

    fn encode(&self, rows: &[u32]) -> Vec<u8> {
        let entries = Vec::from_iter(rows.iter().map(|&row| self.0[row as usize]));
        super::encode(entries, self.1.for_subset().without(super::Encoding::Dictionary)).bytes
    }
}

impl IntEntries<'_> {
    /// Builds a dictionary of the values. Returns `None` if there are more than half as many
    /// distinct values as valid rows.
    pub fn dictionary(&self) -> Option<Dictionary> {
        let Self(values, search) = *self;
        let max_distinct =
            search.valid.map_or(values.len(), |valid| valid.count()) / MIN_ROWS_PER_ENTRY;
        // The other rows already repeat a valid row's value, so they need no mask here.
        // Sorted entries encode well as deltas, and a range of values is then a range of codes.
        Some(Dictionary::new(sorted_distinct(values, max_distinct)?, self, search))
    }
}

/// The distinct values in ascending order. `None` if there are over `max_distinct`.
fn sorted_distinct(values: &[i64], max_distinct: usize) -> Option<DistinctValues> {
    let BlockFrames { min, max, .. } = BlockFrames::of(values);
    let span = max.abs_diff(min);
    // A bitmap of the range may take at most a word for each row.
    if span / 64 >= values.len() as u64 {
        let mut distinct = DistinctValues::of(values.len(), max_distinct, None, |row| values[row])?;
        distinct.sort_by_key(|_, row| values[row as usize]);
        return Some(distinct);
    }
    let offset_of = |value: i64| value.wrapping_sub(min) as usize;
    if span < values.len() as u64 {
        return numbered_by_slots(values, span as usize + 1, offset_of, max_distinct);
    }
    numbered_by_bitmap(values, span as usize + 1, offset_of, max_distinct)
}

/// For a range of `count` numbers, which is so narrow that a slot for each takes the place of hashing and sorting.
fn numbered_by_slots(
    values: &[i64],
    count: usize,
    slot_of: impl Fn(i64) -> usize,
    max_distinct: usize,
) -> Option<DistinctValues> {
    // A slot has a row with that value at first, and then the value's code.
    const UNUSED: u32 = u32::MAX;
    let mut slots = vec![UNUSED; count];
    values.iter().zip(0..).for_each(|(&value, row)| slots[slot_of(value)] = row);
    let mut rows = Vec::new();
    for slot in slots.iter_mut().filter(|slot| **slot != UNUSED) {
        if rows.len() == max_distinct {
            return None;
        }
        let code = rows.len() as u32;
        rows.push(std::mem::replace(slot, code));
    }
    let codes = values.iter().map(|&value| slots[slot_of(value)].into()).collect();
    Some(DistinctValues { rows, codes })
}

/// For a wider range, with a bit for each number. A value's code is the count of set bits before its own.
fn numbered_by_bitmap(
    values: &[i64],
    count: usize,
    bit_of: impl Fn(i64) -> usize,
    max_distinct: usize,
) -> Option<DistinctValues> {
    let mut words = vec![0u64; count.div_ceil(64)];
    values.iter().map(|&value| bit_of(value)).for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
    with_simd(
        #[inline(always)]
        || {
            let mut distinct = 0;
            let mut first_codes = Vec::with_capacity(words.len());
            for word in &words {
                first_codes.push(distinct);
                distinct += word.count_ones();
            }
            if distinct as usize > max_distinct {
                return None;
            }
            let mut rows = vec![0; distinct as usize];
            let mut codes = vec![0; values.len()];
            for ((slot, &value), row) in codes.iter_mut().zip(values).zip(0..) {
                let bit = bit_of(value);
                let lower_bits = words[bit / 64] & ((1 << (bit % 64)) - 1);
                let code = first_codes[bit / 64] + lower_bits.count_ones();
                rows[code as usize] = row;
                *slot = code.into();
            }
            Some(DistinctValues { rows, codes })
        },
    )
}

/// Whether the entries would be a negligible part of this list's dictionary.
pub(super) fn is_small_for(list: &ListStats) -> bool {
    list.sample.estimate_distinct() * MIN_ROWS_PER_ENTRY_IF_SMALL <= list.values.len() as f64
}

/// Estimates the cost of a dictionary: a code for each row, and the entries shared among them.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let sample = &list.sample;
    let rows = list.values.len() as f64;
    let distinct = sample.estimate_distinct();
    if distinct > rows / MIN_ROWS_PER_ENTRY as f64 {
        return None;
    }
    // A value that the sample has only once stands for several of the whole list. Telling those
    // apart takes bits that the sample's entropy leaves out.
    let singletons = sample.counts(0).filter(|&count| count == 1).count() as f64;
    let unseen_bits =
        singletons / sample.sorted.len() as f64 * (distinct / singletons.max(1.)).log2();
    // At worst the codes are bit-packed, whatever their frequencies.
    let code_bits =
        (entropy(sample.counts(0)) + unseen_bits + CODE_OVERHEAD_BITS).min(distinct.log2().ceil());
    let entry_bits = (sample.width() as f64 - distinct.log2()).max(0.) + ENTRY_OVERHEAD_BITS;
    Candidate::new(code_bits + entry_bits * distinct / rows + LOOKUP_PENALTY, move || {
        let dictionary = IntEntries(list.values, list.search).dictionary()?;
        let mut out = super::EncodedInts::from(dictionary.write());
        // The entries are decoded once, on opening, so only the codes' penalty is carried over.
        let code_penalty_bytes = dictionary.codes.cost() - dictionary.codes.bytes.len();
        out.add_penalty(LOOKUP_PENALTY * rows + 8. * code_penalty_bytes as f64);
        out.dictionary = list.search.keeps_dictionary.then(|| Box::new(dictionary));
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

/// Replaces each code with its entry. A code that is out of range gets the last entry, so that a
/// read never panics.
fn replace_codes(entries: &[i64], codes: &mut [i64]) {
    let Some(last) = entries.len().checked_sub(1) else { return };
    codes.iter_mut().for_each(|code| *code = entries[(*code as usize).min(last)]);
}

struct IntDictionaryReader {
    /// The shared table's entries, followed by the dictionary's own.
    entries: Vec<i64>,
    codes: IntList,
}

impl IntDictionaryReader {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        if self.entries.len() > 1 << u16::BITS {
            let mut codes = [0; BLOCK];
            self.codes.read(start, &mut codes[..out.len()]);
            replace_codes(&self.entries, &mut codes[..out.len()]);
            return out.iter_mut().zip(codes).for_each(|(slot, value)| *slot = L::low(value));
        }
        // Codes unpack faster into narrow words.
        let mut codes = [0; BLOCK];
        self.codes.read_u16(start, &mut codes[..out.len()]);
        look_up(&self.entries, &codes, out, L::low);
    }
}

impl IntReader for IntDictionaryReader {
    impl_reads_with_fill!();

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        self.codes.pick(rows, offsets, out);
        replace_codes(&self.entries, out);
    }

    fn inner(&self) -> Option<&IntList> {
        Some(&self.codes)
    }

    fn entries(&self) -> Option<&[i64]> {
        Some(&self.entries)
    }
}
