//! Runs one query on Parquet in S3 three times, and shows what the cache of remote files saves.
//!
//! ```sh
//! cargo run --release -p forebay-datafusion --example s3 -- s3://BUCKET/orders/ "SELECT sum(price) FROM t"
//! ```
//!
//! The endpoint, the region and the keys come from the usual `AWS_…` variables.

use anyhow::Context;
use bytesize::ByteSize;
use clap::Parser;
use datafusion::arrow::util::pretty::print_batches;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use forebay::Store;
use forebay_datafusion::{RangeCache, SessionExt};
use object_store::aws::AmazonS3Builder;
use std::{path::PathBuf, sync::Arc, time::Instant};

/// Runs one query on Parquet in S3 three times.
#[derive(Parser)]
struct Args {
    /// A file or a folder, which becomes the table `t`
    table: url::Url,
    query: String,
    /// The budget for the cache and the query
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    memory: ByteSize,
    /// Keep the cache here, so that the next run starts warm
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let store = Store::builder().memory(args.memory.as_u64().try_into()?).build()?;
    let mut session = SessionContext::new().with_forebay(&store)?;
    if let Some(folder) = args.folder {
        let cache = RangeCache::open(store.keyed_cache("remote files").folder(folder))?;
        session = session.with_remote_cache(Some(cache))?;
    }
    let bucket = AmazonS3Builder::from_env().with_url(args.table.as_str()).build()?;
    session.register_object_store(&args.table, Arc::new(bucket));
    let registered = session.register_parquet("t", &args.table, Default::default()).await;
    registered.with_context(|| format!("cannot read {}", args.table))?;

    // The first run fetches, the second encodes the columns that it uses again, and the third only reads those.
    for run in 1..=3 {
        let start = Instant::now();
        let plan = session.sql(&args.query).await?.create_physical_plan().await?;
        let rows = collect(plan.clone(), session.task_ctx()).await?;
        let time = start.elapsed();
        if run == 1 {
            print_batches(&rows)?;
        }
        let [fetched, saved] =
            ["bytes_fetched", "bytes_saved"].map(|name| ByteSize(total(&*plan, name)));
        println!("Run {run}: {time:.0?}, with {fetched} fetched and {saved} saved");
    }
    Ok(())
}

/// The sum of a metric over all of a plan's nodes.
fn total(plan: &dyn ExecutionPlan, metric: &str) -> u64 {
    let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(metric));
    let below = plan.children().into_iter().map(|child| total(&**child, metric));
    own.map_or(0, |value| value.as_usize() as u64) + below.sum::<u64>()
}
