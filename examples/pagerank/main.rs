//! PageRank over an edge list that need not fit in memory.
//!
//! `edges.rs` parses the text, one line at a time. `graph.rs` caches the edges in a store, which
//! spills them if need be, and reads them all once in each iteration.
//!
//! `cargo run --release --example pagerank -- --edges FILE --iterations 20 --memory 32MiB`

mod edges;
mod graph;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Parser;
use forebay::Store;
use graph::GraphBuilder;
use std::io::{self, BufWriter, Read, Write};
use std::{fs::File, path::PathBuf, process::ExitCode};

/// Prints `vertex rank` for every vertex of a directed graph, in order of id.
///
/// Damping is 0.85, and the rank of vertices that no edge leaves is spread evenly. A repeated edge
/// counts each time. Beyond the budget, the process needs up to 20 bytes for each vertex.
#[derive(Parser)]
struct Options {
    /// A text file with a source, a target and an optional weight, which is ignored, on each line
    ///
    /// Ids are whole numbers below 2^64. Spaces, tabs, commas or semicolons separate the fields.
    /// A header, blank lines and # comments are skipped.
    #[arg(long, value_name = "FILE")]
    edges: PathBuf,
    /// How many iterations to run
    #[arg(long, value_name = "N", default_value_t = 20)]
    iterations: u32,
    /// The memory budget, at least 4MiB. Edges beyond it spill to disk
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    // A reader that has seen enough, as `head` has, closes the pipe. That is no failure.
    if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(Options { edges, iterations, memory }: &Options) -> Result<()> {
    let store = Store::builder().memory(memory.as_u64().try_into()?).build()?;
    let text = File::open(edges).with_context(|| format!("could not open {}", edges.display()))?;
    rank(&store, text, *iterations, io::stdout().lock())
}

/// Reads the edges in `text`, and writes each vertex's id and rank to `output`, in order of id.
fn rank(store: &Store, text: impl Read, iterations: u32, output: impl Write) -> Result<()> {
    let scope = store.scope("pagerank")?;
    let mut builder = GraphBuilder::new(&scope)?;
    edges::read(text, |source, target| builder.push(source, target))
        .context("could not load the edges")?;
    let graph = builder.finish()?;
    if graph.links.rows() == 0 {
        eprintln!("warning: the file has no edges");
    }

    let ranks = graph.ranks(iterations)?;
    let mut output = BufWriter::new(output);
    for block in graph.vertices.blocks()? {
        for &[id, number] in block?.iter() {
            writeln!(output, "{id} {:e}", ranks[number as usize])?;
        }
    }
    Ok(output.flush()?)
}
