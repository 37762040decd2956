use super::pressure::{Arena, assert_fails, record};
use crate::support::{assert_nothing_held, noise, small};
use fastrand::Rng;
use forebay::buffer::{QueueReader, QueueWriter, Records, queue};
use forebay::{Account, ErrorKind, KIB, MIB};
use futures_lite::{StreamExt, future};
use std::collections::VecDeque;

fn open(account: &Account) -> (QueueWriter<Records>, QueueReader<Records>) {
    queue(account, ()).unwrap()
}

fn one(record: impl AsRef<[u8]>) -> Records {
    [record].into_iter().collect()
}

#[test]
fn queue_matches_a_deque_under_random_budgets() {
    for seed in 0..8 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (store, mut arena) = Arena::new(rng);
        let (mut writer, mut reader) = open(&arena.query);
        let mut twin = VecDeque::new();
        let compare = |batch: Records, twin: &mut VecDeque<Vec<u8>>| {
            assert!(!batch.is_empty());
            assert!(batch.iter().all(|record| record == twin.pop_front().unwrap()));
        };
        let (most, reads) = (rng.choice([3, 100, 1000]).unwrap(), rng.f32());
        for _ in 0..150 {
            arena.stir(rng);
            if rng.f32() < reads && !twin.is_empty() {
                compare(reader.next().unwrap().unwrap(), &mut twin);
            } else {
                let records: Vec<_> = (0..rng.usize(..most)).map(|_| record(rng)).collect();
                writer.push(&records.iter().collect()).unwrap();
                twin.extend(records);
            }
        }
        writer.finish().unwrap();
        reader.by_ref().for_each(|batch| compare(batch.unwrap(), &mut twin));
        assert!(twin.is_empty() && arena.query.peak() <= arena.query.limit());
        arena.relax();
        assert_nothing_held(&store);
    }
}

#[cfg(feature = "arrow")]
#[test]
fn queue_keeps_columns_of_any_type() {
    use crate::support::arrays::{random_array, random_type};
    use arrow_array::RecordBatch;

    let store = small(1).build().unwrap();
    for seed in crate::support::seeds(150) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let types = [random_type(rng, 2), random_type(rng, 1)];
        let mut batch = || {
            let rows = rng.usize(..1200);
            let columns = types.iter().map(|kind| ("c", random_array(rng, kind, rows), true));
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        };
        let batches = [batch(), batch(), batch()];
        let (mut writer, reader) = queue(store.account(), batches[0].schema()).unwrap();
        batches.iter().for_each(|batch| writer.push(batch).unwrap());
        writer.finish().unwrap();
        store.account().spill().unwrap();
        crate::support::tables::assert_same_rows(reader, &batches);
    }
    assert_nothing_held(&store);
}

#[test]
fn another_thread_sees_each_row_before_the_next_is_pushed() {
    for streamed in [false, true] {
        let store = small(1).build().unwrap();
        let (mut writer, reader) = open(store.account());
        let (seen, echoes) = std::sync::mpsc::channel();
        let consumer = std::thread::spawn(move || {
            let echo = |batch: forebay::Result<Records>| seen.send(batch.unwrap()).unwrap();
            match streamed {
                true => future::block_on(reader.into_stream().for_each(echo)),
                false => reader.for_each(echo),
            }
        });
        for row in 0..200 {
            writer.push(&one(noise(row, row))).unwrap();
            assert_eq!(echoes.recv().unwrap(), one(noise(row, row)));
        }
        writer.finish().unwrap();
        consumer.join().unwrap();
        assert_nothing_held(&store);
    }
}

#[test]
fn stream_follows_a_writer_that_is_far_ahead() {
    let store = small(1).build().unwrap();
    let (mut writer, reader) = open(store.account());
    let mut push = move |rows: std::ops::Range<usize>| {
        rows.for_each(|row| writer.push(&one(noise(row, 10 * KIB))).unwrap());
    };
    push(0..1000);
    let mut stream = reader.into_stream();
    std::thread::scope(|scope| {
        scope.spawn(|| push(1000..2000));
        let mut row = 0;
        while row < 2000 {
            // An abandoned poll must lose nothing.
            let polled = future::block_on(future::poll_once(stream.next()));
            let batch = polled.unwrap_or_else(|| future::block_on(stream.next()));
            for record in batch.unwrap().unwrap().iter() {
                assert!(record == noise(row, 10 * KIB));
                row += 1;
            }
        }
    });
    drop(push);
    assert_fails(future::block_on(stream.next()).unwrap(), ErrorKind::Freed, "writer was dropped");
    assert!(future::block_on(stream.next()).is_none());
    assert_nothing_held(&store);
}

#[test]
fn writer_learns_that_the_reader_has_gone() {
    let store = small(0).build().unwrap();
    let (mut writer, reader) = open(store.account());
    writer.push(&one("unread")).unwrap();
    drop(reader);
    assert_fails(writer.push(&one("late")), ErrorKind::Freed, "reader has gone");
    assert_nothing_held(&store);
}

#[test]
fn failure_reaches_both_ends_and_frees_everything() {
    let faults = [
        (ErrorKind::DiskFull, 20 * KIB, ""),
        (ErrorKind::TooLarge, MIB, "a row that takes"),
        (ErrorKind::Aborted, 1, "cancelled"),
    ];
    for (kind, len, words) in faults {
        let store = small(1).disk_quota(MIB as u64).build().unwrap();
        let query = store.account().child("query").open().unwrap();
        let (mut writer, mut reader) = open(&query);
        writer.push(&one(noise(0, 200 * KIB))).unwrap();
        if kind == ErrorKind::Aborted {
            query.abort("cancelled");
        }
        assert_fails((0..1000).try_for_each(|row| writer.push(&one(noise(row, len)))), kind, words);
        assert_nothing_held(&store);
        assert_fails(reader.next().unwrap(), kind, words);
        assert_fails(writer.finish(), kind, words);
    }
}

#[test]
fn small_budget_is_refused_with_the_minimum() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").limit(500 * KIB).open().unwrap();
    assert_fails(queue::<Records>(&query, ()), ErrorKind::TooLarge, "minimum of 704.0 KiB");
    assert_nothing_held(&store);
}
