//! Tables of many partitions, and of many columns.

use crate::support::tables::{assert_same_rows, sample};
use crate::support::{assert_nothing_held, put, small};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use forebay::{Result, Table, col};
use std::sync::Arc;

fn ids(batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Vec<i64> {
    let ids_of = |batch: RecordBatch| batch.column(0).as_primitive::<Int64Type>().values().to_vec();
    batches.into_iter().flat_map(|batch| ids_of(batch.unwrap())).collect()
}

fn highest_id(table: &Table) -> i64 {
    let max = table.statistics()[0].max.clone().unwrap();
    max.value.as_primitive::<Int64Type>().value(0)
}

#[test]
fn a_table_of_many_small_partitions_is_scanned_fetched_and_changed() {
    const PARTITIONS: i64 = 6000;
    const ROWS: i64 = 2 * PARTITIONS;
    let store = small(1).build().unwrap();
    let table = store.table("many", sample(0..0).schema()).unwrap();
    for index in 0..PARTITIONS {
        table.append(index as usize, &sample(2 * index..2 * index + 2)).unwrap();
    }
    let under_way = table.scan().open().unwrap();
    assert_eq!(ids(table.scan().limit(5001).open().unwrap()), Vec::from_iter(0..5001));
    let mut unordered = ids(table.scan().unordered().open().unwrap());
    unordered.sort_unstable();
    assert_eq!(unordered, Vec::from_iter(0..ROWS));
    assert_eq!(highest_id(&table), ROWS - 1);

    // One row of every node of the directory, which together would not fit.
    let positions = Vec::from_iter((0..ROWS as u64).rev().step_by(41));
    let fetched = ids([table.fetch(&positions)]);
    assert!(fetched.iter().map(|&id| id as u64).eq(positions));

    assert_eq!(table.delete(&[1, 7000]).unwrap(), 2);
    assert_eq!(table.delete_where(col("id").between(100, 103)).unwrap(), 4);
    table.compact().unwrap();
    let is_kept = |id: &i64| ![1, 7000, 100, 101, 102, 103].contains(id);
    assert_eq!(ids(table.scan().open().unwrap()), Vec::from_iter((0..ROWS).filter(is_kept)));
    assert_same_rows(under_way, &[sample(0..ROWS)]);
    table.free();
    assert_nothing_held(&store);
}

#[test]
fn scans_and_fetches_skip_partitions_that_were_freed_under_an_older_scan() {
    const PARTITIONS: i64 = 3000;
    let store = small(0).build().unwrap();
    let table = store.table("many", sample(0..0).schema()).unwrap();
    for index in 0..PARTITIONS {
        table.append(index as usize, &sample(2 * index..2 * index + 2)).unwrap();
    }
    let under_way = table.scan().open().unwrap();
    let is_freed = |index: &i64| index % 3 != 1;
    (0..PARTITIONS).filter(is_freed).for_each(|it| assert!(table.free_partition(it as usize)));

    let kept = Vec::from_iter((0..2 * PARTITIONS).filter(|id| !is_freed(&(id / 2))));
    assert!(table.summary().segments > kept.len() / 2, "none is only hidden");
    assert_eq!(ids(table.scan().open().unwrap()), kept);
    let positions = Vec::from_iter((0..kept.len() as u64).step_by(41));
    assert_eq!(ids([table.fetch(&positions)]), Vec::from_iter(kept.into_iter().step_by(41)));
    assert_eq!(ids(under_way), Vec::from_iter(0..2 * PARTITIONS));
}

#[test]
fn a_paused_scan_gives_up_its_part_of_the_index_to_a_publisher() {
    let accepted = |has_paused_scan: bool| {
        let store = small(0).build().unwrap();
        let first_column = |ids| sample(ids).project(&[0]).unwrap();
        let table = store.table("scanned", first_column(0..0).schema()).unwrap();
        (0..500).for_each(|id| drop(table.append(id as usize, &first_column(id..id + 1)).unwrap()));
        let mut scan = has_paused_scan.then(|| table.scan().unordered().open().unwrap());
        scan.iter_mut().for_each(|scan| drop(scan.next().unwrap().unwrap()));

        // The handles keep these from spilling, so they fill all the room that can be had.
        let blobs = store.blobs("held").unwrap();
        Vec::from_iter((0..).map_while(|index| put(&blobs, index, b"").ok())).len()
    };
    let (alone, in_company) = (accepted(false), accepted(true));
    println!("{in_company} beside the scan, and {alone} alone");
    // The scan keeps only its list of what is left to read.
    assert!(in_company >= alone - alone / 20);
}

/// Four rows, whose notes take more than their values.
fn wide_batch(first_id: i64) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(first_id..first_id + 4));
    RecordBatch::try_from_iter((0..400).map(|column| (format!("c{column}"), values.clone())))
        .unwrap()
}

#[test]
fn the_notes_of_a_wide_table_spill() {
    const SEGMENTS: i64 = 600;
    let store = small(1).build().unwrap();
    let table = store.dataset("wide").manual_compaction().table(wide_batch(0).schema()).unwrap();
    (0..SEGMENTS).for_each(|segment| drop(table.append(0, &wide_batch(4 * segment)).unwrap()));
    assert_eq!(table.summary().segments, SEGMENTS as usize);
    assert_eq!(highest_id(&table), 4 * SEGMENTS - 1);

    let last_column = || table.scan().columns(["c399"]);
    let mut paused = Vec::from_iter((0..100).map(|_| last_column().open().unwrap()));
    for (ahead, scan) in paused.iter_mut().enumerate() {
        assert_eq!(ids(scan.take(6 * ahead)), Vec::from_iter(0..24 * ahead as i64));
    }
    assert_eq!(ids(paused.swap_remove(50)), Vec::from_iter(1200..4 * SEGMENTS));
    drop(paused);

    assert_eq!(table.delete(&[2, 1001]).unwrap(), 2);
    let kept = Vec::from_iter((0..4 * SEGMENTS).filter(|id| ![2, 1001].contains(id)));
    assert_eq!(ids(last_column().open().unwrap()), kept);
    let mut stream = Vec::new();
    table.partition(0).unwrap().export(&mut stream).unwrap();
    assert_eq!(
        ids(table.import(1, &stream[..]).unwrap().scan().columns(["c7"]).open().unwrap()),
        kept
    );
    table.free();
    assert_nothing_held(&store);
}
