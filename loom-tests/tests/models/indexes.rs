//! Swapping a dataset's directory, and paging its nodes out. Under loom a node has three children.

use forebay::{Blobs, MIN_MEMORY};
use forebay_loom_tests::harness::*;

fn put(blobs: &Blobs, index: usize, bytes: &[u8]) {
    let mut writer = blobs.writer(index).unwrap();
    writer.extend_from_slice(bytes).unwrap();
    writer.finish().unwrap();
}

#[test]
fn two_publishers_lose_no_partition() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let other = spawn(move || put(&shared, 1, &[]));
        put(&blobs, 0, &[]);
        other.join().unwrap();
        assert!(blobs.contains(0) && blobs.contains(1), "a partition is missing");
    });
}

#[test]
fn a_reader_against_paging_out() {
    brief_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        put(&blobs, 0, &[1; LEN]);
        (1..4).for_each(|index| put(&blobs, index, &[]));
        // This fits only if the node that has the first three partitions is paged out.
        let unevictable = MIN_MEMORY - store.account().available();
        let wanted = MIN_MEMORY - unevictable + 512;
        let account = store.account().clone();
        let rival = spawn(move || drop(account.reserve(wanted)));
        let held = blobs.partition(0);
        rival.join().unwrap();

        for blob in held.into_iter().chain(blobs.partition(0)) {
            assert_marked(&blob.blocks().unwrap().next().unwrap().unwrap(), 1);
        }
        drop(store.account().reserve(wanted).expect("the node can be paged out"));
    });
}
