//! A running scan: [`Batches`] as an iterator, and [`BatchStream`] as a stream.
//!
//! Both run the same loop. While the reader has selected rows left, they decode the next batch of
//! them. When it has none, they ask the cursor for the next pinned segment, and open that.
//!
//! The two differ only in how they wait for the cursor, which a [`Wait`] says. The iterator blocks
//! its thread. The stream returns `Pending`, and the thread that loads the chunks wakes it. A scan
//! belongs to one caller and holds no lock between calls, only pins.

use super::request::ScanRequest;
use super::segment_reader::SegmentReader;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::SegmentCursor;
use crate::error::Result;
use crate::sync::{Wait, blocking, now};
use futures_core::Stream;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// A stream yields to its executor after this many segments in which no row passes, so that a very
/// selective filter does not keep the executor's thread for a whole table.
const MAX_SEGMENTS_PER_POLL: usize = 8;

/// The batches of a scan, none of which is empty.
///
/// It pins the scanned columns of one segment, and of a few more that it reads ahead. Decoded
/// batches are the caller's, and outside the budget. Plain columns point into their chunks and
/// keep them pinned, up to a quarter of the budget over all scans; past that they are copies.
///
/// # Errors
///
/// An error is the last item. It is one of these:
///
/// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) or [`TooLarge`](crate::ErrorKind::TooLarge) if
///   the budget has no room for a segment's columns, or for their decoders.
/// - [`DiskFull`](crate::ErrorKind::DiskFull) if making that room needs a spill, and the disk is
///   full.
/// - [`Io`](crate::ErrorKind::Io) if a read or a write of a spill file fails.
/// - [`Corrupt`](crate::ErrorKind::Corrupt) if a spilled chunk is damaged, and cannot be rebuilt.
/// - The error of the table's rebuild function, or
///   [`NotReproduced`](crate::ErrorKind::NotReproduced) if that gave another number of rows.
pub struct Batches {
    cursor: SegmentCursor<ScanRequest>,
    reader: SegmentReader,
    batch_size: usize,
    /// How many more rows the scan's limit allows.
    rows_to_return: u64,
    decode_time: Duration,
}

/// What one scan has done so far; see [`Batches::counters`].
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

impl Batches {
    pub(super) fn new(
        cursor: SegmentCursor<ScanRequest>,
        reader: SegmentReader,
        batch_size: usize,
        limit: u64,
    ) -> Self {
        Self { cursor, reader, batch_size, rows_to_return: limit, decode_time: Duration::ZERO }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.cursor.selector.output_schema
    }

    /// What the scan has done so far. Costs nothing, and still answers after the last batch.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let mut batches = orders.scan().filter(forebay::col("id").lt(0)).open()?;
    /// assert!(batches.next().is_none());
    /// assert_eq!(batches.counters().segments_skipped, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn counters(&self) -> ScanCounters {
        let counts = self.cursor.counts;
        ScanCounters {
            segments_skipped: counts.skipped,
            segments_read: counts.read,
            disk_bytes_read: counts.disk_bytes,
            decode_time: self.decode_time,
        }
    }

    /// The next item of the iterator or the stream.
    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let batch = ready!(self.next_batch(wait)).transpose();
        // Let go of everything as soon as the scan is over, since the caller may keep it for long.
        if self.rows_to_return == 0 || !matches!(batch, Some(Ok(_))) {
            self.cursor.close();
            self.reader.close();
        }
        Poll::Ready(batch)
    }

    /// Decodes the next batch, after moving on to a segment that has rows left if need be.
    fn next_batch(&mut self, wait: Wait<'_>) -> Poll<Result<Option<RecordBatch>>> {
        let mut segments_opened = 0;
        while self.reader.rows_left() == 0 {
            if segments_opened == MAX_SEGMENTS_PER_POLL {
                ready!(wait.give_way());
            }
            let Some(pinned) = ready!(self.cursor.next(wait)?) else {
                return Poll::Ready(Ok(None));
            };
            let start = now();
            self.reader.open(&mut self.cursor.selector, pinned)?;
            self.decode_time += now() - start;
            segments_opened += 1;
        }
        let max_rows = self.rows_to_return.min(self.batch_size as u64) as usize;
        let start = now();
        let batch = self.reader.read(&self.cursor.selector, max_rows)?;
        self.decode_time += now() - start;
        self.rows_to_return -= batch.num_rows() as u64;
        Poll::Ready(Ok(Some(batch)))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// The [`Batches`] of a scan as a `Stream`, with the same items and errors.
///
/// Dropping it is harmless at any point. One poll does the work of a few segments at most, however
/// few rows pass.
#[derive(Debug)]
pub struct BatchStream(pub(super) Batches);

impl BatchStream {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    /// As [`Batches::counters`].
    pub fn counters(&self) -> ScanCounters {
        self.0.counters()
    }
}

impl Stream for BatchStream {
    type Item = Result<RecordBatch>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        self.0.advance(Wait::Wake(context.waker()))
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
