//! Runs one query on a Delta table in S3 three times. Forebay needs only its usual line.
//!
//! ```sh
//! cargo run --release -- s3://BUCKET/orders "SELECT sum(price) FROM t"
//! ```
//!
//! The endpoint, the region and the keys come from the usual `AWS_…` variables. `cargo test` needs no bucket.

#[cfg(test)]
#[allow(dead_code)]
#[path = "../../../crates/objects/tests/objects/server.rs"]
mod server;

use anyhow::{Result, bail};
use datafusion::prelude::SessionContext;
use deltalake_core::logstore::{
    LogStore, LogStoreFactory, StorageConfig, default_logstore, logstore_factories,
};
use deltalake_core::{DeltaResult, DeltaTable, DeltaTableBuilder};
use forebay::{MIB, Store};
use forebay_datafusion::SessionExt;
use object_store::{ObjectStore, aws::AmazonS3Builder};
use std::{sync::Arc, time::Instant};
use url::Url;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, url, query] = &Vec::from_iter(std::env::args())[..] else {
        bail!("give a table's URL, and a query on `t`")
    };
    let bucket = Arc::new(AmazonS3Builder::from_env().with_url(url).build()?);
    let mut table = delta_table(url.parse()?, bucket)?;
    table.load().await?;

    let store = Store::builder().memory(512 * MIB).build()?;
    let session = SessionContext::new().with_forebay(&store)?;
    register(&session, &table).await?;
    for run in 1..=3 {
        let start = Instant::now();
        session.sql(query).await?.show().await?;
        println!("Run {run}: {:.0?}", start.elapsed());
    }
    Ok(session.table("forebay.keyed_caches").await?.show().await?)
}

/// Makes the table's current version the session's `t`.
async fn register(session: &SessionContext, table: &DeltaTable) -> Result<()> {
    table.update_datafusion_session(&session.state())?;
    session.deregister_table("t")?;
    session.register_table("t", table.table_provider().await?)?;
    Ok(())
}

fn delta_table(url: Url, bucket: Arc<dyn ObjectStore>) -> Result<DeltaTable> {
    logstore_factories().insert("s3://".parse()?, Arc::new(PlainLog));
    Ok(DeltaTableBuilder::from_url(url.clone())?.with_storage_backend(bucket, url).build()?)
}

/// Keeps the log in the bucket. The `s3` feature of the `deltalake` crate does this too, with all of Amazon's SDK.
struct PlainLog;

impl LogStoreFactory for PlainLog {
    fn with_options(
        &self,
        table_store: Arc<dyn ObjectStore>,
        root_store: Arc<dyn ObjectStore>,
        location: &Url,
        options: &StorageConfig,
    ) -> DeltaResult<Arc<dyn LogStore>> {
        Ok(default_logstore(table_store, root_store, location, options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion::arrow::util::{display::array_value_to_string, pretty::pretty_format_batches};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_table_is_fetched_once_and_its_changes_are_seen() -> Result<()> {
        let server = server::Server::start().await;
        let session =
            SessionContext::new().with_forebay(&Store::builder().memory(64 * MIB).build()?)?;
        let run = async |sql: &str| session.sql(sql).await?.collect().await;
        let sum = "SELECT sum(value) FROM t WHERE value % 2 = 1";
        let check = async |table: &DeltaTable, expected: &str| {
            register(&session, table).await?;
            for is_warm in [false, true, true] {
                server.take_bytes();
                assert_eq!(array_value_to_string(run(sum).await?[0].column(0), 0)?, expected);
                assert_eq!(server.take_bytes() == 0, is_warm);
            }
            let plan =
                pretty_format_batches(&run(&format!("EXPLAIN ANALYZE {sum}")).await?)?.to_string();
            assert!(
                plan.contains("encoded_row_groups=") && !plan.contains("encoded_row_groups=0"),
                "{plan}"
            );
            anyhow::Ok(())
        };

        let table = delta_table("s3://bucket/numbers".parse()?, server.client())?;
        let table = table.write(run("SELECT * FROM range(1000)").await?).await?;
        check(&table, "250000").await?;
        let table = table.write(run("SELECT * FROM range(1000, 2000)").await?).await?;
        check(&table, "1000000").await?;
        let (table, _) = table.delete().with_predicate("value < 10").await?;
        check(&table, "999975").await
    }
}
