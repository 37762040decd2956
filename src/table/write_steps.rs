//! The [steps](crate::pool::Stepper) of a table's writer, each of which encodes at most one segment.
//!
//! A step stages rows until the segment is full, encodes it, and ends. If it is refused memory on the
//! way, no row has been lost or moved out of order, and running it again goes on from there.

use super::format::TableFormat;
use super::segment_writer::{ScratchPolicy, SegmentInfo, SegmentWriter};
use super::staged_rows::{HeapRows, SegmentSize, Staged, StagedRows};
use crate::arrow::array::RecordBatch;
use crate::cache::PartitionDraft;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Attempt, EvictionAction, Loss, Pausable};

/// What a writer has been asked to do.
pub(super) enum Input<'a> {
    /// To add the rows of a batch, from `next_row` on.
    Batch { batch: &'a RecordBatch, next_row: usize },
    /// To encode all the rows that it still has.
    End,
}

/// Whether a step has used up its input.
#[derive(PartialEq)]
pub(super) enum Progress {
    Done,
    More,
}

/// All that a writer holds between its steps, apart from the segments that it has written.
pub(super) struct WriterState {
    rows: StagedRows,
    /// The next segment, from when its rows leave staging until they have been encoded.
    segment: Option<(HeapRows, SegmentInfo)>,
    /// `None` until a segment is encoded, and after its memory has been taken back.
    segment_writer: Option<SegmentWriter>,
    /// Its segments are a full one's size divided by this.
    size_divisor: usize,
    /// An error that lost rows during a pause, which the next step gives.
    failure: Option<Error>,
}

impl WriterState {
    pub fn new(draft: &PartitionDraft, size_divisor: usize) -> Self {
        let format = TableFormat::of(draft.dataset());
        // Rows that are set aside belong to no partition yet, so they cannot be dropped and rebuilt.
        let account = match draft.account().eviction_action() {
            EvictionAction::DropPartition { .. } => {
                draft.account().with_eviction_action(EvictionAction::Spill)
            }
            _ => draft.account().clone(),
        };
        Self {
            rows: StagedRows::new(format.schema.clone(), account),
            segment: None,
            segment_writer: None,
            size_divisor,
            failure: None,
        }
    }

    pub fn step(
        &mut self,
        draft: &mut PartitionDraft,
        input: &mut Input<'_>,
        attempt: Attempt,
    ) -> Result<Progress> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let format = TableFormat::of(draft.dataset());
        let limit = draft.account().limit();
        let bytes = format.full_segment_bytes(limit) / self.size_divisor;
        let size = SegmentSize { rows: format.max_segment_rows(limit), bytes };
        while self.segment.is_none() {
            let staged = match input {
                _ if self.rows.has_later_pieces() => self.rows.stage_later_piece(size, attempt)?,
                Input::Batch { batch, next_row } if *next_row < batch.num_rows() => {
                    let rows = *next_row..batch.num_rows();
                    let staged = self.rows.stage(batch.columns(), rows, size, attempt)?;
                    *next_row += staged.rows();
                    staged
                }
                Input::Batch { .. } if self.rows.merge_pieces_if_many()? => continue,
                Input::Batch { .. } => {
                    // All the store's writers share the memory for staging between their calls.
                    // Rows that are a whole segment already would only have to be staged again.
                    let staged_bytes = self.rows.staged_bytes();
                    if staged_bytes > draft.segment_bytes(usize::MAX) && staged_bytes < size.bytes {
                        self.rows.set_aside()?;
                    }
                    return Ok(Progress::Done);
                }
                Input::End if self.rows.has_earlier_pieces() => Staged::SegmentFull,
                Input::End if self.close_segment(None)? => break,
                Input::End => return Ok(Progress::Done),
            };
            match staged {
                Staged::Rows(_) => {}
                Staged::SegmentFull if self.rows.has_earlier_pieces() => self.rows.restage_all()?,
                Staged::SegmentFull => _ = self.close_segment(Some(size.bytes))?,
                Staged::LastRows(_) => _ = self.close_segment(None)?,
            }
        }
        self.encode_segment(draft, attempt).map(|()| Progress::More)
    }

    /// Makes the staged rows the next segment, and says whether there were any. `full_at` is the Arrow
    /// data that it was allowed, if it is closed because the next row does not fit.
    fn close_segment(&mut self, full_at: Option<usize>) -> Result<bool> {
        self.segment = self.rows.take_staged()?.map(|rows| {
            // A segment can be cut short, as when a dictionary's keys would overflow. It still weighs
            // all that it was allowed, or compaction would keep trying to merge it with the next.
            let weight = rows.bytes.max(full_at.unwrap_or(0));
            let info = SegmentInfo { rows: rows.rows, weight, more_follow: full_at.is_some() };
            (rows, info)
        });
        Ok(self.segment.is_some())
    }

    fn encode_segment(&mut self, draft: &mut PartitionDraft, attempt: Attempt) -> Result<()> {
        let writer = match &mut self.segment_writer {
            Some(writer) => writer,
            none => none.insert(SegmentWriter::new(draft)?),
        };
        if attempt == Attempt::Last {
            // With no way back to keep, each encoded column replaces its staged one, and is no larger.
            let (mut rows, info) = self.segment.take().expect("it has been closed");
            rows.charge.shrink_to(rows.heap_bytes);
            return writer.write(draft, rows.columns, info, ScratchPolicy::Optional);
        }
        // The staged columns stay beside the encoded ones, which the second half of their charge covers.
        let (rows, info) = self.segment.as_ref().expect("it has been closed");
        writer.write(draft, rows.columns.clone(), *info, ScratchPolicy::Needed)?;
        self.segment = None;
        Ok(())
    }
}

impl Pausable for WriterState {
    fn held_bytes(&self, loss: Loss) -> usize {
        match loss {
            Loss::Time => {
                let segment = self.segment.as_ref().map_or(0, |(rows, _)| rows.charge.bytes());
                self.rows.heap_bytes() + segment
            }
            Loss::Compression => self.segment_writer.as_ref().map_or(0, SegmentWriter::heap_bytes),
        }
    }

    fn give_back(&mut self, loss: Loss) {
        match loss {
            Loss::Time => {
                // The failure is set first, so that it stays if a panic loses rows.
                let panicked = Error::new(ErrorKind::External, "a panic has lost a writer's rows");
                let earlier_failure = self.failure.replace(panicked);
                let taken = self.segment.take().map(|(rows, _)| rows);
                self.failure = earlier_failure.or(self.rows.give_back(taken).err());
            }
            Loss::Compression => self.segment_writer = None,
        }
    }

    fn discard(&mut self) {
        self.rows.clear();
        self.segment = None;
        self.segment_writer = None;
    }
}
