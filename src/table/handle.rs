//! The handles on a table and on one of its partitions.

use super::format::{Remarks, TableFormat};
use super::notes;
use super::scan::Scan;
use super::statistics::{self, ColumnStatistics};
use super::writer::TableWriter;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::Result;
use forebay_columns::{Encoding, FloatOrder, Layout};
use std::{any::Any, collections::HashSet};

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
    /// The encodings in use; each segment chooses its own.
    pub encodings: Vec<&'static str>,
    /// The encoded bytes, in memory or on disk, before rounding.
    pub bytes: u64,
}

impl Table {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &TableFormat::of(self).schema
    }

    /// How it stores its columns.
    pub fn layout(&self) -> Layout {
        TableFormat::of(self).layout
    }

    /// Starts a scan of every partition, by ascending index.
    pub fn scan(&self) -> Scan {
        Scan::new(self.0.clone(), None)
    }

    /// Whole rows by position. It is [`Scan::fetch`] with every column, and costs and fails alike.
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

    /// Each column's null count, minimum and maximum. Loads nothing, and takes a moment for each
    /// column of each segment.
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
        statistics::of(self, &self.0.partitions(), float_order)
    }

    /// Each column's encodings and size, with any deleted rows that are still stored and without
    /// [dropped](Partition::is_dropped) partitions. Costs as [`statistics`](Self::statistics) does.
    pub fn column_sizes(&self) -> Vec<ColumnSize> {
        column_sizes(self, &self.0.partitions())
    }
}

fn column_sizes(dataset: &Dataset, partitions: &[Partition]) -> Vec<ColumnSize> {
    let trees: Vec<_> = partitions.iter().filter_map(Partition::tree_if_present).collect();
    let segments: Vec<_> = trees.iter().flat_map(|it| it.entries()).map(|it| &it.segment).collect();
    let fields = TableFormat::of(dataset).schema.fields().iter().enumerate();
    fields
        .map(|(column, field)| {
            let (mut bytes, mut used, mut tables) = (0, 0u64, HashSet::new());
            for segment in &segments {
                let (place, chunks) = (notes::place(segment, column), &segment.chunks);
                let table = place.table_chunk(chunks.len()).map(|at| &chunks[at]);
                let table = table.filter(|&table| tables.insert(std::ptr::from_ref(table)));
                let piece = place.range(chunks[place.chunk as usize].len());
                bytes += (piece.len() + table.map_or(0, |table| table.len())) as u64;
                used |= 1 << Remarks::encoding(segment, column);
            }
            let used =
                Encoding::ALL.iter().copied().filter(|&encoding| used >> encoding as u8 & 1 == 1);
            ColumnSize {
                name: field.name().clone(),
                encodings: used.map(Encoding::name).collect(),
                bytes,
            }
        })
        .collect()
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

/// One version of one partition of a [`Table`].
pub struct TablePartition(pub(super) Partition);

impl TablePartition {
    /// Starts a scan of this version, whatever has become of the partition since.
    pub fn scan(&self) -> Scan {
        Scan::new(self.dataset().clone(), Some(self.0.clone()))
    }

    /// As [`Table::fetch`], with positions that count from this partition's first row.
    pub fn fetch(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.scan().fetch(positions)
    }

    /// As [`Table::statistics`], for this partition alone.
    pub fn statistics(&self) -> Vec<ColumnStatistics> {
        self.statistics_in(FloatOrder::default())
    }

    /// As [`Table::statistics_in`], for this partition alone.
    pub fn statistics_in(&self, float_order: FloatOrder) -> Vec<ColumnStatistics> {
        statistics::of(self.dataset(), std::slice::from_ref(&self.0), float_order)
    }

    /// As [`Table::column_sizes`], for this partition alone.
    pub fn column_sizes(&self) -> Vec<ColumnSize> {
        column_sizes(self.dataset(), std::slice::from_ref(&self.0))
    }
}
