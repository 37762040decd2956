//! Partition columns: those that Hive, Spark and DuckDB keep in folder names, as in `year=2024/`.
//!
//! Such a column has nothing to do with a dataset's partitions. It is not in the files, and has
//! one value for all the rows of a file. [`PartitionColumns::of`] parses every path once and infers
//! each column's type. [`PartitionColumns::append_to`] then adds the file's values to each batch
//! that is read.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray, UInt32Array};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::take::take;
use percent_encoding::percent_decode;

/// What Hive writes as the value in a folder's name when the column is null.
const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The columns that a table's paths add after those of its files.
pub struct PartitionColumns {
    /// The files' own columns, followed by the partition columns.
    schema: SchemaRef,
    /// An array for each partition column, with one row for each file.
    values: Vec<ArrayRef>,
}

impl PartitionColumns {
    /// Takes the columns from the folders between `root` and each of `paths`, in the order in which
    /// they first appear.
    ///
    /// A column that `file_schema` has too is left out, so the files' own values win. A file whose
    /// path lacks a column gets a null. Fails if a name is not UTF-8, or if one path gives a column
    /// two values.
    pub fn of(root: &Path, paths: &[PathBuf], file_schema: &Schema) -> Result<Self> {
        // Each column's name, and its value in each file.
        let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
        for (file, path) in paths.iter().enumerate() {
            let pairs = pairs_in_path(path.strip_prefix(root)?);
            for (name, value) in pairs.with_context(|| format!("in the path {}", path.display()))? {
                let known = columns.iter().position(|(known, _)| *known == name);
                let index = known.unwrap_or_else(|| {
                    columns.push((name, vec![None; paths.len()]));
                    columns.len() - 1
                });
                columns[index].1[file] = value;
            }
        }
        columns.retain(|(name, _)| file_schema.column_with_name(name).is_none());

        let mut fields = file_schema.fields().to_vec();
        let mut values = Vec::new();
        for (name, texts) in columns {
            let column = with_inferred_type(texts.into())?;
            fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
            values.push(column);
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, file_schema.metadata().clone()));
        Ok(Self { schema, values })
    }

    /// Returns the schema of the whole table, with the partition columns last.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds the partition columns to a batch that was read from the file at index `file`.
    pub fn append_to(&self, batch: RecordBatch, file: usize) -> Result<RecordBatch> {
        if self.values.is_empty() {
            return Ok(batch);
        }
        let (_, mut columns, rows) = batch.into_parts();
        // Taking the file's index once for each row repeats its value, whatever the type.
        let repeated = UInt32Array::from_value(file.try_into()?, rows);
        for values in &self.values {
            columns.push(take(values, &repeated, None)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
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
