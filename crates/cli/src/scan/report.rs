//! The report that `forebay scan` prints, as text or as JSON.
//!
//! The same structs give both: `Display` writes the text, and `Serialize` the JSON. So the names of
//! their fields are the JSON's keys, which `docs/command.md` promises to users.

use std::{fmt, iter::Sum};

use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str};
use forebay::{Store, Table};
use indicatif::HumanCount;
use serde::Serialize;

use super::Layout;
use crate::terminal::printable;

/// The widest that a column of a printed table is padded to. A longer cell pushes the rest of its
/// own line to the right, and leaves the other lines alone.
const MAX_CELL_WIDTH: usize = 48;

/// All that one run of `forebay scan` reports.
#[derive(Serialize)]
pub struct ScanReport {
    rows: u64,
    layout: Layout,
    cached_bytes: u64,
    memory_bytes: u64,
    disk_only_bytes: u64,
    budget_bytes: u64,
    peak_bytes: u64,
    columns: Vec<ColumnSummary>,
    #[serde(flatten)]
    query: QuerySummary,
    matching_rows: u64,
    load: StepCost,
    passes: Vec<Pass>,
}

/// What was scanned, and how.
#[derive(Serialize)]
pub struct QuerySummary {
    pub files: usize,
    pub input_bytes: u64,
    /// What the same rows take as plain Arrow.
    pub arrow_bytes: u64,
    pub threads: usize,
    pub selected_columns: Option<Vec<String>>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

/// One timed scan of the whole table.
#[derive(Serialize)]
pub struct Pass {
    #[serde(flatten)]
    pub cost: StepCost,
    #[serde(flatten)]
    pub counts: ScanCounts,
}

/// The rows that a scan returned, and the segments that it read or skipped to find them.
#[derive(Default, Serialize)]
pub struct ScanCounts {
    pub rows: u64,
    pub segments_read: u64,
    pub segments_skipped: u64,
}

impl Sum for ScanCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            rows: sum.rows + part.rows,
            segments_read: sum.segments_read + part.segments_read,
            segments_skipped: sum.segments_skipped + part.segments_skipped,
        })
    }
}

/// How one column is stored, and its size in the cache.
#[derive(Serialize)]
struct ColumnSummary {
    name: String,
    encodings: Vec<&'static str>,
    bytes: u64,
}

/// The cost of loading the table, or of one pass over it. Disk traffic is the spill files' alone.
#[derive(Serialize)]
pub struct StepCost {
    pub seconds: f64,
    pub disk_bytes_read: u64,
    pub disk_bytes_written: u64,
}

impl ScanReport {
    /// Builds the report, with the sizes that the table and the store have at this moment.
    pub fn new(
        store: &Store,
        table: &Table,
        layout: Layout,
        query: QuerySummary,
        load: StepCost,
        passes: Vec<Pass>,
    ) -> Self {
        let size = table.size();
        let stats = store.stats();
        let columns = table.column_sizes().into_iter().map(|column| ColumnSummary {
            name: column.name,
            encodings: column.encodings,
            bytes: column.bytes,
        });
        Self {
            rows: size.rows,
            layout,
            cached_bytes: size.cached_bytes,
            memory_bytes: size.memory_bytes,
            disk_only_bytes: size.disk_only_bytes,
            budget_bytes: stats.limit as u64,
            peak_bytes: stats.peak as u64,
            columns: columns.collect(),
            query,
            matching_rows: passes.first().map_or(0, |pass| pass.counts.rows),
            load,
            passes,
        }
    }
}

impl fmt::Display for ScanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Alignment::{Left, Right};

        if !self.columns.is_empty() {
            let columns = self.columns.iter().map(|column| {
                [printable(&column.name), column.encodings.join(", "), human_size(column.bytes)]
            });
            write_table(f, [("Column", Left), ("Encoding", Left), ("Size", Right)], columns)?;
            writeln!(f)?;
        }

        let (memory, disk) = (human_size(self.memory_bytes), human_size(self.disk_only_bytes));
        let QuerySummary { files, input_bytes, arrow_bytes, threads, selected_columns, condition } =
            &self.query;
        if *files > 1 {
            writeln!(f, "Files   {}, {threads} at a time", HumanCount(*files as u64))?;
        }
        writeln!(f, "Rows    {}", HumanCount(self.rows))?;
        if let Some(columns) = selected_columns {
            writeln!(f, "Select  {}", printable(&columns.join(", ")))?;
        }
        if let Some((condition, Pass { counts, .. })) = condition.as_ref().zip(self.passes.first())
        {
            let [rows, skipped, all] = [
                counts.rows,
                counts.segments_skipped,
                counts.segments_skipped + counts.segments_read,
            ]
            .map(HumanCount);
            writeln!(f, "Where   {}", printable(condition))?;
            writeln!(f, "Match   {rows} rows; {skipped} of {all} segments skipped")?;
        }
        for (label, bytes) in [("Input", *input_bytes), ("Arrow", *arrow_bytes)] {
            let ratio = bytes as f64 / self.cached_bytes.max(1) as f64;
            writeln!(f, "{label}   {}, or {ratio:.2} times the cache", human_size(bytes))?;
        }
        writeln!(
            f,
            "Cached  {} ({memory} in memory, {disk} only on disk)",
            human_size(self.cached_bytes)
        )?;
        writeln!(
            f,
            "Peak    {} of the {} budget\n",
            human_size(self.peak_bytes),
            human_size(self.budget_bytes)
        )?;

        let passes = self.passes.iter().zip(1..).map(|(pass, n)| (format!("pass {n}"), &pass.cost));
        let steps =
            [("load".to_owned(), &self.load)].into_iter().chain(passes).map(|(name, step)| {
                let time = format!("{:.3} s", step.seconds);
                [name, time, human_size(step.disk_bytes_read), human_size(step.disk_bytes_written)]
            });
        write_table(
            f,
            [("Step", Left), ("Time", Right), ("Disk read", Right), ("Disk written", Right)],
            steps,
        )
    }
}

fn human_size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Writes `body` under `headings`, with each column padded to its widest cell.
fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [(&str, Alignment); N],
    body: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let lines: Vec<_> =
        [headings.map(|(title, _)| title.to_owned())].into_iter().chain(body).collect();
    let widths: [usize; N] = std::array::from_fn(|i| {
        let widths = lines.iter().map(|line| measure_text_width(&line[i]));
        widths.max().unwrap_or(0).min(MAX_CELL_WIDTH)
    });
    for line in &lines {
        let cells: [_; N] =
            std::array::from_fn(|i| pad_str(&line[i], widths[i], headings[i].1, None));
        writeln!(f, "{}", cells.join("  "))?;
    }
    Ok(())
}
