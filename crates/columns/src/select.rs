//! Tests the rows of a piece, on their encoded form where that is faster.
//!
//! A dictionary is tested once for each entry, and then its codes are compared. A range of integers
//! goes down through the layers to the packed words. Anything else decodes the rows that are still
//! in question.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_schema::DataType;

use super::decoder::{Content, Decoder, Encoded, Values};
use super::encodings::ints::{IntList, Interval};
use super::encodings::text::StringReader;
use super::kernels::{BLOCK, pack_flags};
use super::numbers::{self, Wide};
use super::predicate::Predicate;
use super::selection::{Selection, blocks};
use crate::error::Result;

/// The tests whose verdicts a decoder keeps. Any further one is worked out each time.
const KEPT_VERDICTS: usize = 8;

/// Decoding only the rows in question pays when they are at most one in this many.
const FEW: usize = 4;

/// Which entries of a dictionary pass a test.
#[derive(Clone)]
enum Verdict {
    None,
    Between(Interval),
    Each(Arc<[u8]>),
}

/// What one decoder's dictionary has answered so far.
#[derive(Default)]
pub(super) struct Verdicts(Vec<(Arc<Predicate>, Verdict)>);

impl Verdicts {
    pub(super) fn heap_bytes(&self) -> usize {
        let each = |(_, verdict): &(_, Verdict)| match verdict {
            Verdict::Each(flags) => flags.len() + 16,
            _ => 0,
        };
        self.0.capacity() * size_of::<(Arc<Predicate>, Verdict)>()
            + self.0.iter().map(each).sum::<usize>()
    }
}

impl Verdict {
    fn of(passes: &BooleanBuffer) -> Self {
        let mut runs = passes.set_slices().map(|(from, to)| (from as i64, to as i64 - 1));
        match [runs.next(), runs.next(), runs.next()] {
            [None, ..] => Self::None,
            [Some((low, high)), None, _] => Self::Between(Interval::between(low, high)),
            [Some((0, high)), Some((low, last)), None] if last + 1 == passes.len() as i64 => {
                Self::Between(Interval::between(low, high))
            }
            _ => Self::Each(passes.iter().map(u8::from).collect()),
        }
    }
}

impl Decoder {
    /// A value for each of `rows`, which is null where the row is logically null. `among` has a
    /// bit for each of them too, and a row whose bit is unset may get any value.
    pub fn test(
        &mut self,
        test: &Arc<Predicate>,
        rows: Range<usize>,
        among: Option<&BooleanBuffer>,
    ) -> Result<BooleanArray> {
        self.check(&rows)?;
        if let Content::Encoded(encoded) = &mut self.content
            && !matches!(encoded.values, Values::Nested(_))
        {
            let passes = match encoded.test(test, rows.clone(), among) {
                Some(passes) => passes,
                None => encoded.decode_and_test(test, rows.clone(), among)?,
            };
            return Ok(BooleanArray::new(passes, encoded.nulls(&Selection::all(rows))));
        }
        let array = self.read(rows)?;
        Ok(BooleanArray::new(test.matches(&array), array.logical_nulls()))
    }

    /// The logical nulls among `rows`.
    pub fn nulls(&self, rows: Range<usize>) -> Result<Option<NullBuffer>> {
        self.check(&rows)?;
        match &self.content {
            Content::Encoded(encoded) if !matches!(encoded.data_type, DataType::Dictionary(..)) => {
                Ok(encoded.nulls(&Selection::all(rows)))
            }
            _ => Ok(self.read(rows)?.logical_nulls()),
        }
    }
}

impl Encoded {
    /// `None` if the encoding has no faster way than decoding.
    fn test(
        &mut self,
        test: &Arc<Predicate>,
        rows: Range<usize>,
        among: Option<&BooleanBuffer>,
    ) -> Option<BooleanBuffer> {
        let (ints, verdict) = match &self.values {
            Values::Numbers(ints) if ints.entries().is_none() => {
                let (low, high) = test.integer_range()?.into_inner();
                (ints.clone(), Verdict::Between(Interval::between(low, high)))
            }
            Values::Numbers(ints) => (ints.inner()?.clone(), self.verdict(test)?),
            Values::Strings(StringReader::Dictionary(coded), _) => {
                (coded.codes.clone(), self.verdict(test)?)
            }
            _ => return None,
        };
        Some(match verdict {
            Verdict::None => BooleanBuffer::new_unset(rows.len()),
            Verdict::Between(interval) => {
                each_block(rows, among, |start, flags| ints.compare(start, interval, flags))
            }
            Verdict::Each(passes) => {
                each_block(rows, among, |start, flags| look_up(&ints, &passes, start, flags))
            }
        })
    }

    /// What the entries of its dictionary answer, if it has one.
    fn verdict(&mut self, test: &Arc<Predicate>) -> Option<Verdict> {
        if let Some((_, known)) = self.verdicts.0.iter().find(|(it, _)| Arc::ptr_eq(it, test)) {
            return Some(known.clone());
        }
        let entries = match &self.values {
            Values::Numbers(ints) => {
                let entries = ints.entries()?;
                let values = numbers::narrow(&self.data_type, Wide::Given(entries));
                self.array_of(entries.len(), vec![values])
            }
            Values::Strings(StringReader::Dictionary(coded), _) => {
                self.array_of(coded.len, coded.entries())
            }
            _ => return None,
        };
        let verdict = Verdict::of(&test.matches(&entries));
        if self.verdicts.0.len() < KEPT_VERDICTS {
            self.verdicts.0.push((test.clone(), verdict.clone()));
        }
        Some(verdict)
    }

    /// Decodes a few blocks at a time, so that they stay in the processor's cache.
    fn decode_and_test(
        &self,
        test: &Predicate,
        rows: Range<usize>,
        among: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        const STEP: usize = 4 * BLOCK;
        let mut passes = BooleanBufferBuilder::new(rows.len());
        for start in rows.clone().step_by(STEP) {
            let (step, done) = (start..rows.end.min(start + STEP), passes.len());
            let few =
                among.map(|among| Selection::some(step.clone(), among.slice(done, step.len())));
            let Some(few) = few.filter(|few| few.count * FEW <= step.len()) else {
                passes.append_buffer(&test.matches(&self.read(&Selection::all(step))?));
                continue;
            };
            passes.append_n(step.len(), false);
            if let Some(keep) = few.keep.as_ref().filter(|_| few.count > 0) {
                for (row, pass) in keep.set_indices().zip(&test.matches(&self.read(&few)?)) {
                    passes.set_bit(done + row, pass);
                }
            }
        }
        Ok(passes.finish())
    }
}

fn look_up(codes: &IntList, passes: &[u8], start: usize, flags: &mut [u8]) {
    let mut found = [0; BLOCK];
    codes.read_u32(start, &mut found[..flags.len()]);
    for (flag, &code) in flags.iter_mut().zip(&found) {
        *flag = passes.get(code as usize).copied().unwrap_or(0);
    }
}

/// Has `test` flag the rows of each block that has one in question.
fn each_block(
    rows: Range<usize>,
    among: Option<&BooleanBuffer>,
    mut test: impl FnMut(usize, &mut [u8]),
) -> BooleanBuffer {
    // The bits start where the first block does, so that each block is whole words.
    let lead = rows.start % BLOCK;
    let mut words = Vec::with_capacity((lead + rows.len()).next_multiple_of(BLOCK) / 64);
    let mut flags = [0; BLOCK];
    for block in blocks(rows.clone()) {
        let is_open = |among: &BooleanBuffer| {
            let bit = among.offset() + block.start - rows.start;
            among.values()[bit / 8..(bit + block.len()).div_ceil(8)].iter().any(|&byte| byte != 0)
        };
        if among.is_none_or(is_open) {
            test(block.start, &mut flags[block.start % BLOCK..][..block.len()]);
            words.extend(pack_flags(&flags));
        } else {
            words.extend([0; BLOCK / 64]);
        }
    }
    BooleanBuffer::new(words.into(), if rows.is_empty() { 0 } else { lead }, rows.len())
}
