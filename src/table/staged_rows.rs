//! The rows that a writer has been given and has not yet encoded.
//!
//! They are copied into *staging*, which is on the heap. A writer that may not keep them there, since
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
//! Rows on the heap are charged twice. The second half pays for their chunk, so that a paused writer
//! can set them aside when no memory is left. A writer that cannot have that much even alone encodes its
//! rows at once instead.

use crate::account::{Account, Charge};
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::schema::SchemaRef;
use crate::buffer::{BatchFormat, view_columns};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Attempt, Chunk, ChunkBuilder};
use bytes::Bytes;
use forebay_columns::{ALIGNMENT, EncodedColumn, Staging};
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

/// What became of some rows that were offered.
pub(super) enum Staged {
    /// So many of them, from the first, are staged.
    Rows(usize),
    /// None, since the segment is full.
    SegmentFull,
    /// So many are staged, in too little memory to set them aside again. So they end the segment, and
    /// are encoded in the same attempt.
    LastRows(usize),
}

/// Columns that have been taken out of staging.
pub(super) struct HeapRows {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    /// Their Arrow data.
    pub bytes: usize,
    /// What they take of the charge. The rest pays for their chunk, or their encoded columns.
    pub heap_bytes: usize,
    pub charge: Charge,
}

struct Piece {
    storage: Storage,
    /// Its rows that have not been staged again.
    unread: Range<usize>,
    /// The Arrow data of all its rows.
    bytes: usize,
}

enum Storage {
    /// Until it is copied into a chunk, or staged again.
    Heap(HeapRows),
    Chunk(Chunk),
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

    /// All that is charged for rows on the heap.
    pub fn heap_bytes(&self) -> usize {
        let pieces = self.earlier.iter().chain(&self.later).map(|piece| match &piece.storage {
            Storage::Heap(rows) => rows.charge.bytes(),
            Storage::Chunk(_) => 0,
        });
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

    /// Stages as many of the caller's rows as the segment has room for. There must be no later piece.
    pub fn stage(
        &mut self,
        columns: &[ArrayRef],
        rows: Range<usize>,
        segment: SegmentSize,
        attempt: Attempt,
    ) -> Result<Staged> {
        let earlier_rows: usize = self.earlier.iter().map(|piece| piece.unread.len()).sum();
        let earlier_bytes: usize = self.earlier.iter().map(|piece| piece.bytes).sum();
        if earlier_rows >= segment.rows || earlier_bytes >= segment.bytes {
            return Ok(Staged::SegmentFull);
        }
        let staging = self.staging.get_or_insert_with(|| Staging::new(self.schema.fields()));
        let (max_rows, max_bytes) = (segment.rows - earlier_rows, segment.bytes - earlier_bytes);
        let fit = staging.fit(columns, rows.clone(), max_rows, max_bytes);
        if fit.rows == 0 {
            return Ok(Staged::SegmentFull);
        }

        let charged_twice = |heap_bytes: usize| {
            heap_bytes + self.account.cost_of_chunk(heap_bytes + columns.len() * COLUMN_OVERHEAD)
        };
        let most_heap_bytes = staging.heap_bytes() + fit.bytes;
        let staged = match self
            .account
            .grow_charge(&mut self.charge, charged_twice(most_heap_bytes))
        {
            Ok(()) => Staged::Rows(fit.rows),
            Err(error) if !error.kind().is_exhaustion() => return Err(error),
            // The last attempt may do with less, so even `TooLarge` is not final before it.
            Err(_) if attempt != Attempt::Last => {
                return Err(Error::new(ErrorKind::OutOfMemory, "there is no room to stage rows"));
            }
            // The rows before are encoded first, so that the segment is no larger than it has to be.
            Err(_) if !self.earlier.is_empty() || staging.rows() > 0 => {
                return Ok(Staged::SegmentFull);
            }
            Err(_) => {
                self.account.resize_charge(&mut self.charge, most_heap_bytes)?;
                Staged::LastRows(fit.rows)
            }
        };
        staging.push(columns, rows.start..rows.start + fit.rows)?;
        // What we charged before the push was an upper bound, so give back the excess.
        self.charge.shrink_to(match staged {
            Staged::LastRows(_) => staging.heap_bytes(),
            _ => charged_twice(staging.heap_bytes()),
        });
        Ok(staged)
    }

    /// As [`stage`](Self::stage), for the rows of the first later piece.
    pub fn stage_later_piece(&mut self, segment: SegmentSize, attempt: Attempt) -> Result<Staged> {
        let has_rows_before = self.staging.as_ref().is_some_and(|staging| staging.rows() > 0)
            || !self.earlier.is_empty();
        let staged =
            self.later[0].load(&self.schema, &self.account).and_then(|(columns, _charge)| {
                self.stage(&columns, self.later[0].unread.clone(), segment, attempt)
            });
        let staged = match staged {
            // A lone writer would not have had to load these rows, so this must not fail for them.
            Err(error) if error.kind().is_exhaustion() && attempt == Attempt::Last => {
                // Encoding the rows before them makes room.
                if has_rows_before {
                    Staged::SegmentFull
                } else {
                    self.stage_part_of_piece(segment)?
                }
            }
            staged => staged?,
        };
        self.later[0].unread.start += staged.rows();
        self.later.pop_front_if(|piece| piece.unread.is_empty());
        Ok(staged)
    }

    /// Stages as much of the first later piece as there is room for, straight from its chunk. There must
    /// be no rows before it.
    fn stage_part_of_piece(&mut self, segment: SegmentSize) -> Result<Staged> {
        let (columns, _charge) = self.later[0].view(&self.schema, &self.account)?;
        let mut rows = self.later[0].unread.clone();
        loop {
            match self.stage(&columns, rows.clone(), segment, Attempt::Last) {
                Err(error) if error.kind().is_exhaustion() && rows.len() > 1 => {
                    rows.end -= rows.len() / 2;
                }
                staged => return Ok(Staged::LastRows(staged?.rows())),
            }
        }
    }

    /// Takes the rows out of staging, if it has any. That is a segment's worth, if there are no
    /// earlier pieces and no more rows fit. Any failure but a refusal loses the rows.
    pub fn take_staged(&mut self) -> Result<Option<HeapRows>> {
        let Some(staging) = self.staging.as_mut().filter(|staging| staging.rows() > 0) else {
            return Ok(None);
        };
        let (rows, bytes, heap_bytes) = (staging.rows(), staging.bytes(), staging.heap_bytes());
        // Only rows that are charged once are not charged for this already.
        self.account.grow_charge(&mut self.charge, heap_bytes + staging.taking_bytes())?;
        let columns = staging.take().collect::<Result<_, _>>();
        self.staging = None;
        self.peak_heap_bytes = self.peak_heap_bytes.max(self.charge.bytes());
        let charge = std::mem::replace(&mut self.charge, self.account.empty_charge());
        Ok(Some(HeapRows { columns: columns?, rows, bytes, heap_bytes, charge }))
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

    /// Sets the staged rows aside, within a step. If there is no room for that, they stay on the heap.
    pub fn set_aside(&mut self) -> Result<()> {
        self.make_piece_of_staging()?;
        for piece in &mut self.earlier {
            match piece.store(&self.schema, |len, _| self.account.chunk_builder(len)) {
                Err(error) if error.kind().is_exhaustion() => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Sets all rows on the heap aside, with no more memory than they are charged already. `taken` are
    /// rows that [`take_staged`](Self::take_staged) gave last. After a failure some rows may be lost.
    pub fn give_back(&mut self, taken: Option<HeapRows>) -> Result<()> {
        self.earlier.extend(taken.map(Piece::from));
        // Rows that are charged once are left only by a step that has failed for good.
        if self.staging.as_ref().is_some_and(|it| 2 * it.heap_bytes() <= self.charge.bytes()) {
            self.make_piece_of_staging()?;
        }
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

    /// Moves the pieces that are on the heap into chunks, with no more memory than they are charged.
    pub fn store_pieces_from_their_charges(&mut self) {
        for piece in self.earlier.iter_mut().chain(&mut self.later) {
            // If the system has no pages for a piece, its rows simply stay on the heap.
            _ = piece.store(&self.schema, |len, rows| {
                let spare_bytes = rows.charge.bytes().saturating_sub(rows.heap_bytes);
                self.account.chunk_builder_paid_from(&mut rows.charge, spare_bytes, len)
            });
        }
    }
}

impl Staged {
    pub fn rows(&self) -> usize {
        match self {
            Self::Rows(rows) | Self::LastRows(rows) => *rows,
            Self::SegmentFull => 0,
        }
    }
}

impl From<HeapRows> for Piece {
    fn from(rows: HeapRows) -> Self {
        Self { unread: 0..rows.rows, bytes: rows.bytes, storage: Storage::Heap(rows) }
    }
}

impl Piece {
    /// Its columns, with the charge for them if they had to be copied out of a chunk.
    fn load(
        &self,
        schema: &SchemaRef,
        account: &Account,
    ) -> Result<(Vec<ArrayRef>, Option<Charge>)> {
        match &self.storage {
            Storage::Heap(rows) => Ok((rows.columns.clone(), None)),
            Storage::Chunk(chunk) => {
                let charge = account.charge(chunk.len() + RecordBatch::block_overhead(schema))?;
                let block = chunk.pin_on(account.terms())?;
                let batch = RecordBatch::read_block(&block, schema, self.unread.end)?;
                Ok((batch.into_parts().1, Some(charge)))
            }
        }
    }

    /// As [`load`](Self::load), in half the memory: the columns pin the chunk. That is only for rows that
    /// are encoded in the same step, since staging may keep a column's dictionary.
    fn view(
        &self,
        schema: &SchemaRef,
        account: &Account,
    ) -> Result<(Vec<ArrayRef>, Option<Charge>)> {
        let Storage::Chunk(chunk) = &self.storage else { return self.load(schema, account) };
        let charge = account.charge(RecordBatch::block_overhead(schema))?;
        let block = Bytes::from_owner(chunk.pin_on(account.terms())?);
        Ok((view_columns(&block, schema.fields(), self.unread.end)?, Some(charge)))
    }

    /// Moves the rows into a chunk, unless they are in one. `new_builder` is given that chunk's
    /// length. On failure the rows stay on the heap.
    fn store(
        &mut self,
        schema: &SchemaRef,
        new_builder: impl FnOnce(usize, &mut HeapRows) -> Result<ChunkBuilder>,
    ) -> Result<()> {
        let Storage::Heap(rows) = &mut self.storage else { return Ok(()) };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.rows));
        let batch =
            RecordBatch::try_new_with_options(schema.clone(), rows.columns.clone(), &options)
                .map_err(|cause| Error::new(ErrorKind::TypeMismatch, cause.to_string()))?;
        // The block has each column at an aligned offset, and then where each ends.
        let column_len = |column: &ArrayRef| {
            EncodedColumn::plain(column).len().next_multiple_of(ALIGNMENT) + size_of::<usize>()
        };
        let mut block = new_builder(batch.columns().iter().map(column_len).sum(), rows)?;
        batch.write_block(&mut block)?;
        drop(batch);
        self.storage = Storage::Chunk(block.seal());
        Ok(())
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
