//! Writers, readers and compaction on real threads.

use super::ids;
use crate::support::tables::sample;
use crate::support::{assert_nothing_held, small};
use forebay::{ErrorKind, col};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

#[test]
fn writers_that_race_each_other_and_compaction_lose_nothing() {
    let (store, is_over) = (small(1).build().unwrap(), AtomicBool::new(false));
    let table = store.unnamed_dataset().table(sample(0..0).schema()).unwrap();
    let write = |first: i64| {
        for start in (first..first + 600).step_by(4) {
            table.append(0, &sample(start..start + 4)).unwrap();
            assert_eq!(table.delete_where(col("id").eq(start)).unwrap(), 1);
            assert_eq!(table.replace(0, ["id"], &sample(start + 1..start + 2)).unwrap(), 1);
            loop {
                let partition = table.partition(0).unwrap();
                let at = ids(partition.scan()).iter().position(|&id| id == start + 2).unwrap();
                match partition.delete(&[at as u64]) {
                    Ok(_) => break,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Stale),
                }
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                table.compact().unwrap();
            }
        });
        let outcomes =
            [0, 600, 1200].map(|first| scope.spawn(move || write(first))).map(|it| it.join());
        is_over.store(true, Relaxed);
        outcomes.into_iter().for_each(Result::unwrap);
    });
    let mut left = ids(table.scan());
    left.sort_unstable();
    assert_eq!(left, Vec::from_iter((1..1800).step_by(2)));
    drop(table);
    assert_nothing_held(&store);
}

#[test]
fn a_scan_sees_a_row_that_moves_between_partitions_exactly_once() {
    let store = small(1).build().unwrap();
    let table = store.unnamed_dataset().table(sample(0..0).schema()).unwrap();
    table.append(0, &sample(0..10)).unwrap();
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            (0..500).for_each(|step| {
                assert_eq!(table.replace(step % 3, ["id"], &sample(3..7)).unwrap(), 4)
            });
        });
        while !mover.is_finished() {
            let mut seen = ids(table.scan());
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..10));
        }
    });
}
