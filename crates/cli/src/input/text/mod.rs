//! Reads CSV and JSON Lines.
//!
//! Text has no schema, and a type that is guessed from the first rows may not hold a later one. So
//! every file is read twice:
//!
//! 1. [`TextSurvey::add`] checks its syntax, and shows each value to its column's
//!    [`Shape`](shape::Shape). All the files share those, by name.
//! 2. [`TextReader`] has Arrow read every value as a string, and casts the columns to the types that
//!    were found to hold all of their values.

mod csv;
mod csv_rows;
mod decoding;
mod json_lines;
mod shape;
mod surrogates;
mod value_types;

use std::{collections::HashMap, fs::File, sync::Arc};

use anyhow::{Result, ensure};
use arrow_array::{RecordBatch, RecordBatchReader, new_null_array};
use arrow_schema::{DataType, Schema, SchemaRef};

use self::{csv::CsvLayout, decoding::DecodedText, shape::Columns};
use super::{
    BATCH_BYTES, BatchReader, InputArgs, MAX_BATCH_ROWS, args::TextFormat, source::Source,
};
use crate::nested::{cast_or_fail, convert_batch, map_leaf_types};

/// About what a value takes in a batch beside its text, even if it is null.
const SLOT_BYTES: u64 = 16;

/// The columns of all of a table's text files, and what is needed to read each file again.
#[derive(Default)]
pub struct TextSurvey {
    columns: Columns,
    /// By their index among all the table's files.
    files: HashMap<usize, SurveyedFile>,
}

struct SurveyedFile {
    /// `None` for JSON Lines.
    csv: Option<CsvLayout>,
    size: TextSize,
}

#[derive(Clone, Copy, Default)]
struct TextSize {
    rows: u64,
    /// After it has been unpacked and decoded.
    bytes: u64,
}

impl TextSurvey {
    /// Reads the table's file at `index` to its end. Fails if it is malformed.
    pub fn add(
        &mut self,
        index: usize,
        source: &Source,
        format: TextFormat,
        args: &InputArgs,
    ) -> Result<()> {
        let task = format!("Finding the types in {}", source.name.display());
        let text = DecodedText::with_progress(source.open()?, args, &task)?;
        let (csv, size) = match format {
            TextFormat::Csv => {
                let (layout, size) = csv::survey(text, &source.name, args, &mut self.columns)?;
                (Some(layout), size)
            }
            TextFormat::Jsonl => (None, json_lines::survey(text, args, &mut self.columns)?),
        };
        self.files.insert(index, SurveyedFile { csv, size });
        Ok(())
    }

    /// Opens a file that has been added. All the others must have been too.
    pub fn open(&self, index: usize, file: File, args: &InputArgs) -> Result<TextReader> {
        let SurveyedFile { csv, size } = &self.files[&index];
        let schema = Arc::new(Schema::new(match csv {
            Some(layout) => self.columns.fields_named(&layout.names),
            None => self.columns.fields(),
        }));
        let as_strings = map_leaf_types(&schema, |_| Ok(()), |_| Ok(DataType::Utf8))?;
        let slots = as_strings.flattened_fields().len() as u64;
        let row_bytes = size.bytes / size.rows.max(1) + SLOT_BYTES * slots;
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize;

        let text = DecodedText::new(file, args)?;
        let strings = match csv {
            _ if size.rows == 0 => None,
            Some(layout) => Some(csv::read(text, layout, args, as_strings, batch_rows)?),
            None => Some(json_lines::read(text, as_strings, batch_rows)?),
        };
        Ok(TextReader { schema, strings, batch_rows, rows: size.rows, rows_read: 0 })
    }
}

/// A reader of one CSV or JSON Lines file.
pub struct TextReader {
    schema: SchemaRef,
    /// Gives batches in which every leaf is a string. `None` if the file has no rows.
    strings: Option<Box<dyn RecordBatchReader>>,
    batch_rows: usize,
    /// As the survey counted them.
    rows: u64,
    rows_read: u64,
}

impl TextReader {
    fn next_strings(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.strings.as_mut().and_then(Iterator::next).transpose()?;
        self.rows_read += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        // Rows that the survey did not see may not fit the types, and a cast could round them.
        let has_ended_early = batch.is_none() && self.rows_read < self.rows;
        ensure!(self.rows_read <= self.rows && !has_ended_early, "it changed while it was read");
        Ok(batch)
    }
}

impl BatchReader for TextReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(strings) = self.next_strings()? else { return Ok(None) };
        let typed = convert_batch(&strings, &self.schema, |leaf, target| match target {
            DataType::Null => Ok(new_null_array(target, leaf.len())),
            _ => cast_or_fail(&leaf, target),
        });
        typed.map(Some)
    }

    /// A row's start can only be found by parsing those before it, so this saves just the casts.
    fn skip_rows(&mut self, most: u64) -> Result<u64> {
        while self.rows_read + self.batch_rows as u64 <= most && self.next_strings()?.is_some() {}
        Ok(self.rows_read)
    }

    fn count_rows(&mut self) -> Result<Option<u64>> {
        Ok(Some(self.rows))
    }

    fn progress(&self) -> f64 {
        self.rows_read as f64 / self.rows.max(1) as f64
    }
}
