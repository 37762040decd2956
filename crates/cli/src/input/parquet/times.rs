//! Chooses Arrow types that hold a table's `INT96` timestamps and `INTERVAL`s exactly.
//!
//! No one Arrow type is right for either. The `parquet` crate reads `INT96` as nanoseconds, which
//! wrap around outside the years 1677 to 2262, and `INTERVAL` as days and milliseconds, which drops
//! the months. Only the values show whether that is safe, so these columns are read once ahead:
//!
//! 1. A [`TimeSurvey`] takes in every file of the table, so that all of them get the same types.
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

use super::{MAX_BATCH_ROWS, damaged_group, pages::RowGroup, source::Source};
use crate::{
    interval::{self, Interval},
    nested,
};

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_IN_DAY: i128 = 86_400_000_000_000;
const NANOS_IN_MICRO: i128 = 1000;

/// What the values of a table's `INT96` and `INTERVAL` columns need, by the column's path.
#[derive(Default)]
pub struct TimeSurvey {
    timestamps: HashMap<ColumnPath, TimestampNeeds>,
    /// Those that days and signed milliseconds do not hold.
    wide_intervals: HashSet<ColumnPath>,
}

#[derive(Default)]
struct TimestampNeeds {
    overflows_nanos: bool,
    overflows_micros: bool,
    has_nanos: bool,
}

impl TimestampNeeds {
    fn add(&mut self, value: &Int96) {
        // Two words of nanoseconds within the day, and then the Julian day.
        let words = value.data();
        let in_day = (u64::from(words[1]) << 32 | u64::from(words[0])).cast_signed();
        let day = i128::from(words[2].cast_signed()) - JULIAN_DAY_OF_1970;
        let nanos = day * NANOS_IN_DAY + i128::from(in_day);
        self.overflows_nanos |= i64::try_from(nanos).is_err();
        self.overflows_micros |= i64::try_from(nanos / NANOS_IN_MICRO).is_err();
        self.has_nanos |= nanos % NANOS_IN_MICRO != 0;
    }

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

/// A leaf column that the `parquet` crate's choice of type may not hold.
#[derive(Clone, Copy)]
enum Doubtful {
    Timestamps,
    Intervals,
}

impl Doubtful {
    /// Another `data_type` than these comes from the writer's own Arrow schema, and so is right.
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

/// The file's schema, in which `new_type` has seen each doubtful leaf, with its index, and may have
/// given it another type.
fn map_doubtful(
    metadata: &ArrowReaderMetadata,
    mut new_type: impl FnMut(usize, &ColumnDescriptor, Doubtful) -> Option<DataType>,
) -> Result<SchemaRef> {
    // The leaves of both schemas are in the same order.
    let mut leaves = metadata.parquet_schema().columns().iter().enumerate();
    nested::map_fields(
        metadata.schema(),
        |_| Ok(()),
        |field| {
            let (index, column) = leaves.next().context("it is not among the file's columns")?;
            let doubt = Doubtful::of(column, field.data_type());
            let changed = doubt.and_then(|doubt| new_type(index, column, doubt));
            Ok(changed.unwrap_or_else(|| field.data_type().clone()))
        },
    )
}

/// Arrow's writer, which leaves its schema in the file, stores a negative interval as it is.
fn has_signed_millis(metadata: &ArrowReaderMetadata) -> bool {
    let pairs = metadata.metadata().file_metadata().key_value_metadata();
    pairs.is_some_and(|pairs| pairs.iter().any(|pair| pair.key == ARROW_SCHEMA_META_KEY))
}

impl TimeSurvey {
    /// Reads the doubtful columns of one file. Fails if no type holds one of them, together with
    /// the same column of the files before.
    pub(super) fn add(&mut self, source: &Source, metadata: &ArrowReaderMetadata) -> Result<()> {
        let mut doubtful = Vec::new();
        map_doubtful(metadata, |leaf, column, doubt| {
            doubtful.push((leaf, column.path().clone(), doubt));
            None
        })?;
        for (leaf, path, doubt) in doubtful {
            match doubt {
                Doubtful::Timestamps => {
                    let needs = self.timestamps.entry(path.clone()).or_default();
                    for_each_value::<Int96Type>(source, metadata, leaf, |value| {
                        needs.add(value);
                        Ok(())
                    })?;
                    needs.check().with_context(|| format!("column {path}"))?;
                }
                Doubtful::Intervals => {
                    let most_millis =
                        if has_signed_millis(metadata) { u32::MAX } else { i32::MAX as u32 };
                    let mut is_wide = false;
                    for_each_value::<FixedLenByteArrayType>(source, metadata, leaf, |value| {
                        let value = Interval::from_bytes(value.data())?;
                        is_wide |= value.months != 0 || value.millis > most_millis;
                        Ok(())
                    })?;
                    self.wide_intervals.extend(is_wide.then_some(path));
                }
            }
        }
        Ok(())
    }

    /// How to read one of the files that were surveyed.
    pub(super) fn decoding(&self, metadata: &ArrowReaderMetadata) -> Result<Decoding> {
        let mut stored_leaves = Vec::new();
        let mut schema_with = |interval_type: DataType| {
            stored_leaves.clear();
            map_doubtful(metadata, |leaf, column, doubt| match doubt {
                Doubtful::Timestamps => {
                    let needs = self.timestamps.get(column.path())?;
                    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
                    needs.overflows_nanos.then_some(micros)
                }
                Doubtful::Intervals => {
                    self.wide_intervals.get(column.path())?;
                    stored_leaves.push(leaf);
                    Some(interval_type.clone())
                }
            })
        };
        let schema = schema_with(DataType::Interval(IntervalUnit::MonthDayNano))?;
        let decoded = schema_with(interval::STORED_TYPE)?;
        let plain =
            interval::annotate(metadata.parquet_schema(), &stored_leaves, ConvertedType::NONE)?;
        let levels =
            parquet_to_arrow_field_levels(&plain, ProjectionMask::all(), Some(decoded.fields()))?;
        Ok(Decoding { schema, levels, has_signed_millis: has_signed_millis(metadata) })
    }
}

/// Shows `visit` each value of a leaf column that is not null.
fn for_each_value<T: ParquetType>(
    source: &Source,
    metadata: &ArrowReaderMetadata,
    leaf: usize,
    mut visit: impl FnMut(&T::T) -> Result<()>,
) -> Result<()> {
    let mut read_group = |index| -> Result<()> {
        let group = RowGroup::new(source, metadata.metadata(), index);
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
pub(super) struct Decoding {
    /// Of the batches that [`Self::finish`] gives.
    pub schema: SchemaRef,
    /// What the `parquet` crate is to decode.
    pub levels: FieldLevels,
    has_signed_millis: bool,
}

impl Decoding {
    /// Converts the intervals that were decoded as bytes, and adds the schema's metadata, which the
    /// decoder's own batches lack.
    pub fn finish(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        nested::convert_batch(decoded, &self.schema, |stored, target| {
            let found = stored.data_type();
            ensure!(*found == interval::STORED_TYPE, "it decodes as {found}, and not as {target}");
            interval::decode(&stored, self.has_signed_millis)
        })
    }
}
