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

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub use self::files::Files;
use self::{format::Format, ipc::IpcReader, parquet::ParquetReader};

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
    /// Opens `path` in the format that its content shows.
    ///
    /// A compressed Arrow batch too large for the heap is unpacked to an unnamed file in
    /// `scratch_dir`.
    pub fn open(path: &Path, scratch_dir: &Path) -> Result<Self> {
        let reader = decode(path, || open_reader(path, scratch_dir))?;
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
        .with_context(|| format!("could not read {}", path.display()))
}

fn open_reader(path: &Path, scratch_dir: &Path) -> Result<Box<dyn Reader>> {
    // Asked before opening, because opening a named pipe waits for a writer.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder; name one file in it");
    ensure!(metadata.is_file(), "it is a pipe or a device; save the data to a file first");

    let file = File::open(path)?;
    Ok(match Format::detect(&file)? {
        Format::Parquet => Box::new(ParquetReader::open(file)?),
        Format::IpcFile => Box::new(IpcReader::open_file(file, scratch_dir)?),
        Format::IpcStream => Box::new(IpcReader::open_stream(file, scratch_dir)?),
    })
}
