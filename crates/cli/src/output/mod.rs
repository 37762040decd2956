//! Writes record batches to a file that appears whole or not at all, or to standard output.
//!
//! [`Output`] chooses a [`BatchWriter`] by `--output-format`, or else by the file's
//! extension. That writer's bytes go through a buffer to an
//! [`AtomicFile`], which [`Output::finish`] publishes. The HTML page of `--report` is written the
//! same way, by [`html_report`].

mod arrow_file;
mod atomic_file;
mod html_report;
mod parquet;
mod text;

use std::{
    io::{self, BufWriter, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;

pub use self::html_report::HtmlReportArgs;
use self::{
    arrow_file::ArrowFileWriter,
    atomic_file::AtomicFile,
    parquet::ParquetWriter,
    text::{Compressor, TextWriter},
};
use crate::{budget::BudgetArgs, extensions::Extensions, system_error, terminal::ReportStream};

/// Where a format's writer puts its bytes.
type Sink = BufWriter<AtomicFile>;

const SINK_BUFFER_BYTES: usize = 64 << 10;

/// The values of `--output-format`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum OutputFormat {
    Parquet,
    /// An Arrow IPC file
    Arrow,
    /// An Arrow IPC stream
    Arrows,
    Csv,
    Tsv,
    /// JSON Lines
    Jsonl,
}

impl OutputFormat {
    fn of(extensions: &Extensions) -> Self {
        match (extensions.format.as_str(), &extensions.compression) {
            ("parquet" | "parq" | "pq", None) => Self::Parquet,
            ("arrow" | "feather" | "ipc", None) => Self::Arrow,
            ("csv", _) => Self::Csv,
            ("tsv", _) => Self::Tsv,
            ("jsonl" | "ndjson" | "json", _) => Self::Jsonl,
            _ => Self::Arrows,
        }
    }
}

/// A writer of one file format.
trait BatchWriter: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Writes whatever is still buffered and the format's ending, and gives the sink back.
    fn finish(self: Box<Self>) -> Result<Sink>;
}

/// A stream sends a dictionary again whenever it changes, so it takes any batch as it is.
impl BatchWriter for StreamWriter<Sink> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(StreamWriter::write(self, batch)?)
    }

    fn finish(self: Box<Self>) -> Result<Sink> {
        Ok(self.into_inner()?)
    }
}

/// An output that is being written. Every error that it returns names the file.
///
/// Dropping it without [`finish`](Self::finish) leaves a file at its path as it was.
pub struct Output {
    path: PathBuf,
    writer: Box<dyn BatchWriter>,
}

impl Output {
    /// Starts writing to `path`, or to standard output if that is `-`.
    ///
    /// Fails if the path cannot be written, or if its format cannot hold the type of a column.
    /// Callers do this first, so that such a mistake is found before any long work.
    pub fn create(
        path: &Path,
        format: Option<OutputFormat>,
        schema: &SchemaRef,
        budget: &BudgetArgs,
    ) -> Result<Self> {
        let writer = with_path_context(path, || open_writer(path, format, schema, budget))?;
        Ok(Self { path: path.to_owned(), writer })
    }

    /// Appends a batch. Fails if the format cannot hold one of its values.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        with_path_context(&self.path, || self.writer.write(batch))
    }

    /// Ends the output and puts it at its path, replacing what was there.
    pub fn finish(self) -> Result<()> {
        with_path_context(&self.path, || {
            let file = self.writer.finish()?.into_inner().map_err(io::Error::from)?;
            Ok(file.publish()?)
        })
    }
}

/// Returns where to print a command's report, so that it is never mixed with the rows of `output`.
pub fn report_stream(output: Option<&Path>) -> ReportStream {
    if output.is_some_and(means_standard_output) {
        ReportStream::Stderr
    } else {
        ReportStream::Stdout
    }
}

fn means_standard_output(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn open_writer(
    path: &Path,
    format: Option<OutputFormat>,
    schema: &SchemaRef,
    budget: &BudgetArgs,
) -> Result<Box<dyn BatchWriter>> {
    use OutputFormat::*;
    let extensions = Extensions::of(path);
    let format = format.unwrap_or_else(|| OutputFormat::of(&extensions));
    let file = if means_standard_output(path) {
        ensure!(
            matches!(format, Csv | Tsv | Jsonl) || !io::stdout().is_terminal(),
            "it is a terminal; redirect it, name a file, or pass --output-format csv"
        );
        AtomicFile::standard_output()?
    } else {
        AtomicFile::create(path)?
    };
    let sink = BufWriter::with_capacity(SINK_BUFFER_BYTES, file);
    let compressed = |sink| Compressor::new(sink, extensions.compression.as_deref());
    Ok(match format {
        Parquet => Box::new(ParquetWriter::new(sink, schema, budget)?),
        Arrow => Box::new(ArrowFileWriter::new(sink, schema, budget)?),
        Arrows => Box::new(StreamWriter::try_new(sink, schema)?),
        Csv => Box::new(TextWriter::csv(compressed(sink)?, schema, b',')?),
        Tsv => Box::new(TextWriter::csv(compressed(sink)?, schema, b'\t')?),
        Jsonl => Box::new(TextWriter::json_lines(compressed(sink)?, schema)?),
    })
}

/// Runs one `step` of writing `path`, and names the file in any error.
fn with_path_context<T>(path: &Path, step: impl FnOnce() -> Result<T>) -> Result<T> {
    step().map_err(system_error::strip_context).with_context(|| {
        if means_standard_output(path) {
            "could not write to standard output".to_owned()
        } else {
            format!("could not write {}", path.display())
        }
    })
}
