//! What a scan found, as text and as JSON.

use std::fmt;

use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str};
use forebay::{Store, Table};
use indicatif::HumanCount;
use serde::Serialize;

use super::Layout;
use crate::terminal::printable;

/// A longer cell pushes the rest of its own line to the right, and leaves the other lines alone.
const MAX_CELL_WIDTH: usize = 48;

/// The field names are those of the JSON object.
#[derive(Serialize)]
pub struct Report {
    rows: u64,
    layout: Layout,
    cached_bytes: u64,
    memory_bytes: u64,
    disk_only_bytes: u64,
    budget_bytes: u64,
    peak_bytes: u64,
    columns: Vec<Column>,
    load: Step,
    passes: Vec<Step>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    encodings: Vec<&'static str>,
    bytes: u64,
}

/// The cost of loading the table, or of one pass over it. Disk traffic is the spill files' alone.
#[derive(Serialize)]
pub struct Step {
    pub seconds: f64,
    pub disk_bytes_read: u64,
    pub disk_bytes_written: u64,
}

impl Report {
    /// Takes the sizes as they are now.
    pub fn new(
        store: &Store,
        table: &Table,
        layout: Layout,
        load: Step,
        passes: Vec<Step>,
    ) -> Self {
        let (size, stats) = (table.size(), store.stats());
        let columns = table.columns().into_iter().map(|column| Column {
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
            load,
            passes,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Alignment::{Left, Right};

        if !self.columns.is_empty() {
            let columns = self.columns.iter().map(|column| {
                [printable(&column.name), column.encodings.join(", "), size(column.bytes)]
            });
            grid(f, [("Column", Left), ("Encoding", Left), ("Size", Right)], columns)?;
            writeln!(f)?;
        }

        let (memory, disk) = (size(self.memory_bytes), size(self.disk_only_bytes));
        writeln!(f, "Rows    {}", HumanCount(self.rows))?;
        writeln!(
            f,
            "Cached  {} ({memory} in memory, {disk} only on disk)",
            size(self.cached_bytes)
        )?;
        writeln!(
            f,
            "Peak    {} of the {} budget\n",
            size(self.peak_bytes),
            size(self.budget_bytes)
        )?;

        let passes = self.passes.iter().zip(1..).map(|(pass, n)| (format!("pass {n}"), pass));
        let steps =
            [("load".to_owned(), &self.load)].into_iter().chain(passes).map(|(name, step)| {
                let time = format!("{:.3} s", step.seconds);
                [name, time, size(step.disk_bytes_read), size(step.disk_bytes_written)]
            });
        grid(
            f,
            [("Step", Left), ("Time", Right), ("Disk read", Right), ("Disk written", Right)],
            steps,
        )
    }
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn grid<const N: usize>(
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
