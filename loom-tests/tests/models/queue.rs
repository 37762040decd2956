//! The spill queue between two threads. A lost wake-up is a deadlock.

use forebay::buffer::{QueueReader, Records, queue};
use forebay::{ErrorKind, KIB, Result, Store};
use forebay_loom_tests::harness::*;
use forebay_loom_tests::task;
use futures_lite::StreamExt;
use loom::thread::JoinHandle;

/// Starts a writer of one record of each length, which it pushes one by one.
fn written(
    store: &Store,
    lengths: &'static [usize],
    finish: bool,
) -> (JoinHandle<()>, QueueReader<Records>) {
    let (mut writer, reader) = queue(store.account(), ()).unwrap();
    let writer = spawn(move || {
        for &len in lengths {
            writer.push(&[vec![0; len]].into_iter().collect()).unwrap();
        }
        if finish {
            writer.finish().unwrap();
        }
    });
    (writer, reader)
}

fn lengths(batches: impl IntoIterator<Item = Result<Records>>) -> Vec<usize> {
    let lengths = |batch: Records| batch.iter().map(<[u8]>::len).collect::<Vec<_>>();
    batches.into_iter().flat_map(|batch| lengths(batch.unwrap())).collect()
}

#[test]
fn open_rows_never_overtake_a_block() {
    // The second record does not fit beside the first, which it seals.
    const LENGTHS: &[usize] = &[32 * KIB, 33 * KIB];
    model(|store| {
        let (writer, reader) = written(store, LENGTHS, true);
        assert_eq!(lengths(reader), LENGTHS);
        writer.join().unwrap();
    });
}

#[test]
fn a_queues_stream_loses_no_wake_up() {
    model(|store| {
        let (writer, reader) = written(store, &[1], true);
        let batches: Vec<_> = task::finish(std::pin::pin!(reader.into_stream().collect()));
        assert_eq!(lengths(batches), [1]);
        writer.join().unwrap();
    });
}

#[test]
fn an_abort_wakes_a_blocked_reader() {
    model(|store| {
        let query = store.account().child("query").open().unwrap();
        let (_writer, mut reader) = queue::<Records>(&query, ()).unwrap();
        let aborter = spawn(move || query.abort("cancelled"));
        assert_eq!(reader.next().unwrap().unwrap_err().kind(), ErrorKind::Aborted);
        aborter.join().unwrap();
    });
}

#[test]
fn a_dropped_writer_wakes_its_reader() {
    model(|store| {
        let (writer, reader) = written(store, &[1], false);
        assert_eq!(reader.last().unwrap().unwrap_err().kind(), ErrorKind::Freed);
        writer.join().unwrap();
    });
}
