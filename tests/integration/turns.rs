//! Scans and writers that fit alone finish together, on one thread or on many.

use crate::support::tables::{LAYOUTS, assert_same_rows, cache, sample};
use crate::support::{self, arrays};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use forebay::{Batches, ErrorKind, KIB, Kind, Layout, MIB, MIN_MEMORY, Store, Table, col};
use futures_lite::StreamExt;
use futures_lite::future::block_on;
use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::Poll;
use std::time::Duration;

/// The rows of one partition of [`partitioned`], which are about one segment under the least budget.
const PARTITION_ROWS: i64 = 8000;

/// A table of so many partitions, each with the next rows of [`sample`]. All of it is on disk.
fn partitioned(store: &Store, layout: Layout, partitions: i64) -> Table {
    let table = store.unnamed_dataset().layout(layout).table(sample(0..0).schema()).unwrap();
    for index in 0..partitions {
        table
            .get_or_compute(index as usize, |writer| writer.write(&sample(rows_of(index))))
            .unwrap();
    }
    store.account().spill().unwrap();
    table
}

fn rows_of(partition: i64) -> Range<i64> {
    partition * PARTITION_ROWS..(partition + 1) * PARTITION_ROWS
}

fn ids(batch: forebay::Result<RecordBatch>) -> Vec<i64> {
    batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// Takes one batch from each scan in turn, and gives the ids that each has returned.
fn interleave(scans: Vec<Batches>) -> Vec<Vec<i64>> {
    let mut seen = vec![Vec::new(); scans.len()];
    let mut open = VecDeque::from_iter(scans.into_iter().enumerate());
    while let Some((index, mut scan)) = open.pop_front() {
        if let Some(batch) = scan.next() {
            seen[index].extend(ids(batch));
            open.push_back((index, scan));
        }
    }
    seen
}

/// A store that counts the refusals which it reports.
fn counting_refusals(threads: usize) -> (Store, Arc<AtomicUsize>) {
    let refusals = Arc::new(AtomicUsize::new(0));
    let counter = refusals.clone();
    let store = support::small(threads).on_refusal(move |_, _| _ = counter.fetch_add(1, Relaxed));
    (store.build().unwrap(), refusals)
}

#[test]
fn one_thread_interleaves_more_scans_than_the_budget_holds() {
    for (layout, threads) in LAYOUTS.into_iter().zip([1, 0]) {
        let (store, refusals) = counting_refusals(threads);
        let table = partitioned(&store, layout, 100);
        let scan =
            |index: usize| table.partition(index % 100).unwrap().scan().batch_size(3000).open();
        let seen = interleave(Vec::from_iter((0..200).map(|index| scan(index).unwrap())));
        for (index, ids) in (0..).zip(seen) {
            assert!(ids.into_iter().eq(rows_of(index % 100)), "scan {index}");
        }
        assert_eq!(refusals.load(Relaxed), 0);
        drop(table);
        support::assert_nothing_held(&store);
    }
}

#[test]
fn scans_on_many_threads_finish_though_each_stops_in_the_middle_of_a_segment() {
    let (store, refusals) = counting_refusals(2);
    let table = partitioned(&store, Layout::Plain, 48);
    let all_have_begun = Barrier::new(48);
    std::thread::scope(|scope| {
        for index in 0..48 {
            let (table, all_have_begun) = (&table, &all_have_begun);
            scope.spawn(move || {
                let partition = table.partition(index as usize).unwrap();
                let mut scan = partition.scan().batch_size(500).open().unwrap();
                let first = scan.next().unwrap().map(|batch| ids(Ok(batch)));
                all_have_begun.wait();
                assert!(first.unwrap().into_iter().chain(scan.flat_map(ids)).eq(rows_of(index)));
            });
        }
    });
    assert_eq!(refusals.load(Relaxed), 0);
}

#[test]
fn one_task_polls_more_streams_than_the_budget_holds() {
    let (store, refusals) = counting_refusals(2);
    let table = partitioned(&store, Layout::Plain, 60);
    let read = |index: i64| {
        let scan = table.partition(index as usize).unwrap().scan().batch_size(3000);
        let mut stream = scan.stream().unwrap();
        Box::pin(async move {
            let mut seen = Vec::new();
            while let Some(batch) = stream.next().await {
                seen.extend(ids(batch));
                futures_lite::future::yield_now().await;
            }
            assert!(seen.into_iter().eq(rows_of(index)));
        })
    };
    let mut readers = Vec::from_iter((0..60).map(read));
    block_on(std::future::poll_fn(|context| {
        readers.retain_mut(|reader| Pin::new(reader).poll(context).is_pending());
        if readers.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }));
    assert_eq!(refusals.load(Relaxed), 0);
}

/// Takes back all that paused scans and writers hold, by reserving as much as can be had.
fn squeeze(store: &Store) {
    let most = (1..64).map(|less| MIN_MEMORY - less * 16 * KIB);
    assert!(most.into_iter().any(|bytes| store.account().reserve(bytes).is_ok()));
}

#[test]
fn a_scan_that_loses_its_segment_goes_on_at_the_same_row_past_deletes_and_a_filter() {
    for (seed, layout) in (0..).zip(LAYOUTS) {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = support::small(1).build().unwrap();
        let table = cache(&store, layout, sample(0..0).schema(), &[sample(0..30_000)]);
        let deleted = Vec::from_iter((0..30_000).filter(|_| random.u8(..10) == 0));
        table.partition(0).unwrap().delete(&deleted).unwrap();
        let scan = || table.scan().filter(col("name").ne("birch")).limit(17_000).batch_size(700);

        let mut undisturbed = scan().open().unwrap();
        let expected = Vec::from_iter(undisturbed.by_ref().flat_map(ids));
        let mut disturbed = scan().open().unwrap();
        let mut seen = Vec::new();
        for batch in disturbed.by_ref() {
            seen.extend(ids(batch));
            squeeze(&store);
        }
        assert_eq!((seen.len(), &seen), (17_000, &expected));
        assert_eq!(disturbed.counters().segments_read, undisturbed.counters().segments_read);
        assert!(disturbed.counters().disk_bytes_read > undisturbed.counters().disk_bytes_read);
    }
}

#[test]
fn a_thread_that_holds_the_budget_itself_gets_one_error_and_no_hang() {
    let (store, refusals) = counting_refusals(1);
    let table = partitioned(&store, Layout::Plain, 1);
    let (mut scan, mut writer) = (table.scan().open().unwrap(), table.writer(1).unwrap());
    let _all = store.account().reserve(MIN_MEMORY - 32 * KIB).unwrap();

    assert_eq!(scan.next().unwrap().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(scan.next().is_none());
    assert_eq!(refusals.load(Relaxed), 1);
    // A writer can cut its segments as short as it must, so it fails only with no room for one row.
    writer.write(&sample(0..1000)).unwrap();
    let _rest = store.account().reserve(store.account().available() - KIB).unwrap();
    assert_eq!(writer.write(&sample(0..8000)).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(refusals.load(Relaxed), 2);
}

#[test]
fn one_thread_interleaves_writers_whose_rows_are_many_times_the_budget() {
    for layout in LAYOUTS {
        let (store, refusals) = counting_refusals(1);
        let table = store.unnamed_dataset().layout(layout).table(sample(0..0).schema()).unwrap();
        let mut writers = Vec::from_iter((0..60).map(|index| table.writer(index).unwrap()));
        let batch = |index: usize, round: i64| {
            let start = rows_of(index as i64).start + round * 400;
            sample(start..start + 400)
        };
        for round in 0..PARTITION_ROWS / 400 {
            for (index, writer) in writers.iter_mut().enumerate() {
                writer.write(&batch(index, round)).unwrap();
            }
        }
        writers.into_iter().for_each(|writer| drop(writer.finish().unwrap()));

        assert_same_rows(table.scan().open().unwrap(), &[sample(0..60 * PARTITION_ROWS)]);
        let mut scan = table.scan().open().unwrap();
        scan.by_ref().for_each(drop);
        // Each partition is one segment, as it is for a lone writer.
        assert_eq!((scan.counters().segments_read, refusals.load(Relaxed)), (60, 0));
        drop((scan, table));
        support::assert_nothing_held(&store);
    }
}

#[test]
fn a_writer_whose_memory_is_taken_after_every_call_keeps_rows_of_any_type() {
    for seed in support::seeds(12) {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = support::small(0).build().unwrap();
        let field = |name| Field::new(name, arrays::random_type(&mut random, 2), true);
        let schema = Arc::new(Schema::new(Vec::from(["a", "b", "c"].map(field))));
        let batches = Vec::from_iter((0..20).map(|_| {
            let rows = [0, 1, 17, 300][random.usize(..4)];
            let fields = schema.fields().iter();
            let columns = fields.map(|it| arrays::random_array(&mut random, it.data_type(), rows));
            RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
        }));
        let table = store.unnamed_dataset().table(schema).unwrap();
        let mut writer = table.writer(0).unwrap();
        for batch in &batches {
            writer.write(batch).unwrap();
            let metadata_bytes = 32 * KIB;
            let rest = store.account().reserve(MIN_MEMORY - metadata_bytes);
            rest.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
        assert_same_rows(writer.finish().unwrap().scan().open().unwrap(), &batches);
    }
}

#[test]
fn a_holder_can_scan_before_it_answers_the_scan_that_waits_for_it() {
    // With this patience the first scan ends only through the answer.
    let store = support::small(1).revocation_patience(Duration::from_secs(3600)).build().unwrap();
    let large = partitioned(&store, Layout::Plain, 1);
    let small = cache(&store, Layout::Plain, sample(0..0).schema(), &[sample(0..10)]);
    let (mut waiting, mut holders_scan) =
        (large.scan().open().unwrap(), small.scan().open().unwrap());
    let mut holder = store.account().reservation(Kind::Revocable, "");
    holder.try_grow(3 * MIB).unwrap();
    // A reservation of this size would have the holder asked at once, and not by the scan.
    let _rest = store.account().chunk_builder(MIB - 64 * KIB).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || assert!(waiting.by_ref().flat_map(ids).eq(rows_of(0))));
        support::eventually("the scan has asked", || holder.is_revoked());
        // This one is refused too, and so goes through the gate alone.
        scope.spawn(|| drop(store.account().chunk_builder(MIB).unwrap()));
        assert_eq!(ids(holders_scan.next().unwrap()).len(), 10);
        holder.set_bytes(0).unwrap();
    });
}

#[test]
fn a_lone_writer_takes_a_shared_value_of_two_fifths_of_the_budget() {
    let store = support::small(1).build().unwrap();
    let value =
        arrow_array::BinaryViewArray::from_iter_values([support::noise(1, MIN_MEMORY / 5 * 2)]);
    let thrice = arrow_select::take::take(&value, &Int64Array::from(vec![0; 3]), None).unwrap();
    let batch = RecordBatch::try_from_iter([("value", thrice)]).unwrap();
    let table = cache(&store, Layout::Plain, batch.schema(), std::slice::from_ref(&batch));
    assert_eq!(table.size().rows, 3);
    assert_same_rows(table.scan().open().unwrap(), &[batch]);
}

/// Rows of words that compress only with trained tokens, which needs much scratch.
fn sentences(seed: u64, rows: usize) -> RecordBatch {
    let word = |number: u64| format!("{:x}", fastrand::Rng::with_seed(number).u32(..));
    let words = Vec::from_iter((0..200).map(word));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut sentence = |_| [(); 8].map(|()| &*words[random.usize(..200)]).join(" ");
    let columns: [(_, ArrayRef); 2] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("text", Arc::new(StringArray::from_iter_values((0..rows).map(&mut sentence)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn writers_on_many_threads_store_what_they_would_one_after_another() {
    const WRITERS: usize = 6;
    let input = Vec::from_iter((0..WRITERS).map(|seed| sentences(seed as u64, 9000)));
    let stored_bytes = |at_once: usize| {
        let store = Store::builder().memory(16 * MIB).build().unwrap();
        let table = store.unnamed_dataset().table(input[0].schema()).unwrap();
        let all_have_rows = Barrier::new(at_once);
        let write = |index: usize| {
            let mut writer = table.writer(index).unwrap();
            let written =
                (0..9).try_for_each(|at| writer.write(&input[index].slice(at * 1000, 1000)));
            all_have_rows.wait();
            written.and_then(|()| writer.finish()).unwrap();
        };
        for first in (0..WRITERS).step_by(at_once) {
            std::thread::scope(|scope| {
                (first..first + at_once).for_each(|index| _ = scope.spawn(move || write(index)));
            });
        }
        assert_same_rows(table.scan().open().unwrap(), &input);
        table.partitions().iter().map(|partition| partition.bytes()).sum::<u64>()
    };
    let (alone, together) = (stored_bytes(1), stored_bytes(WRITERS));
    assert!(alone < (WRITERS * 9000 * 72 / 2) as u64, "{alone} bytes are not compressed");
    assert!(together <= alone + alone / 20, "{together} bytes together, and {alone} alone");
}

#[test]
fn writers_of_rows_that_each_need_most_of_the_budget_take_turns() {
    let store = support::small(1).build().unwrap();
    let row = |seed| {
        let value = arrow_array::BinaryArray::from_iter_values([support::noise(seed, MIB)]);
        RecordBatch::try_from_iter([("value", Arc::new(value) as ArrayRef)]).unwrap()
    };
    let table = store.unnamed_dataset().layout(Layout::Plain).table(row(0).schema()).unwrap();
    let mut writers = Vec::from_iter((0..8).map(|index| table.writer(index).unwrap()));
    std::thread::scope(|scope| {
        for (index, writer) in writers.iter_mut().enumerate() {
            scope.spawn(move || writer.write(&row(index)).unwrap());
        }
    });
    writers.into_iter().for_each(|writer| drop(writer.finish().unwrap()));
    assert_same_rows(table.scan().open().unwrap(), &Vec::from_iter((0..8).map(row)));
}
