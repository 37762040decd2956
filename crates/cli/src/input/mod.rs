//! Streams the record batches of a Parquet or Arrow IPC file.
//!
//! The decoders trust their input in two ways that damage turns into a crash. They index without
//! checking, so every call into one runs under [`panics::catch`]. They also allocate what a length
//! in the file claims, and a failed allocation cannot be caught, so each format checks those
//! lengths first.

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

pub use self::files::Files;
use self::{
    format::Format,
    ipc::IpcReader,
    parquet::{ParquetReader, TimeSurvey},
};
use crate::system_error;

/// The decoded size that a batch aims for. Batches live on the heap, outside the budget.
const BATCH_BYTES: u64 = 2 << 20;

/// What each format provides.
trait Reader {
    fn schema(&self) -> SchemaRef;

    /// The next rows, or `None` once the file has been found to end where it should.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>>;

    /// The share of the file read so far, from 0 to 1.
    fn progress(&self) -> f64;
}

/// An open input file. Every error names it.
pub struct Input {
    path: PathBuf,
    reader: Box<dyn Reader>,
}

impl Input {
    /// Opens a table of one file, as [`Self::open`] does.
    pub fn open_alone(path: &Path, scratch_dir: &Path) -> Result<Self> {
        table_formats::refuse_within_table(path)?;
        Self::open(path, scratch_dir, &survey_times(&[path])?)
    }

    /// Opens `path` in the format that its content shows. `times` is the survey of its table.
    ///
    /// A compressed Arrow batch too large for the heap is unpacked to an unnamed file in
    /// `scratch_dir`.
    fn open(path: &Path, scratch_dir: &Path, times: &TimeSurvey) -> Result<Self> {
        let reader = decode(path, || open_reader(path, scratch_dir, times))?;
        Ok(Self { path: path.to_owned(), reader })
    }

    /// The schema of every batch, with its metadata.
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    /// The next rows in file order. Not to be called again after an error.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        decode(&self.path, || self.reader.next_batch())
    }

    /// The share of the file read so far, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.reader.progress()
    }
}

fn decode<T>(path: &Path, step: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(step)
        .context("the file is damaged or uses a feature that is not supported")
        .flatten()
        .map_err(system_error::isolate)
        .with_context(|| format!("could not read {}", path.display()))
}

/// Finds the types that the timestamps and intervals of a table's Parquet files need.
fn survey_times(paths: &[impl AsRef<Path>]) -> Result<TimeSurvey> {
    let mut times = TimeSurvey::default();
    for path in paths.iter().map(AsRef::as_ref) {
        decode(path, || {
            let file = open_file(path)?;
            match Format::detect(&file)? {
                Format::Parquet => ParquetReader::survey(file, &mut times),
                Format::IpcFile | Format::IpcStream => Ok(()),
            }
        })?;
    }
    Ok(times)
}

fn open_file(path: &Path) -> Result<File> {
    // Asked before opening, because opening a named pipe waits for a writer.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder; name one file in it");
    ensure!(metadata.is_file(), "it is a pipe or a device; save the data to a file first");
    Ok(File::open(path)?)
}

fn open_reader(path: &Path, scratch_dir: &Path, times: &TimeSurvey) -> Result<Box<dyn Reader>> {
    let file = open_file(path)?;
    Ok(match Format::detect(&file)? {
        Format::Parquet => Box::new(ParquetReader::open(file, times)?),
        Format::IpcFile => Box::new(IpcReader::open_file(file, scratch_dir)?),
        Format::IpcStream => Box::new(IpcReader::open_stream(file, scratch_dir)?),
    })
}
