//! Those who wait for memory: their order, and who is woken when.
//!
//! Nobody is handed memory. A waiter is woken and asks again, so one that gives up has nothing to
//! give back. It is refused and parks in one hold of the lock, so it misses no refund. No event
//! wakes all waiters, and each costs a few lookups in ordered maps, however many wait.
//!
//! **Queues.** Each limit has a first-come, first-served queue of the reservations and guarantees
//! that it has refused. When room comes free, it is *promised* to as many from the front as it
//! fits, and those are woken. Every other queued request must leave the promised bytes alone, and
//! room for the *head*, the first waiter with no promise, if that came before it. The head is also
//! the one that asks for revocable memory, so it is woken whenever there may be someone new to ask.
//!
//! **Watchers.** A request can also be stuck where no order applies: the room is there but its
//! chunks are pinned, or the request is one of Forebay's own. It then *watches* the node. Only the
//! smallest watcher is woken, since if that one fails so would the rest. When it goes, it wakes
//! the next.
//!
//! **Guarantees.** A refund inside a guarantee changes nothing further up, where the waiter is
//! blocked. So it wakes the oldest waiter below that guarantee, and again that one wakes the next.

use super::ledger::{Ledger, NodeId, ROOT};
use super::rules::{Cause, Shortfall, excess};
use crate::sync::{drop_unlocked, wake};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::task::Waker;
use std::time::Instant;

/// Names a waiter, and orders it by when it first had to wait.
pub(crate) type Turn = u64;

/// One limit of one node.
type Limit = (NodeId, Cause);

/// What a refused request tells the ledger when it begins or goes on waiting.
pub(crate) struct Parking {
    /// The request's own node.
    pub node: NodeId,
    pub shortfall: Shortfall,
    /// Whether it takes its place in a queue.
    pub is_queued: bool,
    /// Whether a store's thread is evicting for it, and will wake it. It then watches nothing.
    pub is_evicting: bool,
    pub waker: Waker,
    pub times: WakeTimes,
}

/// When a waiter must ask again even if no event has woken it.
#[derive(Default)]
pub(crate) struct WakeTimes {
    /// When it gives up.
    pub deadline: Option<Instant>,
    /// When asking again could go differently though no event says so, as after a failed write.
    pub retry_at: Option<Instant>,
}

struct Waiter {
    node: NodeId,
    shortfall: Shortfall,
    queue_state: QueueState,
    is_watcher: bool,
    /// `None` while it is awake, and so certain to ask again.
    waker: Option<Waker>,
    /// Its entry among the timers. A thread keeps its own time, and has none.
    timer: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum QueueState {
    NotQueued,
    /// It has not asked since it became the head, if it has.
    Waiting,
    /// It has asked as the head.
    Leading,
    Promised,
}

impl Waiter {
    /// The limit in whose queue it stands. Both causes under a total limit share one queue.
    fn limit(&self) -> Limit {
        let Shortfall { node, cause, .. } = self.shortfall;
        (node, if cause == Cause::Evictable { Cause::Unevictable } else { cause })
    }

    /// What it needs under that limit.
    fn bytes(&self) -> usize {
        self.shortfall.arriving.unevictable
    }

    fn watch_key(&self, turn: Turn) -> (Limit, usize, Turn) {
        let Shortfall { node, cause, arriving, .. } = self.shortfall;
        let bytes = if cause == Cause::Evictable { arriving.used } else { arriving.unevictable };
        ((node, cause), bytes, turn)
    }
}

#[derive(Default)]
struct LimitQueue {
    /// Those with no promise, and the bytes that each needs. The first, the head, does not fit.
    waiting: BTreeMap<Turn, usize>,
    promised_bytes: usize,
    promises: usize,
}

#[derive(Default)]
pub(super) struct Waiters {
    by_turn: BTreeMap<Turn, Waiter>,
    queues: BTreeMap<Limit, LimitQueue>,
    /// For each limit, from the smallest request up.
    watchers: BTreeSet<(Limit, usize, Turn)>,
    /// Each waiter under its own node.
    by_node: BTreeSet<(NodeId, Turn)>,
    /// Each waiter under every node on its path but the root.
    by_ancestor: BTreeSet<(NodeId, Turn)>,
    timers: BTreeSet<(Instant, Turn)>,
}

fn limits_of(node: NodeId) -> RangeInclusive<Limit> {
    (node, Cause::Evictable)..=(node, Cause::Aborted)
}

fn turns_at(node: NodeId) -> RangeInclusive<(NodeId, Turn)> {
    (node, 0)..=(node, Turn::MAX)
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_turn.is_empty()
    }

    /// What a queued request must leave free under one limit. Of the waiters with no promise only
    /// the head is counted, which is enough to refuse it, since the head does not fit.
    #[inline]
    pub fn bytes_ahead_of(&self, turn: Option<Turn>, node: NodeId, cause: Cause) -> usize {
        let Some(queue) = self.queues.get(&(node, cause)) else { return 0 };
        let own_promise = turn
            .map(|turn| &self.by_turn[&turn])
            .filter(|own| own.queue_state == QueueState::Promised && own.limit() == (node, cause))
            .map_or(0, Waiter::bytes);
        let earlier_head =
            queue.waiting.first_key_value().filter(|&(&head, _)| turn.is_none_or(|own| head < own));
        (queue.promised_bytes - own_promise).saturating_add(earlier_head.map_or(0, |(_, &it)| it))
    }

    /// Whether anyone waits at one of this node's limits.
    pub fn is_any_blocked_at(&self, node: NodeId) -> bool {
        let (first, last) = limits_of(node).into_inner();
        self.queues.range(first..=last).next().is_some()
            || self.watchers.range((first, 0, 0)..=(last, usize::MAX, Turn::MAX)).next().is_some()
    }

    /// Whether anyone is queued for room under this node's total limit.
    pub fn is_any_queued_for_total(&self, node: NodeId) -> bool {
        self.queues.contains_key(&(node, Cause::Unevictable))
    }

    fn wake(&mut self, turn: Turn) {
        let waiter = self.by_turn.get_mut(&turn).expect("only waiters are listed");
        waiter.waker.take().into_iter().for_each(wake);
    }

    fn first_watcher(&self, limit: Limit) -> Option<Turn> {
        let mut watchers = self.watchers.range((limit, 0, 0)..=(limit, usize::MAX, Turn::MAX));
        watchers.next().map(|&(_, _, turn)| turn)
    }

    fn wake_first_watcher(&mut self, limit: Limit) {
        if let Some(turn) = self.first_watcher(limit) {
            self.wake(turn);
        }
    }

    fn head_of(&self, limit: Limit) -> Option<Turn> {
        self.queues.get(&limit)?.waiting.keys().next().copied()
    }

    fn insert(&mut self, turn: Turn, waiter: Waiter) {
        if waiter.queue_state != QueueState::NotQueued {
            let queue = self.queues.entry(waiter.limit()).or_default();
            if waiter.queue_state == QueueState::Promised {
                queue.promised_bytes += waiter.bytes();
                queue.promises += 1;
            } else {
                queue.waiting.insert(turn, waiter.bytes());
            }
        }
        self.watchers.extend(waiter.is_watcher.then(|| waiter.watch_key(turn)));
        self.by_turn.insert(turn, waiter);
    }

    /// Takes a waiter out of its queue, its watchers and the timers. It wakes nobody.
    fn remove(&mut self, turn: Turn) -> Waiter {
        let mut waiter = self.by_turn.remove(&turn).expect("a waiter is listed until it leaves");
        drop_unlocked(waiter.waker.take());
        if waiter.queue_state != QueueState::NotQueued {
            let queue = self.queues.get_mut(&waiter.limit()).expect("it stands there");
            if waiter.queue_state == QueueState::Promised {
                queue.promised_bytes -= waiter.bytes();
                queue.promises -= 1;
            } else {
                queue.waiting.remove(&turn);
            }
            if queue.waiting.is_empty() && queue.promises == 0 {
                self.queues.remove(&waiter.limit());
            }
        }
        self.watchers.remove(&waiter.watch_key(turn));
        if let Some(due) = waiter.timer {
            self.timers.remove(&(due, turn));
        }
        waiter
    }
}

impl Ledger {
    /// Has a request that has just been refused wait, keeping its `turn` if it has one.
    ///
    /// Returns its turn, and the time at which it must ask again if nothing has woken it.
    pub fn park(&mut self, turn: Option<Turn>, parking: Parking) -> (Turn, Option<Instant>) {
        let Parking { node, shortfall, is_queued, is_evicting, waker, times } = parking;
        let earlier = turn.map(|turn| self.waiters.remove(turn));
        let turn = turn.unwrap_or_else(|| self.list_new_waiter(node));

        // One that lacks only an eviction has passed its queue, and keeps that room as a promise.
        let lacks_only_eviction = shortfall.cause == Cause::Evictable;
        let queue_state = match (is_queued, lacks_only_eviction) {
            (false, _) => QueueState::NotQueued,
            (true, false) => QueueState::Waiting,
            (true, true) => QueueState::Promised,
        };
        let is_watcher = !is_evicting && queue_state != QueueState::Waiting;
        let waker = Some(waker);
        let waiter = Waiter { node, shortfall, queue_state, is_watcher, waker, timer: None };
        let limit = waiter.limit();
        let watched_limit = is_watcher.then_some((shortfall.node, shortfall.cause));
        self.waiters.insert(turn, waiter);

        let is_head = self.waiters.head_of(limit) == Some(turn);
        if is_head {
            self.set_queue_state(turn, QueueState::Leading);
        }
        if let Some(earlier) = earlier {
            self.advance_queue(earlier.limit());
            let (earlier_watched_limit, ..) = earlier.watch_key(turn);
            if earlier.is_watcher && watched_limit != Some(earlier_watched_limit) {
                self.waiters.wake_first_watcher(earlier_watched_limit);
            }
        }

        // Those further back are woken when they come to the front, so they need no retry.
        let is_first_watcher =
            watched_limit.and_then(|it| self.waiters.first_watcher(it)) == Some(turn);
        let retry_at = times.retry_at.filter(|_| is_head || is_first_watcher);
        (turn, times.deadline.into_iter().chain(retry_at).min())
    }

    fn list_new_waiter(&mut self, node: NodeId) -> Turn {
        let turn = self.next_sequence_number();
        self.waiters.by_node.insert((node, turn));
        self.for_each_on_path(node, |ledger, id| {
            ledger.waiters.by_ancestor.extend((id != ROOT).then_some((id, turn)));
        });
        turn
    }

    /// Notes that a waiter is about to ask again, so that nothing which it does itself wakes it.
    pub fn resume(&mut self, turn: Turn) {
        let waiter = self.waiters.by_turn.get_mut(&turn).expect("listed until it leaves");
        drop_unlocked(waiter.waker.take());
    }

    /// Forgets a waiter that has been granted or has given up, and lets those behind it move up.
    pub fn stop_waiting(&mut self, turn: Turn) {
        let waiter = self.waiters.remove(turn);
        self.waiters.by_node.remove(&(waiter.node, turn));
        self.for_each_on_path(waiter.node, |ledger, id| {
            ledger.waiters.by_ancestor.remove(&(id, turn));
        });
        // The limit that it waited at is on its path. It may have been woken for all who wait there.
        self.wake_for_room(waiter.node);
    }

    /// Wakes those who may be served now that `node` and its ancestors have more room.
    #[inline]
    pub fn wake_for_room(&mut self, node: NodeId) {
        if !self.waiters.is_empty() {
            self.for_each_on_path(node, Self::wake_for_room_at);
        }
    }

    #[cold]
    fn wake_for_room_at(&mut self, node: NodeId) {
        for limit in self.limits_with_queues(node) {
            self.advance_queue(limit);
        }
        self.wake_first_watchers(node);
        if self.nodes[node].has_unused_guarantee()
            && let Some(&(_, oldest)) = self.waiters.by_ancestor.range(turns_at(node)).next()
        {
            self.waiters.wake(oldest);
        }
    }

    /// Promises a limit's free room to the front of its queue, and wakes a head that is new.
    fn advance_queue(&mut self, limit: Limit) {
        let (node, cause) = limit;
        let gauge = self.nodes[node].gauge(cause);
        while let Some(queue) = self.waiters.queues.get_mut(&limit)
            && let Some((&head, &bytes)) = queue.waiting.first_key_value()
        {
            if excess(gauge.used.saturating_add(queue.promised_bytes), bytes, gauge.limit).is_some()
            {
                if self.waiters.by_turn[&head].queue_state == QueueState::Waiting {
                    self.waiters.wake(head);
                }
                return;
            }
            queue.waiting.remove(&head);
            queue.promised_bytes += bytes;
            queue.promises += 1;
            self.set_queue_state(head, QueueState::Promised);
            self.waiters.wake(head);
        }
    }

    /// Wakes those who ask for revocable memory above `node`, since who can be asked has changed.
    pub(super) fn wake_to_revoke(&mut self, node: NodeId) {
        if self.waiters.is_empty() {
            return;
        }
        self.for_each_on_path(node, |ledger, id| {
            for limit in ledger.limits_with_queues(id) {
                if let Some(head) = ledger.waiters.head_of(limit) {
                    ledger.waiters.wake(head);
                }
            }
            ledger.wake_first_watchers(id);
        });
    }

    /// Wakes those above `node` who lack only an eviction, since a chunk there can now be evicted.
    #[inline]
    pub fn wake_to_evict(&mut self, node: NodeId) {
        if !self.waiters.watchers.is_empty() {
            self.for_each_on_path(node, |ledger, id| {
                ledger.waiters.wake_first_watcher((id, Cause::Evictable));
            });
        }
    }

    /// Whether anyone waits for chunks to become evictable.
    pub fn has_watchers(&self) -> bool {
        !self.waiters.watchers.is_empty()
    }

    fn wake_first_watchers(&mut self, node: NodeId) {
        self.waiters.wake_first_watcher((node, Cause::Evictable));
        self.waiters.wake_first_watcher((node, Cause::Unevictable));
    }

    /// Wakes the waiters of this very node.
    pub(super) fn wake_waiters_of(&mut self, node: NodeId) {
        let turns = Vec::from_iter(self.waiters.by_node.range(turns_at(node)).map(|it| it.1));
        turns.into_iter().for_each(|turn| self.waiters.wake(turn));
    }

    /// Wakes the waiters of this node and of all below it.
    pub(super) fn wake_waiters_within(&mut self, node: NodeId) {
        let turns = match node {
            ROOT => Vec::from_iter(self.waiters.by_turn.keys().copied()),
            _ => Vec::from_iter(self.waiters.by_ancestor.range(turns_at(node)).map(|it| it.1)),
        };
        turns.into_iter().for_each(|turn| self.waiters.wake(turn));
    }

    /// All that has been promised under a node's total limit and not yet taken.
    pub fn promised_bytes(&self, node: NodeId) -> usize {
        self.waiters.queues.get(&(node, Cause::Unevictable)).map_or(0, |it| it.promised_bytes)
    }

    /// Has [`fire_timers`](Self::fire_timers) wake a waiter that has just parked, once it is `due`.
    pub fn set_timer(&mut self, turn: Turn, due: Instant) {
        self.waiters.by_turn.get_mut(&turn).expect("it has just parked").timer = Some(due);
        self.waiters.timers.insert((due, turn));
    }

    /// When the first timer is due.
    pub fn next_timer(&self) -> Option<Instant> {
        self.waiters.timers.first().map(|&(due, _)| due)
    }

    /// Wakes the waiters whose timers are due.
    pub fn fire_timers(&mut self, now: Instant) {
        while self.next_timer().is_some_and(|due| due <= now)
            && let Some((_, turn)) = self.waiters.timers.pop_first()
        {
            self.waiters.wake(turn);
        }
    }

    fn set_queue_state(&mut self, turn: Turn, state: QueueState) {
        self.waiters.by_turn.get_mut(&turn).expect("it stands in a queue").queue_state = state;
    }

    fn limits_with_queues(&self, node: NodeId) -> Vec<Limit> {
        self.waiters.queues.range(limits_of(node)).map(|(&limit, _)| limit).collect()
    }

    fn for_each_on_path(&mut self, node: NodeId, mut visit: impl FnMut(&mut Self, NodeId)) {
        let mut next = Some(node);
        while let Some(id) = next {
            visit(self, id);
            next = self.nodes[id].parent;
        }
    }
}

#[cfg(test)]
impl Ledger {
    /// Checks that no waiter has left anything behind.
    pub fn assert_no_waiters(&self) {
        let Waiters { by_turn, queues, watchers, by_node, by_ancestor, timers } = &self.waiters;
        assert!(by_turn.is_empty() && queues.is_empty() && watchers.is_empty());
        assert!(by_node.is_empty() && by_ancestor.is_empty() && timers.is_empty());
    }
}
