//! The rows that a writer has been given and has not yet encoded.
//!
//! They are copied into *staging*, which is in the pool's pages and cannot spill. A writer that may not keep them there, since
//! others need the memory, *sets them aside* as a piece: a chunk of plain columns, which can spill.
//! When the pieces and the staging together make a segment, the pieces are staged again, in order.
//! So a segment is as large as a lone writer's, however little memory the writer could keep meanwhile.
//!
//! ```text
//! the draft's segments | slabs | earlier pieces | staging | later pieces | the caller's batch
//! ```
//!
//! Rows only ever move between neighbours in that line, so any refusal leaves them whole and in order.
//! There are later pieces only while pieces are being staged again.
//!
//! Staged rows are charged twice. The second half pays for their chunk, so that a paused writer can set
//! them aside when no memory is left. A writer that cannot have that much even alone encodes a
//! [copy](StagedRows::copy_first_rows) of its first rows instead, and drops those once that has succeeded.

use super::piece::{Piece, TakenRows};
use crate::account::{Account, Charge};
use crate::arrow::array::ArrayRef;
use crate::arrow::schema::SchemaRef;
use crate::error::{Error, ErrorKind, Result};
use forebay_columns::{ALIGNMENT, Staging};
use std::collections::VecDeque;
use std::ops::Range;

/// With more earlier pieces than this, some are merged, since each keeps a record in memory.
const MAX_PIECES: usize = 8;

/// The most that a column takes in a piece beyond what it takes in staging: its header and padding.
const COLUMN_OVERHEAD: usize = 2 * ALIGNMENT;

/// How large a segment may be.
#[derive(Clone, Copy)]
pub(super) struct SegmentSize {
    pub rows: usize,
    /// Of Arrow data.
    pub bytes: usize,
}

/// Rows of the caller's batch.
pub(super) struct BatchRows<'a> {
    pub columns: &'a [ArrayRef],
    pub rows: Range<usize>,
}

pub(super) struct StagedRows {
    schema: SchemaRef,
    account: Account,
    earlier: Vec<Piece>,
    /// `None` until it is needed, since even an empty one has some heap for each column.
    staging: Option<Staging>,
    /// Covers `staging`.
    charge: Charge,
    later: VecDeque<Piece>,
    peak_heap_bytes: usize,
}

impl StagedRows {
    /// `account` pays for the rows, and builds the pieces.
    pub fn new(schema: SchemaRef, account: Account) -> Self {
        let charge = account.empty_charge();
        Self {
            schema,
            account,
            earlier: Vec::new(),
            staging: None,
            charge,
            later: VecDeque::new(),
            peak_heap_bytes: 0,
        }
    }

    /// The Arrow data in staging.
    pub fn staged_bytes(&self) -> usize {
        self.staging.as_ref().map_or(0, Staging::bytes)
    }

    /// All that is charged for rows that are not in chunks.
    pub fn heap_bytes(&self) -> usize {
        let pieces = self.earlier.iter().chain(&self.later).map(Piece::unspillable_bytes);
        self.charge.bytes() + pieces.sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        let is_staging_empty = self.staging.as_ref().is_none_or(|staging| staging.rows() == 0);
        is_staging_empty && self.earlier.is_empty() && self.later.is_empty()
    }

    pub fn has_earlier_pieces(&self) -> bool {
        !self.earlier.is_empty()
    }

    pub fn has_later_pieces(&self) -> bool {
        !self.later.is_empty()
    }

    fn new_staging(&self) -> Staging {
        Staging::in_pages(self.schema.fields(), self.account.page_source())
    }

    /// Stages as many of the caller's rows as the segment has room for, and returns their number. Zero means
    /// that it is full. There must be no later piece.
    pub fn stage(
        &mut self,
        BatchRows { columns, rows }: BatchRows<'_>,
        segment: SegmentSize,
    ) -> Result<usize> {
        let earlier_rows: usize = self.earlier.iter().map(|piece| piece.unread.len()).sum();
        let earlier_bytes: usize = self.earlier.iter().map(|piece| piece.bytes).sum();
        if earlier_rows >= segment.rows || earlier_bytes >= segment.bytes {
            return Ok(0);
        }
        let staging = self.staging.take().unwrap_or_else(|| self.new_staging());
        let staging = self.staging.insert(staging);
        let (max_rows, max_bytes) = (segment.rows - earlier_rows, segment.bytes - earlier_bytes);
        let fit = staging.fit(columns, rows.clone(), max_rows, max_bytes);
        if fit.rows == 0 {
            return Ok(0);
        }

        let charged_twice = |heap_bytes: usize| {
            heap_bytes + self.account.cost_of_chunk(heap_bytes + columns.len() * COLUMN_OVERHEAD)
        };
        let most_bytes = charged_twice(staging.heap_bytes() + fit.bytes);
        self.account.grow_charge(&mut self.charge, most_bytes).map_err(|error| {
            // The last attempt may do with less, so even `TooLarge` is not final before it.
            let refusal = || Error::new(ErrorKind::OutOfMemory, "there is no room to stage rows");
            if error.kind().is_exhaustion() { refusal() } else { error }
        })?;
        staging.push(columns, rows.start..rows.start + fit.rows)?;
        // What we charged before the push was an upper bound, so give back the excess.
        self.charge.shrink_to(charged_twice(staging.heap_bytes()));
        Ok(fit.rows)
    }

    /// As [`stage`](Self::stage), for the rows of the first later piece.
    pub fn stage_later_piece(&mut self, segment: SegmentSize) -> Result<usize> {
        let (columns, _charge) = self.later[0].load(&self.schema, &self.account)?;
        let rows = self
            .stage(BatchRows { columns: &columns, rows: self.later[0].unread.clone() }, segment)?;
        self.drop_first_rows(rows);
        Ok(rows)
    }

    /// The rows in the later pieces.
    pub fn later_rows(&self) -> usize {
        self.later.iter().map(|piece| piece.unread.len()).sum()
    }

    /// Copies up to a segment of rows from the later pieces and then from `batch`, and charges them once. The
    /// rows also stay where they are, so a refusal loses nothing. There must be some, and none before them.
    pub fn copy_first_rows(
        &self,
        batch: Option<BatchRows<'_>>,
        segment: SegmentSize,
    ) -> Result<TakenRows> {
        let mut staging = self.new_staging();
        let mut charge = self.account.empty_charge();
        // Says whether there is room for more.
        let mut copy = |BatchRows { columns, mut rows }: BatchRows<'_>| -> Result<bool> {
            while !rows.is_empty() {
                let fit = staging.fit(columns, rows.clone(), segment.rows, segment.bytes);
                if fit.rows == 0 {
                    return Ok(false);
                }
                self.account.resize_charge(&mut charge, staging.heap_bytes() + fit.bytes)?;
                staging.push(columns, rows.start..rows.start + fit.rows)?;
                charge.shrink_to(staging.heap_bytes());
                rows.start += fit.rows;
            }
            Ok(staging.rows() < segment.rows)
        };
        let mut has_room = true;
        for piece in &self.later {
            let (columns, _charge) = piece.view(&self.schema, &self.account)?;
            has_room = copy(BatchRows { columns: &columns, rows: piece.unread.clone() })?;
            if !has_room {
                break;
            }
        }
        batch.filter(|_| has_room).map(copy).transpose()?;
        self.account.grow_charge(&mut charge, staging.heap_bytes() + staging.taking_bytes())?;
        let mut rows = TakenRows::take(staging, charge)?;
        rows.charge.shrink_to(rows.heap_bytes);
        Ok(rows)
    }

    /// Drops up to so many rows from the front of the later pieces, and returns how many it has dropped.
    pub fn drop_first_rows(&mut self, count: usize) -> usize {
        let mut dropped = 0;
        while dropped < count
            && let Some(piece) = self.later.front_mut()
        {
            let rows = piece.unread.len().min(count - dropped);
            piece.unread.start += rows;
            dropped += rows;
            self.later.pop_front_if(|piece| piece.unread.is_empty());
        }
        dropped
    }

    /// Takes the rows out of staging, if it has any. That is a segment's worth, if there are no
    /// earlier pieces and no more rows fit. A failure loses the rows.
    pub fn take_staged(&mut self) -> Result<Option<TakenRows>> {
        let Some(staging) = self.staging.take_if(|staging| staging.rows() > 0) else {
            return Ok(None);
        };
        // The second half of the charge covers what taking them needs.
        self.peak_heap_bytes = self.peak_heap_bytes.max(self.charge.bytes());
        let charge = std::mem::replace(&mut self.charge, self.account.empty_charge());
        TakenRows::take(staging, charge).map(Some)
    }

    /// Has all the earlier pieces staged again.
    pub fn restage_all(&mut self) -> Result<()> {
        self.restage_from(0)
    }

    /// If there are too many earlier pieces, has the last few staged again, and returns `true`.
    ///
    /// A piece joins only if it is no larger than those after it together. So its rows at least
    /// double their company each time, and are copied only a few times before they are encoded.
    pub fn merge_pieces_if_many(&mut self) -> Result<bool> {
        if self.earlier.len() <= MAX_PIECES {
            return Ok(false);
        }
        let mut first = self.earlier.len() - 2;
        let mut bytes: usize = self.earlier[first..].iter().map(|piece| piece.bytes).sum();
        while first > 0 && self.earlier[first - 1].bytes <= bytes {
            first -= 1;
            bytes += self.earlier[first].bytes;
        }
        self.restage_from(first).map(|()| true)
    }

    fn restage_from(&mut self, first: usize) -> Result<()> {
        self.make_piece_of_staging()?;
        self.earlier.drain(first..).rev().for_each(|piece| self.later.push_front(piece));
        Ok(())
    }

    fn make_piece_of_staging(&mut self) -> Result<()> {
        let rows = self.take_staged()?;
        self.earlier.extend(rows.map(Piece::from));
        Ok(())
    }

    /// Sets the staged rows aside, within a step. If there is no room for that, they stay as they are.
    pub fn set_aside(&mut self) -> Result<()> {
        self.make_piece_of_staging()?;
        for piece in &mut self.earlier {
            match piece.store(|len, _| self.account.chunk_builder(len)) {
                Err(error) if error.kind().is_exhaustion() => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Sets all rows aside, with no more memory than they are charged already. `taken` are
    /// rows that [`take_staged`](Self::take_staged) gave last. After a failure some rows may be lost.
    pub fn give_back(&mut self, taken: Option<TakenRows>) -> Result<()> {
        self.earlier.extend(taken.map(Piece::from));
        self.make_piece_of_staging()?;
        self.store_pieces_from_their_charges();
        Ok(())
    }

    /// The largest charge of the rows that have left staging since this was last called.
    pub fn take_peak_heap_bytes(&mut self) -> usize {
        std::mem::take(&mut self.peak_heap_bytes)
    }

    /// Frees all the rows.
    pub fn clear(&mut self) {
        *self = Self::new(self.schema.clone(), self.account.clone());
    }

    /// Moves all pieces into chunks, with no more memory than they are charged.
    pub fn store_pieces_from_their_charges(&mut self) {
        for piece in self.earlier.iter_mut().chain(&mut self.later) {
            // If the system has no pages for a piece, its rows simply stay as they are.
            _ = piece.store(|len, rows| {
                let spare_bytes = rows.charge.bytes().saturating_sub(rows.heap_bytes);
                self.account.chunk_builder_paid_from(&mut rows.charge, spare_bytes, len)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::arrow::array::{ArrayRef, BinaryArray, RecordBatch, cast::AsArray};
    use crate::{KIB, Layout, MIN_MEMORY, Result, Store};
    use std::sync::Arc;

    #[test]
    fn rows_that_were_set_aside_are_written_in_less_memory_than_their_segment() -> Result<()> {
        let values = BinaryArray::from_iter_values((0..60).map(|row| [row; KIB]));
        let batch = RecordBatch::try_from_iter([("value", Arc::new(values) as ArrayRef)]).unwrap();
        for free_bytes in (200 * KIB..600 * KIB).step_by(25 * KIB) {
            let store = Store::builder().memory(MIN_MEMORY).threads(0).build()?;
            let table = store.unnamed_dataset().layout(Layout::Plain).table(batch.schema())?;
            let mut writer = table.writer(0)?;
            for _ in 0..4 {
                writer.write(&batch)?;
                // This takes the writer's memory back, so that each batch becomes a piece.
                drop(store.account().reserve(MIN_MEMORY - 32 * KIB)?);
            }
            let _rival = store.account().reserve(MIN_MEMORY - free_bytes)?;
            assert_eq!(writer.finish()?.rows(), 240, "with {free_bytes} bytes free");
        }
        Ok(())
    }

    #[test]
    fn a_piece_is_read_back_in_less_than_twice_its_size() -> Result<()> {
        let values = BinaryArray::from_iter_values((0..60).map(|row| [row; KIB]));
        let batch = RecordBatch::try_from_iter([("value", Arc::new(values) as ArrayRef)]).unwrap();
        let store = Store::builder().memory(MIN_MEMORY).threads(0).build()?;
        let table = store.unnamed_dataset().layout(Layout::Plain).table(batch.schema())?;
        let mut writer = table.writer(0)?;
        writer.write(&batch)?;
        drop(store.account().reserve(MIN_MEMORY - 32 * KIB)?);

        let rival = store.account().reserve(MIN_MEMORY - 110 * KIB)?;
        writer.finish()?;
        drop(rival);
        let batches = table.scan().open()?.collect::<Result<Vec<_>>>()?;
        let rows = batches.iter().flat_map(|it| it.column(0).as_binary::<i32>());
        assert!(rows.eq(batch.column(0).as_binary::<i32>()));
        Ok(())
    }
}
