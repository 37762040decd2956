//! [`Table`] and [`TablePartition`]: the public handles on a table and on one version of a
//! partition.
//!
//! Each wraps the cache's untyped handle, and is made only after a check that the dataset is a
//! table. Each dereferences to the handle that it wraps, and the `typed_handles!` macro adds the
//! methods that every format has, such as `writer` and `partition`.
//!
//! The methods here start scans, or answer from the segments' notes without loading a chunk. Those
//! that change a table are in `change.rs` and `compaction.rs`.

use super::format::TableFormat;
use super::local_notes::LocalNotes;
use super::notes;
use super::scan::Scan;
use super::statistics::{self, ColumnStatistics};
use super::writer::TableWriter;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, PartitionList, Segment,
    typed_handles,
};
use crate::error::Result;
use crate::pool::Chunk;
use forebay_columns::{Encoding, FloatOrder, Layout};
use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

/// A dataset of Arrow record batches with one schema.
///
/// Every Arrow type comes back with the same schema, metadata and values. The rows keep their
/// order, but not the batch boundaries that they were written with.
///
/// ```
/// use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
/// use std::sync::Arc;
///
/// # let store = forebay::Store::builder().build()?;
/// let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as _)])?;
/// let orders = store.table("orders", batch.schema())?;
/// let mut writer = orders.writer(0)?;
/// writer.write(&batch)?;
/// writer.finish()?;
///
/// for batch in orders.scan().columns(["id"]).open()? {
///     assert_eq!(batch?.column(0).as_primitive::<Int64Type>().values(), &[1, 2, 3]);
/// }
/// orders.free();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Table(Dataset);

/// How one column of a table is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ColumnSize {
    /// The field's name.
    pub name: String,
    /// The encodings in use. There may be several, since each segment chooses its own.
    pub encodings: Vec<&'static str>,
    /// The encoded bytes, whether in memory or on disk, before they are rounded up to pages.
    pub bytes: u64,
}

impl Table {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &TableFormat::of(self).schema
    }

    /// Whether the table stores its columns compactly, or as Arrow's buffers.
    pub fn layout(&self) -> Layout {
        TableFormat::of(self).layout
    }

    /// Starts a scan of every partition, by ascending index.
    pub fn scan(&self) -> Scan {
        Scan::of_table(self.0.clone())
    }

    /// Whole rows by position. This is [`Scan::fetch`] with every column, and costs the same.
    ///
    /// # Errors
    ///
    /// Those of [`Scan::fetch`], such as [`NotFound`](crate::ErrorKind::NotFound) for a position
    /// past the end.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// assert_eq!(orders.fetch(&[99, 0])?.num_rows(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fetch(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.scan().fetch(positions)
    }

    /// Each column's null count, minimum and maximum. This loads no chunk, and its time is
    /// proportional to the number of segments times the number of columns.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let max = orders.statistics()[0].max.clone().unwrap();
    /// assert_eq!((max.value.as_primitive::<Int64Type>().value(0), max.exact), (99, true));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn statistics(&self) -> Vec<ColumnStatistics> {
        self.statistics_in(FloatOrder::default())
    }

    /// As [`statistics`](Self::statistics), with the bounds of floats in the given order.
    pub fn statistics_in(&self, float_order: FloatOrder) -> Vec<ColumnStatistics> {
        statistics::of_partitions(self, self.0.snapshot(), float_order)
    }

    /// Each column's encodings and size. Deleted rows count for as long as they are stored, and
    /// [dropped](Partition::is_dropped) partitions do not count. Costs as
    /// [`statistics`](Self::statistics) does.
    pub fn column_sizes(&self) -> Vec<ColumnSize> {
        column_sizes(self, self.0.snapshot().unwrap_or_default())
    }
}

fn column_sizes(table: &Dataset, partitions: PartitionList) -> Vec<ColumnSize> {
    let TableFormat { schema, flat, .. } = TableFormat::of(table);
    let fields = schema.fields();
    let mut tallies = Vec::from_iter(fields.iter().map(|_| ColumnTally::default()));
    partitions.for_each_segment(|entry| {
        for (column, tally) in tallies.iter_mut().enumerate() {
            flat.span(flat.start_of(column)).for_each(|stored| tally.add(&entry.segment, stored));
        }
    });
    fields.iter().zip(tallies).map(|(field, tally)| tally.into_size(field.name())).collect()
}

/// How one column is stored in the segments so far.
#[derive(Default)]
struct ColumnTally {
    bytes: u64,
    /// A bit for each encoding that some segment uses.
    used_encodings: u64,
    /// By address. The `Weak` keeps that from being reused, without keeping the chunk.
    counted_tables: HashMap<*const Chunk, Weak<Chunk>>,
}

impl ColumnTally {
    fn add(&mut self, segment: &Segment, column: usize) {
        let chunks = &segment.chunks;
        let location = notes::location(segment, column);
        self.bytes += location.byte_range(chunks[location.chunk as usize].len()).len() as u64;
        if let Some(index) = location.shared_table_chunk(chunks.len()) {
            // A shared table counts once, however many segments use it.
            let shared = index.checked_sub(chunks.own.len()).map(|at| &chunks.shared[at]);
            let is_counted = shared.is_some_and(|table| {
                self.counted_tables.insert(Arc::as_ptr(table), Arc::downgrade(table)).is_some()
            });
            self.bytes += if is_counted { 0 } else { chunks[index].len() as u64 };
        }
        self.used_encodings |= 1 << LocalNotes::of(segment).encoding_id(column);
    }

    fn into_size(self, name: &str) -> ColumnSize {
        let is_used = |&encoding: &Encoding| self.used_encodings & (1 << encoding as u8) != 0;
        let encodings = Encoding::ALL.iter().copied().filter(is_used).map(Encoding::name).collect();
        ColumnSize { name: name.to_owned(), encodings, bytes: self.bytes }
    }
}

typed_handles!([] Table, TableWriter, TablePartition);

impl FormatWriter for TableWriter {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        (format as &dyn Any).is::<TableFormat>().then_some(()).ok_or_else(|| "a table".into())
    }

    fn open(draft: PartitionDraft) -> Self {
        Self::new(draft)
    }

    fn close(self) -> Result<Partition> {
        Ok(self.finish()?.0)
    }
}

/// One version of one partition of a [`Table`]. Later changes of the table do not show in it.
pub struct TablePartition(pub(super) Partition);

impl TablePartition {
    /// Starts a scan of this version, whatever has become of the partition since.
    pub fn scan(&self) -> Scan {
        Scan::of_partition(self.0.clone())
    }

    /// As [`Table::fetch`], with positions that count from this partition's first row.
    ///
    /// # Errors
    ///
    /// Those of [`Scan::fetch`].
    pub fn fetch(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.scan().fetch(positions)
    }

    /// As [`Table::statistics`], for this partition alone.
    pub fn statistics(&self) -> Vec<ColumnStatistics> {
        self.statistics_in(FloatOrder::default())
    }

    /// As [`Table::statistics_in`], for this partition alone.
    pub fn statistics_in(&self, float_order: FloatOrder) -> Vec<ColumnStatistics> {
        statistics::of_partitions(self.dataset(), Ok(vec![self.0.clone()].into()), float_order)
    }

    /// As [`Table::column_sizes`], for this partition alone.
    pub fn column_sizes(&self) -> Vec<ColumnSize> {
        column_sizes(self.dataset(), vec![self.0.clone()].into())
    }

    /// About what its rows take as Arrow's arrays, which for logs can be many times what is stored. Rows that were
    /// imported as they were encoded count as less, or not at all. Costs as [`statistics`](Self::statistics) does.
    pub fn decoded_bytes(&self) -> u64 {
        let mut bytes = 0;
        PartitionList::from(vec![self.0.clone()]).for_each_segment(|entry| {
            bytes += LocalNotes::of(&entry.segment).row_width() as u64 * entry.rows() as u64;
        });
        bytes
    }
}
