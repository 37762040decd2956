//! `forebay sort`: sorts files of any size under a memory budget.
//!
//! The library's [`Sorter`] does the sorting and the spilling. The command runs it in two phases,
//! made of [`pipeline`]s of two threads, so that decoding and encoding files overlap with the sort:
//!
//! 1. *Sorting.* The input is cut into a stretch for each sorter. One thread reads the batches of a
//!    stretch, and a second pushes them into its sorter.
//! 2. *Merging.* The main thread takes batches from the merge of the sorters, and a second thread
//!    writes them to the output.
//!
//! A pipeline's threads share only a bounded channel. The producer waits while it is full, and the
//! consumer while it is empty. Whichever thread has a sorter also blocks on the disk while that
//! spills or reads back.

use std::{
    fmt, iter,
    num::NonZero,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use bytesize::ByteSize;
use forebay::{
    ErrorKind, MIB, Store,
    buffer::{MergedBatches, SortKey, SortedBatches, Sorter},
};
use indicatif::HumanCount;
use serde::Serialize;

use crate::{
    arrow_size::ArrowSize,
    budget::BudgetArgs,
    input::{InputArgs, Part, PartReader, TableFiles},
    output::{HtmlReportArgs, Output, OutputFormat, report_stream},
    parallel,
    terminal::Progress,
};

/// The capacity of a pipeline's channel. It is small because these batches are outside the budget.
const BATCHES_IN_FLIGHT: usize = 4;

/// Each sorter beyond the first needs this much of the budget, since it adds a decoder outside it.
const BYTES_PER_SORTER: usize = 64 * MIB;

/// How often a sorter that has finished looks whether the others want its memory.
const ANSWER_INTERVAL: Duration = Duration::from_millis(5);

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

/// What one sorter has made of its stretch of the input.
struct SortedStretch {
    sorted: SortedBatches,
    rows: u64,
    /// It is empty unless there is an HTML report, which alone shows the columns' sizes.
    column_bytes: Vec<u64>,
}

impl SortCommand {
    /// Sorts the input into the output, and prints the report.
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let failed = || format!("could not sort {}", self.input.label());
        let store = self.budget.open_store()?;
        let files = TableFiles::find(&self.input, self.budget.scratch_dir())?;
        let schema = files.schema.clone();
        // Check `--by` before the output is opened.
        drop(self.new_sorter(&store, &schema, 1).with_context(failed)?);
        // Create the output before the long work, so that a bad path or type fails at once.
        let mut output = Output::create(&self.output, self.output_format, &schema, &self.budget)?;
        let html_report = self.html_report.start(&store, files.paths().chain([&*self.output]))?;

        let stretches = self.sort_input(&store, &files)?;
        let mut rows = 0;
        let mut column_bytes = vec![0; schema.fields().len()];
        for stretch in &stretches {
            rows += stretch.rows;
            iter::zip(&mut column_bytes, &stretch.column_bytes).for_each(|(sum, it)| *sum += it);
        }

        let progress = Progress::start("Merging");
        let mut written = 0;
        let mut parts: Vec<_> = stretches.into_iter().map(|stretch| stretch.sorted).collect();
        let mut sorted: Box<dyn Iterator<Item = _>> = match parts.len() {
            1 => Box::new(parts.remove(0)),
            _ => Box::new(MergedBatches::new(parts).with_context(failed)?),
        };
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
            for (field, bytes) in schema.fields().iter().zip(column_bytes) {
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

    fn new_sorter(&self, store: &Store, schema: &SchemaRef, threads: usize) -> Result<Sorter> {
        let builder = Sorter::builder(store.account()).threads(threads).compress(self.compress);
        Ok(builder.batches(schema.clone(), self.by.iter().map(|it| parse_sort_key(it, schema)))?)
    }

    /// Sorts the input in as many stretches as the cores and the budget allow.
    fn sort_input(&self, store: &Store, files: &TableFiles) -> Result<Vec<SortedStretch>> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let sort_in = |sorters| self.sort_in_stretches(store, files, sorters, cores);
        let sorters = cores.min(store.stats().limit / BYTES_PER_SORTER);
        if sorters < 2 || !MergedBatches::supports(&files.schema) {
            return sort_in(1);
        }
        // Each sorter keeps room to merge its largest rows, so huge ones may fit in only one.
        sort_in(sorters).or_else(|error| match error.downcast_ref().map(forebay::Error::kind) {
            Some(ErrorKind::OutOfMemory) => sort_in(1),
            _ => Err(error),
        })
    }

    fn sort_in_stretches(
        &self,
        store: &Store,
        files: &TableFiles,
        sorters: usize,
        cores: usize,
    ) -> Result<Vec<SortedStretch>> {
        let parts = files.parts(sorters)?;
        let stretches = even_stretches(&parts, sorters);
        let (count, progress) = (stretches.len(), Progress::start("Sorting"));
        // Relaxed: these only say when to stop. The results reach this thread through `join`.
        let (under_way, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        parallel::map(count, count, |index| {
            let mut read = read_in_order(files, stretches[index], &progress);
            // After another's failure this ends early, and `map` returns that error and no rows.
            let batches = || if has_failed.load(Relaxed) { Ok(None) } else { read() };
            under_way.fetch_add(1, Relaxed);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                self.sort_stretch(self.new_sorter(store, &files.schema, cores / count)?, batches)
            }));
            under_way.fetch_sub(1, Relaxed);
            let outcome = outcome.unwrap_or_else(|cause| panic::resume_unwind(cause));
            let mut stretch = outcome.inspect_err(|_| has_failed.store(true, Relaxed))?;
            // The sorters that are still growing ask for its memory, but do not wait to take it.
            while under_way.load(Relaxed) > 0 {
                stretch.sorted.answer_revocation()?;
                thread::sleep(ANSWER_INTERVAL);
            }
            Ok(stretch)
        })
    }

    fn sort_stretch(
        &self,
        mut sorter: Sorter,
        batches: impl FnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<SortedStretch> {
        let failed = || format!("could not sort {}", self.input.label());
        let (mut rows, mut size) = (0, ArrowSize::default());
        pipeline(batches, |batch| {
            rows += batch.num_rows() as u64;
            if self.html_report.is_wanted() {
                size.add(&batch)?;
            }
            sorter.push(&batch).with_context(failed)
        })?;
        let sorted = sorter.finish().with_context(failed)?;
        Ok(SortedStretch { sorted, rows, column_bytes: size.column_bytes })
    }
}

/// Cuts `parts` into at most `count` stretches, of about the same size in bytes.
fn even_stretches(mut parts: &[Part], count: usize) -> Vec<&[Part]> {
    let stretch_bytes = parts.iter().map(|part| part.bytes).sum::<u64>() / count as u64 + 1;
    // A part goes to the stretch that its middle is in.
    let mut part_counts = vec![0; count];
    let mut start = 0;
    for part in parts {
        part_counts[((start + part.bytes / 2) / stretch_bytes) as usize] += 1;
        start += part.bytes;
    }
    let stretches = part_counts.into_iter().filter(|&part_count| part_count > 0);
    stretches.filter_map(|part_count| parts.split_off(..part_count)).collect()
}

/// Returns a function that gives the batches of all the `parts`, and opens each only in its turn.
fn read_in_order<'a>(
    files: &'a TableFiles,
    mut parts: &'a [Part],
    progress: &'a Progress,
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
