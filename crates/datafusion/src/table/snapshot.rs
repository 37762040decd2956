//! A table's partitions at one moment, and their statistics in DataFusion's form.
//!
//! A partition's handle keeps its version, so a scan of a snapshot is not affected by later
//! changes. The statistics come from the table's index, which is read from the disk if it has spilled.
//! DataFusion answers some queries from exact statistics alone, so a figure is marked exact only if it
//! can be trusted for that.

use crate::error::failure;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::stats::Precision::{self, Absent, Exact, Inexact};
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::error::Result;
use forebay::{ColumnSize, Extreme, FloatOrder, Table, TablePartition};

/// Encoding is taken to make strings and nested values at least so many times smaller. Their size chooses a join's build
/// side, and how many rows a batch has.
const LEAST_COMPRESSION_RATIO: usize = 3;
/// A value whose width varies is taken to have a view, beside its data.
const VIEW_BYTES: usize = 16;

/// The partitions that one scan reads.
#[derive(Debug)]
pub struct TableSnapshot {
    /// The partitions that have rows.
    pub partitions: Vec<TablePartition>,
    /// The statistics of all the partitions together.
    pub statistics: Statistics,
}

impl TableSnapshot {
    /// Takes a snapshot of the table as it is now. Fails if the table has been freed, or if its
    /// index cannot be read.
    pub fn of(table: &Table) -> Result<Self> {
        let mut partitions = table.try_partitions().map_err(failure)?;
        partitions.retain(|partition| partition.rows() > 0);
        let per_partition: Vec<_> =
            partitions.iter().map(|it| partition_statistics(it, table.schema())).collect();
        Ok(Self { partitions, statistics: merge_statistics(&per_partition, table.schema())? })
    }
}

/// The statistics of a table, from those of all its partitions.
pub fn merge_statistics(per_partition: &[Statistics], schema: &Schema) -> Result<Statistics> {
    let mut whole = Statistics::try_merge_iter(per_partition, schema)?;
    // Start the sums at an exact zero, so that a table with no partitions is known to be empty.
    whole.num_rows = per_partition.iter().fold(Exact(0), |rows, it| rows.add(&it.num_rows));
    for (index, column) in whole.column_statistics.iter_mut().enumerate() {
        let sizes = per_partition.iter().map(|it| &it.column_statistics[index].byte_size);
        column.byte_size = sizes.fold(Exact(0), |total, size| total.add(size));
    }
    Ok(with_total_bytes(whole))
}

/// The size of `rows` values of a column in Arrow's form, if its type has a fixed width.
pub fn decoded_bytes(field: &Field, rows: usize) -> Option<usize> {
    match field.data_type() {
        DataType::Boolean => Some(rows.div_ceil(8)),
        other => rows.checked_mul(other.primitive_width()?),
    }
}

/// Sets the total size to the sum of the columns' sizes, if every column has one.
pub fn with_total_bytes(statistics: Statistics) -> Statistics {
    let sizes = statistics.column_statistics.iter().map(|column| &column.byte_size);
    match sizes.fold(Exact(0), |total, size| total.add(size)) {
        Absent => statistics,
        total => statistics.with_total_byte_size(total),
    }
}

/// The statistics of one partition. The total size is left to [`merge_statistics`].
pub fn partition_statistics(partition: &TablePartition, schema: &Schema) -> Statistics {
    let rows = partition.rows() as usize;
    let sizes = partition.column_sizes();
    let ratio = compression_ratio(partition, &sizes, schema);
    let columns =
        partition.statistics_in(FloatOrder::Total).into_iter().zip(sizes).zip(schema.fields());
    let columns = columns.map(|((known, stored), field)| {
        let guess = Inexact(rows * VIEW_BYTES + ratio * stored.bytes as usize);
        ColumnStatistics::new_unknown()
            .with_null_count(known.null_count.map_or(Absent, |nulls| Exact(nulls as usize)))
            .with_min_value(bound(known.min, field.data_type()))
            .with_max_value(bound(known.max, field.data_type()))
            .with_byte_size(decoded_bytes(field, rows).map_or(guess, Exact))
    });
    Statistics {
        num_rows: Exact(rows),
        total_byte_size: Absent,
        column_statistics: columns.collect(),
    }
}

/// That of all the columns whose width varies, since a partition knows only the decoded size of whole rows.
fn compression_ratio(partition: &TablePartition, sizes: &[ColumnSize], schema: &Schema) -> usize {
    let rows = partition.rows() as usize;
    let (mut decoded, mut stored) = (partition.decoded_bytes() as usize, 0);
    for (field, size) in schema.fields().iter().zip(sizes) {
        let fixed = decoded_bytes(field, rows);
        decoded = decoded.saturating_sub(fixed.unwrap_or(rows * VIEW_BYTES));
        stored += if fixed.is_none() { size.bytes as usize } else { 0 };
    }
    (decoded / stored.max(1)).max(LEAST_COMPRESSION_RATIO)
}

/// Converts a column's minimum or maximum.
fn bound(bound: Option<Extreme>, data_type: &DataType) -> Precision<ScalarValue> {
    let Some(bound) = bound.filter(|bound| bound.value.data_type() == data_type) else {
        return Absent;
    };
    match ScalarValue::try_from_array(&bound.value, 0) {
        // DataFusion answers `min` and `max` from exact bounds. Those of floats are never marked
        // so, because its aggregates treat NaN and zero differently.
        Ok(value) if bound.exact && !data_type.is_floating() => Exact(value),
        Ok(value) => Inexact(value),
        Err(_) => Absent,
    }
}
