//! The 22 TPC-H queries on two executors of 256 MiB, beside stock Ballista with all the memory that
//! it wants; and then with executors killed at random.
//!
//! ```sh
//! cargo bench -p forebay-ballista --bench tpch -- DATA
//! ```
//!
//! `DATA` holds the output of `tpchgen-cli parquet`. Every answer is checked against DataFusion's. With
//! `--memory-only` after it, each query runs once, and only the executors' resident size is reported.

#[path = "../../tests/cluster/fleet.rs"]
mod fleet;
#[path = "../../examples/cluster/processes.rs"]
mod processes;
#[path = "../../../datafusion/benches/tpch/queries.rs"]
mod queries;
#[path = "../../../datafusion/benches/at_once/resident.rs"]
mod resident;
mod stock;

use anyhow::{Context, ensure};
use ballista_core::extension::SessionStateExt;
use datafusion::prelude::SessionContext;
use fleet::{Fleet, TABLES, register, rows, state};
use forebay_ballista::ClusterExt;
use resident::PeakResident;
use std::time::{Duration, Instant};
use std::{env, fs, path::Path, process::Command};

/// The variable that makes this program a stock scheduler or executor.
const ROLE: &str = "STOCK_BALLISTA_ROLE";
const VCORES: usize = 1;
const PARTITIONS: usize = 2 * VCORES;
/// How often each query is timed. The median is reported.
const ROUNDS: usize = 3;

/// Each query's SQL, with the rows that DataFusion gives for it in one process.
type Answers = Vec<(String, Vec<String>)>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if let Ok(role) = env::var(ROLE) {
        return stock::serve(&role).await;
    }
    let data = env::args().skip(1).find(|argument| argument != "--bench");
    let data = fs::canonicalize(data.context("name the folder of TPC-H's Parquet files")?)?;
    let local = register(SessionContext::new(), &data).await;
    let mut answers = Answers::new();
    for sql in (1..=22).map(queries::tpch) {
        answers.push((sql.clone(), rows(&local, &sql).await?));
    }
    memory(&data, &answers).await?;
    if env::args().any(|argument| argument == "--memory-only") {
        return Ok(());
    }
    speed(&data, &answers).await?;
    kills(&data, &answers).await
}

async fn fleet() -> Fleet {
    Fleet::start(&[], &["--memory=256MiB", &format!("--vcores={VCORES}")], 2).await
}

/// Makes a session in which every table has a cache, which is still empty.
async fn cached(fleet: &Fleet, data: &Path) -> anyhow::Result<SessionContext> {
    let session = register(fleet.session(PARTITIONS, true).await, data).await;
    for table in TABLES {
        session.cache_table(table).await?;
    }
    Ok(session)
}

/// Runs each query with caches and without, and reports the most that an executor had resident.
async fn memory(data: &Path, answers: &Answers) -> anyhow::Result<()> {
    let fleet = fleet().await;
    let peaks =
        Vec::from_iter(fleet.processes.executors.iter().map(|it| PeakResident::watch(it.id())));
    let uncached = register(fleet.session(PARTITIONS, true).await, data).await;
    for (name, session) in [("cached", cached(&fleet, data).await?), ("not cached", uncached)] {
        let mut by_query = Vec::new();
        for (number, (sql, answer)) in (1..).zip(answers) {
            ensure!(rows(&session, sql).await? == *answer, "Q{number} is wrong");
            by_query.extend(peaks.iter().map(|peak| (peak.take_mebibytes(), number)));
        }
        let (peak, number) = by_query.into_iter().max().context("there is no query")?;
        println!("An executor's peak resident size, {name}: {peak} MiB, in Q{number}");
    }
    Ok(())
}

/// Times each query on Forebay with caches, on Forebay without them, and on stock Ballista.
async fn speed(data: &Path, answers: &Answers) -> anyhow::Result<()> {
    let fleet = fleet().await;
    let ours = cached(&fleet, data).await?;
    let uncached = register(fleet.session(PARTITIONS, true).await, data).await;
    let mut stock =
        processes::Processes::start(Command::new(env::current_exe()?).env(ROLE, "scheduler"))?;
    for _ in 0..2 {
        stock.add(Command::new(env::current_exe()?).env(ROLE, "executor"), 0)?;
    }
    let theirs =
        state(PARTITIONS, true).upgrade_for_ballista(format!("http://{}", stock.address))?;
    let theirs = register(SessionContext::new_with_state(theirs), data).await;

    for (number, (sql, answer)) in (1..).zip(answers) {
        ensure!(rows(&ours, sql).await? == *answer, "Q{number} is wrong in the first run");
    }

    println!("| Query | Cached, ms | Not cached, ms | Stock, ms |\n|---|--:|--:|--:|");
    // For the geometric means, the sums of the logarithms of the speedups: cached, and not cached.
    let mut log_speedups = [0.; 2];
    for (number, (sql, answer)) in (1..).zip(answers) {
        let mut times = [[0.; ROUNDS]; 3];
        for round in 0..ROUNDS {
            for (session, times) in [&ours, &uncached, &theirs].into_iter().zip(&mut times) {
                let start = Instant::now();
                let rows = rows(session, sql).await?;
                times[round] = start.elapsed().as_secs_f64() * 1e3;
                ensure!(rows == *answer, "Q{number} is wrong");
            }
        }
        let [cached, uncached, stock] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("| Q{number} | {cached:.0} | {uncached:.0} | {stock:.0} |");
        log_speedups =
            [log_speedups[0] + (stock / cached).ln(), log_speedups[1] + (stock / uncached).ln()];
    }
    let [cached, uncached] = log_speedups.map(|sum| (sum / answers.len() as f64).exp());
    let status = ours.cluster_status().await?;
    println!(
        "\nGeometric mean: {cached:.2} times stock Ballista's speed cached, and {uncached:.2} not cached."
    );
    println!(
        "{} cached reads ran on the owner, and {} elsewhere.",
        status.reads, status.refused_reads
    );
    Ok(())
}

/// Kills an executor during each of 20 random queries, and counts those that still succeed.
///
/// Every other query starts with its caches empty, so that the kill may hit a fill. Each query is
/// first timed from the same state, and the kill comes at a random part of that time.
async fn kills(data: &Path, answers: &Answers) -> anyhow::Result<()> {
    let mut fleet = fleet().await;
    let mut random = fastrand::Rng::with_seed(7);
    let session = cached(&fleet, data).await?;
    let (mut right, mut failed, mut missed) = (0, 0, 0);
    let mut longest = Duration::ZERO;
    for kill in 0..20 {
        let (sql, answer) = &answers[random.usize(..answers.len())];
        let prepare = async || match kill % 2 {
            0 => session.uncache(&session.sql(sql).await?).await.map(drop),
            _ => rows(&session, sql).await.map(drop),
        };
        prepare().await?;
        let start = Instant::now();
        rows(&session, sql).await?;
        let moment = start.elapsed().mul_f64(random.f64());
        prepare().await?;

        let start = Instant::now();
        let query = fleet::spawn(&session, sql);
        tokio::time::sleep(moment).await;
        missed += usize::from(query.is_finished());
        fleet.kill(random.usize(..2));
        match query.await? {
            Ok(rows) => {
                ensure!(rows == *answer, "a wrong answer at kill {kill}");
                right += 1;
            }
            Err(error) => {
                println!("Kill {kill}: {error}");
                failed += 1;
            }
        }
        longest = longest.max(start.elapsed());
        ensure!(rows(&session, sql).await? == *answer, "a wrong answer after kill {kill}");
        fleet.add(0).await;
    }
    println!(
        "\n20 kills: {right} queries right ({missed} had just ended) and {failed} failed, the longest \
         in {longest:.1?}. The next query was right each time."
    );
    Ok(())
}
