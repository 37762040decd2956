//! The `forebay` command: size a cache on your own data, or sort it under a budget.
//!
//! Two subcommands do the work, [`scan`] and [`sort`]. Each opens a store from the options in
//! [`budget`], reads record batches through [`input`], may write them through [`output`], and
//! prints a report through [`terminal`]. `docs/command.md` is the user's manual.
//!
//! An error travels up to [`main`] as an `anyhow` chain, in which each layer adds what it was
//! doing, and is printed there as one line. The doc comments on the items that derive from `clap`
//! are the text of `--help`, so editing one changes the command's output.

mod arrow_size;
mod budget;
mod extensions;
mod input;
mod interval;
mod nested;
mod output;
mod parallel;
mod scan;
mod sort;
mod system_error;
mod terminal;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::terminal::ReportStream;

/// Size an off-heap columnar cache on your own data, or sort it under a memory budget
#[derive(Parser)]
#[command(name = "forebay", version)]
enum Command {
    /// Cache files under a memory budget, scan them, and report sizes, times and disk traffic
    Scan(scan::ScanCommand),
    /// Sort files of any size under a memory budget
    Sort(sort::SortCommand),
    /// Print a script that makes a shell complete this command's arguments
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Scan(scan) => scan.run(),
        Command::Sort(sort) => sort.run(),
        Command::Completions { shell } => print_completions(shell),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // If standard error is closed, the exit status is all that is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", terminal::printable(&describe(&error)));
    ExitCode::FAILURE
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it gets a buffer and not standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "forebay", &mut script);
    ReportStream::Stdout.print(&String::from_utf8(script)?)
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
