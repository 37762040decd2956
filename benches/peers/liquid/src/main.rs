//! The 22 TPC-H queries on LiquidCache. The benchmark `remote` of `forebay-datafusion` starts it, as `liquid DATA MIB`.

#[path = "../../../../crates/datafusion/benches/tpch/queries.rs"]
mod queries;

use anyhow::{Result, bail};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::{SessionConfig, SessionContext};
use liquid_cache_datafusion_local::LiquidCacheLocalBuilder;
use object_store::aws::AmazonS3Builder;
use std::{collections::BTreeSet, sync::Arc, time::Instant};

const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];
const BUCKET: &str = "s3://bucket";

/// Each query's rows, which may come in any order, or its error.
type Answers = Vec<Result<BTreeSet<String>, String>>;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, data, mebibytes] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: liquid DATA MIB")
    };
    let folder = tempfile::tempdir()?;
    let builder =
        LiquidCacheLocalBuilder::new().with_max_memory_bytes(mebibytes.parse::<usize>()? << 20);
    let (liquid, _cache) =
        builder.with_cache_dir(folder.path().into()).build(SessionConfig::new()).await?;
    liquid.register_object_store(
        &BUCKET.parse()?,
        Arc::new(AmazonS3Builder::from_env().with_url(BUCKET).build()?),
    );
    let local = SessionContext::new();
    for (session, place) in [(&liquid, BUCKET), (&local, data)] {
        for table in TABLES {
            session
                .register_parquet(table, format!("{place}/{table}.parquet"), Default::default())
                .await?;
        }
    }
    let expected = pass(&local, "Its DataFusion on local files").await;
    for number in 1..=4 {
        let answers =
            pass(&liquid, &format!("Pass {number} of LiquidCache in {mebibytes} MiB")).await;
        for (query, (answer, _)) in
            (1..).zip(answers.iter().zip(&expected)).filter(|(_, (own, right))| own != right)
        {
            println!("  Q{query}: {}", answer.as_ref().err().map_or("other rows", String::as_str));
        }
    }
    Ok(())
}

async fn pass(session: &SessionContext, name: &str) -> Answers {
    let (start, mut answers) = (Instant::now(), Answers::new());
    for sql in (1..=22).map(queries::tpch) {
        let rows = async {
            anyhow::Ok(
                pretty_format_batches(&session.sql(&sql).await?.collect().await?)?.to_string(),
            )
        };
        answers.push(
            rows.await
                .map(|rows| rows.lines().map(str::to_owned).collect())
                .map_err(|error| error.to_string()),
        );
    }
    println!("{name}: {} ms", start.elapsed().as_millis());
    answers
}
