//! Partition columns: those that Hive, Spark and DuckDB keep in folder names, as in `year=2024/`.
//!
//! Such a column has nothing to do with a dataset's partitions. It is not in the files, and has
//! one value for all the rows of a file. [`PartitionColumns::of`] parses every path once and infers
//! each column's type. [`PartitionColumns::append_to`] then adds the file's values to each batch
//! that is read.

use std::{ffi::OsStr, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use arrow_select::take::take;
use indexmap::IndexMap;
use percent_encoding::percent_decode;

use super::source::Source;

/// What Hive writes as the value in a folder's name when the column is null.
const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The columns that a table's paths add after those of its files.
pub struct PartitionColumns {
    /// Each column, with one row for each file.
    columns: Vec<(FieldRef, ArrayRef)>,
}

impl PartitionColumns {
    /// Takes the columns from the folders above each file, in the order in which they first appear.
    ///
    /// A file whose path lacks a column gets a null. Fails if a name is not UTF-8, or if one path
    /// gives a column two values.
    pub fn of(sources: &[Source]) -> Result<Self> {
        let mut texts: IndexMap<String, Vec<Option<String>>> = IndexMap::new();
        for (file, source) in sources.iter().enumerate() {
            let pairs = pairs_in_path(&source.below_root)
                .with_context(|| format!("in the path {}", source.name.display()))?;
            for (name, value) in pairs {
                texts.entry(name).or_insert_with(|| vec![None; sources.len()])[file] = value;
            }
        }
        let mut columns = Vec::new();
        for (name, texts) in texts {
            let values = with_inferred_type(texts.into())?;
            columns.push((Arc::new(Field::new(name, values.data_type().clone(), true)), values));
        }
        Ok(Self { columns })
    }

    /// Returns the indexes of the columns that a file with this schema does not have itself.
    pub fn missing_from(&self, schema: &Schema) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&it| schema.fields().find(self.field(it).name()).is_none())
    }

    pub fn field(&self, column: usize) -> &FieldRef {
        &self.columns[column].0
    }

    /// Adds the partition columns to a batch that was read from the file at index `file`. Where the
    /// batch has a column of the same name, its own values win.
    pub fn append_to(&self, batch: RecordBatch, file: usize) -> Result<RecordBatch> {
        if self.columns.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, rows) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        // Taking the file's index once for each row repeats its value, whatever the type.
        let repeated = UInt32Array::from_value(file.try_into()?, rows);
        for (field, values) in self.missing_from(&schema).map(|column| &self.columns[column]) {
            fields.push(field.clone());
            columns.push(take(values, &repeated, None)?);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// Returns the column name and the value in each `name=value` folder of a relative path to a file.
fn pairs_in_path(path: &Path) -> Result<Vec<(String, Option<String>)>> {
    let mut pairs = Vec::new();
    for folder in path.parent().into_iter().flatten() {
        let Some((name, value)) = parse_folder_name(folder)? else { continue };
        let conflicts = pairs.iter().any(|(known, other)| *known == name && *other != value);
        ensure!(!conflicts, "column {name:?} has two values; rename one of the folders");
        pairs.push((name, value));
    }
    Ok(pairs)
}

/// Splits a folder's name into a column name and a value, and decodes escapes such as `%2F`.
///
/// Returns `None` if the name is not of the form `name=value`. The value is `None` for a null.
fn parse_folder_name(folder: &OsStr) -> Result<Option<(String, Option<String>)>> {
    let bytes = folder.as_encoded_bytes();
    let Some(equals @ 1..) = bytes.iter().position(|&byte| byte == b'=') else { return Ok(None) };
    let unescape = |escaped| {
        let text = percent_decode(escaped).decode_utf8();
        text.map(String::from).context("a folder's name is not UTF-8")
    };
    let name = unescape(&bytes[..equals])?;
    let value = unescape(&bytes[equals + 1..])?;
    Ok(Some((name, (value != NULL_VALUE).then_some(value))))
}

/// Converts `texts` to integers or to dates, if every value then prints as it was written.
///
/// That test keeps a code such as `007` as text, where converting it would lose the zeros.
fn with_inferred_type(texts: StringArray) -> Result<ArrayRef> {
    let texts: ArrayRef = Arc::new(texts);
    if texts.null_count() < texts.len() {
        for data_type in [DataType::Int64, DataType::Date32] {
            // What does not parse becomes a null, and so prints differently.
            let typed = cast(&texts, &data_type)?;
            if cast(&typed, &DataType::Utf8).is_ok_and(|printed| *printed == *texts) {
                return Ok(typed);
            }
        }
    }
    Ok(texts)
}
