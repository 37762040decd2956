//! Writes record batches to a file that appears whole or not at all, or to standard output.
//!
//! The file's extension chooses the format.

mod arrow_file;
mod draft;
mod page;
mod parquet;

use std::{
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;

pub use self::page::PageFlag;
use self::{arrow_file::ArrowFileWriter, draft::Draft, parquet::ParquetWriter};
use crate::{budget::Budget, system_error, terminal::Channel};

/// Where a format's bytes go.
type Sink = BufWriter<Draft>;

const SINK_BUFFER_BYTES: usize = 64 << 10;

/// What each format provides.
trait Writer: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Writes all that is left, and the format's ending.
    fn finish(self: Box<Self>) -> Result<Sink>;
}

/// A stream sends a dictionary again whenever it changes, so it takes any batch as it is.
impl Writer for StreamWriter<Sink> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(StreamWriter::write(self, batch)?)
    }

    fn finish(self: Box<Self>) -> Result<Sink> {
        Ok(self.into_inner()?)
    }
}

/// An output in the making. Dropping it leaves its path as it was. Every error names it.
pub struct Output {
    path: PathBuf,
    writer: Box<dyn Writer>,
}

impl Output {
    /// Starts on `path`, or on standard output if that is `-`.
    ///
    /// Fails now, before any long work, if it cannot be written, or if its format cannot hold the
    /// type of a column.
    pub fn create(path: &Path, schema: &SchemaRef, budget: &Budget) -> Result<Self> {
        let writer = writing(path, || open_writer(path, schema, budget))?;
        Ok(Self { path: path.to_owned(), writer })
    }

    /// Appends a batch. Fails if the format cannot hold one of its values.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        writing(&self.path, || self.writer.write(batch))
    }

    /// Ends the output and puts it at its path, replacing what was there.
    pub fn finish(self) -> Result<()> {
        writing(&self.path, || {
            let draft = self.writer.finish()?.into_inner().map_err(io::Error::from)?;
            Ok(draft.publish()?)
        })
    }
}

/// Where a command's report goes, so that it is never mixed with the rows of `output`.
pub fn report_channel(output: Option<&Path>) -> Channel {
    if output.is_some_and(means_standard_output) { Channel::Stderr } else { Channel::Stdout }
}

fn means_standard_output(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn open_writer(path: &Path, schema: &SchemaRef, budget: &Budget) -> Result<Box<dyn Writer>> {
    let draft =
        if means_standard_output(path) { Draft::standard_output()? } else { Draft::create(path)? };
    let sink = BufWriter::with_capacity(SINK_BUFFER_BYTES, draft);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    Ok(match extension.to_str() {
        Some("parquet" | "parq" | "pq") => Box::new(ParquetWriter::new(sink, schema, budget)?),
        Some("arrow" | "feather" | "ipc") => Box::new(ArrowFileWriter::new(sink, schema, budget)?),
        _ => Box::new(StreamWriter::try_new(sink, schema)?),
    })
}

fn writing<T>(path: &Path, step: impl FnOnce() -> Result<T>) -> Result<T> {
    step().map_err(system_error::isolate).with_context(|| {
        if means_standard_output(path) {
            "could not write to standard output".to_owned()
        } else {
            format!("could not write {}", path.display())
        }
    })
}
