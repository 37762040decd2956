//! `forebay scan`: caches a file or a folder, reads it back, and reports what that took.

mod parallel;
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

use self::report::{Found, Pass, Query, Report, Step};
use crate::{
    budget::Budget,
    input::Files,
    output::{Output, PageFlag, report_channel},
    terminal::Progress,
};

/// By default there is no more than one thread for this much of the budget.
const BYTES_PER_THREAD: usize = 16 * MIB;

/// The subcommand's arguments.
#[derive(clap::Args)]
pub struct Scan {
    /// A Parquet file, or an Arrow IPC stream or file, with any extension; or a folder of them
    path: PathBuf,

    /// Return only these columns, in this order [default: all]
    #[arg(long, value_name = "A,B")]
    columns: Vec<String>,

    /// Return only the rows that pass a SQL condition, such as "price < 10 AND city LIKE 'Q%'"
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: Option<String>,

    #[command(flatten)]
    budget: Budget,

    /// How columns are stored
    #[arg(long, value_enum, default_value_t = Layout::Compact)]
    layout: Layout,

    /// How many times to scan the cached table
    #[arg(long, value_name = "N", default_value = "1")]
    passes: NonZeroU32,

    /// How many of a folder's files to cache or scan at once [default: one for each core, and
    /// at most one for each 16 MiB]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// Write what the cache returns to this file: Parquet for .parquet, an Arrow IPC file for .arrow or
    /// .feather, and otherwise an Arrow IPC stream; - streams to standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    page: PageFlag,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    /// Encoded to take less room, and decoded by each scan
    Compact,
    /// Arrow's own buffers, scanned without a copy
    Plain,
}

/// The table, and what is asked of it.
struct Job<'a> {
    options: &'a Scan,
    files: Files,
    table: Table,
    columns: Option<Vec<String>>,
    filter: Filter,
    threads: usize,
}

impl Scan {
    /// Runs the subcommand.
    pub fn run(self) -> Result<()> {
        let store = self.budget.open_store()?;
        let job = self.plan(&store)?;
        // The table is still empty, so a mistake costs no time.
        let schema = job.narrow(job.table.scan()).open().context("in --columns")?.schema().clone();
        let output = self.output.as_ref().map(|path| Output::create(path, &schema, &self.budget));
        let output = output.transpose()?;
        let page = self.page.start(&store, [Some(&self.path), self.output.as_deref()])?;

        let (load, ()) = measure(&store, || job.load())?;
        let mut passes = Vec::new();
        for number in 1..=self.passes.get() {
            let task = format!("Pass {number} of {}", self.passes);
            let (cost, found) = measure(&store, || job.pass(task))?;
            passes.push(Pass { cost, found });
        }

        // A scan of its own, so that the passes time the cache and not the output's disk.
        if let Some(mut output) = output {
            let (progress, total) = (Progress::start("Writing"), passes[0].found.rows.max(1));
            job.read_back(job.table.scan(), |batch| {
                progress.add(batch.num_rows() as f64 / total as f64);
                output.write(batch)
            })?;
            output.finish()?;
        }

        page.map(|page| page.finish("scan", &self.path)).transpose()?;

        let query = Query {
            files: job.files.paths.len(),
            threads: job.threads,
            selected_columns: job.columns,
            condition: self.condition.clone(),
        };
        let report = Report::new(&store, &job.table, self.layout, query, load, passes);
        let channel = report_channel(self.output.as_deref());
        if self.json { channel.print_json(&report) } else { channel.print(&report.to_string()) }
    }

    fn plan(&self, store: &Store) -> Result<Job<'_>> {
        let files = Files::find(&self.path, &self.budget.scratch_dir())?;
        let filter = self.condition.as_ref().map(|text| sql::filter(text, &files.schema));
        let filter = filter.transpose().context("in --where")?.unwrap_or(true.into());
        let layout = match self.layout {
            Layout::Compact => forebay::Layout::Compact,
            Layout::Plain => forebay::Layout::Plain,
        };
        let table = store
            .dataset("input")
            .layout(layout)
            .table(files.schema.clone())
            .with_context(|| format!("could not cache {}", self.path.display()))?;
        let threads = self.threads.map_or_else(
            || {
                let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
                cores.min(store.stats().limit / BYTES_PER_THREAD)
            },
            NonZeroUsize::get,
        );
        let names = self.columns.iter().flat_map(|list| column_names(list, &files.schema));
        Ok(Job {
            options: self,
            columns: (!self.columns.is_empty()).then(|| names.collect()),
            threads: threads.clamp(1, files.paths.len()),
            files,
            table,
            filter,
        })
    }
}

/// A column's whole name wins over commas and spaces, since names may have them.
fn column_names(list: &str, schema: &Schema) -> Vec<String> {
    let exists = |name: &str| schema.column_with_name(name).is_some();
    if exists(list) {
        return vec![list.to_owned()];
    }
    list.split(',').map(|name| if exists(name) { name } else { name.trim() }.to_owned()).collect()
}

impl Job<'_> {
    /// Makes each file a partition.
    fn load(&self) -> Result<()> {
        let (progress, paths) = (Progress::start("Caching"), &self.files.paths);
        let load = |index: usize| {
            let failed = || format!("could not cache {}", paths[index].display());
            let mut input = self.files.open(index, &self.options.budget.scratch_dir())?;
            let (mut writer, mut shown) = (self.table.writer(index).with_context(failed)?, 0.);
            while let Some(batch) = input.next_batch()? {
                let batch = self.files.partitions.append_to(batch, index).with_context(failed)?;
                writer.write(&batch).with_context(failed)?;
                progress.add((input.progress() - shown) / paths.len() as f64);
                shown = input.progress();
            }
            writer.finish().map(drop).with_context(failed)
        };
        parallel::map(self.threads, paths.len(), load).map(drop)
    }

    /// Scans every partition, and reads all that comes back.
    fn pass(&self, task: String) -> Result<Found> {
        let (progress, total) = (Progress::start(task), self.table.size().rows.max(1) as f64);
        let scan = |index| {
            let partition = self.table.partition(index)?;
            let found = self.read_back(partition.scan(), |batch| {
                batch.columns().iter().for_each(|column| touch(&column.to_data()));
                progress.add(batch.num_rows() as f64 / total);
                Ok(())
            })?;
            progress.add((partition.rows() - found.rows) as f64 / total);
            Ok(found)
        };
        Ok(parallel::map(self.threads, self.files.paths.len(), scan)?.into_iter().sum())
    }

    fn narrow(&self, scan: forebay::Scan) -> forebay::Scan {
        match &self.columns {
            Some(columns) => scan.columns(columns),
            None => scan,
        }
        .filter(self.filter.clone())
    }

    /// Shows `consume` the columns and rows that were asked for, in input order.
    fn read_back(
        &self,
        scan: forebay::Scan,
        mut consume: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<Found> {
        let failed =
            || format!("could not scan the cached copy of {}", self.options.path.display());
        let (mut batches, mut rows) = (self.narrow(scan).open().with_context(failed)?, 0);
        for batch in &mut batches {
            let batch = batch.with_context(failed)?;
            consume(&batch)?;
            rows += batch.num_rows() as u64;
        }
        let counters = batches.counters();
        Ok(Found {
            rows,
            segments_read: counters.segments_read,
            segments_skipped: counters.segments_skipped,
        })
    }
}

fn measure<T>(store: &Store, work: impl FnOnce() -> Result<T>) -> Result<(Step, T)> {
    let (before, start) = (store.stats(), Instant::now());
    let outcome = work()?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), store.stats());
    let step = Step {
        seconds,
        disk_bytes_read: after.disk_bytes_read - before.disk_bytes_read,
        disk_bytes_written: after.disk_bytes_written - before.disk_bytes_written,
    };
    Ok((step, outcome))
}

/// Reads every byte of an array. Without this, a pass over plain columns would only pin them.
fn touch(array: &ArrayData) {
    for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
        black_box(buffer.iter().fold(0, |sum, byte| sum ^ byte));
    }
    array.child_data().iter().for_each(touch);
}
