//! Grows that wait, and revocation. Loom's timed waits never end, so a lost wake-up is a deadlock.

use forebay::cluster::{Orders, Worker};
use forebay::{ErrorKind, Kind, MIN_MEMORY, Reservation, Store};
use forebay_loom_tests::harness::*;
use forebay_loom_tests::task::finish;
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
