//! The [steps](crate::pool::Stepper) of a table's writer, each of which encodes at most one segment.
//!
//! A step stages rows until the segment is full, encodes it, and ends. If it is refused memory on the
//! way, no row has been lost or moved out of order, and running it again goes on from there.
//!
//! For a wide table, a step may instead pack one [slab](super::slabs), or merge slabs into a segment.

use super::format::TableFormat;
use super::piece::TakenRows;
use super::segment_writer::{ScratchPolicy, SegmentColumns, SegmentInfo, SegmentWriter};
use super::shared_tables::SharedTables;
use super::slabs::{Slabs, WrittenSegment};
use super::staged_rows::{BatchRows, SegmentSize, StagedRows};
use crate::arrow::array::ArrayRef;
use crate::cache::PartitionDraft;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{EndOfWork, MoreWork, release_or_keep_heap, trim_heap_that_another_keeps};
use crate::pool::{Attempt, EvictionAction, Loss, Pausable};
use std::ops::Range;

/// A step's last attempt merges slabs into a segment of the usual size divided by this.
const LAST_MERGE_DIVISOR: usize = 8;

/// What a writer has been asked to do.
pub(super) enum Input<'a> {
    /// To add these rows of a batch's flat columns.
    Batch { columns: &'a [ArrayRef], unread: Range<usize> },
    /// To encode all the rows that it still has.
    End,
}

impl Input<'_> {
    /// The rows that are left, if there are any.
    fn rows(&self) -> Option<BatchRows<'_>> {
        let Self::Batch { columns, unread } = self else { return None };
        (!unread.is_empty()).then(|| BatchRows { columns, rows: unread.clone() })
    }

    fn skip(&mut self, rows: usize) {
        if let Self::Batch { unread, .. } = self {
            unread.start += rows;
        }
    }
}

/// Whether a step has used up its input.
#[derive(PartialEq)]
pub(super) enum Progress {
    Done,
    More,
}

/// All that a writer holds between its steps, apart from the segments that it has written.
///
/// Its rows are always in this order, and only the first of them can become the draft's next segment:
///
/// ```text
/// the draft's segments | slabs | segment | rows | what is left of the input
/// ```
pub(super) struct WriterState {
    slabs: Slabs,
    rows: StagedRows,
    /// The next segment, from when its rows leave staging until they have been encoded.
    segment: Option<(TakenRows, SegmentInfo)>,
    /// `None` until a segment is encoded, and after its memory has been taken back.
    segment_writer: Option<SegmentWriter>,
    shared_tables: SharedTables,
    /// Its segments are a full one's size divided by this.
    size_divisor: usize,
    /// An upper bound on the heap that this step has used for encoding, and freed.
    freed_heap_bytes: usize,
    /// An error that lost rows during a pause, which the next step gives.
    failure: Option<Error>,
    /// For a writer that is never finished. It is last, so that it drops after the heap above.
    end_of_work: EndOfWork,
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
            slabs: Slabs::new(format, account.clone()),
            rows: StagedRows::new(format.flat.stored().clone(), account),
            segment: None,
            segment_writer: None,
            shared_tables: SharedTables::new(draft.account().clone()),
            size_divisor,
            freed_heap_bytes: 0,
            failure: None,
            end_of_work: EndOfWork::default(),
        }
    }

    pub fn step(
        &mut self,
        draft: &mut PartitionDraft,
        input: &mut Input<'_>,
        attempt: Attempt,
    ) -> Result<Progress> {
        trim_heap_that_another_keeps();
        let progress = self.advance(draft, input, attempt)?;
        let mut freed_bytes =
            self.rows.take_peak_heap_bytes() + std::mem::take(&mut self.freed_heap_bytes);
        let limit = draft.account().limit();
        let release_or_keep = |bytes, more_work| {
            if release_or_keep_heap(bytes, limit, more_work) {
                draft.account().page_source().trim_heap_if_due(bytes, |_, _| {});
            }
        };
        if progress == Progress::Done && matches!(input, Input::End) {
            freed_bytes += self.held_bytes(Loss::Compression);
            self.give_back(Loss::Compression);
            release_or_keep(freed_bytes, MoreWork::None);
            self.end_of_work.limit = None;
        } else if freed_bytes > 0 {
            let more_work = if draft.is_only_writer() { MoreWork::Follows } else { MoreWork::None };
            release_or_keep(freed_bytes, more_work);
            self.end_of_work.limit = Some(limit);
        }
        Ok(progress)
    }

    fn advance(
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
        // The last attempt encodes staged rows at once, so the slabs before them must go first.
        let is_last = attempt == Attempt::Last;
        if self.slabs.fill_a_segment(size) || (is_last && !self.slabs.is_empty()) {
            let more_rows = true;
            return self.merge_slabs(draft, size, more_rows, attempt).map(|()| Progress::More);
        }
        if is_last {
            return self.encode_what_fits(draft, input, size);
        }
        if let Input::Batch { columns, unread } = input
            && self.segment.is_none()
            && self.rows.is_empty()
        {
            let packed_rows = self.slabs.pack_from_batch(columns, unread.clone(), size)?;
            unread.start += packed_rows;
            if packed_rows > 0 {
                self.freed_heap_bytes += self.slabs.last_size().column_heap_bytes();
                return Ok(Progress::More);
            }
        }
        if self.fill_segment(draft, input, size, attempt)? {
            self.pack_or_encode_segment(draft, size, attempt)?;
        } else if matches!(input, Input::End) && !self.slabs.is_empty() {
            let more_rows = false;
            self.merge_slabs(draft, size, more_rows, attempt)?;
        } else {
            return Ok(Progress::Done);
        }
        Ok(Progress::More)
    }

    /// Stages rows until a segment is closed. Returns `false` if the input runs out first.
    fn fill_segment(
        &mut self,
        draft: &PartitionDraft,
        input: &mut Input<'_>,
        size: SegmentSize,
        attempt: Attempt,
    ) -> Result<bool> {
        loop {
            if attempt != Attempt::InCompany {
                // Memory is short, and nobody can take these back from a step.
                self.rows.store_pieces_from_their_charges();
            }
            if self.segment.is_some() {
                break;
            }
            let staged_rows = if self.rows.has_later_pieces() {
                self.rows.stage_later_piece(size)?
            } else if let Some(rows) = input.rows() {
                self.rows.stage(rows, size).inspect(|&rows| input.skip(rows))?
            } else if let Input::End = input {
                if !self.rows.has_earlier_pieces() {
                    return self.close_segment(None);
                }
                0
            } else if self.rows.merge_pieces_if_many()? {
                continue;
            } else {
                // All the store's writers share the memory for staging between their calls.
                // Rows that are a whole segment already would only have to be staged again.
                let staged_bytes = self.rows.staged_bytes();
                if staged_bytes > draft.segment_bytes(usize::MAX) && staged_bytes < size.bytes {
                    self.rows.set_aside()?;
                }
                return Ok(false);
            };
            match staged_rows {
                0 if self.rows.has_earlier_pieces() => self.rows.restage_all()?,
                0 => _ = self.close_segment(Some(size.bytes))?,
                _ => {}
            }
        }
        Ok(true)
    }

    /// The last attempt, which makes a segment of as many of the first rows as there is memory for.
    ///
    /// It encodes a copy, whose columns it can free one by one. The rows themselves wait in pieces, which
    /// can spill, or in the caller's batch. So after a refusal it can try again without what its encoders
    /// have learnt, and then with half as many rows each time.
    fn encode_what_fits(
        &mut self,
        draft: &mut PartitionDraft,
        input: &mut Input<'_>,
        size: SegmentSize,
    ) -> Result<Progress> {
        self.give_back(Loss::Time);
        self.failure.clone().map_or(Ok(()), Err)?;
        self.rows.restage_all()?;
        let all_rows = self.rows.later_rows() + input.rows().map_or(0, |it| it.rows.len());
        if all_rows == 0 {
            return Ok(Progress::Done);
        }
        let mut rows = all_rows.min(size.rows);
        let mut is_first_try = true;
        loop {
            let copy = self.rows.copy_first_rows(input.rows(), SegmentSize { rows, ..size });
            let written = copy.and_then(|copy| {
                rows = copy.rows;
                let full_at = (is_first_try && rows < all_rows).then_some(size.bytes);
                let info = self.describe(&copy, full_at);
                // Few rows are left plain, since encoders would take more memory than they save.
                let are_many =
                    rows > 1 && copy.bytes > SegmentWriter::base_bytes(copy.columns.len());
                let columns = SegmentColumns::Staged(copy.columns);
                if is_first_try || are_many {
                    return self.write(draft, columns, info, Attempt::Last).map(drop);
                }
                let mut writer = SegmentWriter::without_encoders(draft);
                writer
                    .write(draft, &mut self.shared_tables, columns, info, ScratchPolicy::Optional)
                    .map(drop)
            });
            match written {
                Ok(()) => break,
                Err(error) if !error.kind().is_exhaustion() => return Err(error),
                Err(_) if is_first_try => {}
                Err(error) if rows == 1 => return Err(error),
                Err(_) => rows = rows.div_ceil(2),
            }
            self.give_back(Loss::Compression);
            is_first_try = false;
        }
        let from_pieces = self.rows.drop_first_rows(rows);
        input.skip(rows - from_pieces);
        Ok(Progress::More)
    }

    /// Moves the closed segment's rows on. If they cannot join the slabs, those are merged first.
    fn pack_or_encode_segment(
        &mut self,
        draft: &mut PartitionDraft,
        size: SegmentSize,
        attempt: Attempt,
    ) -> Result<()> {
        let (TakenRows { columns, rows, .. }, info) =
            self.segment.as_ref().expect("it has been closed");
        let has_company = info.more_follow || !self.slabs.is_empty();
        if has_company && self.slabs.is_packing() && self.slabs.pack_staged(columns, *rows, size)? {
            self.freed_heap_bytes += self.slabs.last_size().column_heap_bytes();
            self.segment = None;
        } else if self.slabs.is_empty() {
            self.encode_segment(draft, size, attempt)?;
        } else {
            let more_rows = true;
            self.merge_slabs(draft, size, more_rows, attempt)?;
        }
        Ok(())
    }

    /// Makes the staged rows the next segment, and says whether there were any. `full_at` is the Arrow
    /// data that it was allowed, if it is closed because the next row does not fit.
    fn close_segment(&mut self, full_at: Option<usize>) -> Result<bool> {
        self.segment = self.rows.take_staged()?.map(|rows| {
            let info = self.describe(&rows, full_at);
            (rows, info)
        });
        Ok(self.segment.is_some())
    }

    fn describe(&self, rows: &TakenRows, full_at: Option<usize>) -> SegmentInfo {
        // A segment can be cut short, as when a dictionary's keys would overflow. It still weighs
        // all that it was allowed, or compaction would keep trying to merge it with the next.
        let weight = match full_at {
            Some(allowed) => rows.bytes.max(allowed),
            None => self.slabs.weight_of_last_rows(rows.bytes),
        };
        let row_width = rows.bytes / rows.rows.max(1);
        SegmentInfo { rows: rows.rows, weight, row_width, more_follow: full_at.is_some() }
    }

    /// Makes a segment of the rows that have left staging. There must be no slabs.
    fn encode_segment(
        &mut self,
        draft: &mut PartitionDraft,
        size: SegmentSize,
        attempt: Attempt,
    ) -> Result<()> {
        // The staged columns stay beside the encoded ones, which the second half of their charge covers.
        let (rows, info) = self.segment.as_ref().expect("it has been closed");
        let stored_bytes =
            self.write(draft, SegmentColumns::Staged(rows.columns.clone()), *info, attempt)?;
        let (TakenRows { columns, rows, .. }, _) = self.segment.take().expect("it is still there");
        if TableFormat::of(draft.dataset()).is_wide() {
            let column_bytes = columns.iter().map(|column| column.get_buffer_memory_size());
            let largest_column_bytes = column_bytes.max().unwrap_or(0);
            self.slabs
                .reconsider(WrittenSegment { rows, stored_bytes, largest_column_bytes }, size);
        }
        Ok(())
    }

    /// Makes a segment of the first slabs. `more_rows` says whether any rows may follow the slabs.
    fn merge_slabs(
        &mut self,
        draft: &mut PartitionDraft,
        size: SegmentSize,
        more_rows: bool,
        attempt: Attempt,
    ) -> Result<()> {
        if attempt != Attempt::InCompany {
            // Memory is short, and nobody can take the rows that follow back from a step.
            self.give_back(Loss::Time);
            self.failure.clone().map_or(Ok(()), Err)?;
        }
        let divisor = if attempt == Attempt::Last { LAST_MERGE_DIVISOR } else { 1 };
        let merge = self.slabs.start_merge(SegmentSize { bytes: size.bytes / divisor, ..size })?;
        let merged = merge.size();
        let more_follow = more_rows || !self.slabs.are_all_in(merged);
        // As in `close_segment`, one that another follows weighs all that it was allowed.
        let fullness = if more_follow { 1.0 / divisor as f64 } else { merged.fullness(size) };
        let info = SegmentInfo {
            rows: merged.rows,
            weight: (fullness * size.bytes as f64) as usize,
            row_width: merged.arrow_bytes / merged.rows,
            more_follow,
        };
        self.write(draft, SegmentColumns::Merged(merge), info, attempt)?;
        self.freed_heap_bytes += merged.column_heap_bytes();
        self.slabs.finish_merge(merged);
        Ok(())
    }

    /// Adds a segment to the draft, and returns the length of its encoded columns.
    fn write(
        &mut self,
        draft: &mut PartitionDraft,
        columns: SegmentColumns,
        info: SegmentInfo,
        attempt: Attempt,
    ) -> Result<usize> {
        let is_last = attempt == Attempt::Last;
        let writer = match &mut self.segment_writer {
            Some(writer) => writer,
            none => {
                if is_last {
                    // The new encoders do without the old ones' tables, which take memory to restore.
                    self.shared_tables.forget_learnt();
                }
                none.insert(SegmentWriter::new(draft, &mut self.shared_tables)?)
            }
        };
        let policy = if is_last { ScratchPolicy::Optional } else { ScratchPolicy::Needed };
        let encoded = writer.write(draft, &mut self.shared_tables, columns, info, policy)?;
        self.freed_heap_bytes += encoded.freed_heap_bytes;
        Ok(encoded.stored_bytes)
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
            Loss::Rebuild => 0,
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
            Loss::Compression => {
                self.shared_tables.release_heap_copies();
                self.segment_writer = None;
            }
            Loss::Rebuild => {}
        }
    }

    fn discard(&mut self) {
        self.slabs.clear();
        self.shared_tables.clear();
        self.rows.clear();
        self.segment = None;
        self.segment_writer = None;
    }
}
