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

        // The handle must keep its own extent, while the index frees the partition and others take its place.
        put(&blobs, 0, &[2; LEN]);
        store.account().spill().unwrap();
        put(&blobs, 0, &[3; LEN]);
        store.account().spill().unwrap();
        // The lookup was refused if it came while the rival had all the memory.
        let held = held.ok().map(|blob| (blob, 1));
        for (blob, mark) in held.into_iter().chain([(blobs.partition(0).unwrap(), 3)]) {
            assert_marked(&blob.blocks().unwrap().next().unwrap().unwrap(), mark);
        }
        drop(store.account().reserve(wanted).expect("the node can be paged out"));
    });
}
