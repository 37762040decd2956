//! The memory that spilled data still takes, which sets the ceilings in `docs/limits.md`.

use crate::support::{noise, put, small};
use forebay::{KIB, MIB, Store};

/// What the store is still charged for once every chunk is on disk.
fn metadata_bytes(store: &Store) -> usize {
    store.account().spill().unwrap();
    store.stats().used
}

#[test]
fn a_large_partition_keeps_little_in_memory() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("large").unwrap();
    let when_empty = metadata_bytes(&store);
    put(&blobs, 0, &noise(0, 16 * MIB)).unwrap();
    let per_segment = (metadata_bytes(&store) - when_empty) / blobs.health().summary.segments;
    assert!((200..=400).contains(&per_segment), "{per_segment}");
}

#[test]
fn a_tiny_partition_keeps_about_its_own_size_in_memory() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("small").unwrap();
    let when_empty = metadata_bytes(&store);
    for index in 0..1000 {
        put(&blobs, index, &noise(index, KIB)).unwrap();
    }
    let per_partition = (metadata_bytes(&store) - when_empty) / 1000;
    assert!((700..=1200).contains(&per_partition), "{per_partition}");
}

#[cfg(feature = "arrow")]
#[test]
fn a_table_keeps_metadata_for_each_column_of_each_segment() {
    use arrow_array::{ArrayRef, Int64Array, RecordBatch};

    let store = Store::builder().memory(64 * MIB).threads(0).build().unwrap();
    let values: ArrayRef = std::sync::Arc::new(Int64Array::from_iter_values(1_000_000..1_000_100));
    let columns = (0..1000).map(|column| (format!("c{column}"), values.clone()));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let table = store.table("wide", batch.schema()).unwrap();
    let when_empty = metadata_bytes(&store);
    table.append(0, &batch).unwrap();
    let per_column = (metadata_bytes(&store) - when_empty) / 1000;
    assert!((20..=30).contains(&per_column), "{per_column}");
}
