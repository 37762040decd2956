//! What compaction rewrites, and what it leaves.

use super::{ids, manual, store};
use crate::support::disk::{FakeDisk, Request};
use crate::support::tables::{assert_same_rows, sample};
use crate::support::{assert_nothing_held, small};
use forebay::{ErrorKind, FindingKind, MIB, Table, col};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn findings(table: &Table) -> Vec<FindingKind> {
    table.health().findings.iter().map(|it| it.kind).collect()
}

#[test]
fn compaction_keeps_positions_and_cures_what_the_health_report_finds() {
    let store = store();
    let table = manual(&store, (0..100).map(|at| at * 10..at * 10 + 10));
    table.delete_where(col("name").eq("ash")).unwrap();
    assert_eq!(findings(&table), [FindingKind::DeletedRows, FindingKind::SmallSegments]);
    let (partition, before) = (table.partition(0).unwrap(), ids(table.scan()));

    let done = table.compact().unwrap();
    let after = table.summary();
    assert_eq!((done.segments, done.rows, after.segments, after.deleted_rows), (100, 666, 1, 0));
    assert_eq!((findings(&table), ids(table.scan())), (vec![], before.clone()));
    assert_eq!(table.compact().unwrap().segments, 0);
    assert_eq!(ids(partition.delete(&[0]).unwrap().scan()), before[1..]);
}

#[test]
fn many_small_partitions_and_their_metadata_are_reported() {
    let store = store();
    let account = store.account().child("tight").limit(2 * MIB).open().unwrap();
    let table = store.unnamed_dataset().account(&account).table(sample(0..0).schema()).unwrap();
    (0..1100).for_each(|index| drop(table.append(index, &sample(0..1)).unwrap()));
    assert_eq!(findings(&table), [FindingKind::SmallPartitions, FindingKind::Metadata]);

    let (before, _scan) = (account.used(), table.scan().open().unwrap());
    assert_eq!(table.health().scan_open_bytes, (account.used() - before) as u64);
}

#[test]
fn a_threshold_spares_larger_segments_unless_half_of_one_is_deleted() {
    let store = store();
    let table = manual(&store, [0..5, 5..10, 10..1000, 1000..2000, 2000..2005]);
    table.delete(&[500]).unwrap();
    assert_eq!(table.compact_below(1000).unwrap().rows, 10);
    table.delete_where(col("id").ge(1000).and(col("id").lt(1500))).unwrap();
    assert_eq!(table.compact_below(0).unwrap().rows, 500);
    assert_eq!((table.summary().segments, table.summary().deleted_rows), (4, 1));
}

#[test]
fn the_default_policy_keeps_segments_few_and_deleted_rows_rare() {
    let (store, mut random) = (store(), fastrand::Rng::with_seed(1));
    let table = store.table("busy", sample(0..0).schema()).unwrap();
    table.append(0, &sample(0..3000)).unwrap();
    for round in 1000..2500 {
        table.append(0, &sample(round * 3..round * 3 + 3)).unwrap();
        table.delete(&[random.u64(..3000), random.u64(..3000)]).unwrap();
        let summary = table.summary();
        assert!(
            summary.segments < 32 && summary.deleted_rows * 15 < summary.live_rows,
            "{summary:?}"
        );
    }
    assert_eq!(findings(&table), []);
}

#[test]
fn a_table_far_larger_than_the_budget_is_compacted_within_it() {
    let store = store();
    let table = manual(&store, Some(0..1_200_000));
    table.delete_where(col("name").eq("ash")).unwrap();
    let _others = store.account().reserve(2 * MIB).unwrap();
    assert_eq!(table.compact().unwrap().rows, 800_000);
    assert!(ids(table.scan()).into_iter().eq((0..1_200_000).filter(|id| id % 3 > 0)));
    assert!(store.stats().peak <= 4 * MIB);
}

#[test]
fn a_disk_that_fails_at_any_request_leaves_the_old_segments_whole() {
    for nth in 0.. {
        let disk = FakeDisk::default();
        let store = small(0).spill_file(disk.clone()).build().unwrap();
        let table = manual(&store, (0..6).map(|at| at * 4000..at * 4000 + 4000));
        table.delete(&[0, 23_999]).unwrap();
        store.account().spill().unwrap();
        let requests = AtomicUsize::new(0);
        disk.on_request(move |_: Request| match requests.fetch_add(1, Relaxed) >= nth {
            true => Err(io::Error::other("bad sector")),
            false => Ok(usize::MAX),
        });
        let Err(error) = table.compact() else { return assert!(nth > 1) };
        assert_eq!(
            (error.kind(), findings(&table)),
            (ErrorKind::Io, vec![FindingKind::CompactionFailed])
        );
        disk.mend();
        assert_same_rows(table.scan().open().unwrap(), &[sample(1..23_999)]);
        table.compact().unwrap();
        assert_eq!((findings(&table), table.summary().deleted_rows), (vec![], 0));
        drop(table);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_change_succeeds_though_its_compaction_fails_and_a_later_one_catches_up() {
    let disk = FakeDisk::default();
    let store = small(0).spill_file(disk.clone()).build().unwrap();
    let table = store.table("orders", sample(0..0).schema()).unwrap();
    table.append(0, &sample(0..1000)).unwrap();
    store.account().spill().unwrap();
    disk.on_request(|_| Err(io::Error::other("bad sector")));
    assert_eq!(table.delete(&Vec::from_iter(0..150)).unwrap(), 150);
    assert_eq!(findings(&table), [FindingKind::CompactionFailed]);

    disk.mend();
    (1..3).for_each(|index| drop(table.append(index, &sample(0..1)).unwrap()));
    assert_eq!((findings(&table), table.summary().deleted_rows), (vec![], 0));
}
