//! The ledger by itself, with no pool behind it.

mod costs;
mod indexes;

use super::*;
use crate::{KIB, MIB};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Wake;

fn ledger(limit: usize) -> Ledger {
    Ledger::new(limit, RevocationPolicy::default())
}

/// A reservation, with what it reads without the lock.
struct Held {
    id: HolderId,
    node: NodeId,
    signals: Arc<CachePadded<HolderSignals>>,
}

/// A parked reservation, which counts the times that it is woken.
struct Parked {
    held: Held,
    bytes: usize,
    turn: Turn,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Parked {
    fn was_woken(&self) -> bool {
        self.wakes.0.swap(0, Relaxed) > 0
    }
}

impl Ledger {
    /// The counters of a node, with any slack.
    fn counts(&self, node: NodeId) -> (usize, usize) {
        (self.nodes[node].used, self.nodes[node].unevictable)
    }

    fn heap(&mut self, node: NodeId, bytes: usize) -> Result<(), Shortfall> {
        self.try_grant(node, MemoryUse::Unevictable, bytes, None)
    }

    fn chunks(&mut self, node: NodeId, bytes: usize) -> Result<(), Shortfall> {
        self.try_grant(node, MemoryUse::LoadedPages, bytes, None)
    }

    fn guarantee(&mut self, node: NodeId, minimum: usize, prepaid: usize) -> Result<(), Shortfall> {
        self.try_grant(node, MemoryUse::Guarantee { prepaid }, minimum, None)
    }

    fn hold(&mut self, node: NodeId, kind: Kind, bytes: usize) -> Held {
        let signals = Arc::<CachePadded<HolderSignals>>::default();
        let held =
            Held { id: self.add_holder(node, kind, "tag".into(), signals.clone()), node, signals };
        self.more(&held, bytes).unwrap();
        held
    }

    fn more(&mut self, held: &Held, bytes: usize) -> Result<(), Shortfall> {
        self.try_grow(held.id, bytes, None)
    }

    fn wait_for(&mut self, node: NodeId, bytes: usize) -> Parked {
        let held = self.hold(node, Kind::User, 0);
        let wakes = Arc::<Wakes>::default();
        let shortfall = self.more(&held, bytes).unwrap_err();
        let turn = self.park(None, parking(&held, bytes, shortfall, &wakes)).0;
        Parked { held, bytes, turn, wakes }
    }

    /// Has a waiter ask again, and leave or park again. Returns whether it was granted.
    fn ask_again(&mut self, parked: &Parked) -> bool {
        self.resume(parked.turn);
        let outcome = self.try_grow(parked.held.id, parked.bytes, Some(parked.turn));
        match outcome {
            Ok(()) => self.stop_waiting(parked.turn),
            Err(it) => {
                _ = self
                    .park(Some(parked.turn), parking(&parked.held, parked.bytes, it, &parked.wakes))
            }
        }
        outcome.is_ok()
    }

    /// Revokes as a request of `wanted` bytes that the store's limit has refused does.
    fn revoke_in_store(&mut self, wanted: usize) -> RevocationOutlook {
        self.revoke_for(wanted, Shortfall { bytes: 1, ..Shortfall::of_everything(ROOT) })
    }
}

fn parking(held: &Held, bytes: usize, shortfall: Shortfall, wakes: &Arc<Wakes>) -> Parking {
    let (waker, times) = (Some(wakes.clone().into()), WakeTimes::default());
    let memory_use = MemoryUse::Reservation(held.id);
    Parking {
        node: held.node,
        memory_use,
        bytes,
        shortfall,
        reclaimable_bytes: 0,
        is_evicting: false,
        waker,
        times,
    }
}

fn refusal(outcome: Result<(), Shortfall>) -> (NodeId, usize, Cause) {
    outcome.err().map(|it| (it.node, it.bytes, it.cause)).unwrap()
}

fn woken<const N: usize>(waiters: &[Parked; N]) -> [bool; N] {
    waiters.each_ref().map(Parked::was_woken)
}

#[test]
fn a_refusal_names_the_deepest_full_node_and_changes_nothing() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", Some(60));
    let task = ledger.add_node(query, "task", None);
    ledger.heap(task, 50).unwrap();
    assert_eq!(refusal(ledger.heap(task, 55)), (query, 45, Cause::Unevictable));
    assert_eq!([ROOT, query, task].map(|node| ledger.used(node)), [50; 3]);
}

#[test]
fn an_overdraft_blocks_grants_until_it_is_repaid() {
    let mut ledger = ledger(100);
    ledger.overdraw(ROOT, MemoryUse::LoadedPages, 130);
    assert_eq!(refusal(ledger.heap(ROOT, 5)).1, 35);
    ledger.refund(ROOT, Levels::All, Amount::evictable(35));
    ledger.heap(ROOT, 5).unwrap();
    assert_eq!(ledger.peak(ROOT), 130);
}

#[test]
fn a_prepaid_node_is_served_even_in_an_overdraft_and_keeps_what_comes_back() {
    let mut ledger = ledger(100);
    let merge = ledger.add_node(ROOT, "merge", None);
    ledger.guarantee(merge, 0, 40).unwrap();
    ledger.overdraw(ROOT, MemoryUse::LoadedPages, 90);
    ledger.chunks(merge, 40).unwrap();
    assert!(ledger.chunks(merge, 1).is_err());
    ledger.refund(merge, Levels::All, Amount::evictable(40));
    assert_eq!(ledger.used(ROOT), 130);
    ledger.remove_node(merge);
    assert_eq!(ledger.used(ROOT), 90);
}

#[test]
fn what_a_node_has_prepaid_is_ranked_under_its_own_name() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", None);
    let merge = ledger.add_node(query, "merge", None);
    ledger.guarantee(merge, 0, 40).unwrap();
    assert_eq!(ledger.largest_accounts(ROOT, 4), [(merge, 40)]);
    ledger.chunks(merge, 10).unwrap();
    assert_eq!(ledger.largest_accounts(ROOT, 4), [(merge, 40)]);
}

#[test]
fn only_a_small_grow_after_another_takes_slack() {
    for (first, second, slack) in
        [(0, 9, 0), (1, 9, 32 * KIB), (1, 32 * KIB - 1, 32 * KIB), (1, 32 * KIB, 0), (1, MIB, 0)]
    {
        let mut ledger = ledger(100 * MIB);
        let held = ledger.hold(ROOT, Kind::User, first);
        ledger.more(&held, second).unwrap();
        let total = first + second + slack;
        assert_eq!(ledger.counts(ROOT).0, total);
        assert!(!held.signals.slack.try_take(slack + 1) && held.signals.slack.try_take(slack));
        assert_eq!((held.signals.slack.held_bytes(), ledger.used(ROOT)), (total, total));
    }
}

#[test]
fn shrinks_gather_slack_up_to_a_bound_and_only_while_a_mebibyte_is_free() {
    let mut ample = ledger(2 * MIB);
    let slack = &ample.hold(ROOT, Kind::User, MIB).signals.slack;
    assert!(slack.try_give(KIB) && slack.try_give(63 * KIB) && !slack.try_give(1));
    assert_eq!((ample.counts(ROOT).0, ample.used(ROOT)), (MIB, MIB - 64 * KIB));
    assert!(slack.held_bytes() == MIB - 64 * KIB && !slack.try_take(1) && !slack.try_give(0));

    let few = &ample.hold(ROOT, Kind::User, 10).signals.slack;
    assert!(!few.try_give(11) && few.try_give(10));

    assert!(!ledger(2 * MIB - 1).hold(ROOT, Kind::User, MIB).signals.slack.try_give(1));
}

#[test]
fn slack_outlasts_a_full_cache_but_not_a_refusal_or_a_lent_minimum() {
    let mut ledger = ledger(4 * MIB);
    ledger.chunks(ROOT, 4 * MIB - KIB).unwrap();
    let held = ledger.hold(ROOT, Kind::User, KIB);
    assert_eq!(refusal(ledger.more(&held, KIB)), (ROOT, KIB + 32 * KIB, Cause::Evictable));
    ledger.refund(ROOT, Levels::All, Amount::evictable(33 * KIB));
    ledger.more(&held, KIB).unwrap();

    assert_eq!(refusal(ledger.chunks(ROOT, KIB)).2, Cause::Evictable);
    assert!(held.signals.slack.try_take(KIB));
    assert_eq!(refusal(ledger.heap(ROOT, 4 * MIB)), (ROOT, 3 * KIB, Cause::Unevictable));
    assert!(!held.signals.slack.try_take(1));

    let idle = ledger.add_node(ROOT, "idle", None);
    ledger.guarantee(idle, 3 * MIB, 0).unwrap();
    ledger.more(&held, 1).unwrap();
    assert!(!held.signals.slack.try_give(1));
}

#[test]
fn slack_is_taken_back_for_chunks_once_it_may_pass_a_sixteenth_of_the_limit() {
    for (holders, is_spared) in [(4, true), (5, false)] {
        let mut ledger = ledger(4 * MIB);
        let held = Vec::from_iter((0..holders).map(|_| ledger.hold(ROOT, Kind::User, KIB)));
        assert!(ledger.chunks(ROOT, 4 * MIB).is_err());
        assert_eq!(held[0].signals.slack.try_give(1), is_spared);
    }
}

#[test]
fn a_request_is_answered_by_shrinking_to_nothing_and_not_before() {
    let mut ledger = ledger(100 * MIB);
    let held = ledger.hold(ROOT, Kind::Revocable, MIB);
    assert!(ledger.revoke_in_store(200 * MIB).last_asked_at.is_some());
    ledger.shrink(held.id, KIB);
    assert!(held.signals.is_revoked() && ledger.owes_an_answer(ROOT));
    assert!(!held.signals.slack.try_give(1));
    ledger.shrink(held.id, MIB);
    assert!(!held.signals.is_revoked() && !ledger.owes_an_answer(ROOT));
}

#[test]
fn the_oldest_holder_is_the_one_that_has_held_without_a_break_for_longest() {
    let policy = RevocationPolicy { order: RevocationOrder::Oldest, ..Default::default() };
    let mut ledger = Ledger::new(100, policy);
    let held = [10; 3].map(|bytes| ledger.hold(ROOT, Kind::Revocable, bytes));
    ledger.shrink(held[0].id, 10);
    ledger.more(&held[0], 10).unwrap();
    ledger.more(&held[1], 10).unwrap();
    ledger.revoke_in_store(1);
    assert_eq!(held.map(|it| it.signals.is_revoked()), [false, true, false]);
}

#[test]
fn a_chunk_being_built_is_unevictable_only_while_a_minimum_is_lent() {
    let mut ledger = ledger(100);
    let child = ledger.add_node(ROOT, "child", None);
    for (minimum, prepaid, unevictable) in
        [(20, 20, 0), (20, 5, 10), (20, 0, 10), (20, 20, 0), (9, 0, 10)]
    {
        ledger.guarantee(child, minimum, prepaid).unwrap();
        assert_eq!(ledger.amount_of_new_pages(10), Amount { used: 10, unevictable });
    }
    ledger.remove_node(child);
    assert_eq!(ledger.amount_of_new_pages(10), Amount::evictable(10));
}

#[test]
fn room_and_what_is_available_follow_the_tightest_limit_on_the_path() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", Some(60));
    let task = ledger.add_node(query, "task", None);
    let other = ledger.add_node(ROOT, "other", None);
    ledger.heap(task, 20).unwrap();
    ledger.chunks(task, 15).unwrap();
    ledger.heap(other, 5).unwrap();
    let free = [task, other].map(|node| ledger.free_bytes(node));
    assert_eq!(
        free.map(|it| (it.in_store, it.in_account, it.limit)),
        [(60, 25, 60), (60, usize::MAX, 100)]
    );
    assert_eq!([ledger.available(task), ledger.available(other)], [40, 75]);

    let free_room =
        |ledger: &mut Ledger, bytes| ledger.try_grant(task, MemoryUse::FreeRoom, bytes, None);
    free_room(&mut ledger, 25).unwrap();
    assert_eq!(refusal(free_room(&mut ledger, 26)), (query, 1, Cause::Evictable));
    assert_eq!(refusal(free_room(&mut ledger, 27)).1, 2);
    for (limit, is_within_limit) in [(36, true), (35, true), (34, false)] {
        ledger.set_limit(query, None, limit);
        assert_eq!(free_room(&mut ledger, 0).is_ok(), is_within_limit);
    }
}

#[test]
fn a_tag_limit_counts_what_its_tag_holds_below_it_already() {
    let mut ledger = ledger(100);
    let [query, other] = ["query", "other"].map(|name| ledger.add_node(ROOT, name, None));
    let held = ledger.hold(query, Kind::User, 10);
    ledger.hold(other, Kind::User, 7);
    let untagged = ledger.add_holder(query, Kind::User, "".into(), Arc::default());
    ledger.try_grow(untagged, 3, None).unwrap();
    ledger.set_tag_limit(query, "", 50);
    for limit in [20, 15] {
        ledger.set_tag_limit(query, "tag", limit);
        assert_eq!(refusal(ledger.more(&held, 11)), (query, 21 - limit, Cause::Tag(1)));
    }
    ledger.try_grow(untagged, 47, None).unwrap();
    ledger.more(&held, 5).unwrap();
}

#[test]
fn converting_needs_room_only_in_the_new_kind_and_answers_a_request() {
    let mut ledger = ledger(100);
    ledger.set_limit(ROOT, Some(Kind::User), 10);
    let user = ledger.hold(ROOT, Kind::User, 10);
    let held = ledger.hold(ROOT, Kind::Revocable, 4);
    ledger.revoke_in_store(200);
    ledger.convert(user.id, Kind::User).unwrap();
    ledger.convert(held.id, Kind::Revocable).unwrap();
    assert_eq!(refusal(ledger.convert(held.id, Kind::User)), (ROOT, 4, Cause::User));
    assert!(held.signals.is_revoked() && ledger.kind_of(held.id) == Kind::Revocable);
    ledger.convert(held.id, Kind::System).unwrap();
    assert!(!held.signals.is_revoked() && ledger.usage(ROOT).accounts()[0].revocable == 0);
}

#[test]
fn a_minimum_passes_to_a_sibling_on_top_of_what_it_holds() {
    let mut ledger = ledger(100);
    let [room, query] = ["room", "query"].map(|name| ledger.add_node(ROOT, name, None));
    ledger.guarantee(room, 30, 0).unwrap();
    ledger.hold(query, Kind::User, 20);
    ledger.pass_minimum(room, query, 30);
    assert_eq!((ledger.counts(ROOT), ledger.usage(query).accounts()[0].minimum), ((20, 50), 50));
    assert_eq!(refusal(ledger.guarantee(room, 51, 0)), (ROOT, 1, Cause::Unevictable));
    ledger.guarantee(room, 40, 10).unwrap();
    ledger.chunks(ROOT, 70).unwrap();
    assert_eq!(refusal(ledger.guarantee(room, 40, 13)), (ROOT, 3, Cause::Evictable));
}

#[test]
fn a_guarantee_lifts_the_limits_above_its_account_but_not_its_own() {
    let mut ledger = ledger(100);
    let room = ledger.add_node(ROOT, "room", None);
    let query = ledger.add_node(ROOT, "query", Some(20));
    ledger.guarantee(room, 30, 0).unwrap();
    ledger.pass_minimum(room, query, 30);
    ledger.set_limit(ROOT, None, 10);
    assert!(ledger.too_large(query, None, 20).is_none());
    let error = ledger.too_large(query, None, 21).unwrap();
    assert_eq!(error.memory_shortage().unwrap().limit, 20);
}

#[test]
fn a_refund_wakes_only_those_that_it_fits_and_the_new_head() {
    let mut ledger = ledger(100);
    let held = ledger.hold(ROOT, Kind::User, 100);
    let waiters = [10, 10, 30, 5, 5].map(|bytes| ledger.wait_for(ROOT, bytes));

    ledger.shrink(held.id, 9);
    assert_eq!(woken(&waiters), [false; 5]);
    ledger.shrink(held.id, 21);
    assert_eq!(woken(&waiters), [true, true, true, false, false]);

    // Those that were promised may come in any order, and nobody else gets in before the head.
    assert!(ledger.ask_again(&waiters[1]));
    assert!(!ledger.ask_again(&waiters[2]) && !ledger.ask_again(&waiters[3]));
    assert!(ledger.more(&held, 1).is_err());
    assert!(ledger.ask_again(&waiters[0]));
    assert_eq!(woken(&waiters), [false; 5]);

    ledger.stop_waiting(waiters[2].turn);
    assert_eq!(woken(&waiters), [false, false, false, true, true]);
    assert!(ledger.ask_again(&waiters[4]) && ledger.ask_again(&waiters[3]));
    ledger.assert_no_waiters();
}

#[test]
fn a_waiter_keeps_its_turn_when_another_limit_comes_to_be_in_its_way() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", Some(30));
    let own = ledger.hold(query, Kind::User, 20);
    let other = ledger.hold(ROOT, Kind::User, 80);
    let waiters = [ledger.wait_for(query, 25), ledger.wait_for(ROOT, 30)];

    ledger.shrink(own.id, 20);
    assert_eq!(woken(&waiters), [true, false]);
    assert!(!ledger.ask_again(&waiters[0]));
    ledger.shrink(other.id, 10);
    assert!(waiters[0].was_woken() && !ledger.ask_again(&waiters[1]));
    assert!(ledger.ask_again(&waiters[0]));
}

#[test]
fn a_refund_inside_a_guarantee_wakes_the_smallest_below_it() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", None);
    ledger.guarantee(query, 40, 0).unwrap();
    let own = ledger.hold(query, Kind::User, 40);
    ledger.hold(ROOT, Kind::User, 60);
    let waiters = [(ROOT, 10), (query, 50), (query, 20), (query, 10)]
        .map(|(node, bytes)| ledger.wait_for(node, bytes));

    ledger.shrink(own.id, 30);
    assert_eq!(woken(&waiters)[1..], [false, false, true]);
    assert!(ledger.ask_again(&waiters[3]));
    assert_eq!(woken(&waiters)[1..], [false, true, false]);
    assert!(ledger.ask_again(&waiters[2]));
}

#[test]
fn those_that_lack_only_an_eviction_keep_their_order_and_wake_each_other() {
    let mut ledger = ledger(100);
    ledger.chunks(ROOT, 100).unwrap();
    let waiters = [30, 10, 20].map(|bytes| ledger.wait_for(ROOT, bytes));

    ledger.refund(ROOT, Levels::All, Amount::evictable(15));
    assert_eq!(woken(&waiters), [true, false, false]);
    assert!(!ledger.ask_again(&waiters[0]) && !ledger.ask_again(&waiters[1]));
    let late = ledger.hold(ROOT, Kind::User, 0);
    assert_eq!(refusal(ledger.more(&late, 1)), (ROOT, 16, Cause::Evictable));
    assert_eq!(woken(&waiters), [false; 3]);

    ledger.refund(ROOT, Levels::All, Amount::evictable(15));
    assert!(waiters[0].was_woken() && ledger.ask_again(&waiters[0]));
    assert_eq!(woken(&waiters), [false, true, false]);
}

#[test]
fn a_head_that_was_displaced_is_woken_when_it_leads_again() {
    let mut ledger = ledger(100);
    let query = ledger.add_node(ROOT, "query", Some(30));
    let own = ledger.hold(query, Kind::User, 20);
    ledger.hold(ROOT, Kind::User, 80);
    let waiters = [ledger.wait_for(query, 25), ledger.wait_for(ROOT, 30)];
    ledger.shrink(own.id, 20);
    assert!(!ledger.ask_again(&waiters[0]) && !waiters[1].was_woken());

    ledger.stop_waiting(waiters[0].turn);
    assert!(waiters[1].was_woken());
}

/// Every waiter asks again only when it is woken. Afterwards none may be left asleep that the
/// rules would let in.
#[test]
fn no_waiter_that_could_be_served_is_left_asleep() {
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ledger = ledger(100);
        let limited = ledger.add_node(ROOT, "limited", Some(50));
        let task = ledger.add_node(limited, "task", None);
        ledger.set_limit(task, Some(Kind::User), 30);
        let guaranteed = ledger.add_node(ROOT, "guaranteed", None);
        let inner = ledger.add_node(guaranteed, "inner", Some(40));
        ledger.guarantee(guaranteed, rng.usize(..40), 0).unwrap();
        ledger.guarantee(inner, rng.usize(..20), 0).unwrap();
        let nodes = [ROOT, limited, task, guaranteed, inner];
        let mut chunk_bytes = 0;
        let (mut holders, mut waiters) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            let (node, bytes) = (nodes[rng.usize(..5)], rng.usize(1..30));
            match rng.u8(..9) {
                0..3 => {
                    let held = ledger.hold(node, Kind::User, 0);
                    match ledger.more(&held, bytes) {
                        Ok(()) => holders.push(held),
                        Err(_) => waiters.push(ledger.wait_for(node, bytes)),
                    }
                }
                3 if !waiters.is_empty() => {
                    ledger.stop_waiting(waiters.swap_remove(rng.usize(..waiters.len())).turn);
                }
                5 => chunk_bytes += ledger.chunks(ROOT, bytes).map_or(0, |()| bytes),
                6 => ledger.refund(
                    ROOT,
                    Levels::All,
                    Amount::evictable(std::mem::take(&mut chunk_bytes)),
                ),
                4 => ledger.set_limit(limited, None, rng.usize(30..70)),
                _ => {
                    rng.choice(&holders).into_iter().for_each(|it| ledger.shrink(it.id, 2 * bytes))
                }
            }
            rng.shuffle(&mut waiters);
            let mut asks = 0;
            while let Some(at) = waiters.iter().position(Parked::was_woken) {
                asks += 1;
                assert!(asks < 1000, "seed {seed}: the waiters wake each other for ever");
                if ledger.ask_again(&waiters[at]) {
                    holders.push(waiters.swap_remove(at).held);
                }
            }
            for waiter in &waiters {
                let request =
                    rules::QueuedRequest { holder: Some(waiter.held.id), turn: Some(waiter.turn) };
                let outcome = ledger.check(
                    waiter.held.node,
                    Amount::unevictable(waiter.bytes),
                    Some(request),
                );
                assert!(outcome.is_err(), "seed {seed}");
            }
        }
        waiters.into_iter().for_each(|waiter| ledger.stop_waiting(waiter.turn));
        ledger.assert_no_waiters();
    }
}
