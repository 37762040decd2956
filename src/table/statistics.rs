//! The statistics of whole partitions, merged from those of their segments.
//!
//! Each segment's notes have a null count and bounds for every column, so merging them loads no
//! chunk. Engines may answer `min`, `max` and `count` from the result, so it must say what is
//! exact. Three things get in the way:
//!
//! - **Deleted rows.** A segment's statistics still include them. So a bound is exact only if a
//!   segment with no deleted rows reaches it.
//! - **Long strings.** Only a prefix of each bound is kept. A cut maximum must be raised to stay a
//!   bound.
//! - **NaNs.** Bounds are stored in IEEE's total order, and SQL puts a negative NaN at the other
//!   end.

use super::format::TableFormat;
use super::local_notes::LocalNotes;
use super::notes::SegmentNotes;
use crate::arrow::array::*;
use crate::arrow::buffer::i256;
use crate::arrow::schema::{DataType, FieldRef};
use crate::cache::{Dataset, PartitionList, SegmentEntry};
use crate::error::{ErrorKind, Result};
use forebay_columns::{
    Bounds, FloatKeys, FloatOrder, Statistics, StringPrefix, array_of_key, prefix_upper_bound,
    value_type,
};
use std::cmp::{max_by_key, min_by_key};
use std::sync::Arc;

/// What is known of one column without reading it; see
/// [`Table::statistics`](crate::Table::statistics).
///
/// Nothing is known while one of the partitions is [dropped](crate::Partition::is_dropped), or if
/// the table's index has spilled and cannot be read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The field's name.
    pub name: String,
    /// How many rows pass `is_null`. It is exact if it is known, and it is not known while a
    /// segment has both deleted rows and some nulls.
    pub null_count: Option<u64>,
    /// No value is less. `None` if every row is null, or the type has no order.
    pub min: Option<Extreme>,
    /// No value is greater. `None` as for `min`, and also if the greatest value is a long string
    /// that no short one is above.
    pub max: Option<Extreme>,
}

/// A column's minimum or maximum, in the order that [filters](crate::filter) use. By default the
/// maximum of floats is thus a NaN if any row is one, and the minimum only if all are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extreme {
    /// An array of one row. It has the column's type, or the type of the column's values if that is
    /// a dictionary or is run-end encoded.
    pub value: ArrayRef,
    /// Whether some row has this very value. Strings of over 24 bytes make it inexact, and so do
    /// deleted rows in the only segments that reach it.
    pub exact: bool,
}

/// Which of a column's two bounds is meant.
#[derive(Clone, Copy, PartialEq)]
enum BoundSide {
    Lower,
    Upper,
}

/// The statistics of each of the table's columns, over these partitions.
pub(super) fn of_partitions(
    table: &Dataset,
    partitions: Result<PartitionList>,
    float_order: FloatOrder,
) -> Vec<ColumnStatistics> {
    let TableFormat { schema, flat, .. } = TableFormat::of(table);
    let fields = schema.fields();
    let new_column =
        |field: &FieldRef| MergedStatistics::new(field.data_type().clone(), float_order);
    let mut columns = Vec::from_iter(fields.iter().map(new_column));
    let add_segment = |entry: &SegmentEntry| {
        for (column, merged) in columns.iter_mut().enumerate() {
            merged.add_segment(entry, flat.start_of(column), flat.stored().fields().len());
        }
    };
    // The rows of a segment that has not been seen could hold anything.
    let is_known = match partitions {
        Ok(partitions) => partitions.for_each_segment(add_segment),
        Err(error) => error.kind() == ErrorKind::Freed,
    };
    let finish = |(field, merged): (&FieldRef, MergedStatistics)| {
        let (min, max) = if is_known { merged.extremes() } else { (None, None) };
        let null_count = merged.null_count.filter(|_| is_known);
        ColumnStatistics { name: field.name().clone(), null_count, min, max }
    };
    fields.iter().zip(columns).map(finish).collect()
}

/// [`Bounds`] that outlast the notes which they were read from.
enum OwnedBounds {
    Keys(i256, i256),
    /// Each with whether it is cut.
    Strings([(Vec<u8>, bool); 2]),
}

impl OwnedBounds {
    fn of(bounds: Bounds<'_>) -> Self {
        match bounds {
            Bounds::Keys(min, max) => Self::Keys(min, max),
            Bounds::Strings(min, max) => {
                Self::Strings([min, max].map(|it| (it.bytes.into(), it.cut)))
            }
        }
    }

    fn get(&self) -> Bounds<'_> {
        match self {
            Self::Keys(min, max) => Bounds::Keys(*min, *max),
            Self::Strings(prefixes) => {
                let [min, max] =
                    prefixes.each_ref().map(|(bytes, cut)| StringPrefix { bytes, cut: *cut });
                Bounds::Strings(min, max)
            }
        }
    }
}

/// One column's statistics over the segments that have been added so far.
struct MergedStatistics {
    data_type: DataType,
    /// Set if the column has floats, and they are to be compared in SQL's order. Stored bounds are
    /// in the total order, so that order needs no extra work.
    sql_floats: Option<FloatKeys>,
    /// `None` once a segment has made it unknown.
    null_count: Option<u64>,
    /// The bounds over all segments.
    bounds: Option<OwnedBounds>,
    /// The bounds over the segments that have no deleted rows. Some live row reaches each of these.
    reached_bounds: Option<OwnedBounds>,
}

impl MergedStatistics {
    fn new(data_type: DataType, float_order: FloatOrder) -> Self {
        Self {
            sql_floats: FloatKeys::of(&data_type).filter(|_| float_order == FloatOrder::Sql),
            data_type,
            null_count: Some(0),
            bounds: None,
            reached_bounds: None,
        }
    }

    /// Merges in the statistics of `column` in one segment, of a table with `column_count` columns.
    fn add_segment(&mut self, entry: &SegmentEntry, column: usize, column_count: usize) {
        let Statistics { nulls, mut bounds } =
            SegmentNotes::new(entry.segment.notes(), column_count)
                .statistics(column, &self.data_type)
                .expect("checked before it was published");
        if let (Some(floats), Some(Bounds::Keys(stored_min, _))) = (self.sql_floats, bounds)
            && floats.is_negative_nan(stored_min)
        {
            // In SQL's order that NaN is the segment's maximum. It is the minimum too if the
            // segment has no other value.
            let least = LocalNotes::of(&entry.segment).float_minimum(column, column_count);
            bounds = Some(Bounds::Keys(least.map_or(stored_min, i256::from), stored_min));
        }

        // We cannot tell whether the deleted rows were null, unless all rows were or none was.
        let live_nulls = match entry.deleted {
            Some(_) if nulls == entry.segment.rows => Some(entry.rows()),
            Some(_) if nulls > 0 => None,
            _ => Some(nulls),
        };
        self.null_count = self.null_count.zip(live_nulls).map(|(sum, more)| sum + more as u64);

        let sql_floats = self.sql_floats;
        let Some(bounds) = bounds else { return };
        let widen = |known: &mut Option<OwnedBounds>| {
            let old = known.as_ref().map(OwnedBounds::get);
            let new = old.map_or(bounds, |old| union_of_bounds(old, bounds, sql_floats));
            if old != Some(new) {
                *known = Some(OwnedBounds::of(new));
            }
        };
        widen(&mut self.bounds);
        if entry.deleted.is_none() {
            widen(&mut self.reached_bounds);
        }
    }

    /// The minimum and the maximum, as Arrow values.
    fn extremes(&self) -> (Option<Extreme>, Option<Extreme>) {
        let bounds = self.bounds.as_ref().map(OwnedBounds::get);
        let reached_bounds = self.reached_bounds.as_ref().map(OwnedBounds::get);
        let (is_min_reached, is_max_reached) = match bounds.zip(reached_bounds) {
            Some((Bounds::Keys(min, max), Bounds::Keys(low, high))) => (min == low, max == high),
            Some((Bounds::Strings(min, max), Bounds::Strings(low, high))) => {
                (min == low, max == high)
            }
            _ => (false, false),
        };
        let data_type = value_type(&self.data_type);
        let from_key = |key, exact| Some(Extreme { value: array_of_key(data_type, key)?, exact });
        let from_prefix = |prefix, side, is_reached| {
            let Extreme { value, exact } = string_bound(data_type, prefix, side)?;
            Some(Extreme { value, exact: exact && is_reached })
        };
        match bounds {
            None => (None, None),
            Some(Bounds::Keys(min, max)) => {
                (from_key(min, is_min_reached), from_key(max, is_max_reached))
            }
            Some(Bounds::Strings(min, max)) => (
                from_prefix(min, BoundSide::Lower, is_min_reached),
                from_prefix(max, BoundSide::Upper, is_max_reached),
            ),
        }
    }
}

/// The narrowest bounds that cover both `a` and `b`. `sql_floats` is given if the keys are floats,
/// and are to be compared in SQL's order.
fn union_of_bounds<'a>(a: Bounds<'a>, b: Bounds<'a>, sql_floats: Option<FloatKeys>) -> Bounds<'a> {
    let rank = |&key: &i256| sql_floats.map_or((false, key), |floats| floats.sql_rank(key));
    match (a, b) {
        (Bounds::Keys(min, max), Bounds::Keys(low, high)) => {
            Bounds::Keys(min_by_key(min, low, rank), max_by_key(max, high, rank))
        }
        (Bounds::Strings(min, max), Bounds::Strings(low, high)) => {
            Bounds::Strings(min.min(low), max.max(high))
        }
        // The kind of bounds follows from the column's type, so the two never differ.
        _ => a,
    }
}

/// A valid value of a string or binary type that bounds, on one side, every value that starts with
/// the prefix. It is exact if the prefix is a whole value. `None` if there is no such bound.
fn string_bound(
    data_type: &DataType,
    StringPrefix { bytes, cut }: StringPrefix,
    side: BoundSide,
) -> Option<Extreme> {
    // The prefix may end in the middle of a character.
    let valid_text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let exact = !cut
        && match data_type {
            DataType::FixedSizeBinary(width) => bytes.len() == *width as usize,
            _ => !data_type.is_string() || valid_text.len() == bytes.len(),
        };
    // A prefix sorts before the values that start with it, so it is a lower bound as it stands.
    let must_raise = side == BoundSide::Upper && !exact;
    let text =
        || if must_raise { text_upper_bound(valid_text) } else { Some(valid_text.to_owned()) };
    let binary = || if must_raise { prefix_upper_bound(bytes) } else { Some(bytes.to_vec()) };
    let value: ArrayRef = match data_type {
        DataType::Utf8 => Arc::new(StringArray::from_iter_values([text()?])),
        DataType::LargeUtf8 => Arc::new(LargeStringArray::from_iter_values([text()?])),
        DataType::Utf8View => Arc::new(StringViewArray::from_iter_values([text()?])),
        DataType::Binary => Arc::new(BinaryArray::from_iter_values([binary()?])),
        DataType::LargeBinary => Arc::new(LargeBinaryArray::from_iter_values([binary()?])),
        DataType::BinaryView => Arc::new(BinaryViewArray::from_iter_values([binary()?])),
        DataType::FixedSizeBinary(width) => {
            let mut padded = bytes.to_vec();
            padded.resize(*width as usize, if side == BoundSide::Upper { u8::MAX } else { 0 });
            let rows = [Some(padded)].into_iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(rows, *width).ok()?)
        }
        _ => return None,
    };
    Some(Extreme { value, exact })
}

/// Text that is above all text that starts with `prefix`: the prefix up to its last character that
/// has a successor, with that successor in its place. `None` if no character has one.
fn text_upper_bound(prefix: &str) -> Option<String> {
    let raised = |(at, last): (usize, char)| {
        Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?))
    };
    prefix.char_indices().rev().find_map(raised)
}
