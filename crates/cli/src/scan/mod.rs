//! `forebay scan`: caches files, reads them back, and reports what that took.
//!
//! 1. **Prepare.** Find the files and their schema, translate `--where` ([`sql`]), create an empty
//!    table, and open the outputs. A mistake in the arguments is found here, before any row is
//!    read.
//! 2. **Load.** Write each file, or each part of a large one, to a partition of the table. The
//!    whole table is cached, whatever `--columns` and `--where` say.
//! 3. **Scan** the table `--passes` times, with those columns and that condition.
//! 4. **Write** `--output`, if it was given, in one more scan that is not timed.
//! 5. Print the [`report`].
//!
//! Steps 2 and 3 work on several parts at once ([`parallel`]). Each thread has a partition to
//! itself, so the command needs no locks of its own. A thread blocks on the disk when it reads its
//! file, and when the store spills or loads chunks for it.

mod report;
mod sql;

use std::{
    hint::black_box,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_data::ArrayData;
use arrow_schema::Schema;
use forebay::{Filter, MIB, Store, Table};
use serde::Serialize;

use self::report::{Pass, QuerySummary, ScanCounts, ScanReport, StepCost};
use crate::{
    arrow_size::ArrowSize,
    budget::BudgetArgs,
    input::{InputArgs, Part, TableFiles},
    output::{HtmlReportArgs, Output, OutputFormat, report_stream},
    parallel,
    terminal::Progress,
};

/// Unless `--threads` is given, each thread must have at least this much of the budget.
const BYTES_PER_THREAD: usize = 16 * MIB;

/// The arguments of `forebay scan`.
#[derive(clap::Args)]
pub struct ScanCommand {
    /// Return only these columns, in this order [default: all]
    #[arg(long, value_name = "A,B")]
    columns: Vec<String>,

    /// Return only the rows that pass a SQL condition, such as "price < 10 AND city LIKE 'Q%'"
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: Option<String>,

    #[command(flatten)]
    budget: BudgetArgs,

    /// How columns are stored
    #[arg(long, value_enum, default_value_t = Layout::Compact)]
    layout: Layout,

    /// How many times to scan the cached table
    #[arg(long, value_name = "N", default_value = "1")]
    passes: NonZeroU32,

    /// How many threads cache and scan [default: one for each core, and at most one for each 16 MiB]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// Write what the cache returns to this file, in the format of its extension: .parquet, .arrow, .csv, .tsv or
    /// .jsonl, and otherwise as an Arrow IPC stream. Text may add .gz or .zst; - is standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The format of --output, whatever its extension
    #[arg(long, value_enum, value_name = "FORMAT", requires = "output")]
    output_format: Option<OutputFormat>,

    #[command(flatten)]
    html_report: HtmlReportArgs,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: InputArgs,
}

/// The values of `--layout`. This mirrors `forebay::Layout`, to give it a parser and JSON.
#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    /// Encoded to take less room, and decoded by each scan
    Compact,
    /// Arrow's own buffers, scanned without a copy
    Plain,
}

/// The table to load, and the query to run on it.
struct ScanJob<'a> {
    options: &'a ScanCommand,
    files: TableFiles<'a>,
    parts: Vec<Part>,
    table: Table,
    /// The columns that each scan returns, or `None` for all.
    columns: Option<Vec<String>>,
    filter: Filter,
    threads: usize,
}

impl ScanCommand {
    /// Loads and scans the table, writes the outputs, and prints the report.
    pub fn run(self) -> Result<()> {
        let store = self.budget.open_store()?;
        let job = self.prepare(&store)?;
        // Open a scan of the table while it is still empty. That checks `--columns` at no cost, and
        // gives the output's schema.
        let schema =
            job.with_query(job.table.scan()).open().context("in --columns")?.schema().clone();
        let output = self
            .output
            .as_ref()
            .map(|path| Output::create(path, self.output_format, &schema, &self.budget));
        let output = output.transpose()?;
        let html_report =
            self.html_report.start(&store, job.files.paths().chain(self.output.as_deref()))?;

        let (load, arrow_bytes) = measure(&store, || job.load())?;
        let mut passes = Vec::new();
        for number in 1..=self.passes.get() {
            let task = format!("Pass {number} of {}", self.passes);
            let (cost, counts) = measure(&store, || job.pass(task))?;
            passes.push(Pass { cost, counts });
        }

        // The output gets a scan of its own, so that the passes time the cache and not the output's
        // disk.
        if let Some(mut output) = output {
            let progress = Progress::start("Writing");
            let total = passes[0].counts.rows.max(1);
            job.for_each_batch(job.table.scan(), |batch| {
                progress.add(batch.num_rows() as f64 / total as f64);
                output.write(batch)
            })?;
            output.finish()?;
        }

        if let Some(html_report) = html_report {
            html_report.finish("scan", &self.input.paths[0])?;
        }

        let query = QuerySummary {
            files: job.files.count(),
            input_bytes: job.files.bytes(),
            arrow_bytes,
            threads: job.threads,
            selected_columns: job.columns,
            condition: self.condition.clone(),
        };
        let report = ScanReport::new(&store, &job.table, self.layout, query, load, passes);
        let stream = report_stream(self.output.as_deref());
        if self.json { stream.print_json(&report) } else { stream.print(&report.to_string()) }
    }

    /// Finds the files, translates the condition, and creates the empty table.
    fn prepare(&self, store: &Store) -> Result<ScanJob<'_>> {
        let files = TableFiles::find(&self.input, self.budget.scratch_dir())?;
        let filter = self.condition.as_ref().map(|text| sql::filter(text, &files.schema));
        // With no condition, the filter is the constant `true`, which every row passes.
        let filter = filter.transpose().context("in --where")?.unwrap_or(true.into());
        let layout = match self.layout {
            Layout::Compact => forebay::Layout::Compact,
            Layout::Plain => forebay::Layout::Plain,
        };
        let table = store
            .dataset("input")
            .layout(layout)
            .table(files.schema.clone())
            .with_context(|| format!("could not cache {}", self.input.label()))?;
        let threads = self.threads.map_or_else(
            || {
                let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
                cores.min(store.stats().limit / BYTES_PER_THREAD).max(1)
            },
            NonZeroUsize::get,
        );
        let parts = files.parts(threads)?;
        let names = self.columns.iter().flat_map(|list| column_names(list, &files.schema));
        Ok(ScanJob {
            options: self,
            columns: (!self.columns.is_empty()).then(|| names.collect()),
            threads: threads.min(parts.len()),
            files,
            parts,
            table,
            filter,
        })
    }
}

/// Splits one `--columns` argument at its commas, and trims the spaces around each name.
///
/// Names may contain commas and spaces, so text that is a column's name as it stands is left alone.
fn column_names(list: &str, schema: &Schema) -> Vec<String> {
    let exists = |name: &str| schema.column_with_name(name).is_some();
    if exists(list) {
        return vec![list.to_owned()];
    }
    list.split(',').map(|name| if exists(name) { name } else { name.trim() }.to_owned()).collect()
}

impl ScanJob<'_> {
    /// Caches each part as the partition with the same index. Returns their size as plain Arrow.
    fn load(&self) -> Result<u64> {
        let progress = Progress::start("Caching");
        let load = |index: usize| {
            let mut reader = self.files.read(&self.parts[index])?;
            let name = reader.name().to_owned();
            let failed = || format!("could not cache {}", name.display());
            let mut writer = self.table.writer(index).with_context(failed)?;
            let mut size = ArrowSize::default();
            while let Some(batch) = reader.next_batch()? {
                size.add(&batch).with_context(failed)?;
                writer.write(&batch).with_context(failed)?;
                progress.add(reader.take_progress());
            }
            writer.finish().with_context(failed)?;
            Ok(size.column_bytes.iter().sum::<u64>())
        };
        Ok(parallel::map(self.threads, self.parts.len(), load)?.iter().sum())
    }

    /// Scans every partition, and reads every byte that comes back. `task` labels the progress bar.
    fn pass(&self, task: String) -> Result<ScanCounts> {
        let progress = Progress::start(task);
        let total = self.table.size().rows.max(1) as f64;
        let scan = |index| {
            let partition = self.table.partition(index)?;
            let counts = self.for_each_batch(partition.scan(), |batch| {
                batch.columns().iter().for_each(|column| read_every_byte(&column.to_data()));
                progress.add(batch.num_rows() as f64 / total);
                Ok(())
            })?;
            // The rows that the filter dropped are done too.
            progress.add((partition.rows() - counts.rows) as f64 / total);
            Ok(counts)
        };
        Ok(parallel::map(self.threads, self.parts.len(), scan)?.into_iter().sum())
    }

    /// Applies `--columns` and `--where` to `scan`.
    fn with_query(&self, mut scan: forebay::Scan) -> forebay::Scan {
        if let Some(columns) = &self.columns {
            scan = scan.columns(columns);
        }
        scan.filter(self.filter.clone())
    }

    /// Runs `scan` with the query, and passes each batch to `consume`, in input order.
    fn for_each_batch(
        &self,
        scan: forebay::Scan,
        mut consume: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<ScanCounts> {
        let failed = || format!("could not scan the cached copy of {}", self.options.input.label());
        let mut batches = self.with_query(scan).open().with_context(failed)?;
        let mut rows = 0;
        for batch in &mut batches {
            let batch = batch.with_context(failed)?;
            consume(&batch)?;
            rows += batch.num_rows() as u64;
        }
        let counters = batches.counters();
        Ok(ScanCounts {
            rows,
            segments_read: counters.segments_read,
            segments_skipped: counters.segments_skipped,
        })
    }
}

/// Runs `work`, and returns the time and the spill traffic that it took, with its result.
fn measure<T>(store: &Store, work: impl FnOnce() -> Result<T>) -> Result<(StepCost, T)> {
    let before = store.stats();
    let start = Instant::now();
    let outcome = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let after = store.stats();
    let step = StepCost {
        seconds,
        disk_bytes_read: after.disk_bytes_read - before.disk_bytes_read,
        disk_bytes_written: after.disk_bytes_written - before.disk_bytes_written,
    };
    Ok((step, outcome))
}

/// Reads every byte of an array, as a real query would.
///
/// A scan of plain columns copies nothing, so without this a pass would only time the pinning of
/// their memory.
fn read_every_byte(array: &ArrayData) {
    for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
        black_box(buffer.iter().fold(0, |sum, byte| sum ^ byte));
    }
    array.child_data().iter().for_each(read_every_byte);
}
