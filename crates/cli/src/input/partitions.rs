//! The columns that Hive, Spark and DuckDB keep in the names of folders, as in `year=2024/`.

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

/// The value in the name of the folder for rows whose column is null.
const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The columns that a table's paths add after those of its files.
pub struct PartitionColumns {
    /// The files' columns, and then these.
    schema: SchemaRef,
    /// For each of these columns, a row for each file.
    values: Vec<ArrayRef>,
}

impl PartitionColumns {
    /// Takes the columns from the folders between `root` and each of `paths`, in the order that they
    /// first appear. One that `file_schema` has too is left to the files.
    pub fn of(root: &Path, paths: &[PathBuf], file_schema: &Schema) -> Result<Self> {
        let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
        for (file, path) in paths.iter().enumerate() {
            let pairs = pairs_in(path.strip_prefix(root)?);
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

    /// The whole table's.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds the columns to a batch from the file with this index.
    pub fn append_to(&self, batch: RecordBatch, file: usize) -> Result<RecordBatch> {
        if self.values.is_empty() {
            return Ok(batch);
        }
        let (_, mut columns, rows) = batch.into_parts();
        let repeated = UInt32Array::from_value(file.try_into()?, rows);
        for values in &self.values {
            columns.push(take(values, &repeated, None)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

/// The names and values in the folders of a relative path.
fn pairs_in(path: &Path) -> Result<Vec<(String, Option<String>)>> {
    let mut pairs = Vec::new();
    for folder in path.parent().into_iter().flatten() {
        let Some((name, value)) = parse(folder)? else { continue };
        let conflicts = pairs.iter().any(|(known, other)| *known == name && *other != value);
        ensure!(!conflicts, "column {name:?} has two values; rename one of the folders");
        pairs.push((name, value));
    }
    Ok(pairs)
}

/// `None` for a folder whose name is not `name=value`.
fn parse(folder: &OsStr) -> Result<Option<(String, Option<String>)>> {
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

/// Integers or dates, if every value prints again as it was written. So `007` stays text.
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
