//! Spill files on chunks.

use crate::{disk::FakeDisk, support::*};
use datafusion::execution::{SpillFile, TempFileFactory};
use forebay::{MIB, Store};
use forebay_datafusion::ForebaySpill;
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

fn file(store: &Store, bytes: &[u8]) -> Arc<dyn SpillFile> {
    let file = ForebaySpill::new(store.account()).create_temp_file("test").unwrap();
    let mut writer = file.open_writer().unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap();
    file
}

async fn read(file: &dyn SpillFile) -> datafusion::error::Result<Vec<u8>> {
    file.read_stream()?.map_ok(|bytes| bytes.to_vec()).try_concat().await
}

#[tokio::test]
async fn a_file_goes_to_disk_only_if_it_must_and_is_freed_with_its_handle() {
    for (len, spills) in [(0, false), (MIB + 1, false), (9 * MIB, true)] {
        let (store, mut bytes) = (store(4), vec![0; len]);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let file = file(&store, &bytes);
        assert_eq!(file.size(), Some(len as u64));
        assert!(read(&*file).await.unwrap() == bytes && read(&*file).await.unwrap() == bytes);
        assert_eq!(store.stats().disk_bytes_written > 0, spills);
        drop(file);
        empties(&store).await;
    }
}

#[tokio::test]
async fn an_open_reader_sees_each_flush() {
    let store = store(4);
    let file = ForebaySpill::new(store.account()).create_temp_file("test").unwrap();
    let (mut writer, mut reader) = (file.open_writer().unwrap(), file.read_stream().unwrap());
    for word in ["first", "second"] {
        assert!(reader.next().await.is_none());
        writer.write_all(word.as_bytes()).unwrap();
        writer.flush().unwrap();
        assert_eq!(reader.next().await.unwrap().unwrap(), word);
    }
}

#[tokio::test]
async fn damaged_bytes_never_reach_the_reader() {
    let disk = FakeDisk::default();
    let store = Store::builder().memory(4 * MIB).spill_file(disk.clone()).build().unwrap();
    let file = file(&store, &[7; 100_000]);
    store.account().spill().unwrap();
    disk.bytes.lock().unwrap()[5] ^= 1;
    let error = read(&*file).await.unwrap_err();
    let cause = std::error::Error::source(error.find_root()).unwrap();
    assert_eq!(cause.downcast_ref::<forebay::Error>().unwrap().kind(), forebay::ErrorKind::Corrupt);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_past_the_disk_quota_runs_out_of_resources() {
    let store = Store::builder().memory(8 * MIB).disk_quota(MIB as u64).build().unwrap();
    let session = session(&store).await;
    run(&session, "SET datafusion.execution.batch_size = 1024").await;
    for shape in ["SELECT DISTINCT text, hash FROM t", "SELECT * FROM t ORDER BY text"] {
        let sql = format!("WITH t AS ({}) {shape}", noise(600_000));
        let error = try_run(&session, &sql).await.unwrap_err();
        assert!(exhausted(&error).contains("quota"), "{error}");
        empties(&store).await;
    }
}
