//! Turning segments back into batches.

use super::reading::{Reader, Request};
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::SegmentCursor;
use crate::error::Result;
use crate::sync::{Wait, blocking, now};
use futures_core::Stream;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// A stream yields to its executor after this many segments in which no row passes.
const SEGMENTS_IN_A_POLL: usize = 8;

/// The batches of a scan, none of which is empty. An error is the last item.
///
/// It pins the scanned columns of one segment, and a few more that it reads ahead. Decoded
/// batches are the caller's, and outside the budget. Plain columns point into their chunks and
/// keep them pinned, up to a quarter of the budget over all scans; past that they are copies.
pub struct Batches {
    cursor: SegmentCursor<Request>,
    reader: Reader,
    batch_size: usize,
    /// The most rows still to return.
    limit: u64,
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
    /// Bytes that were only on disk when the scan asked for them, read-ahead included.
    pub disk_bytes_read: u64,
    /// Time spent filtering and decoding. It leaves out waiting for the disk.
    pub decode_time: Duration,
}

impl Batches {
    pub(super) fn new(
        cursor: SegmentCursor<Request>,
        reader: Reader,
        batch_size: usize,
        limit: u64,
    ) -> Self {
        Self { cursor, reader, batch_size, limit, decode_time: Duration::ZERO }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.cursor.selector.schema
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
        let walked = self.cursor.counts;
        ScanCounters {
            segments_skipped: walked.skipped,
            segments_read: walked.read,
            disk_bytes_read: walked.disk_bytes,
            decode_time: self.decode_time,
        }
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let batch = ready!(self.next_batch(wait)).transpose();
        if self.limit == 0 || !matches!(batch, Some(Ok(_))) {
            self.cursor.close();
            self.reader.close();
        }
        Poll::Ready(batch)
    }

    fn next_batch(&mut self, wait: Wait<'_>) -> Poll<Result<Option<RecordBatch>>> {
        let mut opened = 0;
        while self.reader.left() == 0 {
            if opened == SEGMENTS_IN_A_POLL {
                ready!(wait.give_way());
            }
            let Some(pinned) = ready!(self.cursor.next(wait)?) else {
                return Poll::Ready(Ok(None));
            };
            let start = now();
            self.reader.open(&mut self.cursor.selector, pinned)?;
            self.decode_time += now() - start;
            opened += 1;
        }
        let (start, most) = (now(), self.limit.min(self.batch_size as u64) as usize);
        let batch = self.reader.read(&self.cursor.selector, most)?;
        self.decode_time += now() - start;
        self.limit -= batch.num_rows() as u64;
        Poll::Ready(Ok(Some(batch)))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// The [`Batches`] of a scan as a `Stream`. Dropping it is harmless at any point. One poll does
/// the work of a few segments at most, however few rows pass.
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
