//! The files of one table, and the schema that they share.
//!
//! Here a table is the command's input, and not a dataset. [`TableFiles::find`] checks all the files
//! before any row is loaded, so that a mismatch in the last does not cost a long wait. It keeps none
//! open, since a table can have more files than the process has descriptors.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::{
    Input, InputArgs, Survey, conform::conform_batch, joined_schema::JoinedSchema,
    partitions::PartitionColumns, source::Source,
};

/// A file is not cut into parts smaller than this, since each is cached with tables of its own.
const MIN_PART_BYTES: u64 = 4 << 20;

/// The files that make up a table.
pub struct TableFiles<'a> {
    /// There is at least one.
    sources: Vec<Source>,
    /// The columns of all the files, followed by the partition columns.
    pub schema: SchemaRef,
    /// The columns that come from folder names such as `year=2024`.
    partitions: PartitionColumns,
    survey: Survey<'a>,
    scratch_dir: PathBuf,
}

/// Some rows of one file, which one thread reads.
pub struct Part {
    file: usize,
    /// The last part of a file has no end but `u64::MAX`.
    rows: Range<u64>,
    /// The stretch of the file that those rows are taken to be, from 0 to 1.
    of_file: Range<f64>,
    /// That stretch's size.
    pub bytes: u64,
}

impl<'a> TableFiles<'a> {
    /// Finds the files, and opens each in turn to read its schema. Text is read to its end.
    ///
    /// Fails if a file cannot be read, if two give a column types that no one type can hold, or if
    /// the files belong to a Delta Lake, Iceberg or Hudi table.
    pub fn find(args: &'a InputArgs, scratch_dir: PathBuf) -> Result<Self> {
        let sources = Source::list(&args.paths, &scratch_dir)?;
        let survey = Survey::of(&sources, args)?;
        let partitions = PartitionColumns::of(&sources)?;

        let mut joined = JoinedSchema::default();
        // For each partition column that some file does not have itself, the first such file.
        let mut from_folders = BTreeMap::new();
        for (file, source) in sources.iter().enumerate() {
            let schema = Input::open(&sources, file, &survey, &scratch_dir)?.schema();
            joined.add_file(&schema, &source.name)?;
            for column in partitions.missing_from(&schema) {
                from_folders.entry(column).or_insert(&source.name);
            }
        }
        for (column, path) in from_folders {
            joined.add_partition_column(partitions.field(column), path)?;
        }
        let schema = joined.finish();
        ensure!(
            !schema.fields().is_empty() || !survey.is_all_text(),
            "could not read {}: it is empty, and so has no columns",
            args.label()
        );
        Ok(Self { sources, schema, partitions, survey, scratch_dir })
    }

    /// Returns how many files there are.
    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// Returns the paths on the command line, and those of the files that they led to.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let files = self.sources.iter().map(|source| &source.name);
        self.survey.args.paths.iter().chain(files).map(PathBuf::as_path)
    }

    /// Returns the size of all the files.
    pub fn bytes(&self) -> u64 {
        self.survey.file_bytes.iter().sum()
    }

    /// Returns the table's rows as parts, in order. A file is one part, unless it is so large a
    /// share of the table that some of `threads` would then be idle.
    pub fn parts(&self, threads: usize) -> Result<Vec<Part>> {
        let part_bytes = (self.bytes() / threads as u64).max(MIN_PART_BYTES);
        let mut parts = Vec::new();
        for (file, bytes) in self.survey.file_bytes.iter().enumerate() {
            let count = ((bytes + part_bytes / 2) / part_bytes).max(1);
            let rows = if count > 1 { self.open(file)?.count_rows()? } else { None };
            let (count, rows) = rows.map_or((1, 0), |rows| (count, rows));
            let start = |part| if part == count { u64::MAX } else { rows / count * part };
            let share = |part| part as f64 / count as f64;
            parts.extend((0..count).map(|part| Part {
                file,
                rows: start(part)..start(part + 1),
                of_file: share(part)..share(part + 1),
                bytes: bytes / count,
            }));
        }
        Ok(parts)
    }

    /// Opens `part`, whose batches have the table's schema.
    pub fn read<'p>(&'p self, part: &'p Part) -> Result<PartReader<'p>> {
        let mut input = self.open(part.file)?;
        let next_row = input.skip_rows(part.rows.start)?;
        Ok(PartReader { files: self, part, input, next_row, reported_share: part.of_file.start })
    }

    fn open(&self, file: usize) -> Result<Input> {
        Input::open(&self.sources, file, &self.survey, &self.scratch_dir)
    }
}

/// A reader of one [`Part`].
pub struct PartReader<'a> {
    files: &'a TableFiles<'a>,
    part: &'a Part,
    input: Input,
    /// The number in the file of the row that `input` gives next.
    next_row: u64,
    /// How far into the file [`Self::take_progress`] has reported, from 0 to 1.
    reported_share: f64,
}

impl PartReader<'_> {
    /// Returns the next rows, or `None` at the end. It must not be called again after an error.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Range { start, end } = self.part.rows;
        // This reads on until it is past the end, so that the file's reader makes the checks which
        // follow the last row, such as whether a row group had the rows that it claimed.
        while self.next_row <= end
            && let Some(batch) = self.input.next_batch()?
        {
            let first = self.next_row;
            self.next_row += batch.num_rows() as u64;
            let wanted = first.max(start)..self.next_row.min(end);
            if !wanted.is_empty() {
                let rows = (wanted.end - wanted.start) as usize;
                let batch = batch.slice((wanted.start - first) as usize, rows);
                return self.with_table_schema(batch).map(Some);
            }
        }
        Ok(None)
    }

    fn with_table_schema(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let batch = self.files.partitions.append_to(batch, self.part.file)?;
        conform_batch(&batch, &self.files.schema)
            .with_context(|| format!("could not join {} to the other files", self.name().display()))
    }

    /// Returns the name of the file.
    pub fn name(&self) -> &Path {
        &self.files.sources[self.part.file].name
    }

    /// Returns the share of the whole table that this has read since the last call.
    pub fn take_progress(&mut self) -> f64 {
        let share = self.input.progress().clamp(self.reported_share, self.part.of_file.end);
        let gain = share - std::mem::replace(&mut self.reported_share, share);
        gain * self.files.survey.file_bytes[self.part.file] as f64 / self.files.bytes() as f64
    }
}
