//! A table's partitions at one moment, with their statistics.

use crate::error::failure;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::stats::Precision::{self, Absent, Exact, Inexact};
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::error::Result;
use forebay::{Extreme, FloatOrder, Table, TablePartition};

/// A guess at how far encoding shrinks strings and nested values, for choosing a join's sides.
const COMPRESSION: usize = 3;

/// What one scan reads.
#[derive(Debug)]
pub struct TableSnapshot {
    /// None is empty.
    pub partitions: Vec<TablePartition>,
    /// Of them all.
    pub statistics: Statistics,
}

impl TableSnapshot {
    /// Fails if the table has been freed.
    pub fn of(table: &Table) -> Result<Self> {
        let mut partitions = table.partitions();
        partitions.retain(|partition| partition.rows() > 0);
        // A freed table lists no partitions, which must not pass for an empty one.
        table.check_live().map_err(failure)?;
        let each: Vec<_> =
            partitions.iter().map(|it| partition_statistics(it, table.schema())).collect();
        Ok(Self { partitions, statistics: merge_statistics(&each, table.schema())? })
    }
}

/// The statistics of a table, from those of all its partitions.
pub fn merge_statistics(each: &[Statistics], schema: &Schema) -> Result<Statistics> {
    let mut whole = Statistics::try_merge_iter(each, schema)?;
    whole.num_rows = each.iter().fold(Exact(0), |rows, it| rows.add(&it.num_rows));
    for (at, column) in whole.column_statistics.iter_mut().enumerate() {
        let sizes = each.iter().map(|it| &it.column_statistics[at].byte_size);
        column.byte_size = sizes.fold(Exact(0), |total, size| total.add(size));
    }
    Ok(with_total_bytes(whole))
}

/// The size of a column's values in Arrow, if its type tells.
pub fn decoded_bytes(field: &Field, rows: usize) -> Option<usize> {
    match field.data_type() {
        DataType::Boolean => Some(rows.div_ceil(8)),
        other => rows.checked_mul(other.primitive_width()?),
    }
}

/// Makes the total the sum of the columns, where they all have a size.
pub fn with_total_bytes(statistics: Statistics) -> Statistics {
    let sizes = statistics.column_statistics.iter().map(|column| &column.byte_size);
    match sizes.fold(Exact(0), |total, size| total.add(size)) {
        Absent => statistics,
        total => statistics.with_total_byte_size(total),
    }
}

/// What the planner may know of one partition.
pub fn partition_statistics(partition: &TablePartition, schema: &Schema) -> Statistics {
    let rows = partition.rows() as usize;
    let columns = partition
        .statistics_in(FloatOrder::Total)
        .into_iter()
        .zip(partition.column_sizes())
        .zip(schema.fields());
    let columns = columns.map(|((known, stored), field)| {
        let guess = Inexact(rows * size_of::<u128>() + COMPRESSION * stored.bytes as usize);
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

fn bound(bound: Option<Extreme>, data_type: &DataType) -> Precision<ScalarValue> {
    let Some(bound) = bound.filter(|bound| bound.value.data_type() == data_type) else {
        return Absent;
    };
    match ScalarValue::try_from_array(&bound.value, 0) {
        // DataFusion answers `min` and `max` from exact bounds, and its own differ on NaN and zero.
        Ok(value) if bound.exact && !data_type.is_floating() => Exact(value),
        Ok(value) => Inexact(value),
        Err(_) => Absent,
    }
}
