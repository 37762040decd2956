//! `forebay sort`: sorts a file under a budget. Reading and writing run beside the sort.

use std::{fmt, num::NonZero, panic, path::PathBuf, sync::mpsc, thread, time::Instant};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_data::{ArrayData, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, Schema};
use bytesize::ByteSize;
use forebay::buffer::{SortKey, Sorter};
use indicatif::HumanCount;
use serde::Serialize;

use crate::{
    budget::Budget,
    input::Input,
    output::{Output, PageFlag, report_channel},
    terminal::Progress,
};

/// The batches that may wait between two threads, outside the budget.
const BATCHES_IN_FLIGHT: usize = 4;

/// The subcommand's arguments.
#[derive(clap::Args)]
pub struct Sort {
    /// A Parquet file, or an Arrow IPC stream or file, with any extension
    file: PathBuf,

    /// The columns to sort by. Ties keep their input order, and nulls go last
    #[arg(long, value_name = "COL[:asc|:desc]", value_delimiter = ',', required = true)]
    by: Vec<String>,

    #[command(flatten)]
    budget: Budget,

    /// Write the sorted rows to this file: Parquet for .parquet, an Arrow IPC file for .arrow or
    /// .feather, and otherwise an Arrow IPC stream; - streams to standard output
    #[arg(long, value_name = "FILE")]
    output: PathBuf,

    /// Compress what spills with LZ4, for a slow or small disk
    #[arg(long)]
    compress: bool,

    #[command(flatten)]
    page: PageFlag,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

/// The field names are those of the JSON object.
#[derive(Serialize)]
struct Report {
    rows: u64,
    budget_bytes: u64,
    peak_bytes: u64,
    seconds: f64,
    disk_bytes_read: u64,
    disk_bytes_written: u64,
}

impl Sort {
    /// Runs the subcommand.
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let failed = || format!("could not sort {}", self.file.display());
        let store = self.budget.open_store()?;
        let mut input = Input::open_alone(&self.file, &self.budget.scratch_dir())?;
        let schema = input.schema();
        let mut sorter = Sorter::builder(store.account())
            .threads(thread::available_parallelism().map_or(1, NonZero::get))
            .compress(self.compress)
            .batches(schema.clone(), self.by.iter().map(|text| key(text, &schema)))
            .with_context(failed)?;
        let mut output = Output::create(&self.output, &schema, &self.budget)?;
        let page = self.page.start(&store, [Some(&self.file), Some(&self.output)])?;
        let mut sizes = vec![0; page.as_ref().map_or(0, |_| schema.fields().len())];

        let (progress, mut rows) = (Progress::start("Sorting"), 0);
        pipe(
            move || input.next_batch().inspect(|_| progress.set(input.progress())),
            |batch| {
                rows += batch.num_rows() as u64;
                for (size, column) in sizes.iter_mut().zip(batch.columns()) {
                    let data = column.to_data();
                    *size += data.get_slice_memory_size()? as u64 + outside_views(&data);
                }
                sorter.push(&batch).with_context(failed)
            },
        )?;

        let (progress, mut written) = (Progress::start("Merging"), 0);
        let mut sorted = sorter.finish().with_context(failed)?;
        pipe(
            move || sorted.next().transpose().with_context(failed),
            |batch| {
                written += batch.num_rows();
                progress.set(written as f64 / rows as f64);
                output.write(&batch)
            },
        )?;
        output.finish()?;
        drop(progress);
        if let Some(mut page) = page {
            let encoding = if self.compress { "plain, and LZ4 on disk" } else { "plain" };
            for (field, bytes) in schema.fields().iter().zip(sizes) {
                page.recorder.add_column("the sorted rows", field.name(), encoding, bytes);
            }
            page.finish("sort", &self.file)?;
        }

        let stats = store.stats();
        let report = Report {
            rows,
            budget_bytes: stats.limit as u64,
            peak_bytes: stats.peak as u64,
            seconds: start.elapsed().as_secs_f64(),
            disk_bytes_read: stats.disk_bytes_read,
            disk_bytes_written: stats.disk_bytes_written,
        };
        let channel = report_channel(Some(&self.output));
        if self.json { channel.print_json(&report) } else { channel.print(&report.to_string()) }
    }
}

/// A column's whole name wins over a direction, since names may have colons.
fn key(text: &str, schema: &Schema) -> SortKey {
    match text.rsplit_once(':').filter(|_| schema.column_with_name(text).is_none()) {
        Some((column, "desc")) => SortKey::descending(column),
        Some((column, "asc")) => SortKey::ascending(column),
        _ => SortKey::ascending(text),
    }
}

/// The bytes of strings that are too long for their views. Arrow's size of a slice leaves them out.
fn outside_views(data: &ArrayData) -> u64 {
    if !matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
        return data.child_data().iter().map(outside_views).sum();
    }
    let lengths = data.buffer::<u128>(0)[..data.len()].iter().map(|&view| view as u32);
    lengths.filter(|&len| len > MAX_INLINE_VIEW_LEN).map(u64::from).sum()
}

/// Produces batches on this thread and consumes them on another, until either stops.
fn pipe(
    mut produce: impl FnMut() -> Result<Option<RecordBatch>>,
    consume: impl FnMut(RecordBatch) -> Result<()> + Send,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let consumer = thread::Builder::new()
            .spawn_scoped(scope, || receiver.into_iter().try_for_each(consume))
            .context("could not start a thread")?;
        while let Some(batch) = produce()? {
            if sender.send(batch).is_err() {
                break;
            }
        }
        drop(sender);
        consumer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peak, budget) = (ByteSize(self.peak_bytes), ByteSize(self.budget_bytes));
        let (written, read) = (ByteSize(self.disk_bytes_written), ByteSize(self.disk_bytes_read));
        writeln!(f, "Rows   {}", HumanCount(self.rows))?;
        writeln!(f, "Peak   {peak} of the {budget} budget")?;
        writeln!(f, "Spill  {written} written, {read} read")?;
        writeln!(f, "Time   {:.3} s", self.seconds)
    }
}
