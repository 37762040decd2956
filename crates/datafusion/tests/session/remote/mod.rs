//! The cache of remote files, in front of a real S3 client and server.

mod answers;
mod declared;
mod traffic;
mod versions;

use crate::server::Server;
use crate::support::*;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use datafusion::prelude::SessionContext;
use std::sync::Arc;

const SUM: &str = "SELECT min(version), max(version), sum(id) FROM t";

fn connect(session: SessionContext, bucket: Arc<dyn ObjectStore>) -> SessionContext {
    session.register_object_store(&"s3://bucket".parse().unwrap(), bucket);
    session
}

async fn register_at(session: &SessionContext, path: &str) {
    run(
        session,
        &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://bucket/{path}'"),
    )
    .await;
}

/// A session of its own store, with the table `t` at `path`.
async fn session_on(server: &Server, path: &str) -> SessionContext {
    let session = connect(session(&store(64)).await, server.client());
    register_at(&session, path).await;
    session
}

/// In row groups of 10,000 rows, with pages of about 1,000.
fn parquet(rows: &RecordBatch) -> Vec<u8> {
    let settings = WriterProperties::builder()
        .set_max_row_group_row_count(Some(10_000))
        .set_data_page_row_count_limit(1000)
        .set_dictionary_enabled(false);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(settings.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// The columns `id`, and `version`, which is the one given in all rows but the first. The file's size depends only on `rows`.
fn versioned(version: i64, rows: i64) -> Vec<u8> {
    let ids = Int64Array::from_iter_values(0..rows);
    let versions = Int64Array::from_iter_values((0..rows).map(|row| version + i64::from(row == 0)));
    parquet(
        &RecordBatch::try_from_iter([
            ("id", Arc::new(ids) as _),
            ("version", Arc::new(versions) as _),
        ])
        .unwrap(),
    )
}

/// What [`SUM`] gives for that file.
fn sum_of(version: i64, rows: i64) -> [String; 1] {
    [format!("{version}|{}|{}", version + 1, rows * (rows - 1) / 2)]
}

async fn put(server: &Server, path: &str, bytes: Vec<u8>) {
    server.client().put(&path.into(), bytes.into()).await.unwrap();
}
