//! The ledger by itself, with no pool behind it.

use super::tree::ROOT;
use super::*;
use crate::{KIB, MIB};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};

const LAST: u64 = u64::MAX;

fn root(limit: usize) -> Budget {
    Budget::root(limit, RevocationPolicy::default())
}

#[test]
fn a_refusal_names_the_deepest_full_node_and_changes_nothing() {
    let root = root(100);
    let query = root.child("query", Some(60), false);
    let task = query.child("task", None, false);
    let _held = task.try_charge(50, Firmness::Firm).unwrap();
    let short = task.try_charge(55, Firmness::Firm).err().unwrap();
    assert_eq!((short.node, short.bytes), (query.id(), 45));
    assert_eq!([root.used(), query.used(), task.used()], [50; 3]);
}

#[test]
fn an_overdraft_blocks_grants_until_it_is_repaid() {
    let root = root(100);
    let (mut forced, _) = root.force_charge(130);
    assert_eq!(root.try_charge(5, Firmness::Firm).err().unwrap().bytes, 35);
    forced.shrink_to(95);
    assert!(root.try_charge(5, Firmness::Firm).is_ok());
    assert_eq!(root.peak(), 130);
}

#[test]
fn a_prepaid_node_is_served_even_in_an_overdraft_and_keeps_what_comes_back() {
    let root = root(100);
    let merge = root.child("merge", None, true);
    merge.try_guarantee(0, 40).unwrap();
    let _forced = root.force_charge(90);
    let within = merge.try_charge(40, Firmness::Soft).unwrap();
    assert!(merge.try_charge(1, Firmness::Soft).is_err());
    drop(within);
    assert_eq!(root.used(), 130);
    drop(merge);
    assert_eq!(root.used(), 90);
}

#[test]
fn a_deep_tree_drops_without_recursion() {
    let root = root(100);
    drop((0..200_000).fold(root.clone(), |parent, _| parent.child("", None, false)));
    assert_eq!(root.lock().nodes.len(), 1);
}

/// The counters of a node, with any slack.
fn counts(budget: &Budget) -> (usize, usize) {
    let tree = budget.lock();
    (tree.nodes[budget.id()].used, tree.nodes[budget.id()].firm)
}

fn holding(budget: &Budget, kind: Kind, bytes: usize) -> Holding {
    let mut holding = Holding::new(budget, kind, "tag");
    holding.try_grow(bytes, LAST).unwrap();
    holding
}

fn refusal<T>(outcome: Result<T, Shortfall>) -> (usize, usize, Cause) {
    outcome.err().map(|short| (short.node, short.bytes, short.cause)).unwrap()
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn only_a_small_grow_after_another_takes_slack() {
    for (first, second, slack) in
        [(0, 9, 0), (1, 9, 32 * KIB), (1, 32 * KIB - 1, 32 * KIB), (1, 32 * KIB, 0), (1, MIB, 0)]
    {
        let root = root(100 * MIB);
        let mut held = holding(&root, Kind::User, first);
        held.try_grow(second, LAST).unwrap();
        assert_eq!(counts(&root).0, first + second + slack);
        assert!(!held.grow_within_slack(slack + 1) && held.grow_within_slack(slack));
        assert_eq!((held.bytes(), root.used()), (first + second + slack, first + second + slack));
    }
}

#[test]
fn shrinks_gather_slack_up_to_a_bound_and_only_while_a_mebibyte_is_free() {
    let ample = root(2 * MIB);
    let mut held = holding(&ample, Kind::User, MIB);
    held.shrink(KIB);
    held.shrink(63 * KIB);
    assert_eq!(counts(&ample).0, MIB);
    held.shrink(1);
    assert_eq!(counts(&ample).0, MIB - 64 * KIB - 1);

    let tight = root(2 * MIB - 1);
    let mut held = holding(&tight, Kind::User, MIB);
    assert!(!held.grow_within_slack(0));
    held.shrink(1);
    assert_eq!(counts(&tight).0, MIB - 1);
}

#[test]
fn a_request_is_answered_by_shrinking_to_nothing_and_not_before() {
    let root = root(100 * MIB);
    let mut held = holding(&root, Kind::Revocable, MIB);
    assert!(root.revoke_for(200 * MIB, Shortfall { node: ROOT, bytes: 1, cause: Cause::Firm }));
    held.shrink(KIB);
    assert!(held.is_revoked() && !held.grow_within_slack(0));
    held.shrink(MIB);
    assert!(!held.is_revoked());
}

#[test]
fn the_oldest_holder_is_the_one_that_has_held_without_a_break_for_longest() {
    let root = Budget::root(
        100,
        RevocationPolicy { order: RevocationOrder::Oldest, ..RevocationPolicy::default() },
    );
    let [mut first, mut second, third] = [10; 3].map(|it| holding(&root, Kind::Revocable, it));
    first.shrink(10);
    first.try_grow(10, LAST).unwrap();
    second.try_grow(10, LAST).unwrap();
    root.revoke_for(1, Shortfall { node: ROOT, bytes: 1, cause: Cause::Firm });
    assert_eq!([first, second, third].map(|it| it.is_revoked()), [false, true, false]);
}

#[test]
fn a_chunk_being_built_is_firm_only_while_a_minimum_is_lent() {
    let root = root(100);
    let firm = |firmness| (root.try_charge(10, firmness).unwrap(), counts(&root).1).1;
    let all = || [Firmness::Firm, Firmness::Soft, Firmness::Building].map(firm);
    assert_eq!(all(), [10, 0, 0]);
    let child = root.child("child", None, true);
    for (minimum, prepaid, building) in [(20, 20, 20), (20, 5, 30), (20, 0, 30), (20, 20, 20)] {
        child.try_guarantee(minimum, prepaid).unwrap();
        assert_eq!(all(), [30, 20, building]);
    }
    child.try_guarantee(20, 0).unwrap();
    drop(child);
    assert_eq!(all(), [10, 0, 0]);
}

#[test]
fn a_charge_keeps_both_counters_right_through_every_move() {
    let root = root(100);
    let child = root.child("child", None, false);
    let (mut charge, _) = child.try_charge(50, Firmness::Firm).unwrap();
    charge.detach(5);
    assert_eq!((charge.bytes(), counts(&root)), (45, (50, 45)));
    Charge::settle(&child, 5);
    let mut part = charge.split(15);
    part.set_firm(false);
    assert_eq!(counts(&root), (45, 30));
    charge.absorb(part);
    charge.shrink_to(40);
    assert_eq!(counts(&root), (40, 40));
    let (page, slot) = charge.split_levels();
    drop(slot);
    assert_eq!([counts(&root), counts(&child)], [(40, 0), (0, 0)]);
    drop(page);
    assert_eq!(counts(&root), (0, 0));
}

#[test]
fn room_and_what_is_available_follow_the_tightest_limit_on_the_path() {
    let root = root(100);
    let query = root.child("query", Some(60), false);
    let (task, other) = (query.child("task", None, false), root.child("other", None, false));
    let _held =
        [(&task, 20, Firmness::Firm), (&task, 15, Firmness::Soft), (&other, 5, Firmness::Firm)]
            .map(|(budget, bytes, firmness)| budget.try_charge(bytes, firmness).unwrap());
    let room = |budget: &Budget| (budget.room().root, budget.room().own, budget.room().limit);
    assert_eq!([room(&task), room(&other)], [(60, 25, 60), (60, usize::MAX, 100)]);
    assert_eq!([task.available(), other.available()], [40, 75]);
    assert_eq!([task.limiter(), other.limiter()], [query.id(), ROOT]);
    assert!(task.is_within(query.id()) && task.is_within(ROOT) && !other.is_within(query.id()));
    assert!(query.is_shared() && !root.child("alone", None, false).is_shared());

    assert!(task.fits(25).is_ok());
    assert_eq!(refusal(task.fits(26)), (query.id(), 1, Cause::Chunks));
    assert_eq!(refusal(task.fits(27)).1, 2);
    for (limit, fits) in [(36, true), (35, true), (34, false)] {
        query.set_limit(None, limit);
        assert_eq!(task.fits(0).is_ok(), fits);
    }
}

#[test]
fn a_tag_limit_counts_what_its_tag_holds_below_it_already() {
    let root = root(100);
    let (query, other) = (root.child("query", None, false), root.child("other", None, false));
    let (mut held, _outside) = (holding(&query, Kind::User, 10), holding(&other, Kind::User, 7));
    let mut untagged = Holding::new(&query, Kind::User, "");
    untagged.try_grow(3, LAST).unwrap();
    query.set_tag_limit("", 50);
    for limit in [20, 15] {
        query.set_tag_limit("tag", limit);
        assert_eq!(refusal(held.try_grow(11, LAST)), (query.id(), 21 - limit, Cause::Tag(1)));
    }
    untagged.try_grow(47, LAST).unwrap();
    held.try_grow(5, LAST).unwrap();
}

#[test]
fn converting_needs_room_only_in_the_new_kind_and_answers_a_request() {
    let root = root(100);
    root.set_limit(Some(Kind::User), 10);
    let (mut user, mut held) = (holding(&root, Kind::User, 10), holding(&root, Kind::Revocable, 4));
    root.revoke_for(200, Shortfall { node: ROOT, bytes: 1, cause: Cause::Firm });
    assert!(user.convert(Kind::User).is_ok() && held.convert(Kind::Revocable).is_ok());
    assert_eq!(refusal(held.convert(Kind::User)), (ROOT, 4, Cause::User));
    assert!(held.is_revoked() && held.kind() == Kind::Revocable);
    held.convert(Kind::System).unwrap();
    assert!(!held.is_revoked() && root.usage().accounts()[0].revocable == 0);
}

#[test]
fn a_minimum_passes_to_a_sibling_on_top_of_what_it_holds() {
    let root = root(100);
    let (room, query) = (root.child("room", None, false), root.child("query", None, false));
    room.try_guarantee(30, 0).unwrap();
    let _held = holding(&query, Kind::User, 20);
    room.pass_minimum(&query, 30);
    assert_eq!((counts(&root), query.usage().accounts()[0].minimum), ((20, 50), 50));
    assert_eq!(refusal(room.try_guarantee(51, 0)), (ROOT, 1, Cause::Firm));
    room.try_guarantee(40, 10).unwrap();
    let _chunks = root.try_charge(70, Firmness::Soft).unwrap();
    assert_eq!(refusal(room.try_guarantee(40, 13)), (ROOT, 3, Cause::Chunks));
}

#[test]
fn waiters_keep_their_order_and_are_woken_by_whatever_could_help() {
    let root = root(100);
    let query = root.child("query", Some(90), false);
    let (mut held, mut asker) = (holding(&root, Kind::User, 80), holding(&query, Kind::User, 0));
    let short = asker.try_grow(30, LAST).err().unwrap();
    let (first, second) = (Place::join(&asker, 30, short), Place::join(&asker, 5, short));
    assert!(root.lock().is_awaited(ROOT) && !root.lock().is_awaited(query.id()));
    assert_eq!(refusal(asker.try_grow(5, second.turn())), (ROOT, 15, Cause::Firm));
    assert_eq!(refusal(asker.try_grow(1, LAST)).1, 16);

    let wakes = Arc::new(Wakes::default());
    let wakes_by = |change: &mut dyn FnMut()| {
        second.listen(&Waker::from(wakes.clone()));
        change();
        wakes.0.swap(0, Relaxed)
    };
    assert_eq!(wakes_by(&mut || held.shrink(1)), 1);
    assert_eq!(wakes_by(&mut || root.set_limit(None, 101)), 1);
    assert_eq!(wakes_by(&mut || assert!(root.wake_waiters())), 1);

    first.refused(Shortfall { node: query.id(), bytes: 1, cause: Cause::Chunks });
    assert!(root.lock().is_awaited(query.id()));
    asker.try_grow(5, second.turn()).unwrap();
    let mut first = Some(first);
    assert_eq!(wakes_by(&mut || first = None), 1);
    drop(second);
    assert!(!root.wake_waiters() && !root.lock().is_awaited(ROOT));
}

#[test]
fn slack_needs_room_under_both_counters() {
    let (chunks, lender) = (root(2 * MIB), root(2 * MIB));
    let (_chunks, idle) = (chunks.try_charge(MIB, Firmness::Soft), lender.child("", None, false));
    idle.try_guarantee(MIB, 0).unwrap();
    for root in [&chunks, &lender] {
        assert!(!holding(root, Kind::User, 1).grow_within_slack(0));
    }
}
