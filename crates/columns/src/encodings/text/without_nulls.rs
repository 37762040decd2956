//! Reads a list that stores only the rows which are not null, as the zstd and template encodings do.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use memchr::memmem::Finder;

use super::reader::PartialAnswers;
use super::{DecodedStrings, FlatReader};
use crate::encodings::mask::RowMask;
use crate::selection::Selection;

pub struct WithoutNulls {
    pub valid: Arc<RowMask>,
    /// The strings of the valid rows.
    pub stored: Box<dyn FlatReader>,
}

impl WithoutNulls {
    /// Where the valid ones of `rows` are in the stored list.
    fn ranks_of(&self, rows: &Range<usize>) -> Range<usize> {
        self.valid.rank(rows.start)..self.valid.rank(rows.end)
    }
}

impl FlatReader for WithoutNulls {
    fn bytes_kept_between_reads(&self) -> usize {
        self.stored.bytes_kept_between_reads()
    }

    fn finish_opening(&self) {
        self.stored.finish_opening();
    }

    fn bytes_opened_late(&self) -> usize {
        self.stored.bytes_opened_late()
    }

    fn read(&self, selection: &Selection) -> DecodedStrings {
        let rows = &selection.rows;
        let ranks = self.ranks_of(rows);
        let stored = match &selection.keep {
            None => Selection::all(ranks),
            Some(keep) => {
                let valid = self.valid.bits(rows.clone());
                let mut valid_rows = valid.set_indices();
                let is_kept = |_| valid_rows.next().is_some_and(|row| keep.value(row));
                Selection::some(ranks.clone(), BooleanBuffer::collect_bool(ranks.len(), is_kept))
            }
        };
        let DecodedStrings { offsets: stored_offsets, padded } = self.stored.read(&stored);
        // A null row ends where the row before it does.
        let mut offsets = Vec::with_capacity(selection.count + 1);
        let mut passed = 0;
        offsets.push(0);
        selection.for_each_run(|run| {
            offsets.extend(run.map(|row| {
                passed += usize::from(self.valid.contains(row));
                stored_offsets[passed]
            }));
        });
        DecodedStrings { offsets, padded }
    }

    fn search(&self, parts: &[Finder], rows: Range<usize>) -> Option<PartialAnswers> {
        let stored = self.stored.search(parts, self.ranks_of(&rows))?;
        // The answer for a null row does not matter.
        let spread = |bits: BooleanBuffer| {
            let mut bits = bits.iter();
            BooleanBuffer::collect_bool(rows.len(), |row| {
                self.valid.contains(rows.start + row) && bits.next() == Some(true)
            })
        };
        Some(PartialAnswers { passes: spread(stored.passes), undecided: spread(stored.undecided) })
    }
}
