//! Turning segments back into batches.

use super::format::TableFormat;
use super::loan::Lender;
use super::pieces::{self, Pins};
use crate::account::Account;
use crate::arrow::array::{RecordBatch, RecordBatchOptions};
use crate::arrow::schema::SchemaRef;
use crate::budget::Charge;
use crate::cache::{Cursor, Dataset, Pinned, Segment, Select};
use crate::column::Decoder;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// The columns of a scan, by position in the table.
pub(super) struct Projection(pub Vec<usize>);

impl Select for Projection {
    fn chunks(&self, segment: &Segment) -> Vec<u32> {
        let mut chunks: Vec<_> =
            self.0.iter().flat_map(|&column| pieces::chunks(segment, column)).collect();
        chunks.sort_unstable();
        chunks.dedup();
        chunks
    }
}

/// The batches of a scan. An error is the last item.
///
/// It pins the scanned columns of one segment, and a few more that it reads ahead. Decoded
/// batches are the caller's, and outside the budget. Plain columns point into their chunks and
/// keep them pinned, up to a quarter of the budget over all scans; past that they are copies.
pub struct Batches {
    cursor: Cursor<Projection>,
    schema: SchemaRef,
    table_schema: SchemaRef,
    batch_size: usize,
    lender: Arc<Lender>,
    /// One for each column of the current segment, and the rows that they have left.
    decoders: Vec<Decoder>,
    rows: Range<usize>,
    /// Pays for `scratch`: the decoders and their copies.
    payer: Account,
    scratch: Charge,
}

impl Batches {
    pub(super) fn new(
        table: &Dataset,
        cursor: Cursor<Projection>,
        schema: SchemaRef,
        batch_size: usize,
        payer: &Account,
    ) -> Self {
        let (lender, scratch) = (Lender::new(table), Charge::empty(&payer.0.budget));
        Self {
            cursor,
            schema,
            table_schema: TableFormat::of(table).schema.clone(),
            batch_size,
            lender,
            decoders: Vec::new(),
            rows: 0..0,
            payer: payer.clone(),
            scratch,
        }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let batch = if self.rows.is_empty() {
            ready!(self.cursor.next(wait))
                .map(|pinned| self.open(pinned?).and_then(|()| self.decode()))
        } else {
            Some(self.decode())
        };
        if !matches!(batch, Some(Ok(_))) {
            self.cursor.close();
            (self.decoders, self.rows) = (Vec::new(), 0..0);
            self.scratch.shrink_to(0);
        }
        Poll::Ready(batch)
    }

    fn open(&mut self, Pinned { segment, pins, rows }: Pinned) -> Result<()> {
        let chunks = self.cursor.select.chunks(&segment);
        let mut pins = Pins::new(segment, chunks, pins, self.lender.clone());
        let (home, scratch) = (&self.payer.0, &mut self.scratch);
        let mut heap = self.schema.fields().len() * size_of::<Decoder>();
        for &column in &self.cursor.select.0 {
            let decoder = pins.open(column, self.table_schema.fields(), &mut |bytes| {
                heap += bytes;
                home.grow_to(scratch, heap)
            })?;
            heap += decoder.heap_bytes();
            self.decoders.push(decoder);
        }
        self.rows = rows;
        self.payer.0.resize(&mut self.scratch, heap)
    }

    fn decode(&mut self) -> Result<RecordBatch> {
        let rows = self.rows.start..self.rows.start + self.rows.len().min(self.batch_size);
        let columns = self
            .decoders
            .iter_mut()
            .map(|decoder| decoder.read(rows.clone()))
            .collect::<Result<_>>()?;
        self.rows.start = rows.end;
        if self.rows.is_empty() {
            self.decoders.clear();
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, format!("a segment does not match its table: {cause}"))
        })
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// The [`Batches`] of a scan as a `Stream`. Dropping it is harmless at any point.
pub struct BatchStream(pub(super) Batches);

impl BatchStream {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        self.0.schema()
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
