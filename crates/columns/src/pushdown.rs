//! Tests the rows of a stored column against a predicate, without decoding them where that is
//! faster.
//!
//! 1. If the column is dictionary-encoded, each entry is tested once, and then only the rows' codes
//!    are read. When the passing codes make one range, they are compared as in the next case.
//! 2. If it holds integers and the predicate is one range, that range is passed down through the
//!    layers of encodings, and compared with the packed values.
//! 3. If it has templates and the predicate is a search for substrings, those settle most rows.
//! 4. Otherwise the rows are decoded, a few thousand at a time, and tested as an array.
//!
//! The caller may say which rows are still *candidates*, having passed the earlier parts of its
//! filter. Blocks without a candidate are skipped. Plain and nested columns are simply read and
//! tested whole.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_schema::DataType;

use super::decoder::{ColumnContent, Decoder, EncodedReader, ValueReader};
use super::encodings::ints::{IntList, Interval};
use super::encodings::text::StringReader;
use super::kernels::{BLOCK, pack_flags};
use super::numbers::{self, IntSource};
use super::predicate::Predicate;
use super::selection::{Selection, blocks};
use crate::error::Result;

/// How many predicates a decoder keeps its dictionary's answers for. Those of any further one are
/// worked out on each call.
const MAX_CACHED_PREDICATES: usize = 8;

/// Decoding only the candidates pays when they are at most one row in this many.
const SPARSE_RATIO: usize = 4;

/// Which stored integers pass a predicate. They are dictionary codes, or the values themselves.
#[derive(Clone)]
enum PassingInts {
    /// None of them.
    None,
    /// Those in one interval, which may wrap around.
    Between(Interval),
    /// By code, 1 if it passes and 0 if not.
    Each(Arc<[u8]>),
}

/// The codes that pass each predicate that one decoder has been given. Predicates are told apart by
/// their address, which the `Arc` keeps from being reused.
#[derive(Default)]
pub(super) struct PassingCodesCache(Vec<(Arc<Predicate>, PassingInts)>);

impl PassingCodesCache {
    pub(super) fn heap_bytes(&self) -> usize {
        let each = |(_, passing): &(_, PassingInts)| match passing {
            // An `Arc` has two counts before its contents.
            PassingInts::Each(flags) => flags.len() + 2 * size_of::<usize>(),
            _ => 0,
        };
        self.0.capacity() * size_of::<(Arc<Predicate>, PassingInts)>()
            + self.0.iter().map(each).sum::<usize>()
    }
}

impl PassingInts {
    /// The simplest form of `passes`, which has a bit for each entry of a dictionary.
    fn of(passes: &BooleanBuffer) -> Self {
        let mut runs = passes.set_slices().map(|(from, to)| (from as i64, to as i64 - 1));
        match [runs.next(), runs.next(), runs.next()] {
            [None, ..] => Self::None,
            [Some((low, high)), None, _] => Self::Between(Interval::between(low, high)),
            // The first and the last codes pass, which is one interval that wraps around.
            [Some((0, high)), Some((low, last)), None] if last + 1 == passes.len() as i64 => {
                Self::Between(Interval::between(low, high))
            }
            _ => Self::Each(passes.iter().map(u8::from).collect()),
        }
    }
}

impl Decoder {
    /// Whether each of `rows` passes the predicate. The answer is null where the row is logically
    /// null.
    ///
    /// `candidates`, if given, has a bit for each of `rows`. A row whose bit is unset may be
    /// skipped, and gets an arbitrary answer. Pass the same `Arc` each time, so that a dictionary's
    /// entries are tested only once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is not within the column.
    ///
    /// # Panics
    ///
    /// It may panic if the predicate was made for another type.
    pub fn test(
        &mut self,
        predicate: &Arc<Predicate>,
        rows: Range<usize>,
        candidates: Option<&BooleanBuffer>,
    ) -> Result<BooleanArray> {
        self.check_range(&rows)?;
        if let ColumnContent::Encoded(encoded) = &mut self.content
            && !matches!(encoded.values, ValueReader::Nested(_))
        {
            let passes = match encoded.test(predicate, rows.clone(), candidates) {
                Some(passes) => passes,
                None => encoded.search_or_decode(predicate, rows.clone(), candidates)?,
            };
            return Ok(BooleanArray::new(passes, encoded.nulls(&Selection::all(rows))));
        }
        let array = self.read(rows)?;
        Ok(BooleanArray::new(predicate.matches(&array), array.logical_nulls()))
    }

    /// Which of `rows` are logically null. That includes a row whose dictionary entry is null.
    /// `None` means that none is.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is not within the column.
    pub fn nulls(&self, rows: Range<usize>) -> Result<Option<NullBuffer>> {
        self.check_range(&rows)?;
        match &self.content {
            ColumnContent::Encoded(encoded)
                if !matches!(encoded.data_type, DataType::Dictionary(..)) =>
            {
                Ok(encoded.nulls(&Selection::all(rows)))
            }
            _ => Ok(self.read(rows)?.logical_nulls()),
        }
    }
}

impl EncodedReader {
    /// Tests the rows in their encoded form. `None` if the encoding has no faster way than
    /// decoding.
    fn test(
        &mut self,
        predicate: &Arc<Predicate>,
        rows: Range<usize>,
        candidates: Option<&BooleanBuffer>,
    ) -> Option<BooleanBuffer> {
        let (ints, passing) = match &self.values {
            ValueReader::Numbers(ints) if ints.entries().is_none() => {
                let (low, high) = predicate.integer_range()?.into_inner();
                (ints.clone(), PassingInts::Between(Interval::between(low, high)))
            }
            ValueReader::Numbers(ints) => (ints.inner()?.clone(), self.test_dictionary(predicate)?),
            ValueReader::Strings(StringReader::Dictionary(coded), _) => {
                (coded.codes.clone(), self.test_dictionary(predicate)?)
            }
            _ => return None,
        };
        Some(match passing {
            PassingInts::None => BooleanBuffer::new_unset(rows.len()),
            PassingInts::Between(interval) => {
                test_blocks(rows, candidates, |start, flags| ints.compare(start, interval, flags))
            }
            PassingInts::Each(passes) => {
                test_blocks(rows, candidates, |start, flags| look_up(&ints, &passes, start, flags))
            }
        })
    }

    /// The codes of the dictionary entries that pass. `None` if the column has no dictionary.
    fn test_dictionary(&mut self, predicate: &Arc<Predicate>) -> Option<PassingInts> {
        if let Some((_, known)) =
            self.passing_codes.0.iter().find(|(it, _)| Arc::ptr_eq(it, predicate))
        {
            return Some(known.clone());
        }
        let entries = match &self.values {
            ValueReader::Numbers(ints) => {
                let entries = ints.entries()?;
                let values = numbers::narrow(&self.data_type, IntSource::Given(entries));
                self.array_of(entries.len(), vec![values])
            }
            ValueReader::Strings(StringReader::Dictionary(coded), _) => {
                self.array_of(coded.len, coded.entries())
            }
            _ => return None,
        };
        let passing = PassingInts::of(&predicate.matches(&entries));
        if self.passing_codes.0.len() < MAX_CACHED_PREDICATES {
            self.passing_codes.0.push((predicate.clone(), passing.clone()));
        }
        Some(passing)
    }

    /// Decodes and tests those of the rows that the encoding cannot answer for.
    fn search_or_decode(
        &self,
        predicate: &Predicate,
        rows: Range<usize>,
        candidates: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        if let ValueReader::Strings(StringReader::Flat(flat), _) = &self.values
            && let Some(parts) = predicate.parts_to_find()
            && let Some(known) = flat.search(parts, rows.clone())
        {
            let undecided = candidates.map_or(known.undecided.clone(), |it| it & &known.undecided);
            let tested = self.decode_and_test(predicate, rows, Some(&undecided))?;
            return Ok(&known.passes | &(&tested & &undecided));
        }
        self.decode_and_test(predicate, rows, candidates)
    }

    /// Decodes the rows and tests them. It takes a few blocks at a time, so that they are still in
    /// the processor's cache when they are tested.
    fn decode_and_test(
        &self,
        predicate: &Predicate,
        rows: Range<usize>,
        candidates: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        const STEP: usize = 4 * BLOCK;
        let test = |selection: &Selection| -> Result<_> {
            // Text that lies end to end is searched in one go, which views would hide.
            let text = predicate.parts_to_find().and_then(|_| self.read_end_to_end(selection));
            Ok(predicate.matches(&text.map_or_else(|| self.read(selection), Ok)?))
        };
        let mut passes = BooleanBufferBuilder::new(rows.len());
        for start in rows.clone().step_by(STEP) {
            let step = start..rows.end.min(start + STEP);
            let done = passes.len();
            let few = candidates.map(|candidates| {
                Selection::some(step.clone(), candidates.slice(done, step.len()))
            });
            let Some(few) = few.filter(|few| few.count * SPARSE_RATIO <= step.len()) else {
                passes.append_buffer(&test(&Selection::all(step))?);
                continue;
            };
            // Few rows are candidates. Decode only those, and put each answer back in its place.
            passes.append_n(step.len(), false);
            if let Some(keep) = few.keep.as_ref().filter(|_| few.count > 0) {
                for (row, pass) in keep.set_indices().zip(&test(&few)?) {
                    passes.set_bit(done + row, pass);
                }
            }
        }
        Ok(passes.finish())
    }
}

/// Sets `flags` for the rows from `start`, by looking up each row's code in `passes`.
fn look_up(codes: &IntList, passes: &[u8], start: usize, flags: &mut [u8]) {
    let mut found = [0; BLOCK];
    codes.read_u32(start, &mut found[..flags.len()]);
    for (flag, &code) in flags.iter_mut().zip(&found) {
        *flag = passes.get(code as usize).copied().unwrap_or(0);
    }
}

/// A bit for each of `rows`, found a block at a time. `test` is given a block's first row, and sets
/// a byte to 0 or 1 for each of its rows. A block with no candidate is skipped, and all its bits
/// are unset.
fn test_blocks(
    rows: Range<usize>,
    candidates: Option<&BooleanBuffer>,
    mut test: impl FnMut(usize, &mut [u8]),
) -> BooleanBuffer {
    // The bits start where the first block does, so that each block is whole words.
    let lead = rows.start % BLOCK;
    let mut words = Vec::with_capacity((lead + rows.len()).next_multiple_of(BLOCK) / 64);
    let mut flags = [0; BLOCK];
    for block in blocks(rows.clone()) {
        // This looks at whole bytes, so a neighbour's candidate may cause a needless test.
        let has_candidate = |candidates: &BooleanBuffer| {
            let bit = candidates.offset() + block.start - rows.start;
            candidates.values()[bit / 8..(bit + block.len()).div_ceil(8)]
                .iter()
                .any(|&byte| byte != 0)
        };
        if candidates.is_none_or(has_candidate) {
            test(block.start, &mut flags[block.start % BLOCK..][..block.len()]);
            words.extend(pack_flags(&flags));
        } else {
            words.extend([0; BLOCK / 64]);
        }
    }
    BooleanBuffer::new(words.into(), if rows.is_empty() { 0 } else { lead }, rows.len())
}
