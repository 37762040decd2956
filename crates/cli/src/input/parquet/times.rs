//! Chooses Arrow types that hold a table's `INT96` timestamps and `INTERVAL`s exactly.
//!
//! No one Arrow type is right for either. The `parquet` crate reads `INT96` as nanoseconds, which
//! wrap around outside the years 1677 to 2262, and `INTERVAL` as days and milliseconds, which drops
//! the months. Only the values show whether that is safe, so these columns are read once ahead:
//!
//! 1. A [`TimeSurvey`] takes in every file of the input, so that all of them get the same types.
//! 2. A column that needs it becomes microseconds, or months, days and nanoseconds.
//! 3. A column that no type holds is refused by name.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, IntervalUnit, SchemaRef, TimeUnit};
use parquet::{
    arrow::{
        ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, arrow_reader::ArrowReaderMetadata,
        parquet_to_arrow_field_levels,
    },
    basic::{ConvertedType, Type},
    column::reader::ColumnReaderImpl,
    data_type::{DataType as ParquetType, FixedLenByteArrayType, Int96, Int96Type},
    schema::types::{ColumnDescriptor, ColumnPath},
};

use super::{MAX_BATCH_ROWS, damaged_group, row_group::CheckedRowGroup, source::ParquetSource};
use crate::{
    interval::{self, ParquetInterval},
    nested,
};

/// An `INT96` counts days from the start of the Julian period. This is the Unix epoch's day.
const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_IN_DAY: i128 = 86_400_000_000_000;
const NANOS_IN_MICRO: i128 = 1000;

/// What has been seen of the values in a table's `INT96` and `INTERVAL` columns, by column path.
#[derive(Default)]
pub struct TimeSurvey {
    timestamps: HashMap<ColumnPath, TimestampRange>,
    /// The interval columns with a value that Arrow's days and signed milliseconds cannot hold.
    wide_intervals: HashSet<ColumnPath>,
}

/// What the values of one `INT96` column ask of a 64-bit timestamp.
#[derive(Default)]
struct TimestampRange {
    /// Whether a value is too far from 1970 to count in nanoseconds.
    overflows_nanos: bool,
    /// Whether a value is too far from 1970 to count even in microseconds.
    overflows_micros: bool,
    /// Whether a value has a fraction of a microsecond.
    has_nanos: bool,
}

impl TimestampRange {
    fn add(&mut self, value: &Int96) {
        // An `INT96` is three 32-bit words: the low and high halves of the nanoseconds within the
        // day, and then the Julian day.
        let words = value.data();
        let in_day = (u64::from(words[1]) << 32 | u64::from(words[0])).cast_signed();
        let day = i128::from(words[2].cast_signed()) - JULIAN_DAY_OF_1970;
        let nanos = day * NANOS_IN_DAY + i128::from(in_day);
        self.overflows_nanos |= i64::try_from(nanos).is_err();
        self.overflows_micros |= i64::try_from(nanos / NANOS_IN_MICRO).is_err();
        self.has_nanos |= nanos % NANOS_IN_MICRO != 0;
    }

    /// Fails if neither nanoseconds nor microseconds hold all the values exactly.
    fn check(&self) -> Result<()> {
        ensure!(!self.overflows_micros, "it has a timestamp over 290,000 years from 1970");
        ensure!(
            !(self.overflows_nanos && self.has_nanos),
            "it has timestamps with nanoseconds and timestamps outside the years 1677 to 2262, \
             which no Arrow type holds together; round them to microseconds"
        );
        Ok(())
    }
}

/// A kind of leaf column whose values may not fit the Arrow type that the `parquet` crate chose.
#[derive(Clone, Copy)]
enum LossyColumn {
    Timestamps,
    Intervals,
}

impl LossyColumn {
    /// Classifies `column`, for which the crate chose `data_type`.
    ///
    /// Only the crate's two default types are in doubt. Any other type comes from an Arrow schema
    /// that the writer left in the file, and so is the one that the values had.
    fn of(column: &ColumnDescriptor, data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Dictionary(_, values) => Self::of(column, values),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                (column.physical_type() == Type::INT96).then_some(Self::Timestamps)
            }
            DataType::Interval(IntervalUnit::DayTime) => Some(Self::Intervals),
            _ => None,
        }
    }
}

/// Returns the file's Arrow schema, after calling `new_type` for each leaf that may be lossy.
///
/// `new_type` gets the leaf's index among the file's columns, and returns `None` to keep its type.
fn map_lossy_leaves(
    metadata: &ArrowReaderMetadata,
    mut new_type: impl FnMut(usize, &ColumnDescriptor, LossyColumn) -> Option<DataType>,
) -> Result<SchemaRef> {
    // The leaves of both schemas are in the same order.
    let mut leaves = metadata.parquet_schema().columns().iter().enumerate();
    nested::map_leaf_types(
        metadata.schema(),
        |_| Ok(()),
        |field| {
            let (index, column) = leaves.next().context("it is not among the file's columns")?;
            let kind = LossyColumn::of(column, field.data_type());
            let changed = kind.and_then(|kind| new_type(index, column, kind));
            Ok(changed.unwrap_or_else(|| field.data_type().clone()))
        },
    )
}

/// Returns whether the milliseconds of this file's intervals are signed.
///
/// The format says that they are not, but Arrow's writer stores a negative number as it is. That
/// writer is recognised by the Arrow schema that it leaves in the file's metadata.
fn has_signed_millis(metadata: &ArrowReaderMetadata) -> bool {
    let pairs = metadata.metadata().file_metadata().key_value_metadata();
    pairs.is_some_and(|pairs| pairs.iter().any(|pair| pair.key == ARROW_SCHEMA_META_KEY))
}

impl TimeSurvey {
    /// Reads every value in the possibly lossy columns of one file.
    ///
    /// Fails if no Arrow type holds such a column, taken together with the same column of the files
    /// that were added before.
    pub(super) fn add(
        &mut self,
        source: &ParquetSource,
        metadata: &ArrowReaderMetadata,
    ) -> Result<()> {
        // This walk only collects the columns, and changes no type.
        let mut lossy = Vec::new();
        map_lossy_leaves(metadata, |leaf, column, kind| {
            lossy.push((leaf, column.path().clone(), kind));
            None
        })?;
        for (leaf, path, kind) in lossy {
            match kind {
                LossyColumn::Timestamps => {
                    let range = self.timestamps.entry(path.clone()).or_default();
                    for_each_value::<Int96Type>(source, metadata, leaf, |value| {
                        range.add(value);
                        Ok(())
                    })?;
                    range.check().with_context(|| format!("column {path}"))?;
                }
                LossyColumn::Intervals => {
                    let max_millis =
                        if has_signed_millis(metadata) { u32::MAX } else { i32::MAX as u32 };
                    let mut is_wide = false;
                    for_each_value::<FixedLenByteArrayType>(source, metadata, leaf, |value| {
                        let value = ParquetInterval::from_bytes(value.data())?;
                        is_wide |= value.months != 0 || value.millis > max_millis;
                        Ok(())
                    })?;
                    self.wide_intervals.extend(is_wide.then_some(path));
                }
            }
        }
        Ok(())
    }

    /// Returns how to read one of the surveyed files, so that it gets the types that the table
    /// needs.
    pub(super) fn conversion_for(&self, metadata: &ArrowReaderMetadata) -> Result<TimeConversion> {
        let mut stored_leaves = Vec::new();
        let mut schema_with = |interval_type: DataType| {
            stored_leaves.clear();
            map_lossy_leaves(metadata, |leaf, column, kind| match kind {
                LossyColumn::Timestamps => {
                    let range = self.timestamps.get(column.path())?;
                    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
                    range.overflows_nanos.then_some(micros)
                }
                LossyColumn::Intervals => {
                    self.wide_intervals.get(column.path())?;
                    stored_leaves.push(leaf);
                    Some(interval_type.clone())
                }
            })
        };
        // The crate can decode timestamps as microseconds itself, but not wide intervals. So there
        // are two schemas: the one that callers see, and one with those intervals as raw bytes,
        // which the crate decodes once their annotation is gone.
        let schema = schema_with(DataType::Interval(IntervalUnit::MonthDayNano))?;
        let decoded = schema_with(interval::STORED_TYPE)?;
        let plain =
            interval::annotate(metadata.parquet_schema(), &stored_leaves, ConvertedType::NONE)?;
        let levels =
            parquet_to_arrow_field_levels(&plain, ProjectionMask::all(), Some(decoded.fields()))?;
        Ok(TimeConversion { schema, levels, has_signed_millis: has_signed_millis(metadata) })
    }
}

/// Calls `visit` with each value of the column at index `leaf`, in every row group, skipping nulls.
fn for_each_value<T: ParquetType>(
    source: &ParquetSource,
    metadata: &ArrowReaderMetadata,
    leaf: usize,
    mut visit: impl FnMut(&T::T) -> Result<()>,
) -> Result<()> {
    let mut read_group = |index| -> Result<()> {
        let group = CheckedRowGroup::new(source, metadata.metadata(), index);
        let column = &group.columns()[leaf];
        let pages = Box::new(group.pages(column)?);
        let mut reader = ColumnReaderImpl::<T>::new(column.column_descr_ptr(), pages);
        loop {
            let mut definitions = Vec::new();
            let mut repetitions = Vec::new();
            let mut values = Vec::new();
            let (_, _, levels) = reader.read_records(
                MAX_BATCH_ROWS as usize,
                Some(&mut definitions),
                Some(&mut repetitions),
                &mut values,
            )?;
            if levels == 0 {
                return Ok(());
            }
            values.iter().try_for_each(&mut visit)?;
        }
    };
    let groups = metadata.metadata().num_row_groups();
    (0..groups).try_for_each(|index| read_group(index).context(damaged_group(index, groups)))
}

/// How one file's columns get the types that the survey chose.
pub(super) struct TimeConversion {
    /// The schema of the batches that [`Self::apply`] returns.
    pub schema: SchemaRef,
    /// The columns and types that the `parquet` crate is to decode.
    pub levels: FieldLevels,
    has_signed_millis: bool,
}

impl TimeConversion {
    /// Converts the intervals that were decoded as bytes, and adds the schema's metadata, which the
    /// decoder's own batches lack.
    pub fn apply(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        nested::convert_batch(decoded, &self.schema, |stored, target| {
            let found = stored.data_type();
            ensure!(*found == interval::STORED_TYPE, "it decodes as {found}, and not as {target}");
            interval::decode(&stored, self.has_signed_millis)
        })
    }
}
