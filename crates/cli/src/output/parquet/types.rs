//! Decides how Arrow's types are stored in Parquet, and which are refused.
//!
//! The `parquet` crate takes most types as they are. Some it would write as bare integers that only
//! it can make sense of, or in a way that it cannot read back, so those are converted first.
//! [`StoredSchema::of`] chooses the types, and [`StoredSchema::convert`] converts each batch. No
//! value may change on the way: one that would is an error, which suggests an Arrow output.

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use parquet::{arrow::ArrowSchemaConverter, basic::ConvertedType, schema::types::SchemaDescriptor};

use crate::{interval, nested};

const MONTH_DAY_NANO: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// A table's schema as the `parquet` crate is given it.
pub struct StoredSchema {
    /// The schema of the batches after conversion.
    pub arrow: SchemaRef,
    /// The file's schema. It marks as intervals the columns that `arrow` has as raw bytes.
    pub parquet: SchemaDescriptor,
}

impl StoredSchema {
    /// Chooses the stored types for `schema`. Fails, naming the column, if Parquet cannot hold one.
    pub fn of(schema: &Schema) -> Result<Self> {
        Self::try_of(schema).map_err(suggest_arrow)
    }

    fn try_of(schema: &Schema) -> Result<Self> {
        ensure!(!schema.fields().is_empty(), "Parquet needs at least one column");
        let mut interval_leaves = Vec::new();
        let mut leaf_index = 0;
        let arrow = nested::map_leaf_types(schema, refuse_union, |field| {
            let stored = stored_type(field)?;
            // A column that was twelve plain bytes to begin with is not an interval.
            if stored == interval::STORED_TYPE && stored != *field.data_type() {
                interval_leaves.push(leaf_index);
            }
            leaf_index += 1;
            Ok(stored)
        })?;
        // Try each column alone first, because the converter's errors do not always name it.
        for column in arrow.fields() {
            let alone = ArrowSchemaConverter::new().convert(&Schema::new([column.clone()]));
            alone.with_context(|| format!("column {:?}", column.name()))?;
        }
        let parquet = ArrowSchemaConverter::new().convert(&arrow)?;
        let parquet = interval::annotate(&parquet, &interval_leaves, ConvertedType::INTERVAL)?;
        Ok(Self { arrow, parquet })
    }

    /// Gives a batch the stored types. Fails, naming the column, if a value would change.
    pub fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        nested::convert_batch(batch, &self.arrow, convert_exactly).map_err(suggest_arrow)
    }
}

fn suggest_arrow(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}; write Arrow (.arrow or .arrows) instead")
}

fn refuse_union(field: &Field) -> Result<()> {
    ensure!(!matches!(field.data_type(), DataType::Union(..)), "Parquet has no unions");
    Ok(())
}

/// Returns the type as which a leaf field is stored.
fn stored_type(field: &Field) -> Result<DataType> {
    let DataType::Dictionary(keys, values) = field.data_type() else {
        return Ok(stored_value_type(field.data_type()));
    };
    if field.dict_is_ordered() == Some(true) {
        // The writer builds a dictionary of its own, in order of first use.
        bail!("the order of its ordered dictionary would be lost in Parquet");
    }
    ensure!(!values.is_nested(), "Parquet has no dictionaries of {values}");
    let stored_values = stored_value_type(values);
    // The crate reliably reads a dictionary back only if it has variable-length strings or bytes.
    // Any other is stored as its values.
    if !(values.is_string() || values.is_binary())
        || matches!(**values, DataType::FixedSizeBinary(_))
    {
        return Ok(stored_values);
    }
    // A row group joins the dictionaries of many batches, and readers fail if narrow keys overflow.
    let is_narrow = keys.primitive_width() < Some(size_of::<i32>());
    let keys = if is_narrow { Box::new(DataType::Int32) } else { keys.clone() };
    Ok(DataType::Dictionary(keys, values.clone()))
}

/// Returns the type as which values that are not a dictionary are stored.
fn stored_value_type(data_type: &DataType) -> DataType {
    match data_type {
        // Parquet has no unit of seconds, and counts dates in days.
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::Interval(IntervalUnit::MonthDayNano) => interval::STORED_TYPE,
        other => other.clone(),
    }
}

/// Converts a leaf array to its stored type, and fails if that would change a value.
fn convert_exactly(array: ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let array = match (array.data_type(), target) {
        (DataType::Dictionary(..), DataType::Dictionary(..)) => return Ok(cast(&array, target)?),
        (DataType::Dictionary(_, values), _) => cast(&array, values)?,
        _ => array,
    };
    let source = array.data_type();
    if *source == MONTH_DAY_NANO {
        return interval::encode(&array);
    }
    // A cast that overflows or rounds does not always fail. Casting back shows whether it did.
    let converted = cast(&array, target)?;
    ensure!(*cast(&converted, source)? == *array, "a value of {source} does not fit {target}");
    Ok(converted)
}
