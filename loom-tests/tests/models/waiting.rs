//! Grows that wait, and revocation. Loom's timed waits never end, so a lost wake-up is a deadlock.

use forebay::cluster::{Orders, Worker};
use forebay::{ErrorKind, Kind, MIN_MEMORY, Reservation, Store};
use forebay_loom_tests::harness::*;
use forebay_loom_tests::task::{finish, start};
use std::task::{Context, Waker};
use std::time::Duration;

const NEVER: Duration = Duration::MAX;
const HALF: usize = MIN_MEMORY / 2;

fn holding(store: &Store, kind: Kind, bytes: usize) -> Reservation {
    let mut reservation = store.account().child("model").open().unwrap().reservation(kind, "");
    reservation.set_bytes(bytes).unwrap();
    reservation
}

#[test]
fn a_shrink_into_slack_loses_no_wake_up() {
    model(|store| {
        // Leaves room enough for its slack to open, and too little for the waiter.
        let mut holder = holding(store, Kind::User, HALF + LEN);
        let mut waiter = holding(store, Kind::User, 0);
        let shrinker = spawn(move || {
            holder.shrink(LEN);
            holder
        });
        waiter.grow(HALF, NEVER).unwrap();
        let _holder = shrinker.join().unwrap();
        assert_eq!(store.stats().used, MIN_MEMORY);
    });
}

#[test]
fn cancel_against_grant() {
    model(|store| {
        let mut holder = holding(store, Kind::User, MIN_MEMORY);
        let mut first = holding(store, Kind::User, 0);
        let mut second = holding(store, Kind::User, 0);
        let mut cancelled = Box::pin(first.grow_async(HALF, NEVER));
        assert!(cancelled.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let behind = spawn(move || second.grow(HALF, NEVER).map(|()| second));
        holder.shrink(HALF);
        drop(cancelled);
        let second = behind.join().unwrap().unwrap();
        assert_eq!((first.bytes(), second.bytes(), store.stats().used), (0, HALF, MIN_MEMORY));
    });
}

#[test]
fn revoke_against_release() {
    model(|store| {
        let mut holder = holding(store, Kind::Revocable, HALF + LEN);
        let mut waiter = holding(store, Kind::User, 0);
        let revocations = holder.revocations();
        let releaser = spawn(move || {
            holder.set_bytes(0).unwrap();
            holder
        });
        waiter.grow(HALF, NEVER).unwrap();
        let _holder = releaser.join().unwrap();
        assert!(!revocations.is_requested(), "a holder of nothing is still asked");
    });
}

#[test]
fn abort_against_wait() {
    model(|store| {
        let _holder = holding(store, Kind::User, MIN_MEMORY);
        let mut waiter = holding(store, Kind::User, 0);
        let account = waiter.account().clone();
        let aborter = spawn(move || account.abort("planned"));
        assert_eq!(waiter.grow(LEN, NEVER).unwrap_err().kind(), ErrorKind::Aborted);
        aborter.join().unwrap();
    });
}

#[test]
fn an_abort_from_above_wakes_a_listener() {
    model(|store| {
        let query = store.account().child("query").open().unwrap();
        let aborted = query.child("operator").open().unwrap().until_aborted();
        let aborter = spawn(move || query.abort("planned"));
        assert_eq!(finish(std::pin::pin!(aborted)).kind(), ErrorKind::Aborted);
        aborter.join().unwrap();
    });
}

/// A waits, at a limit that starts no revocation, while B waits for A's revocable memory.
#[test]
fn a_waiter_is_woken_to_answer_its_own_revocation() {
    shallow_model(|store| {
        let mut a = holding(store, Kind::Revocable, HALF / 2);
        let mut b = holding(store, Kind::User, HALF);
        a.account().set_user_limit(LEN);
        let mut more = a.account().reserve(LEN).unwrap();
        let other = spawn(move || b.grow(HALF - LEN, NEVER).unwrap());
        assert_eq!(more.grow(LEN, NEVER).unwrap_err().kind(), ErrorKind::Revoked);
        a.set_bytes(0).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn the_reserved_room_wakes_the_query_that_gets_it() {
    model(|store| {
        let worker = Worker::with_reserved_room(store, HALF).unwrap();
        let _holder = holding(store, Kind::User, HALF);
        let mut waiter = worker.query("q").reservation(Kind::User, "");
        let waiter = spawn(move || waiter.grow(HALF, NEVER).map(|()| waiter));
        let mut orders = Orders::default();
        orders.favoured = Some("q".into());
        worker.obey(&orders);
        assert_eq!(waiter.join().unwrap().unwrap().bytes(), HALF);
    });
}

#[test]
fn the_last_unpin_wakes_a_waiter() {
    model(|store| {
        // At the store's own limit a walk passes each chunk once, and has no second look at its pins.
        let chunk = spilled_chunk(store.account(), 1);
        let pin = chunk.pin().unwrap();
        let reader = spawn(move || assert_marked(&pin, 1));
        holding(store, Kind::User, 0).grow(MIN_MEMORY - LEN, NEVER).unwrap();
        reader.join().unwrap();
        assert!(!chunk.is_resident());
    });
}

/// The thread that unpins may find the chunk freed by the time that it comes to wake anyone.
#[test]
fn an_unpin_that_wakes_against_a_free() {
    shallow_model(|store| {
        let account = account_for(store, 1);
        let chunk = spilled_chunk(&account, 1);
        let pin = chunk.pin().unwrap();
        let mut waiter = account.reserve(0).unwrap();
        let mut future = Box::pin(waiter.grow_async(LEN, NEVER));
        start(future.as_mut());
        let reader = spawn(move || assert_marked(&pin, 1));
        let owner = spawn(move || chunk.free());
        finish(std::pin::pin!(future)).unwrap();
        reader.join().unwrap();
        owner.join().unwrap();
    });
}

#[test]
fn sealing_wakes_a_waiter() {
    model(|store| {
        let account = account_for(store, 1);
        let mut builder = account.chunk_builder(LEN).unwrap();
        builder.extend_from_slice(&[1; LEN]).unwrap();
        let writer = spawn(move || builder.seal());
        account.reserve(0).unwrap().grow(LEN, NEVER).unwrap();
        assert_marked(&writer.join().unwrap().pin().unwrap(), 1);
    });
}

#[test]
fn a_waiter_that_met_a_load_is_woken_by_its_unpin() {
    model(|store| {
        let account = account_for(store, 1);
        let chunk = spilled_chunk(&account, 1);
        // The load fails if the waiter comes first. The chunk is kept, since a free would wake too.
        let reader = spawn(move || (chunk.pin().map(|pin| assert_marked(&pin, 1)).is_ok(), chunk));
        let mut waiter = account.reserve(0).unwrap();
        waiter.grow(LEN, NEVER).unwrap();
        assert!(!reader.join().unwrap().1.is_resident());
    });
}

#[test]
fn a_watcher_that_gives_up_wakes_the_next() {
    shallow_model(|store| {
        let account = account_for(store, 2);
        let chunks = [1, 2].map(|mark| spilled_chunk(&account, mark));
        let pins = chunks.each_ref().map(|chunk| chunk.pin().unwrap());
        let [mut first, mut second] = [(); 2].map(|()| account.reserve(0).unwrap());
        let mut cancelled = Box::pin(first.grow_async(LEN, NEVER));
        start(cancelled.as_mut());
        let behind = spawn(move || second.grow(LEN, NEVER).unwrap());
        drop(pins);
        drop(cancelled);
        behind.join().unwrap();
    });
}

#[test]
fn a_new_chunk_is_woken_by_the_answer_that_it_waits_for() {
    model_of_answer(|holder| holder.set_bytes(0).unwrap(), true);
    model_of_answer(Reservation::answer_revocation, false);
}

/// Has a chunk need all that a revocable holder has, which answers on another thread.
fn model_of_answer(answer: fn(&mut Reservation), makes_room: bool) {
    model(move |store| {
        let account = account_for(store, 1);
        let mut holder = account.child("holder").open().unwrap().reservation(Kind::Revocable, "");
        holder.set_bytes(LEN).unwrap();
        let answerer = spawn(move || {
            finish(std::pin::pin!(holder.revocations().requested()));
            answer(&mut holder);
            holder
        });
        assert_eq!(account.chunk_builder(LEN).is_ok(), makes_room);
        answerer.join().unwrap();
    });
}

#[test]
fn slack_that_another_thread_uses_is_counted_once() {
    model(|store| {
        let mut holder = holding(store, Kind::User, LEN);
        holder.try_grow(1).unwrap();
        let slack = holder.slack_handle();
        let other = spawn(move || usize::from(slack.try_grow(100)) * 100);
        holder.shrink(1);
        let reported = store.stats().used;
        holder.try_grow(4 * LEN).unwrap();
        let taken = other.join().unwrap();
        assert!(reported == LEN || reported == LEN + taken);
        assert_eq!([holder.bytes(), store.stats().used], [5 * LEN + taken; 2]);
    });
}

#[test]
fn a_future_is_woken_by_the_eviction_that_it_handed_over() {
    model_with_worker(|store, worker| {
        let account = account_for(store, 1);
        let chunk = chunk(&account, 1);
        let mut waiter = account.reserve(0).unwrap();
        let mut future = Box::pin(waiter.grow_async(LEN, NEVER));
        start(future.as_mut());
        let worker = spawn(worker);
        finish(std::pin::pin!(future)).unwrap();
        worker.join().unwrap();
        assert!(!chunk.is_resident());
    });
}
