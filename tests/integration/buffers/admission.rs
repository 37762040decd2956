//! Waiting for a buffer's minimum, and aborts.

use super::pressure::assert_fails;
use crate::support::{assert_nothing_held, run_together, small};
use forebay::buffer::{HashJoin, RecordGrouper, RecordSorter, Records, Shuffle, queue};
use forebay::{Account, ErrorKind, KIB, Result};
use futures_lite::Stream;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

/// Lets another thread start to wait. The tests pass, and show less, if it has not.
fn pause() {
    thread::sleep(Duration::from_millis(50));
}

/// Each makes one kind of buffer, and drops it.
const BUFFERS: [fn(&Account) -> Result<()>; 5] = [
    |account| queue::<Records>(account, ()).map(drop),
    |account| Shuffle::<Records>::new(account, (), 200).map(drop),
    |account| HashJoin::<Records, ()>::new(account, (), (), 0).map(drop),
    |account| RecordSorter::new(account).map(drop),
    |account| {
        RecordGrouper::builder(account, |sum: &mut u64, later| *sum += later).records().map(drop)
    },
];

#[test]
fn every_buffer_can_wait_its_turn_where_only_one_fits() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").limit(1400 * KIB).open().unwrap();
    let rival = query.reserve(query.available()).unwrap();
    for make in BUFFERS {
        assert_fails(make(&query), ErrorKind::OutOfMemory, "needs a minimum");
        let hasty = query.with_admission_timeout(Duration::from_millis(1));
        assert_fails(make(&hasty), ErrorKind::OutOfMemory, "needs a minimum");
    }
    thread::spawn(move || {
        pause();
        drop(rival);
    });
    run_together(BUFFERS.repeat(3).into_iter().map(|make| {
        let patient = query.with_admission_timeout(Duration::MAX);
        move || (0..20).for_each(|_| make(&patient).unwrap())
    }));
    assert_nothing_held(&store);
}

#[test]
fn a_wait_for_admission_ends_at_an_abort_or_when_it_is_hopeless() {
    let store = small(0).build().unwrap();
    let tiny = store.account().child("tiny").limit(100 * KIB).open().unwrap();
    let refused = BUFFERS[0](&tiny.with_admission_timeout(Duration::MAX));
    assert_fails(refused, ErrorKind::TooLarge, "needs a minimum");

    let _rival = store.account().reserve(store.account().available()).unwrap();
    let query = store.account().child("query").open().unwrap();
    let patient = query.with_admission_timeout(Duration::MAX);
    thread::spawn(move || {
        pause();
        query.abort("cancelled");
    });
    let outcome = run_together([move || BUFFERS[0](&patient)]).remove(0);
    assert_fails(outcome, ErrorKind::Aborted, "cancelled");
}

#[test]
fn an_abort_ends_a_blocked_read_of_a_queue() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let (writer, mut reader) = queue::<Records>(&query, ()).unwrap();
    thread::spawn(move || {
        pause();
        query.abort("cancelled");
    });
    let item = run_together([move || reader.next().unwrap()]).remove(0);
    assert_fails(item, ErrorKind::Aborted, "cancelled");
    assert_fails(writer.finish(), ErrorKind::Aborted, "cancelled");
    assert_nothing_held(&store);
}

#[test]
fn an_abort_wakes_a_pending_stream() {
    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let store = small(0).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let (_writer, reader) = queue::<Records>(&query, ()).unwrap();
    let mut stream = pin!(reader.into_stream());
    let is_woken = Arc::new(Flag::default());
    let waker = Waker::from(is_woken.clone());
    let mut poll = || stream.as_mut().poll_next(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    store.account().abort("cancelled");
    assert!(is_woken.0.load(Relaxed));
    let Poll::Ready(Some(item)) = poll() else { panic!("the stream gave no error") };
    assert_fails(item, ErrorKind::Aborted, "cancelled");
}

#[test]
fn an_abort_fails_calls_that_need_no_memory() {
    let store = small(0).memory(8 * forebay::MIB).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let (mut finished_writer, mut reader) = queue::<Records>(&query, ()).unwrap();
    finished_writer.push(&["ash"].into_iter().collect()).unwrap();
    finished_writer.finish().unwrap();
    let (writer, _reader) = queue::<Records>(&query, ()).unwrap();
    let mut shuffle = Shuffle::<Records>::new(&query, (), 2).unwrap();
    let mut join = HashJoin::<Records, ()>::new(&query, (), (), 0).unwrap();

    query.abort("cancelled");
    let read = reader.next().unwrap().map(drop);
    for outcome in [read, writer.finish(), shuffle.pop(0).map(drop), join.finish()] {
        assert_fails(outcome, ErrorKind::Aborted, "cancelled");
    }
    assert_nothing_held(&store);
}
