//! `forebay scan`: caches a file, reads it back, and reports what that took.

mod report;

use std::{hint::black_box, num::NonZeroU32, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_data::ArrayData;
use forebay::{Store, Table};
use serde::Serialize;

use self::report::{Report, Step};
use crate::{
    budget::Budget,
    input::Input,
    output::Output,
    terminal::{self, Progress},
};

/// The subcommand's arguments.
#[derive(clap::Args)]
pub struct Scan {
    /// A Parquet file, or an Arrow IPC stream or file, with any extension
    file: PathBuf,

    #[command(flatten)]
    budget: Budget,

    /// How columns are stored
    #[arg(long, value_enum, default_value_t = Layout::Compact)]
    layout: Layout,

    /// How many times to scan the cached table
    #[arg(long, value_name = "N", default_value = "1")]
    passes: NonZeroU32,

    /// Write what the cache returns to this file, as an Arrow IPC stream
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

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

impl Scan {
    /// Runs the subcommand.
    pub fn run(self) -> Result<()> {
        let store = self.budget.open_store()?;
        let input = Input::open(&self.file, &self.budget.scratch_dir())?;
        let schema = input.schema();
        let output = self.output.as_ref().map(|path| Output::create(path, &schema)).transpose()?;

        let layout = match self.layout {
            Layout::Compact => forebay::Layout::Compact,
            Layout::Plain => forebay::Layout::Plain,
        };
        let table = store
            .dataset("input")
            .layout(layout)
            .table(schema)
            .with_context(|| self.not_cached())?;
        let load = measure(&store, || self.load(input, &table))?;

        let mut passes = Vec::new();
        for number in 1..=self.passes.get() {
            let task = format!("Pass {number} of {}", self.passes);
            passes.push(measure(&store, || {
                self.read_back(&table, task, |batch| {
                    batch.columns().iter().for_each(|column| touch(&column.to_data()));
                    Ok(())
                })
            })?);
        }

        // A scan of its own, so that the passes time the cache and not the output's disk.
        if let Some(mut output) = output {
            self.read_back(&table, "Writing".into(), |batch| output.write(batch))?;
            output.finish()?;
        }

        let report = Report::new(&store, &table, self.layout, load, passes);
        if self.json { terminal::print_json(&report) } else { terminal::print(&report.to_string()) }
    }

    fn load(&self, mut input: Input, table: &Table) -> Result<()> {
        let progress = Progress::start("Caching");
        let mut writer = table.writer(0).with_context(|| self.not_cached())?;
        while let Some(batch) = input.next_batch()? {
            writer.write(&batch).with_context(|| self.not_cached())?;
            progress.set(input.progress());
        }
        writer.finish().with_context(|| self.not_cached())?;
        Ok(())
    }

    fn not_cached(&self) -> String {
        format!("could not cache {}", self.file.display())
    }

    /// Shows `consume` every batch of the table, in input order.
    fn read_back(
        &self,
        table: &Table,
        task: String,
        mut consume: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let failed = || format!("could not scan the cached copy of {}", self.file.display());
        let progress = Progress::start(task);
        let (total, mut rows) = (table.size().rows.max(1), 0);
        for batch in table.scan().open().with_context(failed)? {
            let batch = batch.with_context(failed)?;
            consume(&batch)?;
            rows += batch.num_rows();
            progress.set(rows as f64 / total as f64);
        }
        Ok(())
    }
}

fn measure(store: &Store, work: impl FnOnce() -> Result<()>) -> Result<Step> {
    let (before, start) = (store.stats(), Instant::now());
    work()?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), store.stats());
    Ok(Step {
        seconds,
        disk_bytes_read: after.disk_bytes_read - before.disk_bytes_read,
        disk_bytes_written: after.disk_bytes_written - before.disk_bytes_written,
    })
}

/// Reads every byte of an array. Without this, a pass over plain columns would only pin them.
fn touch(array: &ArrayData) {
    for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
        black_box(buffer.iter().fold(0, |sum, byte| sum ^ byte));
    }
    array.child_data().iter().for_each(touch);
}
