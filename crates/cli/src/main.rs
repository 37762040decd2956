//! The `forebay` command: size a cache on your own data, or sort it under a budget.
//!
//! There are two subcommands, [`scan`] and [`sort`]. Each opens a store from the options in
//! [`budget`], reads record batches through [`input`], may write them through [`output`], and
//! prints a report through [`terminal`]. `docs/command.md` is the user's manual.
//!
//! An error travels up to [`main`] as an `anyhow` chain, in which each layer adds what it was
//! doing, and is printed there as one line. The doc comments on the items that derive from `clap`
//! are the text of `--help`, so editing one changes the command's output.

mod budget;
mod input;
mod interval;
mod nested;
mod output;
mod scan;
mod sort;
mod system_error;
mod terminal;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

/// Size an off-heap columnar cache on your own data, or sort it under a memory budget
#[derive(Parser)]
#[command(name = "forebay", version)]
enum Command {
    /// Cache a file or a folder under a memory budget, scan it, and report sizes, times and disk traffic
    Scan(scan::ScanCommand),
    /// Sort a file of any size under a memory budget
    Sort(sort::SortCommand),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Scan(scan) => scan.run(),
        Command::Sort(sort) => sort.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // If standard error is closed, the exit status is all that is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", terminal::printable(&describe(&error)));
    ExitCode::FAILURE
}

/// Joins the error and its causes into one line, with colons between them.
///
/// An Arrow error's message already ends with its cause, so a cause that the line ends with is left
/// out.
fn describe(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.ends_with(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
