//! `DataFrame::cache` takes the rows as they are at the call.

use crate::{disk::FakeDisk, support::*};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{stream::RecordBatchStreamAdapter, streaming::PartitionStream};
use forebay::{MIB, Store};
use futures::{StreamExt, channel::mpsc};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

async fn outlives_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let session = session(&store(64)).await;
    run(&session, &format!("COPY (VALUES (1), (2)) TO '{}'", path.display())).await;
    let frame = session.read_parquet(path.to_str().unwrap(), Default::default()).await.unwrap();
    let cached = frame.cache().await.unwrap();
    std::fs::remove_file(path).unwrap();
    assert_eq!(rows_of(cached).await.unwrap(), ["1", "2"]);
}

#[test]
fn a_cached_frame_outlives_its_file_on_every_kind_of_runtime() {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(outlives_its_file());

    let one_worker = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    one_worker.block_on(outlives_its_file());
    one_worker.block_on(one_worker.spawn(outlives_its_file())).unwrap();
    let local = LocalSet::new();
    local.block_on(&one_worker, local.spawn_local(outlives_its_file())).unwrap();
}

#[tokio::test]
async fn a_cached_frame_ignores_later_writes_and_fails_at_the_call() {
    let store = store(64);
    let session = session(&store).await;
    create_on_heap(&session, "t", "(id BIGINT) AS VALUES (1)").await;
    let cached = session.table("t").await.unwrap().cache().await.unwrap();
    run(&session, "INSERT INTO t VALUES (0)").await;
    assert_eq!(rows_of(cached).await.unwrap(), ["1"]);

    let error = session.sql("SELECT 1 / id FROM t").await.unwrap().cache().await.unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cached_frame_that_is_damaged_fails_and_is_never_read_again_from_its_source() {
    let disk = FakeDisk::default();
    let store = Store::builder().memory(32 * MIB).spill_file(disk.clone()).build().unwrap();
    let session = session(&store).await;
    let cached = session.sql(&noise(1000)).await.unwrap().cache().await.unwrap();
    assert_eq!(rows_of(cached.clone()).await.unwrap().len(), 1000);
    store.account().spill().unwrap();
    disk.bytes.lock().unwrap().iter_mut().for_each(|byte| *byte ^= 1);
    for _ in 0..2 {
        rows_of(cached.clone()).await.unwrap_err();
    }
}

/// One partition, with the batches that are sent to it.
#[derive(Debug)]
struct Fed(SchemaRef, Mutex<Option<mpsc::UnboundedReceiver<RecordBatch>>>);

impl PartitionStream for Fed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.1.lock().take().expect("it is read once");
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), batches.map(Ok)))
    }
}

#[tokio::test]
async fn a_source_that_the_callers_only_thread_feeds_is_cached_too() {
    let (session, rows) = (session(&store(64)).await, mixed(0, 10));
    let (sender, receiver) = mpsc::unbounded();
    let source = Arc::new(Fed(rows.schema(), Some(receiver).into()));
    let table = StreamingTable::try_new(rows.schema(), vec![source]).unwrap();
    let frame = session.read_table(Arc::new(table)).unwrap();

    tokio::spawn(async move { sender.unbounded_send(rows).unwrap() });
    let cached = frame.cache().await.unwrap();
    for _ in 0..2 {
        assert_eq!(rows_of(cached.clone()).await.unwrap().len(), 10);
    }
}
