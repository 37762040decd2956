//! The async forms of a table's calls. Each makes the blocking call on another thread, except that
//! `stream_async` first tries to open its scan without blocking.

use super::batches::BatchStream;
use super::compaction::Compacted;
use super::edit::Edit;
use super::handle::{Table, TablePartition};
use super::scan::Scan;
use super::writer::TableWriter;
use crate::arrow::array::RecordBatch;
use crate::error::Result;
use crate::filter::{Column, Filter};
use crate::offload::Async;
use serde::Serialize;

/// The async forms. If the future of a change is dropped, the change appears whole or not at all, and
/// may appear later than the drop.
impl Table {
    /// As [`fetch`](Self::fetch), without blocking.
    ///
    /// # Errors
    ///
    /// As [`fetch`](Self::fetch).
    pub async fn fetch_async(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.scan().fetch_async(positions).await
    }

    /// As [`append`](Self::append), without blocking.
    ///
    /// # Errors
    ///
    /// As [`append`](Self::append).
    pub async fn append_async(&self, index: usize, batch: &RecordBatch) -> Result<TablePartition> {
        let (table, batch) = (self.clone(), batch.clone());
        self.call_as_change(move || table.append(index, &batch)).await
    }

    /// As [`delete`](Self::delete), without blocking.
    ///
    /// # Errors
    ///
    /// As [`delete`](Self::delete).
    pub async fn delete_async(&self, positions: &[u64]) -> Result<u64> {
        let (table, positions) = (self.clone(), positions.to_vec());
        self.call_as_change(move || table.delete(&positions)).await
    }

    /// As [`delete_where`](Self::delete_where), without blocking.
    ///
    /// # Errors
    ///
    /// As [`delete_where`](Self::delete_where).
    pub async fn delete_where_async(&self, filter: impl Into<Filter>) -> Result<u64> {
        let (table, filter) = (self.clone(), filter.into());
        self.call_as_change(move || table.delete_where(filter)).await
    }

    /// As [`replace`](Self::replace), without blocking.
    ///
    /// # Errors
    ///
    /// As [`replace`](Self::replace).
    pub async fn replace_async(
        &self,
        index: usize,
        key: impl IntoIterator<Item = impl Into<Column>>,
        batch: &RecordBatch,
    ) -> Result<u64> {
        let key: Vec<Column> = key.into_iter().map(Into::into).collect();
        let (table, batch) = (self.clone(), batch.clone());
        self.call_as_change(move || table.replace(index, key, &batch)).await
    }

    /// As [`compact`](Self::compact), without blocking. It goes on if the future is dropped.
    ///
    /// # Errors
    ///
    /// As [`compact`](Self::compact).
    pub async fn compact_async(&self) -> Result<Compacted> {
        self.account().call(self, Self::compact).await
    }
}

impl TablePartition {
    /// As [`fetch`](Self::fetch), without blocking.
    ///
    /// # Errors
    ///
    /// As [`fetch`](Self::fetch).
    pub async fn fetch_async(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.scan().fetch_async(positions).await
    }

    /// As [`delete`](Self::delete), without blocking. If the future is dropped, all of the rows are
    /// deleted or none.
    ///
    /// # Errors
    ///
    /// As [`delete`](Self::delete).
    pub async fn delete_async(&self, positions: &[u64]) -> Result<Self> {
        let (partition, positions) = (self.clone(), positions.to_vec());
        self.dataset().call_as_change(move || partition.delete(&positions)).await
    }
}

impl Scan {
    /// As [`stream`](Self::stream), and does not block to open the scan either.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open).
    pub async fn stream_async(self) -> Result<BatchStream> {
        self.dataset.account().call_here_if_ready(&self, |scan| scan.clone().stream()).await
    }

    /// As [`fetch`](Self::fetch), without blocking.
    ///
    /// # Errors
    ///
    /// As [`fetch`](Self::fetch).
    pub async fn fetch_async(self, positions: &[u64]) -> Result<RecordBatch> {
        let positions = positions.to_vec();
        let offloader = self.dataset.account().offloader();
        offloader.start(move || self.fetch(&positions)).await
    }

    /// As [`edit`](Self::edit), without blocking. `edit` runs on another thread, where it may block.
    /// If the future is dropped, the edit is made whole or not at all.
    ///
    /// # Errors
    ///
    /// As [`edit`](Self::edit).
    pub async fn edit_async(
        self,
        edit: impl FnMut(&RecordBatch, &mut Edit) -> Result<()> + Send + 'static,
    ) -> Result<u64> {
        self.dataset.clone().call_as_change(move || self.edit(edit)).await
    }
}

impl TableWriter {
    /// The same writer, for async code.
    pub fn into_async(self) -> Async<Self> {
        let offloader = self.account().offloader();
        Async::new(self, offloader)
    }
}

impl Async<TableWriter> {
    /// As [`TableWriter::write`]. The rows are staged and encoded on another thread.
    ///
    /// # Errors
    ///
    /// As [`TableWriter::write`].
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = batch.clone();
        self.call(move |writer| writer.write(&batch)).await
    }

    /// As [`TableWriter::write_structs`].
    ///
    /// # Errors
    ///
    /// As [`TableWriter::write_structs`].
    pub async fn write_structs<T: Serialize + Send + 'static>(
        &mut self,
        structs: Vec<T>,
    ) -> Result<()> {
        self.call(move |writer| writer.write_structs(&structs)).await
    }
}
