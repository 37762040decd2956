//! The statistics of whole partitions, put together from those of their segments.

use super::format::{Remarks, TableFormat};
use super::notes::Notes;
use crate::arrow::array::*;
use crate::arrow::buffer::i256;
use crate::arrow::schema::{DataType, Field};
use crate::cache::{Dataset, Partition};
use forebay_columns::{
    Bounds, FloatKeys, FloatOrder, Statistics, StringPrefix, array_of_key, prefix_upper_bound,
    value_type,
};
use std::cmp::{max_by_key, min_by_key};
use std::sync::Arc;

/// What is known of one column without reading it; see [`Table::statistics`](crate::Table::statistics).
///
/// Nothing is known while one of the partitions is [dropped](crate::Partition::is_dropped).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The field's name.
    pub name: String,
    /// The rows that `is_null` passes. It is exact if it is known, and it is not known while a
    /// segment has both deleted rows and some nulls.
    pub null_count: Option<u64>,
    /// No value is less. `None` if every row is null, or the type has no order.
    pub min: Option<Extreme>,
    /// No value is greater. `None` likewise, or if no short string is above the greatest.
    pub max: Option<Extreme>,
}

/// A column's minimum or maximum, in the order that [filters](crate::filter) use. By default the
/// maximum of floats is thus a NaN if any row is one, and the minimum only if all are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extreme {
    /// One row of the column's type, or that of its values if it has a dictionary or runs.
    pub value: ArrayRef,
    /// Whether some row has this very value. Strings of over 24 bytes make it inexact, and so do
    /// deleted rows in the only segments that reach it.
    pub exact: bool,
}

pub(super) fn of(
    table: &Dataset,
    partitions: &[Partition],
    float_order: FloatOrder,
) -> Vec<ColumnStatistics> {
    let fields = TableFormat::of(table).schema.fields();
    let trees: Option<Vec<_>> = partitions.iter().map(Partition::tree_if_present).collect();
    let entries = trees.as_ref().map(|all| Vec::from_iter(all.iter().flat_map(|it| it.entries())));
    let column = |(column, field): (usize, &Arc<Field>)| {
        let (mut null_count, mut all, mut sure) = (entries.as_ref().map(|_| 0), None, None);
        // Stored bounds are in the total order, so only SQL's needs any work.
        let sql_floats =
            FloatKeys::of(field.data_type()).filter(|_| float_order == FloatOrder::Sql);
        for entry in entries.iter().flatten() {
            let notes = Notes::new(entry.segment.notes(), fields.len());
            let Statistics { nulls, mut bounds } = notes
                .statistics(column, field.data_type())
                .expect("checked before it was published");
            if let (Some(floats), Some(Bounds::Keys(min, _))) = (sql_floats, bounds)
                && floats.is_negative_nan(min)
            {
                // That NaN is the segment's maximum, and its minimum too if there is no other.
                let least = Remarks::float_minimum(&entry.segment, column, fields.len());
                bounds = Some(Bounds::Keys(least.map_or(min, i256::from), min));
            }
            let live_nulls = match entry.deleted {
                Some(_) if nulls == entry.segment.rows => Some(entry.rows()),
                Some(_) if nulls > 0 => None,
                _ => Some(nulls),
            };
            null_count = null_count.zip(live_nulls).map(|(sum, more)| sum + more as u64);
            let widen = |known: Option<_>| {
                known.into_iter().chain(bounds).reduce(|a, b| widest(a, b, sql_floats))
            };
            (all, sure) = (widen(all), if entry.deleted.is_none() { widen(sure) } else { sure });
        }
        let data_type = value_type(field.data_type());
        let key = |key, exact| Some(Extreme { value: array_of_key(data_type, key)?, exact });
        let [min_is_sure, max_is_sure] = match all.zip(sure) {
            Some((Bounds::Keys(min, max), Bounds::Keys(low, high))) => [min == low, max == high],
            Some((Bounds::Strings(min, max), Bounds::Strings(low, high))) => {
                [min == low, max == high]
            }
            _ => [false; 2],
        };
        let (min, max) = match all {
            None => (None, None),
            Some(Bounds::Keys(min, max)) => (key(min, min_is_sure), key(max, max_is_sure)),
            Some(Bounds::Strings(min, max)) => (
                string(data_type, min, false)
                    .map(|it| Extreme { exact: it.exact && min_is_sure, ..it }),
                string(data_type, max, true)
                    .map(|it| Extreme { exact: it.exact && max_is_sure, ..it }),
            ),
        };
        ColumnStatistics { name: field.name().clone(), null_count, min, max }
    };
    fields.iter().enumerate().map(column).collect()
}

/// `sql_floats` is given if the keys are floats, and are to be compared in SQL's order.
fn widest<'a>(a: Bounds<'a>, b: Bounds<'a>, sql_floats: Option<FloatKeys>) -> Bounds<'a> {
    let rank = |&key: &i256| sql_floats.map_or((false, key), |floats| floats.sql_rank(key));
    match (a, b) {
        (Bounds::Keys(min, max), Bounds::Keys(low, high)) => {
            Bounds::Keys(min_by_key(min, low, rank), max_by_key(max, high, rank))
        }
        (Bounds::Strings(min, max), Bounds::Strings(low, high)) => {
            Bounds::Strings(min.min(low), max.max(high))
        }
        _ => a,
    }
}

/// A valid value of the type that is at most, or if `upper` at least, any that has this prefix.
fn string(
    data_type: &DataType,
    StringPrefix { bytes, cut }: StringPrefix,
    upper: bool,
) -> Option<Extreme> {
    let whole = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let exact = !cut
        && match data_type {
            DataType::FixedSizeBinary(width) => bytes.len() == *width as usize,
            _ => !data_type.is_string() || whole.len() == bytes.len(),
        };
    let raise = upper && !exact;
    let text = || if raise { after_text(whole) } else { Some(whole.to_owned()) };
    let binary = || if raise { prefix_upper_bound(bytes) } else { Some(bytes.to_vec()) };
    let value: ArrayRef = match data_type {
        DataType::Utf8 => Arc::new(StringArray::from_iter_values([text()?])),
        DataType::LargeUtf8 => Arc::new(LargeStringArray::from_iter_values([text()?])),
        DataType::Utf8View => Arc::new(StringViewArray::from_iter_values([text()?])),
        DataType::Binary => Arc::new(BinaryArray::from_iter_values([binary()?])),
        DataType::LargeBinary => Arc::new(LargeBinaryArray::from_iter_values([binary()?])),
        DataType::BinaryView => Arc::new(BinaryViewArray::from_iter_values([binary()?])),
        DataType::FixedSizeBinary(width) => {
            let mut padded = bytes.to_vec();
            padded.resize(*width as usize, if upper { u8::MAX } else { 0 });
            let rows = [Some(padded)].into_iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(rows, *width).ok()?)
        }
        _ => return None,
    };
    Some(Extreme { value, exact })
}

/// Text that is above all that starts with `prefix`.
fn after_text(prefix: &str) -> Option<String> {
    let raised = |(at, last): (usize, char)| {
        Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?))
    };
    prefix.char_indices().rev().find_map(raised)
}
