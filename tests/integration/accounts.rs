//! Kinds, limits, guarantees, waiting and revocation.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, eventually, noise, put, read, small};
use forebay::{Account, ErrorKind, KIB, Kind, MIB, Reservation, RevocationOrder, Store};
use futures_lite::future::{block_on, poll_once};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

/// Long enough that reaching it means a hang.
const FOREVER: Duration = Duration::from_secs(60);

fn store() -> Store {
    Store::builder().memory(100 * MIB).build().unwrap()
}

fn open(parent: &Account, name: &str) -> Account {
    parent.child(name).open().unwrap()
}

fn revocable(parent: &Account, bytes: usize) -> Reservation {
    let mut reservation = open(parent, "holder").reservation(Kind::Revocable, "rows");
    reservation.try_grow(bytes).unwrap();
    reservation
}

#[test]
fn each_kind_and_tag_has_its_own_limit() {
    let store = store();
    let query = store
        .account()
        .child("query")
        .limit(30 * MIB)
        .user_limit(10 * MIB)
        .revocable_limit(12 * MIB)
        .tag_limit("broadcast", 4 * MIB)
        .open()
        .unwrap();
    let task = open(&open(&query, "task"), "join");
    let [mut user, mut spillable, mut system, mut table] =
        [(Kind::User, ""), (Kind::Revocable, ""), (Kind::System, ""), (Kind::User, "broadcast")]
            .map(|(kind, tag)| task.reservation(kind, tag));
    let refusal =
        |reservation: &mut Reservation, bytes| reservation.try_grow(bytes).unwrap_err().to_string();

    table.try_grow(3 * MIB).unwrap();
    assert!(
        refusal(&mut table, 2 * MIB)
            .contains("query has 1.0 MiB of 4.0 MiB for the tag \"broadcast\" free")
    );
    assert_eq!(table.grow(5 * MIB, FOREVER).unwrap_err().kind(), ErrorKind::TooLarge);
    user.set_bytes(6 * MIB).unwrap();
    assert!(refusal(&mut user, 2 * MIB).contains("of user memory"));
    spillable.set_bytes(8 * MIB).unwrap();
    assert!(refusal(&mut spillable, 5 * MIB).contains("of revocable memory"));
    system.set_bytes(13 * MIB).unwrap();
    assert!(refusal(&mut system, 1).contains("of 30.0 MiB free"));

    let usage = query.usage();
    let (top, leaf) = (&usage.accounts()[0], &usage.accounts()[2]);
    assert_eq!([top.user, top.revocable, top.system, top.peak], [9, 8, 13, 30].map(|n| n * MIB));
    assert_eq!(leaf.tags["broadcast"], 3 * MIB);

    assert!(spillable.convert(Kind::User).is_err() && spillable.kind() == Kind::Revocable);
    user.set_bytes(0).unwrap();
    spillable.set_bytes(7 * MIB).unwrap();
    spillable.convert(Kind::User).unwrap();
    assert_eq!((query.usage().accounts()[0].user, query.used()), (10 * MIB, 23 * MIB));
}

#[test]
fn limits_change_while_running() {
    let store = store();
    let query = open(store.account(), "query");
    let blob =
        put(&store.dataset("cached").account(&query).blobs().unwrap(), 0, &noise(0, 8 * MIB))
            .unwrap();
    let mut rows = revocable(&query, 6 * MIB);
    query.set_limit(10 * MIB);
    assert!(query.used() <= 10 * MIB && !rows.is_revoked());
    store.account().set_limit(5 * MIB);
    assert!(rows.is_revoked() && store.stats().overdraft >= MIB);
    rows.set_bytes(0).unwrap();
    assert!(read(&blob).unwrap() == noise(0, 8 * MIB));

    rows.set_bytes(MIB).unwrap();
    query.set_tag_limit("rows", MIB + 5);
    assert!(rows.try_grow(6).is_err());
    query.set_tag_limit("rows", usize::MAX);
    store.account().set_limit(200 * MIB);
    query.set_limit(usize::MAX);
    rows.try_grow(150 * MIB).unwrap();
}

#[test]
fn a_minimum_is_set_aside_and_lent_only_to_chunks_that_can_leave() {
    let store = Store::builder().memory(16 * MIB).build().unwrap();
    let query = store.account().child("query").minimum(10 * MIB).open().unwrap();
    assert_eq!(
        store.account().child("second").minimum(7 * MIB).open().unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
    assert!(
        store.account().reserve(7 * MIB).is_err()
            && store.account().chunk_builder(7 * MIB).is_err()
    );
    assert!(
        put(&store.unnamed_dataset().memory_only().blobs().unwrap(), 0, &noise(0, 7 * MIB))
            .is_err()
    );

    let blob = put(&store.blobs("borrower").unwrap(), 0, &noise(0, 11 * MIB)).unwrap();
    assert_eq!(blob.dataset().size().disk_only_bytes, 0);
    let _rival = store.account().reserve(5 * MIB).unwrap();
    drop((query.reserve(10 * MIB).unwrap(), query));
    store.account().reserve(10 * MIB).unwrap();
    assert_eq!(
        store.account().child("odd").limit(MIB).minimum(2 * MIB).open().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn a_prepaid_account_spills_and_reloads_whatever_rivals_and_limits_do() {
    let store = Store::builder().memory(8 * MIB).build().unwrap();
    let merge = store.account().child("merge").prepaid(MIB).open().unwrap();
    let _rival = store.account().reserve(7 * MIB).unwrap();
    store.account().set_limit(4 * MIB);
    let chunks: Vec<_> =
        (0..60).map(|n| merge.chunk_from(&noise(n, [100, 200 * KIB][n % 2])).unwrap()).collect();
    for (n, chunk) in chunks.iter().enumerate() {
        assert!(*chunk.pin().unwrap() == noise(n, chunk.len()));
    }
    assert_eq!(store.stats().peak, 8 * MIB);
}

#[test]
fn closing_reports_a_leak_by_path_and_tag() {
    let store = store();
    let query = open(store.account(), "query");
    let mut table = open(&query, "join").reservation(Kind::User, "build side");
    table.try_grow(3 * MIB).unwrap();
    let error = query.clone().close().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Leak);
    assert_eq!(
        error.to_string(),
        "query was closed holding 3.0 MiB: query/join tag \"build side\" 3.0 MiB."
    );
    table.set_bytes(0).unwrap();
    query.close().unwrap();
}

#[test]
fn idle_accounts_leave_a_busy_one_the_whole_budget() {
    let store = store();
    let with_slack = |_| {
        let mut reservation = open(store.account(), "idle").reserve(KIB).unwrap();
        reservation.try_grow(KIB).unwrap();
        reservation.shrink(2 * KIB);
        reservation
    };
    let _idle: Vec<_> = (0..100).map(with_slack).collect();
    open(store.account(), "busy").reserve(100 * MIB).unwrap();
}

#[test]
fn waiters_are_served_in_order_and_cancelling_lets_the_next_one_in() {
    let store = store();
    let mut held = store.account().reserve(100 * MIB).unwrap();
    let [mut large, mut small, mut last] = [(); 3].map(|()| store.account().reserve(0).unwrap());
    let mut first = Box::pin(large.grow_async(50 * MIB, FOREVER));
    let mut second = pin!(small.grow_async(10 * MIB, FOREVER));
    assert!(
        block_on(poll_once(&mut first)).is_none() && block_on(poll_once(&mut second)).is_none()
    );

    held.shrink(20 * MIB);
    assert!(block_on(poll_once(&mut second)).is_none() && last.try_grow(MIB).is_err());
    drop(first);
    block_on(second).unwrap();
    last.try_grow(10 * MIB).unwrap();
    assert_eq!(large.bytes(), 0);
}

#[test]
fn a_waiter_at_its_own_limit_holds_up_nobody_else() {
    let store = store();
    let query = store.account().child("query").limit(60 * MIB).open().unwrap();
    let mut full = query.reserve(50 * MIB).unwrap();
    let mut waiting = pin!(full.grow_async(40 * MIB, FOREVER));
    assert!(block_on(poll_once(&mut waiting)).is_none());
    store.account().reserve(50 * MIB).unwrap();
}

#[test]
fn a_wait_ends_at_its_deadline_in_every_form() {
    for threads in [0, 1, 2] {
        let store = Store::builder().memory(8 * MIB).threads(threads).build().unwrap();
        let _hog = open(store.account(), "hog").reserve(8 * MIB).unwrap();
        let mut reservation = store.account().reserve(0).unwrap();
        let soon = Duration::from_millis(30);
        for error in [reservation.grow(MIB, soon), block_on(reservation.grow_async(MIB, soon))]
            .map(Result::unwrap_err)
        {
            assert!(
                error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("hog 8.0 MiB"),
                "{error}"
            );
        }
    }
}

#[test]
fn memory_that_comes_free_during_a_wait_is_granted() {
    for (as_future, by_unpin) in [(false, false), (false, true), (true, false), (true, true)] {
        let store = Store::builder().memory(8 * MIB).build().unwrap();
        let chunk = store.account().chunk_from(&noise(0, 3 * MIB)).unwrap();
        let (pin, held) = (chunk.pin().unwrap(), store.account().reserve(3 * MIB).unwrap());
        let mut reservation = store.account().reserve(0).unwrap();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                if as_future {
                    block_on(reservation.grow_async(4 * MIB, FOREVER))
                } else {
                    reservation.grow(4 * MIB, FOREVER)
                }
            });
            eventually("it waits", || store.account().reserve(3 * MIB / 2).is_err());
            if by_unpin {
                drop(pin)
            } else {
                drop(held)
            }
            waiter.join().unwrap().unwrap();
        });
        assert!(store.stats().peak <= 8 * MIB);
    }
}

#[test]
fn an_abort_wakes_the_waiters_below_with_its_reason() {
    let store = store();
    let mut other = store.account().reserve(99 * MIB).unwrap();
    let query = open(store.account(), "query");
    let mut reservation = open(&query, "task").reserve(0).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| reservation.grow(2 * MIB, FOREVER));
        eventually("it waits", || store.account().reserve(MIB).is_err());
        query.abort("cancelled by the user");
        assert_eq!(
            waiter.join().unwrap().unwrap_err().to_string(),
            "query was aborted: cancelled by the user"
        );
    });
    assert_eq!(reservation.try_grow(1).unwrap_err().kind(), ErrorKind::Aborted);
    other.try_grow(MIB).unwrap();
}

#[test]
fn revocation_starts_at_its_mark_and_asks_just_enough_in_order() {
    for (order, asked) in [
        (RevocationOrder::Largest, [false, true, false]),
        (RevocationOrder::Oldest, [true, true, false]),
    ] {
        let store = Store::builder()
            .memory(100 * MIB)
            .revocation_marks(0.8, 0.6)
            .revocation_order(order)
            .build()
            .unwrap();
        let mut holders = [10, 40, 29].map(|size| revocable(store.account(), size * MIB));
        assert!(!holders.iter().any(Reservation::is_revoked));
        let (handle, _more) = (holders[1].revocations(), store.account().reserve(2 * MIB).unwrap());
        assert_eq!(holders.each_ref().map(Reservation::is_revoked), asked);
        block_on(handle.requested());
        holders[1].shrink(30 * MIB);
        holders[1].answer_revocation();
        assert!(!handle.is_requested());
    }
    assert!(Store::builder().revocation_marks(0.5, 0.6).build().is_err());
}

#[test]
fn a_query_at_its_own_limit_revokes_only_its_own_memory() {
    let store = store();
    let query = store.account().child("query").limit(10 * MIB).open().unwrap();
    let (own, other) = (revocable(&query, 8 * MIB), revocable(store.account(), 50 * MIB));
    assert!(query.reserve(3 * MIB).is_err());
    assert!(own.is_revoked() && !other.is_revoked());
}

#[test]
fn holders_that_ignore_decline_or_panic_harm_nobody() {
    let store = store();
    let _deaf = revocable(store.account(), 30 * MIB);
    let [mut empty_handed, doomed, mut willing] =
        [25, 20, 10].map(|size| revocable(store.account(), size * MIB));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            block_on(empty_handed.revocations().requested());
            empty_handed.answer_revocation();
        });
        let panics = scope.spawn(move || {
            block_on(doomed.revocations().requested());
            panic!("while spilling");
        });
        scope.spawn(|| {
            block_on(willing.revocations().requested());
            willing.set_bytes(0).unwrap();
        });
        store.account().reserve(0).unwrap().grow(44 * MIB, FOREVER).unwrap();
        assert!(panics.join().is_err());
    });
}

#[test]
fn a_waiter_that_owes_memory_is_told_to_give_it_back() {
    let store = store();
    let mut rows = revocable(store.account(), 60 * MIB);
    assert_eq!(rows.grow(50 * MIB, FOREVER).unwrap_err().kind(), ErrorKind::Revoked);
    rows.set_bytes(0).unwrap();
    rows.grow(50 * MIB, FOREVER).unwrap();
}

#[test]
fn the_cache_and_an_operator_take_memory_from_each_other() {
    let store = Store::builder()
        .memory(8 * MIB)
        .revocation_marks(1.0, 0.5)
        .revocation_patience(FOREVER)
        .build()
        .unwrap();
    let blobs = store.blobs("cached").unwrap();
    let blob = put(&blobs, 0, &noise(0, 5 * MIB)).unwrap();
    let mut rows = revocable(store.account(), 8 * MIB - 64 * KIB);
    assert!(blobs.size().disk_only_bytes == 5 * MIB as u64 && !rows.is_revoked());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            block_on(rows.revocations().requested());
            rows.set_bytes(0).unwrap();
        });
        assert!(read(&blob).unwrap() == noise(0, 5 * MIB));
    });
    drop(blob);
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn random_changes_keep_every_count_exact_and_within_its_limit() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let store = Store::builder().memory(8 * MIB).threads(0).no_spill().build().unwrap();
        let query = store
            .account()
            .child("query")
            .limit(5 * MIB)
            .user_limit(3 * MIB)
            .minimum(MIB)
            .open()
            .unwrap();
        let accounts = [store.account().clone(), query.clone(), open(&query, "task")];
        let kinds = [Kind::User, Kind::System, Kind::Revocable];
        let mut held: Vec<_> =
            (0..9).map(|n| accounts[n / 3].reservation(kinds[n % 3], "tag")).collect();
        for _ in 0..400 {
            let (at, most) = (rng.usize(..9), 1 << rng.u32(8..23));
            let (bytes, before) = (rng.usize(..most), held[at].bytes());
            match rng.u8(..8) {
                0..4 => {
                    let total =
                        |held: &[Reservation]| held.iter().map(Reservation::bytes).sum::<usize>();
                    let (outside, inside) = (total(&held[..3]), total(&held[3..]));
                    let users = held[3..]
                        .iter()
                        .filter(|it| it.kind() == Kind::User)
                        .map(Reservation::bytes)
                        .sum::<usize>();
                    let fits = match at {
                        0..3 => outside + bytes + inside.max(MIB) <= 8 * MIB,
                        _ => {
                            inside + bytes <= 5 * MIB
                                && outside + inside + bytes <= 8 * MIB
                                && (held[at].kind() != Kind::User || users + bytes <= 3 * MIB)
                        }
                    };
                    assert_eq!(held[at].try_grow(bytes).is_ok(), fits, "seed {seed}");
                    assert_eq!(held[at].bytes(), before + if fits { bytes } else { 0 });
                }
                4..7 => held[at].shrink(bytes),
                _ => {
                    let _ = held[at].convert(kinds[rng.usize(..3)]);
                    assert_eq!(
                        store.stats().used,
                        held.iter().map(Reservation::bytes).sum::<usize>(),
                        "seed {seed}"
                    );
                }
            }
        }
        drop(held);
        assert_nothing_held(&store);
    }
}

#[test]
fn an_abort_wakes_those_that_wait_for_it_below_and_nobody_else() {
    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let store = store();
    let query = open(store.account(), "query");
    let accounts = [open(&query, "operator"), open(store.account(), "other")];
    let [mut below, beside] = accounts.each_ref().map(|account| {
        let (mut aborted, woken) = (account.until_aborted(), Arc::<Woken>::default());
        let waker = Waker::from(woken.clone());
        assert!(pin!(&mut aborted).poll(&mut Context::from_waker(&waker)).is_pending());
        (aborted, woken)
    });

    query.abort("it took too long");
    assert_eq!((below.1.0.load(Relaxed), beside.1.0.load(Relaxed)), (true, false));
    assert_eq!(block_on(&mut below.0).to_string(), "query was aborted: it took too long");
    drop(beside.0);
    assert_eq!(Arc::strong_count(&beside.1), 1, "the ledger still has the waker");
}

#[test]
fn closing_waits_for_another_threads_write_of_a_freed_chunk() {
    for threads in [0, 1] {
        let disk = FakeDisk::default();
        let store = small(threads).spill_file(disk.clone()).build().unwrap();
        let query = open(store.account(), "query");
        let chunk = query.chunk_from(&noise(0, 64 * KIB)).unwrap();
        let write_has_begun = Arc::new(Barrier::new(2));
        let seen_by_disk = write_has_begun.clone();
        disk.on_request(move |_| {
            seen_by_disk.wait();
            // A slow disk. The test passes however long or short this is.
            std::thread::sleep(Duration::from_millis(400));
            Ok(usize::MAX)
        });
        std::thread::scope(|scope| {
            scope.spawn(|| store.account().spill().unwrap());
            write_has_begun.wait();
            chunk.free();
            query.close().unwrap();
        });
    }
}

#[test]
fn closing_needs_no_thread_to_get_to_an_abandoned_load() {
    // The thread's body waits here and never runs, as if the thread were busy for good.
    let (sender, _bodies) = std::sync::mpsc::channel();
    let store = small(1).spawn_with(move |body| {
        sender.send(body).unwrap();
        Ok(())
    });
    let store = store.build().unwrap();
    let query = open(store.account(), "query");
    let chunk = query.chunk_from(&noise(0, 64 * KIB)).unwrap();
    query.spill().unwrap();
    assert!(block_on(poll_once(chunk.pin_async())).is_none());
    chunk.free();
    query.close().unwrap();
}

#[test]
fn closing_on_a_busy_store_reports_real_leaks_and_no_others() {
    for threads in [0, 2] {
        let store = small(threads).build().unwrap();
        let is_over = AtomicBool::new(false);
        let run_query = |round: usize| {
            let query = open(store.account(), "query");
            let blobs = store.unnamed_dataset().account(&query).blobs()?;
            let blob = put(&blobs, 0, &noise(round, 600 * KIB))?;
            // Leaves its read-ahead behind.
            blob.blocks()?.next().transpose()?;
            assert_eq!(query.clone().close().map_err(|it| it.kind()), Err(ErrorKind::Leak));
            drop((blob, blobs));
            query.close()
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let blobs = store.blobs("neighbour").unwrap();
                while !is_over.load(Relaxed) {
                    put(&blobs, 0, &noise(0, 5 * MIB)).unwrap();
                }
            });
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    assert_eq!(store.snapshot().stats.limit, 4 * MIB);
                    store.health();
                }
            });
            let outcome = scope.spawn(move || (0..150).try_for_each(run_query)).join();
            is_over.store(true, Relaxed);
            outcome.unwrap().unwrap();
        });
    }
}

#[test]
fn a_closed_accounts_minimum_ends_though_it_began_a_page_that_others_share() {
    let store = store();
    let query = store.account().child("query").minimum(60 * MIB).open().unwrap();
    let first_in_page = query.chunk_from(b"small").unwrap();
    let _second_in_page = store.account().chunk_from(b"small").unwrap();
    first_in_page.free();
    query.close().unwrap();
    store.account().reserve(60 * MIB).unwrap();
}
