//! `forebay sort`: sorts files of any size under a memory budget.
//!
//! The library's [`Sorter`] does the sorting and the spilling. The command runs it in two phases,
//! each a [`pipeline`] of two threads, so that decoding and encoding files overlap with the sort:
//!
//! 1. *Sorting.* The main thread reads batches from the input, and a second thread pushes them into
//!    the sorter.
//! 2. *Merging.* The main thread takes sorted batches from the sorter, and a second thread writes
//!    them to the output.
//!
//! The two threads share only a bounded channel. The producer waits while it is full, and the
//! consumer while it is empty. Whichever thread has the sorter also blocks on the disk while that
//! spills or reads back.

use std::{fmt, iter, num::NonZero, panic, path::PathBuf, sync::mpsc, thread, time::Instant};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::Schema;
use bytesize::ByteSize;
use forebay::buffer::{SortKey, Sorter};
use indicatif::HumanCount;
use serde::Serialize;

use crate::{
    arrow_size::ArrowSize,
    budget::BudgetArgs,
    input::{InputArgs, Part, PartReader, TableFiles},
    output::{HtmlReportArgs, Output, OutputFormat, report_stream},
    terminal::Progress,
};

/// The capacity of a pipeline's channel. It is small because these batches are outside the budget.
const BATCHES_IN_FLIGHT: usize = 4;

/// The arguments of `forebay sort`.
#[derive(clap::Args)]
pub struct SortCommand {
    /// The columns to sort by. Ties keep their input order, and nulls go last
    #[arg(long, value_name = "COL[:asc|:desc]", value_delimiter = ',', required = true)]
    by: Vec<String>,

    #[command(flatten)]
    budget: BudgetArgs,

    /// Write the sorted rows to this file, in the format of its extension: .parquet, .arrow, .csv, .tsv or
    /// .jsonl, and otherwise as an Arrow IPC stream. Text may add .gz or .zst; - is standard output
    #[arg(long, value_name = "FILE")]
    output: PathBuf,

    /// The format of --output, whatever its extension
    #[arg(long, value_enum, value_name = "FORMAT", requires = "output")]
    output_format: Option<OutputFormat>,

    /// Compress what spills with LZ4, for a slow or small disk
    #[arg(long)]
    compress: bool,

    #[command(flatten)]
    html_report: HtmlReportArgs,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: InputArgs,
}

/// What the command prints when it is done. The field names are the keys of the `--json` object.
#[derive(Serialize)]
struct SortReport {
    rows: u64,
    budget_bytes: u64,
    peak_bytes: u64,
    seconds: f64,
    disk_bytes_read: u64,
    disk_bytes_written: u64,
}

impl SortCommand {
    /// Sorts the input into the output, and prints the report.
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let failed = || format!("could not sort {}", self.input.label());
        let store = self.budget.open_store()?;
        let files = TableFiles::find(&self.input, self.budget.scratch_dir())?;
        let schema = files.schema.clone();
        let mut sorter = Sorter::builder(store.account())
            .threads(thread::available_parallelism().map_or(1, NonZero::get))
            .compress(self.compress)
            .batches(schema.clone(), self.by.iter().map(|text| parse_sort_key(text, &schema)))
            .with_context(failed)?;
        // Create the output before the long work, so that a bad path or type fails at once.
        let mut output = Output::create(&self.output, self.output_format, &schema, &self.budget)?;
        let html_report = self.html_report.start(&store, files.paths().chain([&*self.output]))?;

        let progress = Progress::start("Sorting");
        let (mut rows, mut size) = (0, ArrowSize::default());
        let threads = 1;
        let parts = files.parts(threads)?;
        pipeline(read_in_order(&files, &parts, progress), |batch| {
            rows += batch.num_rows() as u64;
            // Only the HTML report shows the columns' sizes.
            if html_report.is_some() {
                size.add(&batch)?;
            }
            sorter.push(&batch).with_context(failed)
        })?;

        let progress = Progress::start("Merging");
        let mut written = 0;
        let mut sorted = sorter.finish().with_context(failed)?;
        pipeline(
            move || sorted.next().transpose().with_context(failed),
            |batch| {
                written += batch.num_rows();
                progress.set(written as f64 / rows as f64);
                output.write(&batch)
            },
        )?;
        output.finish()?;
        // Erase the progress bar before anything else is printed.
        drop(progress);
        if let Some(mut html_report) = html_report {
            let encoding = if self.compress { "plain, and LZ4 on disk" } else { "plain" };
            for (field, bytes) in
                schema.fields().iter().zip(size.column_bytes.into_iter().chain(iter::repeat(0)))
            {
                html_report.recorder.add_column("the sorted rows", field.name(), encoding, bytes);
            }
            html_report.finish("sort", &self.input.paths[0])?;
        }

        let stats = store.stats();
        let report = SortReport {
            rows,
            budget_bytes: stats.limit as u64,
            peak_bytes: stats.peak as u64,
            seconds: start.elapsed().as_secs_f64(),
            disk_bytes_read: stats.disk_bytes_read,
            disk_bytes_written: stats.disk_bytes_written,
        };
        let stream = report_stream(Some(&self.output));
        if self.json { stream.print_json(&report) } else { stream.print(&report.to_string()) }
    }
}

/// Returns a function that gives the batches of all the `parts`, and opens each only in its turn.
fn read_in_order<'a>(
    files: &'a TableFiles,
    mut parts: &'a [Part],
    progress: Progress,
) -> impl FnMut() -> Result<Option<RecordBatch>> {
    let mut reader: Option<PartReader> = None;
    move || loop {
        if let Some(reader) = &mut reader
            && let Some(batch) = reader.next_batch()?
        {
            progress.add(reader.take_progress());
            return Ok(Some(batch));
        }
        let Some(part) = parts.split_off_first() else { return Ok(None) };
        reader = Some(files.read(part)?);
    }
}

/// Parses one item of `--by`: a column's name, optionally followed by `:asc` or `:desc`.
///
/// Names may contain colons, so if all of `text` is a column's name, it is taken as that.
fn parse_sort_key(text: &str, schema: &Schema) -> SortKey {
    match text.rsplit_once(':').filter(|_| schema.column_with_name(text).is_none()) {
        Some((column, "desc")) => SortKey::descending(column),
        Some((column, "asc")) => SortKey::ascending(column),
        _ => SortKey::ascending(text),
    }
}

/// Calls `produce` on this thread and `consume` on another, until the batches end or either fails.
///
/// If both fail, the producer's error is returned. The consumer has ended by the time this returns.
fn pipeline(
    mut produce: impl FnMut() -> Result<Option<RecordBatch>>,
    consume: impl FnMut(RecordBatch) -> Result<()> + Send,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let consumer = thread::Builder::new()
            .spawn_scoped(scope, || receiver.into_iter().try_for_each(consume))
            .context("could not start a thread")?;
        while let Some(batch) = produce()? {
            // A send fails only if the consumer has stopped. The join below gives its reason.
            if sender.send(batch).is_err() {
                break;
            }
        }
        // Closing the channel wakes the consumer, and ends its loop once it has drained the rest.
        drop(sender);
        consumer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

impl fmt::Display for SortReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peak, budget) = (ByteSize(self.peak_bytes), ByteSize(self.budget_bytes));
        let (written, read) = (ByteSize(self.disk_bytes_written), ByteSize(self.disk_bytes_read));
        writeln!(f, "Rows   {}", HumanCount(self.rows))?;
        writeln!(f, "Peak   {peak} of the {budget} budget")?;
        writeln!(f, "Spill  {written} written, {read} read")?;
        writeln!(f, "Time   {:.3} s", self.seconds)
    }
}
