//! Streams the record batches of a Parquet or Arrow IPC file.
//!
//! [`TableFiles`] finds the files of a table and their common schema. [`Input`] reads one of them:
//! it tells the format from the first bytes, and drives that format's [`BatchReader`]. Batches are
//! kept small, because they are on the heap and outside the budget. An `Input` is used by one
//! thread, and takes no locks.
//!
//! A damaged file must give an error, but the `parquet` and `arrow-ipc` decoders trust their input
//! in two ways that turn damage into a crash:
//!
//! - They index without checking, and so may panic. Every call into one therefore runs under
//!   [`panics::catch`].
//! - They allocate what a length in the file claims, and a failed allocation cannot be caught. Each
//!   format's reader therefore checks those lengths before the decoder sees them.

mod files;
mod format;
mod ipc;
mod panics;
mod parquet;
mod partitions;
mod table_formats;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub use self::files::TableFiles;
use self::{
    format::InputFormat,
    ipc::IpcReader,
    parquet::{ParquetReader, TimeSurvey},
};
use crate::system_error;

/// The decoded size that a batch aims for. Batches live on the heap, outside the budget.
const BATCH_BYTES: u64 = 2 << 20;

/// A reader of one file format.
trait BatchReader {
    /// Returns the schema of every batch.
    fn schema(&self) -> SchemaRef;

    /// Returns the next rows, or `None` once the file has been found to end where it should.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>>;

    /// Returns the share of the file read so far, from 0 to 1.
    fn progress(&self) -> f64;
}

/// An open input file, in any format. Every error that it returns names the file.
pub struct Input {
    path: PathBuf,
    reader: Box<dyn BatchReader>,
}

impl Input {
    /// Opens a file that is a whole table by itself. See [`Self::open`].
    ///
    /// Fails if the file is part of a Delta Lake, Iceberg or Hudi table.
    pub fn open_single_file(path: &Path, scratch_dir: &Path) -> Result<Self> {
        table_formats::refuse_within_table(path)?;
        Self::open(path, scratch_dir, &survey_times(&[path])?)
    }

    /// Opens `path` in the format that its content shows.
    ///
    /// `times` must have surveyed every file of the table, so that they all get the same types. A
    /// compressed Arrow batch that is too large for the heap is decompressed to an unnamed file in
    /// `scratch_dir`.
    fn open(path: &Path, scratch_dir: &Path, times: &TimeSurvey) -> Result<Self> {
        let reader = guard_read(path, || open_reader(path, scratch_dir, times))?;
        Ok(Self { path: path.to_owned(), reader })
    }

    /// Returns the schema of every batch, with its metadata.
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    /// Returns the next rows in file order, or `None` at the end.
    ///
    /// This must not be called again after an error, since a decoder may have panicked half way
    /// through a change.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        guard_read(&self.path, || self.reader.next_batch())
    }

    /// Returns the share of the file read so far, from 0 to 1.
    pub fn progress(&self) -> f64 {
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

/// Finds the types that the timestamps and intervals of a table's Parquet files need.
fn survey_times(paths: &[impl AsRef<Path>]) -> Result<TimeSurvey> {
    let mut times = TimeSurvey::default();
    for path in paths.iter().map(AsRef::as_ref) {
        guard_read(path, || {
            let file = open_file(path)?;
            match InputFormat::detect(&file)? {
                InputFormat::Parquet => ParquetReader::survey(file, &mut times),
                InputFormat::IpcFile | InputFormat::IpcStream => Ok(()),
            }
        })?;
    }
    Ok(times)
}

/// Opens `path` if it is a regular file. The readers need to seek, which a pipe cannot.
fn open_file(path: &Path) -> Result<File> {
    // Check the kind of file before opening it, because opening a named pipe waits for a writer.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder; name one file in it");
    ensure!(metadata.is_file(), "it is a pipe or a device; save the data to a file first");
    Ok(File::open(path)?)
}

fn open_reader(
    path: &Path,
    scratch_dir: &Path,
    times: &TimeSurvey,
) -> Result<Box<dyn BatchReader>> {
    let file = open_file(path)?;
    Ok(match InputFormat::detect(&file)? {
        InputFormat::Parquet => Box::new(ParquetReader::open(file, times)?),
        InputFormat::IpcFile => Box::new(IpcReader::open_file(file, scratch_dir)?),
        InputFormat::IpcStream => Box::new(IpcReader::open_stream(file, scratch_dir)?),
    })
}
