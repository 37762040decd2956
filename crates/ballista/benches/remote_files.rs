//! The 22 TPC-H queries on three executors and a slow S3 server; then with one executor killed.
//!
//! ```sh
//! cargo bench -p forebay-ballista --bench remote_files -- DATA
//! ```
//!
//! `DATA` holds the output of `tpchgen-cli parquet`. Every answer is checked against DataFusion's.

#[allow(dead_code)]
#[path = "../tests/cluster/fleet.rs"]
mod fleet;
#[path = "../examples/cluster/processes.rs"]
mod processes;
#[path = "../../datafusion/benches/tpch/queries.rs"]
mod queries;
#[allow(dead_code)]
#[path = "../../objects/tests/objects/server.rs"]
mod server;

use anyhow::{Context, ensure};
use datafusion::prelude::SessionContext;
use fleet::{Fleet, TABLES, register, rows};
use object_store::ObjectStoreExt;
use std::{env, fs, path::Path, time::Instant};

const PARTITIONS: usize = 6;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let data = env::args().skip(1).find(|argument| argument != "--bench");
    let data = fs::canonicalize(data.context("name the folder of TPC-H's Parquet files")?)?;
    let (local, mut answers) = (register(SessionContext::new(), &data).await, Vec::new());
    for sql in (1..=22).map(queries::tpch) {
        answers.push((rows(&local, &sql).await?, sql));
    }
    let server = server::Server::start().await;
    for file in TABLES.map(|table| format!("{table}.parquet")) {
        server.client().put(&file.as_str().into(), fs::read(data.join(&file))?.into()).await?;
    }
    server.state.lock().is_slow = true;

    let mut fleet =
        Fleet::start_in(server.environment().into(), &[], &["--memory=256MiB", "--vcores=1"], 3)
            .await;
    let session = fleet.session(PARTITIONS, true).await;
    session.register_object_store(&"s3://bucket".parse()?, server.client());
    let session = register(session, Path::new("s3://bucket")).await;
    let mut cold_bytes = None;
    for name in ["Cold", "Second run", "Third run", "One executor killed"] {
        if name.contains("killed") {
            fleet.kill(0);
        }
        server.take_bytes();
        let start = Instant::now();
        for (number, (answer, sql)) in (1..).zip(&answers) {
            ensure!(rows(&session, sql).await? == *answer, "Q{number} is wrong");
        }
        // Against a first run that is itself mostly served by the caches, so this understates the share.
        let bytes = server.take_bytes() as f64;
        let share = 100. * (1. - bytes / *cold_bytes.get_or_insert(bytes));
        println!(
            "{name}: {:.1?}, {:.0} MB fetched; {share:.1}% of the cold run's bytes came from a cache",
            start.elapsed(),
            bytes / 1e6
        );
    }
    Ok(())
}
