//! The [steps](crate::pool::Stepper) of a scan, each of which decodes at most one batch.
//!
//! While the reader has selected rows left, a step decodes the next batch of them. When it has none,
//! the step asks the cursor for the next pinned segment, and opens that.
//!
//! A paused scan gives its memory back by closing the reader, and handing the unread rows of its
//! segment back to the cursor. Its next step loads that segment and filters those rows again.

use super::request::ScanRequest;
use super::segment_reader::SegmentReader;
use crate::arrow::array::RecordBatch;
use crate::cache::{Bookmark, Reached, SegmentCursor};
use crate::error::Result;
use crate::pool::{Attempt, Loss, Pausable};
use crate::sync::{Wait, blocking, now};
use std::task::{Poll, ready};
use std::time::Duration;

/// A step ends after this many segments in which no row passes, so that a very selective filter keeps
/// neither other scans nor a stream's executor waiting for a whole table.
const MAX_SEGMENTS_PER_STEP: usize = 8;

/// What one scan has done so far; see [`Batches::counters`](crate::Batches::counters).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanCounters {
    /// Segments that statistics ruled out, of which nothing was loaded.
    pub segments_skipped: u64,
    /// Segments that were read, whether or not a row passed.
    pub segments_read: u64,
    /// Bytes that were only on disk when the scan asked for them, read-ahead included. Bytes that
    /// it had to ask for again can count twice.
    pub disk_bytes_read: u64,
    /// Time spent filtering and decoding. It leaves out waiting for the disk.
    pub decode_time: Duration,
}

/// A batch, and where its rows are stored.
pub(super) struct LocatedBatch {
    pub batch: RecordBatch,
    /// The position in the partition of its segment's first live row.
    pub segment_start: u64,
    /// The offset in that segment of each row of the batch.
    pub row_offsets: Vec<u32>,
    /// Whether no more rows of that segment will come.
    pub ends_segment: bool,
}

/// A running scan.
pub(super) struct ScanState {
    pub cursor: SegmentCursor<ScanRequest>,
    reader: SegmentReader,
    /// The place of the reader's segment, while that has rows left.
    bookmark: Option<Bookmark>,
    batch_size: usize,
    /// How many more rows the scan's limit allows.
    rows_to_return: u64,
    decode_time: Duration,
}

impl ScanState {
    /// The cursor and the reader must ask for memory quietly.
    pub fn new(
        cursor: SegmentCursor<ScanRequest>,
        reader: SegmentReader,
        batch_size: usize,
        limit: u64,
    ) -> Self {
        let decode_time = Duration::ZERO;
        Self { cursor, reader, bookmark: None, batch_size, rows_to_return: limit, decode_time }
    }

    pub fn counters(&self) -> ScanCounters {
        let counts = self.cursor.counts;
        ScanCounters {
            segments_skipped: counts.skipped,
            segments_read: counts.read,
            disk_bytes_read: counts.disk_bytes,
            decode_time: self.decode_time,
        }
    }

    /// Decodes the next batch. The item is `None` if no row of this step's segments has passed.
    pub fn step(
        &mut self,
        attempt: Attempt,
        wait: Wait<'_>,
    ) -> Poll<Result<Reached<Option<RecordBatch>>>> {
        self.step_with(attempt, wait, Self::read)
    }

    /// As [`step`](Self::step), for an edit, which must know where the rows are stored.
    pub fn step_and_locate(&mut self, attempt: Attempt) -> Result<Reached<Option<LocatedBatch>>> {
        let read_and_locate = |scan: &mut Self| {
            let (_, segment_start) = scan.bookmark.as_ref().expect("rows are left").entry();
            let row_offsets = scan.reader.selected_offsets(scan.max_batch_rows());
            let batch = scan.read()?;
            let ends_segment = scan.reader.rows_left() == 0;
            Ok(LocatedBatch { batch, segment_start, row_offsets, ends_segment })
        };
        blocking(|wait| self.step_with(attempt, wait, read_and_locate))
    }

    /// Opens segments until one has rows left, and then has `read` take some.
    fn step_with<R>(
        &mut self,
        attempt: Attempt,
        wait: Wait<'_>,
        read: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Poll<Result<Reached<Option<R>>>> {
        if attempt != Attempt::InCompany {
            self.give_back(Loss::Time);
            self.cursor.stop_reading_ahead();
        }
        let mut segments_opened = 0;
        while self.reader.rows_left() == 0 {
            if segments_opened == MAX_SEGMENTS_PER_STEP {
                return Poll::Ready(Ok(Reached::Item(None)));
            }
            let (pinned, bookmark) = match ready!(self.cursor.step(wait))? {
                Reached::Item(segment) => segment,
                Reached::MissingTree(tree) => return Poll::Ready(Ok(Reached::MissingTree(tree))),
                Reached::End => return Poll::Ready(Ok(Reached::End)),
            };
            let start = now();
            let opened = self.reader.open(&mut self.cursor.selector, pinned);
            self.decode_time += now() - start;
            if let Err(error) = opened {
                self.reader.close();
                self.cursor.hand_back(bookmark, 0);
                return Poll::Ready(Err(error));
            }
            self.bookmark = Some(bookmark).filter(|_| self.reader.rows_left() > 0);
            segments_opened += 1;
        }
        Poll::Ready(read(self).map(|batch| Reached::Item(Some(batch))))
    }

    fn max_batch_rows(&self) -> usize {
        self.rows_to_return.min(self.reader.batch_rows(self.batch_size) as u64) as usize
    }

    /// Decodes the reader's next rows. That asks for no memory, so a failure is never tried again.
    fn read(&mut self) -> Result<RecordBatch> {
        let max_rows = self.max_batch_rows();
        let start = now();
        let batch = self.reader.read(&self.cursor.selector, max_rows)?;
        self.decode_time += now() - start;
        self.rows_to_return -= batch.num_rows() as u64;
        // A bookmark keeps its partition from being dropped.
        self.bookmark.take_if(|_| self.reader.rows_left() == 0);
        if self.rows_to_return == 0 {
            self.close();
        }
        Ok(batch)
    }

    /// Ends the scan, and lets go of everything.
    pub fn close(&mut self) {
        self.bookmark = None;
        self.cursor.close();
        self.reader.close();
    }
}

impl Pausable for ScanState {
    fn held_bytes(&self, loss: Loss) -> usize {
        let pinned_bytes = self.bookmark.as_ref().map_or(0, |bookmark| bookmark.pinned_bytes);
        let reader_bytes = pinned_bytes + self.reader.charged_bytes();
        self.cursor.held_bytes(loss) + if loss == Loss::Time { reader_bytes } else { 0 }
    }

    fn give_back(&mut self, loss: Loss) {
        if let Some(bookmark) = self.bookmark.take() {
            let rows_passed = bookmark.entry().0.live_rows_before(self.reader.next_row_offset());
            self.cursor.hand_back(bookmark, rows_passed);
        }
        self.cursor.give_back(loss);
        self.reader.close();
    }
}
