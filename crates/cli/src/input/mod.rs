//! Streams the record batches of Parquet, Arrow IPC, CSV and JSON Lines files.
//!
//! [`TableFiles`] finds the files of a table and their common schema. [`Input`] reads one of them,
//! and drives its format's [`BatchReader`]. Batches are kept small, because they are on the heap and
//! outside the budget. An `Input` is used by one thread, and takes no locks.
//!
//! A damaged file must give an error, but the `parquet` and `arrow-ipc` decoders trust their input
//! in two ways that turn damage into a crash:
//!
//! - They index without checking, and so may panic. Every call into one therefore runs under
//!   [`panics::catch`].
//! - They allocate what a length in the file claims, and a failed allocation cannot be caught. Each
//!   format's reader therefore checks those lengths before the decoder sees them.

mod args;
mod conform;
mod exact_float;
mod files;
mod format;
mod ipc;
mod joined_schema;
mod panics;
mod parquet;
mod partitions;
mod source;
mod table_formats;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub use self::{
    args::InputArgs,
    files::{Part, PartReader, TableFiles},
};
use self::{
    format::InputFormat,
    ipc::IpcReader,
    parquet::{ParquetReader, TimeSurvey},
    source::Source,
    text::TextSurvey,
};
use crate::system_error;

/// The decoded size that a batch aims for. Batches live on the heap, outside the budget.
const BATCH_BYTES: u64 = 2 << 20;

/// The most rows in a batch that is sized by the average row. This limits the harm when a stretch of
/// rows is far larger than that.
const MAX_BATCH_ROWS: u64 = 1024;

/// A reader of one file format.
trait BatchReader {
    /// Returns the schema of every batch.
    fn schema(&self) -> SchemaRef;

    /// Returns the next rows, or `None` once the file has been found to end where it should.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>>;

    /// Passes over as many of the first rows as it can without decoding them, up to `most`, and
    /// says how many that was. No row may have been read yet.
    fn skip_rows(&mut self, most: u64) -> Result<u64>;

    /// Returns how many rows the file has, or `None` if readers should not share them out. The
    /// reader is of no use afterwards.
    fn count_rows(&mut self) -> Result<Option<u64>> {
        self.skip_rows(u64::MAX).map(Some)
    }

    /// Returns the share of the file read so far, from 0 to 1.
    fn progress(&self) -> f64;
}

/// What a first look at all of a table's files has found. Some types depend on the values, and a
/// column must get the same one in every file.
struct Survey<'a> {
    args: &'a InputArgs,
    /// One for each file.
    formats: Vec<InputFormat>,
    /// One for each file.
    file_bytes: Vec<u64>,
    times: TimeSurvey,
    text: TextSurvey,
}

impl<'a> Survey<'a> {
    fn of(sources: &[Source], args: &'a InputArgs) -> Result<Self> {
        let (mut formats, mut file_bytes) = (Vec::new(), Vec::new());
        let (mut times, mut text) = (TimeSurvey::default(), TextSurvey::default());
        for (index, source) in sources.iter().enumerate() {
            guard_read(&source.name, || {
                let file = source.open()?;
                let format = match args.format {
                    Some(format) => InputFormat::Text(format),
                    None => InputFormat::detect(&file, &source.name)?,
                };
                formats.push(format);
                file_bytes.push(file.metadata()?.len());
                match format {
                    InputFormat::Parquet => ParquetReader::survey(file, &mut times),
                    InputFormat::IpcFile | InputFormat::IpcStream => Ok(()),
                    InputFormat::Text(format) => text.add(index, source, format, args),
                }
            })?;
        }
        Ok(Self { args, formats, file_bytes, times, text })
    }

    fn is_all_text(&self) -> bool {
        self.formats.iter().all(|format| matches!(format, InputFormat::Text(_)))
    }
}

/// An open input file, in any format. Every error that it returns names the file.
struct Input {
    path: PathBuf,
    reader: Box<dyn BatchReader>,
}

impl Input {
    /// Opens the file at `index` among those that were surveyed.
    ///
    /// A compressed Arrow batch that is too large for the heap is decompressed to an unnamed file in
    /// `scratch_dir`.
    fn open(sources: &[Source], index: usize, survey: &Survey, scratch_dir: &Path) -> Result<Self> {
        let source = &sources[index];
        let reader = guard_read(&source.name, || -> Result<Box<dyn BatchReader>> {
            let file = source.open()?;
            Ok(match survey.formats[index] {
                InputFormat::Parquet => Box::new(ParquetReader::open(file, &survey.times)?),
                InputFormat::IpcFile => Box::new(IpcReader::open_file(file, scratch_dir)?),
                InputFormat::IpcStream => {
                    Box::new(IpcReader::open_stream(file, survey.args.no_end_marker, scratch_dir)?)
                }
                InputFormat::Text(_) => Box::new(survey.text.open(index, file, survey.args)?),
            })
        })?;
        Ok(Self { path: source.name.clone(), reader })
    }

    /// Returns the schema of every batch, with its metadata.
    fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    /// Returns the next rows in file order, or `None` at the end.
    ///
    /// This must not be called again after an error, since a decoder may have panicked half way
    /// through a change.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        guard_read(&self.path, || self.reader.next_batch())
    }

    /// See [`BatchReader::skip_rows`].
    fn skip_rows(&mut self, most: u64) -> Result<u64> {
        if most == 0 { Ok(0) } else { guard_read(&self.path, || self.reader.skip_rows(most)) }
    }

    fn count_rows(mut self) -> Result<Option<u64>> {
        guard_read(&self.path, || self.reader.count_rows())
    }

    /// Returns the share of the file read so far, from 0 to 1.
    fn progress(&self) -> f64 {
        self.reader.progress()
    }
}

/// Runs one `step` of reading `path`. Turns a panic into an error, and names the file in any error.
fn guard_read<T>(path: &Path, step: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(step)
        .context("the file is damaged or uses a feature that is not supported")
        .flatten()
        .map_err(system_error::strip_context)
        .with_context(|| format!("could not read {}", path.display()))
}
