//! What a filtered or limited scan loads, holds and hands out.

use super::{ids, ids_in, partitioned, store};
use crate::support::tables::{LAYOUTS, cache, sample};
use crate::support::{assert_nothing_held, small};
use forebay::{Layout, MIB, Scan, ScanCounters, Store, Table, col};
use futures_lite::{StreamExt, future::block_on};
use std::task::{Context, Poll, Waker};

const ROWS: i64 = 400_000;

/// A table of many segments, all of them only on disk.
pub fn spilled(layout: Layout) -> (Store, Table) {
    let (store, batch) = (small(2).memory(8 * MIB).build().unwrap(), sample(0..ROWS));
    let table = cache(&store, layout, batch.schema(), &[batch]);
    store.account().spill().unwrap();
    (store, table)
}

/// The rows, the counters, and the bytes that the store read meanwhile.
fn run(store: &Store, scan: Scan) -> (usize, ScanCounters, u64) {
    store.account().spill().unwrap();
    let (before, mut batches) = (store.stats().disk_bytes_read, scan.open().unwrap());
    let rows = batches.by_ref().map(|batch| batch.unwrap().num_rows()).sum();
    (rows, batches.counters(), store.stats().disk_bytes_read - before)
}

#[test]
fn what_statistics_settle_is_not_read_from_disk() {
    for layout in LAYOUTS {
        let (store, table) = spilled(layout);
        let (_, whole, all_bytes) = run(&store, table.scan());
        assert!(whole.segments_read > 10 && whole.disk_bytes_read > 3 * MIB as u64, "{whole:?}");

        for scan in [table.scan(), table.scan().unordered()] {
            let (rows, one, bytes) =
                run(&store, scan.filter(col("id").ge(5)).filter(col("id").lt(9)));
            assert_eq!(
                (rows, one.segments_read, one.segments_skipped),
                (4, 1, whole.segments_read - 1)
            );
            assert!((1..=bytes).contains(&one.disk_bytes_read) && bytes < all_bytes / 8, "{bytes}");
        }

        let (rows, none, bytes) = run(&store, table.scan().filter(col("name").starts_with("d")));
        assert_eq!((rows, none.segments_skipped, bytes), (0, whole.segments_read, 0));

        let always = col("noise").is_not_null().and(col("id").ge(0).or(col("noise").eq(1)));
        let (rows, _, bytes) = run(&store, table.scan().no_columns().filter(always));
        assert_eq!((rows, bytes), (ROWS as usize, 0));
        drop(table);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_limit_loads_no_more_than_it_needs_and_lets_go_with_its_last_row() {
    let (store, table) = spilled(Layout::Compact);
    let one_segment = run(&store, table.scan().filter(col("id").eq(0))).1.disk_bytes_read;
    assert_eq!(run(&store, table.scan().limit(0)), (0, ScanCounters::default(), 0));
    for scan in [table.scan(), table.scan().filter(col("noise").gt(0))] {
        let (rows, counters, _) = run(&store, scan.limit(10));
        assert_eq!((rows, counters.segments_read, counters.disk_bytes_read), (10, 1, one_segment));
    }
    assert_eq!(ids(table.scan().limit(100_001)), Vec::from_iter(0..100_001));
    assert_eq!(ids(table.scan().unordered().limit(100_001)).len(), 100_001);

    let mut batches = table.scan().limit(10).open().unwrap();
    batches.next().unwrap().unwrap();
    drop(table);
    store.account().spill().unwrap();
    assert_eq!(store.stats().chunks, 0);
}

#[test]
fn a_selective_scan_fills_its_batches() {
    let store = store();
    let table = partitioned(&store, Layout::Compact, &sample(0..30_000), 30_000);
    let scan = table.scan().filter(col("name").eq("ash")).batch_size(4000);
    let sizes: Vec<_> = scan.open().unwrap().map(|batch| batch.unwrap().num_rows()).collect();
    assert_eq!(sizes, [4000, 4000, 2000]);
}

#[test]
fn large_batches_of_some_rows_end_with_a_block() {
    let store = store();
    let table = partitioned(&store, Layout::Compact, &sample(0..20_000), 20_000);
    table.delete(&[0, 5000, 8191, 9000]).unwrap();
    let batches = table.scan().open().unwrap().map(|batch| ids_in(&batch.unwrap()));
    let parts = [1..8191, 8192..16_384, 16_384..20_000];
    let live = parts.map(|ids| Vec::from_iter(ids.filter(|id| ![5000, 9000].contains(id))));
    assert!(batches.eq(live));
}

#[test]
fn a_stream_yields_while_it_finds_nothing() {
    let store = store();
    let table = partitioned(&store, Layout::Plain, &sample(0..3300), 3);
    // Statistics rule out every segment for the first, and none for the second.
    for filter in [col("id").lt(0), col("name").eq("beech")] {
        let mut stream = table.scan().filter(filter.or(col("id").eq(3299))).stream().unwrap();
        assert!(matches!(stream.poll_next(&mut Context::from_waker(Waker::noop())), Poll::Pending));
        assert_eq!(ids_in(&block_on(stream.next()).unwrap().unwrap()), [3299]);
        assert!(block_on(stream.next()).is_none());
        let counters = stream.counters();
        assert_eq!(counters.segments_read + counters.segments_skipped, 1100);
    }
}

#[test]
fn partitions_are_written_and_scanned_side_by_side() {
    let store = small(2).memory(16 * MIB).build().unwrap();
    let table = store.table("shared", sample(0..1).schema()).unwrap();
    let all_open = std::sync::Barrier::new(3);
    std::thread::scope(|scope| {
        for index in 0..3 {
            let (table, all_open, start) = (&table, &all_open, index as i64 * 60_000);
            scope.spawn(move || {
                let mut writer = table.writer(index).unwrap();
                all_open.wait();
                writer.write(&sample(start..start + 60_000)).unwrap();
                let scan = writer.finish().unwrap().scan().filter(col("name").eq("ash"));
                assert_eq!(ids(scan), Vec::from_iter((start..start + 60_000).step_by(3)));
            });
        }
    });
    assert_eq!(table.size().rows, 180_000);
}

#[test]
fn a_hint_applies_from_the_next_row_beside_the_filter_and_replaces_the_last() {
    for layout in LAYOUTS {
        let (_store, table) = spilled(layout);
        let scan = table.scan().filter(col("name").eq("ash")).batch_size(10);
        let mut batches = scan.open().unwrap();
        let next = |batches: &mut forebay::Batches| ids_in(&batches.next().unwrap().unwrap());
        assert_eq!(next(&mut batches), Vec::from_iter((0..30).step_by(3)));

        assert!(batches.hint(col("no such column").is_null()).is_err());
        batches.hint(col("id").lt(20).or(col("id").ge(90))).unwrap();
        assert_eq!(next(&mut batches), Vec::from_iter((90..120).step_by(3)));
        batches.hint(col("id").lt(125).or(col("id").ge(ROWS - 2))).unwrap();
        assert_eq!(next(&mut batches), [120, 123]);
        assert_eq!(next(&mut batches), [ROWS - 1]);
        assert!(batches.next().is_none());
        assert_eq!(batches.counters().segments_read, 2);
    }
}

#[test]
fn a_scan_with_a_limit_ignores_a_hint() {
    let (_store, table) = spilled(Layout::Compact);
    let mut stream = table.scan().limit(3).stream().unwrap();
    stream.hint(col("id").gt(100)).unwrap();
    assert_eq!(ids_in(&block_on(stream.next()).unwrap().unwrap()), [0, 1, 2]);
}
