//! Runs many queries at once on cached tables, and reports their failures, time and resident size.
//!
//! ```sh
//! cargo bench -p forebay-datafusion --bench at_once -- --data DIR --memory 192MiB --at-once 1,12
//! ```

#[path = "../tpch/queries.rs"]
mod queries;
mod resident;

use anyhow::Context;
use clap::Parser;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use forebay::Store;
use forebay_datafusion::SessionExt;
use futures::{StreamExt, TryStreamExt, stream};
use resident::PeakResident;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, process};

/// For the query of `--beside`.
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_millis(50);
const RUNS_ALONE: usize = 10;

#[derive(Parser)]
struct Args {
    /// A folder in which each NAME.parquet is the table NAME
    #[arg(long)]
    data: PathBuf,
    /// A folder of .sql files, in place of TPC-H's queries
    #[arg(long)]
    queries: Option<PathBuf>,
    #[arg(long)]
    memory: bytesize::ByteSize,
    /// For each round, how many queries run at a time
    #[arg(long, value_delimiter = ',')]
    at_once: Vec<usize>,
    /// `target_partitions`, if not what the budget gives
    #[arg(long)]
    partitions: Option<usize>,
    /// Also print each query's time and the resident size during it
    #[arg(long)]
    each: bool,
    /// Afterwards, compare the results with those of DataFusion with no limit
    #[arg(long)]
    check: bool,
    /// Read the files, and cache nothing
    #[arg(long)]
    uncached: bool,
    /// Meanwhile, run this query again and again, and report how long it takes
    #[arg(long, value_name = "SQL")]
    beside: Option<String>,
    /// Cargo gives this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each file of a folder that has this extension, by its name without that.
fn files(folder: &Path, extension: &str) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(name) =
            path.file_stem().filter(|_| path.extension() == Some(extension.as_ref()))
        {
            files.insert(name.to_string_lossy().into_owned(), path);
        }
    }
    Ok(files)
}

fn statements(folder: Option<&Path>) -> anyhow::Result<Vec<(String, String)>> {
    let Some(folder) = folder else {
        return Ok((1..=22).map(|number| (format!("Q{number}"), queries::tpch(number))).collect());
    };
    let mut statements = Vec::new();
    for (name, path) in files(folder, "sql")? {
        let parsed = datafusion::sql::parser::DFParser::parse_sql(&fs::read_to_string(path)?)?;
        statements.extend(
            parsed.iter().zip(1..).map(|(sql, part)| (format!("{name}.{part}"), sql.to_string())),
        );
    }
    Ok(statements)
}

async fn register(session: &SessionContext, data: &Path) -> anyhow::Result<Vec<String>> {
    let files = files(data, "parquet")?;
    for (name, path) in &files {
        session
            .register_parquet(name, path.to_str().context("a path")?, Default::default())
            .await?;
    }
    Ok(files.into_keys().collect())
}

/// A hash of the result's rows that ignores their order, since rows that tie may come in any. The rows themselves
/// would count toward the resident size.
async fn answer(session: SessionContext, sql: String) -> anyhow::Result<u64> {
    let mut batches = session.sql(&sql).await?.execute_stream().await?;
    let mut sum = 0_u64;
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            let mut hasher = DefaultHasher::new();
            for column in batch.columns() {
                array_value_to_string(column, row)?.hash(&mut hasher);
            }
            sum = sum.wrapping_add(hasher.finish());
        }
    }
    Ok(sum)
}

/// Times a query until `should_stop`, given the number of runs so far. Returns the times in order.
async fn times_of(
    session: SessionContext,
    sql: String,
    should_stop: impl Fn(usize) -> bool,
) -> anyhow::Result<Vec<Duration>> {
    let mut times = Vec::new();
    while times.is_empty() || !should_stop(times.len()) {
        let start = Instant::now();
        tokio::spawn(answer(session.clone(), sql.clone())).await??;
        times.push(start.elapsed());
        tokio::time::sleep(PAUSE_BETWEEN_RUNS).await;
    }
    times.sort();
    Ok(times)
}

fn summary(times: &[Duration]) -> String {
    let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
    format!("{} runs, with a median of {median:.0?} and a longest of {longest:.0?}", times.len())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let statements = statements(args.queries.as_deref())?;
    let resident = PeakResident::watch(process::id());
    let store = Store::builder().memory(args.memory.as_u64().try_into()?).build()?;
    let session = SessionContext::new().with_forebay(&store)?;
    for table in register(&session, &args.data).await? {
        if !args.uncached {
            session.cache_table(table).await?.fill(&session.state()).await?;
        }
    }
    if let Some(partitions) = args.partitions {
        session.sql(&format!("SET datafusion.execution.target_partitions = {partitions}")).await?;
    }
    println!("Filling the caches: {} MiB resident", resident.take_mebibytes());

    let have_rounds_ended = Arc::new(AtomicBool::new(false));
    let mut beside = None;
    if let Some(sql) = args.beside {
        let alone = times_of(session.clone(), sql.clone(), |runs| runs == RUNS_ALONE).await?;
        println!("The other query, alone: {}", summary(&alone));
        let have_ended = have_rounds_ended.clone();
        beside =
            Some(tokio::spawn(times_of(session.clone(), sql, move |_| have_ended.load(Relaxed))));
    }

    let mut answers = Vec::new();
    for at_once in args.at_once {
        let start = Instant::now();
        let run = async |(name, sql): &(String, String)| {
            let start = Instant::now();
            (
                name.clone(),
                tokio::spawn(answer(session.clone(), sql.clone())).await,
                start.elapsed(),
            )
        };
        let mut outcomes = stream::iter(&statements).map(run).buffer_unordered(at_once);
        let (mut failures, mut peak) = (0, 0);
        while let Some((name, outcome, time)) = outcomes.next().await {
            let resident = resident.take_mebibytes();
            peak = peak.max(resident);
            if args.each {
                println!("{name}: {:.2} s, {resident} MiB", time.as_secs_f64());
            }
            match outcome? {
                Ok(rows) => answers.push((name, rows)),
                Err(error) => {
                    failures += 1;
                    println!("{name} fails: {error}");
                }
            }
        }
        let (count, seconds) = (statements.len(), start.elapsed().as_secs_f64());
        println!(
            "{at_once} at a time: {failures} of {count} fail, {seconds:.1} s, {peak} MiB resident"
        );
    }

    have_rounds_ended.store(true, Relaxed);
    if let Some(times) = beside {
        println!("The other query, beside them: {}", summary(&times.await??));
    }

    if args.check {
        let stock = SessionContext::new();
        register(&stock, &args.data).await?;
        let start = Instant::now();
        for (name, sql) in statements {
            let began = Instant::now();
            let wanted = answer(stock.clone(), sql).await?;
            if args.each {
                println!("{name} on stock: {:.2} s", began.elapsed().as_secs_f64());
            }
            if answers.iter().any(|(other, rows)| *other == name && *rows != wanted) {
                println!("{name} differs from stock");
            }
        }
        println!("Stock, on Parquet with no limit: {:.1} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}
