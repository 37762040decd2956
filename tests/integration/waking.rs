//! Those who wait for memory are woken when they can go on, and not before.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, eventually, noise, put};
use forebay::buffer::RecordSorter;
use forebay::{ErrorKind, KIB, Kind, MIB, Reservation, Result, Store, StoreBuilder};
use futures_lite::future::block_on;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

/// Long enough that reaching it means a hang.
const FOREVER: Duration = Duration::from_secs(600);

fn builder(threads: usize) -> StoreBuilder {
    Store::builder().memory(8 * MIB).threads(threads)
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A future that is polled only when it has been woken, as an executor would.
struct Task<T> {
    future: Pin<Box<dyn Future<Output = T>>>,
    woken: Arc<Woken>,
    polls: usize,
}

impl<T> Task<T> {
    /// Polls it once, and it must not be ready.
    fn start(future: impl Future<Output = T> + 'static) -> Self {
        let mut task = Self { future: Box::pin(future), woken: Arc::default(), polls: 0 };
        task.woken.0.store(true, Relaxed);
        assert!(task.run().is_pending());
        task
    }

    fn run(&mut self) -> Poll<T> {
        while self.woken.0.swap(false, Relaxed) {
            self.polls += 1;
            let waker = Waker::from(self.woken.clone());
            if let Poll::Ready(value) = self.future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Poll::Ready(value);
            }
        }
        Poll::Pending
    }

    fn finish(mut self) -> T {
        loop {
            eventually("it is woken", || self.woken.0.load(Relaxed));
            if let Poll::Ready(value) = self.run() {
                return value;
            }
        }
    }
}

fn grow(store: &Store, bytes: usize) -> Task<Result<Reservation>> {
    let mut reservation = store.account().child("waiter").open().unwrap().reserve(0).unwrap();
    Task::start(async move { reservation.grow_async(bytes, FOREVER).await.map(|()| reservation) })
}

#[test]
fn each_way_that_memory_comes_free_wakes_a_future_and_nothing_else_does() {
    /// Lets the memory go, and gives what must be kept meanwhile.
    type Release = Box<dyn FnOnce() -> Box<dyn std::any::Any>>;
    fn by_dropping(holder: impl Sized + 'static) -> Release {
        Box::new(|| {
            drop(holder);
            Box::new(())
        })
    }
    let ways: [fn(&Store) -> Release; 7] = [
        |store| by_dropping(store.account().reserve(6 * MIB).unwrap()),
        |store| by_dropping(store.account().child("idle").minimum(6 * MIB).open().unwrap()),
        |store| by_dropping(store.account().chunk_builder(6 * MIB).unwrap()),
        |store| {
            let builder = store.account().chunk_builder(6 * MIB);
            let mut builder = builder.unwrap();
            builder.resize(6 * MIB).unwrap();
            Box::new(|| Box::new(builder.seal()))
        },
        |store| {
            let chunk = store.account().chunk_from(&vec![1; 6 * MIB]).unwrap();
            let pin = chunk.pin().unwrap();
            Box::new(|| {
                drop(pin);
                Box::new(chunk)
            })
        },
        |store| {
            let blobs = store.unnamed_dataset().memory_only().blobs().unwrap();
            put(&blobs, 0, &vec![1; 6 * MIB]).unwrap();
            Box::new(move || {
                blobs.free();
                Box::new(())
            })
        },
        |store| {
            let (store, held) = (store.clone(), store.account().reserve(6 * MIB).unwrap());
            Box::new(move || {
                store.account().set_limit(16 * MIB);
                Box::new(held)
            })
        },
    ];
    for (threads, way) in [0, 1].into_iter().flat_map(|threads| ways.map(|way| (threads, way))) {
        let store = builder(threads).build().unwrap();
        let release = way(&store);
        let mut waiter = grow(&store, 4 * MIB);
        // Time for a retry, if there were one. The test passes however long or short this is.
        std::thread::sleep(Duration::from_millis(30));
        assert!(waiter.run().is_pending() && waiter.polls == 1);

        let kept = release();
        assert!(waiter.woken.0.load(Relaxed));
        assert_eq!(waiter.finish().unwrap().bytes(), 4 * MIB);
        drop(kept);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_long_queue_is_served_in_order_with_a_few_polls_each() {
    let store = builder(0).build().unwrap();
    let mut holder = store.account().reserve(8 * MIB).unwrap();
    let mut waiters =
        std::collections::VecDeque::from_iter((0..500).map(|_| grow(&store, 5 * MIB)));
    while let Some(mut next) = waiters.pop_front() {
        assert!(waiters.iter_mut().all(|later| later.run().is_pending()));
        assert!(next.run().is_pending());
        holder.shrink(usize::MAX);
        let Poll::Ready(granted) = next.run() else { panic!("it was not woken") };
        holder = granted.unwrap();
        // One as it joins, one as it comes to the front, and one as it is served.
        assert!(next.polls <= 3, "{} polls", next.polls);
    }
}

#[test]
fn a_dropped_future_takes_its_waker_with_it() {
    let store = builder(1).build().unwrap();
    let holder = store.account().reserve(7 * MIB).unwrap();
    let revocations = holder.revocations();
    let tasks = [
        grow(&store, 2 * MIB).woken,
        Task::start(async move { revocations.requested().await }).woken,
        Task::start(store.account().until_aborted()).woken,
    ];
    assert_eq!(tasks.each_ref().map(Arc::strong_count), [1; 3]);
    store.account().reserve(MIB).unwrap();
}

#[test]
fn a_waker_may_use_the_store_whatever_lock_the_refund_was_made_under() {
    /// Does what a task that is polled on the spot might do.
    struct Inspects(Store, Mutex<Option<usize>>);

    impl Wake for Inspects {
        fn wake(self: Arc<Self>) {
            *self.1.lock().unwrap() = Some(self.0.snapshot().datasets.len());
        }
    }

    let store = builder(0).build().unwrap();
    let blobs = store.dataset("kept").memory_only().blobs().unwrap();
    put(&blobs, 0, &vec![1; 6 * MIB]).unwrap();
    let inspects = Arc::new(Inspects(store.clone(), Mutex::new(None)));
    let mut reservation = store.account().reserve(0).unwrap();
    let mut future = Box::pin(reservation.grow_async(4 * MIB, FOREVER));
    let waker = Waker::from(inspects.clone());
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());

    put(&blobs, 0, b"a smaller version").unwrap();
    assert_eq!(*inspects.1.lock().unwrap(), Some(1));
    block_on(future).unwrap();
}

#[test]
fn a_waiter_tries_a_failed_write_again() {
    for threads in [0, 1] {
        let disk = FakeDisk::default();
        let store = builder(threads).spill_file(disk.clone()).build().unwrap();
        let chunk = store.account().chunk_from(&noise(0, 6 * MIB)).unwrap();
        let (has_failed, is_mended) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let (failure, mending) = (has_failed.clone(), is_mended.clone());
        disk.on_request(move |_| match mending.load(Relaxed) {
            true => Ok(usize::MAX),
            false => {
                failure.store(true, Relaxed);
                Err(std::io::ErrorKind::StorageFull.into())
            }
        });

        let waiter = grow(&store, 4 * MIB);
        eventually("a write fails", || has_failed.load(Relaxed));
        is_mended.store(true, Relaxed);
        drop(waiter.finish().unwrap());
        assert!(*chunk.pin().unwrap() == noise(0, 6 * MIB));
    }
}

#[test]
fn a_future_asks_the_next_holder_when_the_first_never_answers() {
    let store = builder(0).build().unwrap();
    let [_deaf, mut willing] = [4 * MIB, 3 * MIB].map(|bytes| {
        let mut holder =
            store.account().child("holder").open().unwrap().reservation(Kind::Revocable, "");
        holder.try_grow(bytes).unwrap();
        holder
    });
    let mut waiter = grow(&store, 2 * MIB);
    while !willing.is_revoked() {
        eventually("it is woken", || waiter.woken.0.load(Relaxed));
        assert!(waiter.run().is_pending());
    }
    willing.shrink(usize::MAX);
    waiter.finish().unwrap();
}

#[test]
fn an_abort_from_above_ends_a_wait_at_a_deeper_limit() {
    let store = builder(0).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let operator = query.child("operator").limit(MIB).open().unwrap();
    let mut full = operator.reserve(MIB).unwrap();
    let mut waiter = Task::start(async move { full.grow_async(KIB, FOREVER).await });
    query.abort("cancelled");
    assert!(matches!(waiter.run(), Poll::Ready(Err(error)) if error.kind() == ErrorKind::Aborted));
}

#[test]
fn a_grow_keeps_its_place_while_it_writes_the_chunks_in_its_way() {
    let disk = FakeDisk::default();
    let store = builder(0).spill_file(disk.clone()).build().unwrap();
    let _chunk = store.account().chunk_from(&noise(0, 4 * MIB)).unwrap();
    let later = Arc::new(Mutex::new(None));
    let (outcome, weak) = (later.clone(), store.downgrade());
    disk.on_request(move |_| {
        *outcome.lock().unwrap() = Some(weak.upgrade().unwrap().account().reserve(3 * MIB));
        Ok(usize::MAX)
    });
    store.account().reserve(0).unwrap().grow(6 * MIB, Duration::ZERO).unwrap();
    assert_eq!(later.lock().unwrap().take().unwrap().unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn a_waker_on_a_stores_thread_may_close_the_account_that_was_loaded() {
    struct Closes(forebay::Account, Mutex<Option<Result<()>>>);

    impl Wake for Closes {
        fn wake(self: Arc<Self>) {
            let outcome = self.0.clone().close();
            *self.1.lock().unwrap() = Some(outcome);
        }
    }

    // The thread starts only once the future is waiting.
    let (sender, bodies) = std::sync::mpsc::channel();
    let store = builder(1).spawn_with(move |body| {
        sender.send(body).unwrap();
        Ok(())
    });
    let store = store.build().unwrap();
    let chunk = store.account().chunk_from(&noise(0, MIB)).unwrap();
    store.account().spill().unwrap();
    let closes = Arc::new(Closes(store.account().clone(), Mutex::new(None)));
    let mut future = Box::pin(chunk.pin_async());
    let waker = Waker::from(closes.clone());
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());

    std::thread::spawn(bodies.recv().unwrap());
    eventually("it has closed", || closes.1.lock().unwrap().is_some());
    assert_eq!(closes.1.lock().unwrap().take().unwrap().unwrap_err().kind(), ErrorKind::Leak);
}

#[test]
fn spare_capacity_asks_no_holder_for_memory() {
    let store = builder(0).revocation_marks(1.0, 0.5).build().unwrap();
    let mut rows = store.account().reservation(Kind::Revocable, "");
    rows.try_grow(8 * MIB - 400 * KIB).unwrap();
    let mut chunk = store.account().chunk_builder(256 * KIB).unwrap();
    chunk.resize(300 * KIB).unwrap();
    assert!(chunk.capacity() < 400 * KIB && !rows.is_revoked());
}

#[test]
fn every_refusal_of_memory_carries_its_figures() {
    let store = builder(0).revocation_patience(Duration::ZERO).build().unwrap();
    let query = store.account().child("query").limit(6 * MIB).open().unwrap();
    let [join, sort] = ["join", "sort"].map(|name| query.child(name).open().unwrap());
    let spilled = sort.chunk_from(&noise(0, MIB)).unwrap();
    let _held = [join.reserve(5 * MIB).unwrap(), query.reserve(MIB - 16 * KIB).unwrap()];

    let errors = [
        sort.reserve(MIB).unwrap_err(),
        sort.reserve(0).unwrap().grow(MIB, Duration::ZERO).unwrap_err(),
        sort.chunk_builder(MIB).unwrap_err(),
        spilled.pin().unwrap_err(),
        sort.child("task").minimum(MIB).open().unwrap_err(),
        RecordSorter::new(&sort).unwrap_err(),
    ];
    for error in errors {
        let shortage = error.memory_shortage().unwrap_or_else(|| panic!("{error}"));
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(shortage.account.starts_with("query/sort") && shortage.requested > 16 * KIB);
        assert_eq!((&*shortage.limiting_account, shortage.limit), ("query", 6 * MIB));
        let largest = shortage.largest_holders[..2].iter().map(|it| (&*it.account, it.bytes));
        assert_eq!(Vec::from_iter(largest), [("query/join", 5 * MIB), ("query", MIB - 16 * KIB)]);
    }
    let too_large = sort.reserve(7 * MIB).unwrap_err();
    assert_eq!(too_large.memory_shortage().unwrap().requested, 7 * MIB);
    assert!(query.child("odd").limit(1).minimum(2).open().unwrap_err().memory_shortage().is_none());
}
