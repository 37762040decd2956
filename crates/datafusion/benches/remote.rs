//! The 22 TPC-H queries on an S3 server that is slowed to 30 ms a request and 100 MB/s.
//!
//! ```sh
//! cargo bench -p forebay-datafusion --bench remote -- DATA [warm] [cold] [restart] [lake] [NUMBER…]
//! ```
//!
//! `DATA` holds the output of `tpchgen-cli parquet`. Every answer is checked against stock DataFusion's. A number shows that query's
//! warm plan, beside `cache_table`'s. With
//! `-- DATA run PROGRAM ARGUMENTS…`, it only serves the tables while a rival runs, with the `AWS_…` variables set.

#[path = "tpch/queries.rs"]
mod queries;
#[allow(dead_code)]
#[path = "../../objects/tests/objects/server.rs"]
mod server;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store};
use forebay_datafusion::{RangeCache, SessionExt};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, aws::AmazonS3Builder};
use server::{ROUND_TRIP, Server};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{collections::BTreeSet, env, fs, path::Path, sync::Arc, time::Instant};

const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];
const BUCKET: &str = "s3://bucket";
/// The variable that makes this program fill the cache in a folder, and wait to be killed.
const VICTIM_FOLDER: &str = "FOREBAY_VICTIM_FOLDER";

/// Rows that tie may come in any order.
type Answer = BTreeSet<String>;

struct Bench {
    server: Server,
    data: String,
    answers: Vec<Answer>,
}

/// One run of some queries.
struct Pass {
    milliseconds: Vec<f64>,
    megabytes: Vec<f64>,
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    if let Some(folder) = env::var_os(VICTIM_FOLDER) {
        return runtime.block_on(fill_until_killed(folder.as_ref()));
    }
    // On the client's threads, the server would wait for the queries' work.
    let servers = tokio::runtime::Runtime::new()?;
    runtime.block_on(run(servers.block_on(Server::start())))
}

async fn run(server: Server) -> Result<()> {
    let mut arguments = env::args().skip(1).filter(|argument| argument != "--bench");
    let data = arguments.next().context("name the folder of TPC-H's Parquet files")?;
    let parts = Vec::from_iter(arguments);
    for file in TABLES.map(|table| format!("{table}.parquet")) {
        server
            .client()
            .put(&file.as_str().into(), fs::read(format!("{data}/{file}"))?.into())
            .await?;
    }
    server.state.lock().is_slow = true;
    if let [part, program, arguments @ ..] = &parts[..]
        && part == "run"
    {
        let rival = Command::new(program).args(arguments).envs(server.environment()).status()?;
        ensure!(rival.success(), "{program} has failed");
        return Ok(());
    }
    let (local, mut answers) = (register(SessionContext::new(), &data).await?, Vec::new());
    for number in 1..=22 {
        answers.push(answer(&local, number).await?);
    }
    let bench = Bench { server, data, answers };
    let is_wanted = |name: &str| parts.is_empty() || parts.iter().any(|part| part == name);
    let stock = match is_wanted("cold") || is_wanted("restart") {
        true => Some(
            bench
                .pass(&remote(SessionContext::new(), bench.server.client()).await?, 1..=22)
                .await?,
        ),
        false => None,
    };
    if is_wanted("warm") {
        bench.warm(stock.as_ref()).await?;
    }
    if let Some(stock) = stock.as_ref().filter(|_| is_wanted("cold")) {
        bench.cold(stock).await?;
    }
    if is_wanted("restart") {
        bench.restart().await?;
    }
    for number in parts.iter().filter_map(|part| part.parse().ok()) {
        bench.explain(number).await?;
    }
    if is_wanted("lake") {
        bench.lake().await?;
    }
    Ok(())
}

async fn register(session: SessionContext, folder: &str) -> Result<SessionContext> {
    for table in TABLES {
        session
            .register_parquet(table, format!("{folder}/{table}.parquet"), Default::default())
            .await?;
    }
    Ok(session)
}

async fn remote(session: SessionContext, bucket: Arc<dyn ObjectStore>) -> Result<SessionContext> {
    session.register_object_store(&BUCKET.parse()?, bucket);
    register(session, BUCKET).await
}

fn with_forebay(mebibytes: usize) -> Result<SessionContext> {
    Ok(SessionContext::new().with_forebay(&Store::builder().memory(mebibytes * MIB).build()?)?)
}

fn with_folder(folder: &Path) -> Result<SessionContext> {
    let store = Store::builder().memory(512 * MIB).build()?;
    let cache = RangeCache::open(store.keyed_cache("remote files").folder(folder))?;
    Ok(SessionContext::new().with_forebay(&store)?.with_remote_cache(Some(cache))?)
}

async fn answer(session: &SessionContext, number: usize) -> Result<Answer> {
    let rows = session.sql(&queries::tpch(number)).await?.collect().await?;
    Ok(pretty_format_batches(&rows)?.to_string().lines().map(str::to_owned).collect())
}

async fn fill_until_killed(folder: &Path) -> Result<()> {
    let bucket = AmazonS3Builder::from_env().with_url(BUCKET).build()?;
    let session = remote(with_folder(folder)?, Arc::new(bucket)).await?;
    loop {
        for number in 1..=22 {
            answer(&session, number).await?;
        }
        println!("a pass has ended");
    }
}

fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

/// The ratio of the sums, the geometric mean of the ratios, and their range.
fn compare(values: &[f64], bases: &[f64]) -> String {
    let mut ratios = Vec::from_iter(values.iter().zip(bases).map(|(value, base)| value / base));
    ratios.sort_by(f64::total_cmp);
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (total, least, most) = (sum(values) / sum(bases), ratios[0], ratios[ratios.len() - 1]);
    format!("{total:.2} in all, {mean:.2} as a geometric mean, from {least:.2} to {most:.2}")
}

impl Bench {
    async fn pass(
        &self,
        session: &SessionContext,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Result<Pass> {
        let mut pass = Pass { milliseconds: Vec::new(), megabytes: Vec::new() };
        for number in numbers {
            self.server.take_bytes();
            let start = Instant::now();
            ensure!(
                answer(session, number).await? == self.answers[number - 1],
                "Q{number} is wrong"
            );
            pass.milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
            pass.megabytes.push(self.server.take_bytes() as f64 / 1e6);
        }
        Ok(pass)
    }

    async fn warm(&self, stock: Option<&Pass>) -> Result<()> {
        let ample = remote(with_forebay(512)?, self.server.client()).await?;
        let tight = remote(with_forebay(64)?, self.server.client()).await?;
        let declared = self.declared().await?;
        let local = register(SessionContext::new(), &self.data).await?;
        for table in TABLES {
            declared.cache_table(table).await?.fill(&declared.state()).await?;
        }
        for (name, session) in [("512 MiB", &ample), ("64 MiB", &tight)] {
            for number in 1..=2 {
                let Pass { milliseconds, megabytes } = self.pass(session, 1..=22).await?;
                println!(
                    "Pass {number} in {name}: {:.0} ms, {:.0} MB fetched",
                    sum(&milliseconds),
                    sum(&megabytes)
                );
            }
        }
        let (mut medians, mut fetched) = ([(); 4].map(|()| Vec::new()), 0.);
        println!(
            "\n| Query | Warm in 512 MiB, ms | In 64 MiB | `cache_table` | Stock on local files |\n|---|--:|--:|--:|--:|"
        );
        let mut passes = [(); 4].map(|()| Vec::new());
        for _ in 0..3 {
            for (session, passes) in
                [&ample, &tight, &declared, &local].into_iter().zip(&mut passes)
            {
                let pass = self.pass(session, 1..=22).await?;
                fetched += sum(&pass.megabytes);
                passes.push(pass.milliseconds);
            }
        }
        for query in 0..22 {
            print!("| Q{} |", query + 1);
            for (passes, medians) in passes.iter().zip(&mut medians) {
                let mut times = Vec::from_iter(passes.iter().map(|pass| pass[query]));
                times.sort_by(f64::total_cmp);
                medians.push(times[1]);
                print!(" {:.0} |", times[1]);
            }
            println!();
        }
        let [ample, tight, declared, local] = medians;
        let less_a_trip =
            Vec::from_iter(ample.iter().map(|time| time - ROUND_TRIP.as_secs_f64() * 1e3));
        println!(
            "\nFetched while warm: {fetched} MB. The 22 take {:.0} ms in 512 MiB",
            sum(&ample)
        );
        if let Some(stock) = stock {
            println!("Speed over stock's on the server: {}", compare(&stock.milliseconds, &ample));
        }
        println!("Speed over stock's on local files: {}", compare(&local, &ample));
        println!(
            "Time less one round trip, over `cache_table`'s: {}",
            compare(&less_a_trip, &declared)
        );
        println!("Speed in 64 MiB over stock's on local files: {}\n", compare(&local, &tight));
        Ok(())
    }

    async fn explain(&self, number: usize) -> Result<()> {
        let warm = remote(with_forebay(512)?, self.server.client()).await?;
        for session in [warm, self.declared().await?] {
            println!("Q{number}: {:.0?} ms", self.pass(&session, [number; 4]).await?.milliseconds);
            session
                .sql(&format!("EXPLAIN ANALYZE {}", queries::tpch(number)))
                .await?
                .show()
                .await?;
        }
        Ok(())
    }

    async fn declared(&self) -> Result<SessionContext> {
        let session = register(with_forebay(512)?, &self.data).await?;
        for table in TABLES {
            session.cache_table(table).await?;
        }
        Ok(session)
    }

    /// Each query starts with an empty cache.
    async fn cold(&self, stock: &Pass) -> Result<()> {
        let (mut milliseconds, mut megabytes) = (Vec::new(), Vec::new());
        for number in 1..=22 {
            let pass = self
                .pass(&remote(with_forebay(512)?, self.server.client()).await?, [number])
                .await?;
            milliseconds.extend(pass.milliseconds);
            megabytes.extend(pass.megabytes);
        }
        println!(
            "Stock on the server: {:.0} ms, {:.0} MB",
            sum(&stock.milliseconds),
            sum(&stock.megabytes)
        );
        println!("Cold time over stock's: {}", compare(&milliseconds, &stock.milliseconds));
        println!("Cold bytes over stock's: {}\n", compare(&megabytes, &stock.megabytes));
        Ok(())
    }

    async fn restart(&self) -> Result<()> {
        let [clean, killed] = [tempfile::tempdir()?, tempfile::tempdir()?];
        let first = self
            .pass(&remote(with_folder(clean.path())?, self.server.client()).await?, 1..=22)
            .await?;
        let mut victim = Command::new(env::current_exe()?);
        let victim = victim.env(VICTIM_FOLDER, killed.path()).envs(self.server.environment());
        let mut victim = victim.stdout(Stdio::piped()).spawn()?;
        BufReader::new(victim.stdout.take().context("it is piped")?)
            .read_line(&mut String::new())?;
        victim.kill()?;
        victim.wait()?;
        for (stop, folder) in [("a clean stop", clean), ("a kill", killed)] {
            self.server.take_bytes();
            let session = remote(with_folder(folder.path())?, self.server.client()).await?;
            let for_footers = self.server.take_bytes() as f64 / 1e6;
            let pass = self.pass(&session, 1..=22).await?;
            let share = 100. * (1. - (for_footers + sum(&pass.megabytes)) / sum(&first.megabytes));
            println!(
                "After {stop}: {share:.1}% of the bytes from the folder, {:.0} ms",
                sum(&pass.milliseconds)
            );
        }
        Ok(())
    }

    /// Runs the queries that do not read lineitem, before and after one pass over copies of that.
    async fn lake(&self) -> Result<()> {
        const QUERIES: [usize; 5] = [2, 11, 13, 16, 22];
        const MEMORY_BYTES: usize = 64 * MIB;
        const DISK_BYTES: usize = 192 * MIB;

        self.server.state.lock().is_slow = false;
        let bucket = self.server.client();
        let file_bytes = fs::metadata(format!("{}/lineitem.parquet", self.data))?.len() as usize;
        for copy in 0..(10 * (MEMORY_BYTES + DISK_BYTES)).div_ceil(file_bytes) {
            bucket.copy(&"lineitem.parquet".into(), &format!("lake/{copy}.parquet").into()).await?;
        }
        self.server.state.lock().is_slow = true;
        let store = Store::builder().memory(MEMORY_BYTES).build()?;
        let cache = RangeCache::open(store.keyed_cache("remote files").disk(DISK_BYTES as u64))?;
        let session = remote(
            SessionContext::new().with_forebay(&store)?.with_remote_cache(Some(cache))?,
            bucket,
        )
        .await?;
        let cold = sum(&self.pass(&session, QUERIES).await?.megabytes);
        let hits = async || {
            Ok::<_, anyhow::Error>(
                100. * (1. - sum(&self.pass(&session, QUERIES).await?.megabytes) / cold),
            )
        };
        let before = hits().await?;
        let lake = session.read_parquet(format!("{BUCKET}/lake/"), Default::default()).await?;
        lake.execute_stream().await?.try_for_each(async |_| Ok(())).await?;
        let scanned = self.server.take_bytes() / 1_000_000;
        println!(
            "Bytes from the cache: {before:.1}% before a pass over {scanned} MB, and {:.1}% after",
            hits().await?
        );
        Ok(())
    }
}
