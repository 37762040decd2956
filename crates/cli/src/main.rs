//! The `forebay` command: size a cache on your own data, or sort it under a budget.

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
    Scan(scan::Scan),
    /// Sort a file of any size under a memory budget
    Sort(sort::Sort),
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

/// The error and its causes on one line. Arrow's errors repeat their cause, which is said once.
fn describe(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.ends_with(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
