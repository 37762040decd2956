//! A table's partitions at one moment, with their statistics.

use crate::error::failure;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::stats::Precision::{self, Absent, Exact, Inexact};
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::error::Result;
use forebay::{Bound, Table, TablePartition};

/// A guess at how far encoding shrinks strings and nested values, for choosing a join's sides.
const COMPRESSION: usize = 3;

#[derive(Debug)]
pub struct Snapshot {
    /// None is empty.
    pub partitions: Vec<TablePartition>,
    pub statistics: Statistics,
}

impl Snapshot {
    pub fn of(table: &Table) -> Result<Self> {
        let partitions = table.partitions().into_iter().filter(|partition| partition.rows() > 0);
        let partitions = partitions.map(TablePartition::try_from).collect::<Result<Vec<_>, _>>();
        // A freed table lists no partitions, which must not pass for an empty one.
        let partitions = table.scan().limit(0).open().and(partitions).map_err(failure)?;

        let schema = table.schema();
        let rows = partitions.iter().map(|partition| partition.rows() as usize).sum();
        let each: Vec<_> =
            partitions.iter().map(|partition| statistics(partition, table)).collect();
        let mut statistics = Statistics::try_merge_iter(&each, schema)?.with_num_rows(Exact(rows));
        let columns = statistics.column_statistics.iter_mut().zip(schema.fields());
        for ((column, field), stored) in columns.zip(table.columns()) {
            column.byte_size = match decoded_bytes(field, rows) {
                Some(bytes) => Exact(bytes),
                None => Inexact(rows * size_of::<u128>() + COMPRESSION * stored.bytes as usize),
            };
        }
        Ok(Self { partitions, statistics: with_total_bytes(statistics) })
    }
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

fn statistics(partition: &TablePartition, table: &Table) -> Statistics {
    let columns = partition.statistics().into_iter().zip(table.schema().fields());
    let columns = columns.map(|(known, field)| {
        ColumnStatistics::new_unknown()
            .with_null_count(known.null_count.map_or(Absent, |nulls| Exact(nulls as usize)))
            .with_min_value(bound(known.min, field.data_type()))
            .with_max_value(bound(known.max, field.data_type()))
    });
    Statistics {
        num_rows: Exact(partition.rows() as usize),
        total_byte_size: Absent,
        column_statistics: columns.collect(),
    }
}

fn bound(bound: Option<Bound>, data_type: &DataType) -> Precision<ScalarValue> {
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
