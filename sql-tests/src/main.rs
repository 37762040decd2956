//! Runs DataFusion's own SQL tests on stock DataFusion and then with Forebay, and fails if a
//! statement that passes on stock does not pass with Forebay.
//!
//! Each file runs three times, once in each [`Mode`], and files run in parallel. `run` gives the
//! outcome of each statement, and `verdict` decides whether a difference from the expected result
//! is allowed.
//!
//! ```sh
//! cargo run -p forebay-sql-tests                  # every file
//! cargo run -p forebay-sql-tests -- joins.slt     # some
//! ```

mod files;
mod run;
mod sessions;
mod verdict;

use anyhow::ensure;
use clap::Parser;
use files::TestFiles;
use futures::{StreamExt, stream};
use sessions::Mode;
use std::collections::BTreeMap;
use std::path::PathBuf;
use verdict::Verdict;

#[derive(Parser)]
struct Args {
    /// Paths below the `test_files` folder of the datafusion-sqllogictest crate; all if none
    files: Vec<PathBuf>,
}

/// How many statements got each verdict in each mode.
type VerdictCounts = BTreeMap<(Mode, Verdict), usize>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let test_files = TestFiles::enter()?;
    let mut names = Args::parse().files;
    if names.is_empty() {
        names = test_files.all()?;
    }
    let files = names.len();
    let tasks =
        stream::iter(names).map(|name| tokio::spawn(compare_modes(test_files.path(&name), name)));
    let mut tasks = tasks.buffer_unordered(std::thread::available_parallelism()?.get());

    let mut totals = VerdictCounts::new();
    while let Some(counts) = tasks.next().await {
        for (key, count) in counts?? {
            *totals.entry(key).or_default() += count;
        }
    }
    println!("{files} files");
    for ((mode, verdict), count) in &totals {
        println!("{mode:?}: {count} {verdict}");
    }
    let caches = sessions::tables_cached();
    let refusals = sessions::refusals();
    println!("Spilling: {caches} tables cached, {refusals} operators refused their memory");
    ensure!(totals.contains_key(&(Mode::Stock, Verdict::Passed)), "nothing passed on stock");
    ensure!(
        totals.keys().all(|(_, verdict)| *verdict != Verdict::Failed),
        "some statements failed"
    );
    Ok(())
}

/// Runs one file in every mode, and counts the verdicts. Prints each statement that only stock
/// DataFusion passes.
async fn compare_modes(path: PathBuf, name: PathBuf) -> anyhow::Result<VerdictCounts> {
    let mut counts = VerdictCounts::new();
    let on_stock = run::run_file(&path, &name, Mode::Stock).await?;
    for outcome in &on_stock {
        let verdict = if outcome.error.is_none() { Verdict::Passed } else { Verdict::FailsOnStock };
        *counts.entry((Mode::Stock, verdict)).or_default() += 1;
    }
    for mode in [Mode::Defaults, Mode::Spilling] {
        let outcomes = run::run_file(&path, &name, mode).await?;
        // A failure does not stop a file, so every mode has an outcome for the same statements.
        let pairs = outcomes.iter().zip(&on_stock);
        for (outcome, _) in pairs.filter(|(_, stock)| stock.error.is_none()) {
            let verdict = Verdict::of(outcome);
            if verdict == Verdict::Failed {
                let error = outcome.error.as_ref().map(ToString::to_string).unwrap_or_default();
                println!("FAILED {} ({mode:?})\n{error}\n", outcome.location);
            }
            *counts.entry((mode, verdict)).or_default() += 1;
        }
    }
    Ok(counts)
}
