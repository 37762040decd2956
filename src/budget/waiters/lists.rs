//! The ordered maps in which waiters are found. The rules for waking them are in the parent module.

use super::Turn;
use crate::budget::ledger::NodeId;
use crate::budget::rules::{Cause, Shortfall};
use crate::sync::{drop_unlocked, wake_all};
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Instant;

/// One limit of one node.
pub(super) type Limit = (NodeId, Cause);

/// The watchers of one node that wait for the same thing.
pub(super) type WatchList = (NodeId, Awaited);

/// What a watcher waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    /// Chunks that can be evicted, for a reservation. These keep their order, and are not ranked.
    EvictionInOrder,
    /// The same, for any other request.
    Eviction,
    /// A holder's answer, for one of Forebay's own charges.
    Answer,
    /// The same, for a new guarantee. It must also leave room for the queue, so it can fail where a
    /// larger charge would not.
    Admission,
    /// Room in the node's guarantee, for a request that is blocked further up.
    Guarantee,
}

pub(super) struct Waiter {
    /// The request's own node.
    pub node: NodeId,
    pub shortfall: Shortfall,
    /// See [`Parking`](super::Parking).
    pub reclaimable_bytes: usize,
    pub queue_state: QueueState,
    /// The lists that it is in, with its rank in each. The lowest rank comes first.
    pub watches: Vec<(WatchList, usize)>,
    /// `None` while it is awake, and so certain to ask again.
    pub waker: Option<Waker>,
    /// Its entry among the timers. A thread keeps its own time, and has none.
    pub timer: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueueState {
    NotQueued,
    /// It has no promise. If it is the head, it has not asked since it became that.
    Waiting,
    /// It has no promise, and has asked as the head.
    Leading,
    Promised,
}

impl Waiter {
    /// The limit in whose queue it stands. Both causes under a total limit share one queue.
    pub fn limit(&self) -> Limit {
        let Shortfall { node, cause, .. } = self.shortfall;
        (node, if cause == Cause::Evictable { Cause::Unevictable } else { cause })
    }

    /// What it needs under that limit.
    fn bytes(&self) -> usize {
        self.shortfall.arriving.unevictable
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
pub(in crate::budget) struct Waiters {
    by_turn: BTreeMap<Turn, Waiter>,
    /// Only the limits that somebody is queued at.
    queues: BTreeMap<Limit, LimitQueue>,
    /// (List, rank, turn).
    watchers: BTreeSet<(WatchList, usize, Turn)>,
    /// Each waiter under its own node.
    pub(super) by_node: BTreeSet<(NodeId, Turn)>,
    /// Each waiter under every node on its path.
    pub(super) by_ancestor: BTreeSet<(NodeId, Turn)>,
    pub(super) timers: BTreeSet<(Instant, Turn)>,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_turn.is_empty()
    }

    #[inline]
    pub(super) fn has_watchers(&self) -> bool {
        !self.watchers.is_empty()
    }

    /// What a request with this `turn` must leave free under one limit. Of the waiters with no
    /// promise only the head is counted. That is enough to refuse it, since the head does not fit.
    #[inline]
    pub fn bytes_ahead_of(&self, turn: Option<Turn>, node: NodeId, cause: Cause) -> usize {
        let Some(queue) = self.queues.get(&(node, cause)) else { return 0 };
        let own_promise = turn
            .map(|turn| &self.by_turn[&turn])
            .filter(|own| own.queue_state == QueueState::Promised && own.limit() == (node, cause))
            .map_or(0, Waiter::bytes);
        let earlier_head =
            queue.waiting.first_key_value().filter(|&(&head, _)| is_before(head, turn));
        (queue.promised_bytes - own_promise).saturating_add(earlier_head.map_or(0, |(_, &it)| it))
    }

    /// As [`bytes_ahead_of`](Self::bytes_ahead_of), for the room that evicting chunks would make.
    #[inline]
    pub fn bytes_of_eviction_ahead_of(&self, turn: Option<Turn>, node: NodeId) -> usize {
        let first = self.first_watcher((node, Awaited::EvictionInOrder));
        let earlier = first.filter(|&first| is_before(first, turn));
        earlier.map_or(0, |earlier| self.by_turn[&earlier].shortfall.arriving.used)
    }

    /// Whether anyone waits at one of this node's limits, or for its guarantee.
    pub fn is_any_blocked_at(&self, node: NodeId) -> bool {
        let first_watcher = self.watchers.range(((node, Awaited::EvictionInOrder), 0, 0)..).next();
        first_watcher.is_some_and(|&((watched, _), ..)| watched == node)
            || !self.limits_with_queues(node).is_empty()
    }

    /// Whether anyone is queued for room under this node's total limit.
    pub fn is_any_queued_for_total(&self, node: NodeId) -> bool {
        self.queues.contains_key(&(node, Cause::Unevictable))
    }

    pub(super) fn limits_with_queues(&self, node: NodeId) -> Vec<Limit> {
        let queues = self.queues.range((node, Cause::Evictable)..=(node, Cause::Aborted));
        queues.map(|(&limit, _)| limit).collect()
    }

    /// The first of a queue that has no promise, and the bytes that it needs.
    pub(super) fn head_of(&self, limit: Limit) -> Option<(Turn, usize)> {
        self.queues.get(&limit)?.waiting.first_key_value().map(|(&turn, &bytes)| (turn, bytes))
    }

    pub(super) fn promised_bytes(&self, limit: Limit) -> usize {
        self.queues.get(&limit).map_or(0, |queue| queue.promised_bytes)
    }

    /// Promises a queue's head its room, and wakes it.
    pub(super) fn promise_head(&mut self, limit: Limit) {
        let queue = self.queues.get_mut(&limit).expect("it has a head");
        let (head, bytes) = queue.waiting.pop_first().expect("it has a head");
        queue.promised_bytes += bytes;
        queue.promises += 1;
        self.get_mut(head).queue_state = QueueState::Promised;
        self.wake(head);
    }

    #[inline]
    pub(super) fn first_watcher(&self, list: WatchList) -> Option<Turn> {
        let mut watchers = self.watchers.range((list, 0, 0)..=(list, usize::MAX, Turn::MAX));
        watchers.next().map(|&(_, _, turn)| turn)
    }

    pub(super) fn wake_first_watcher(&mut self, list: WatchList) {
        if let Some(turn) = self.first_watcher(list) {
            self.wake(turn);
        }
    }

    pub(super) fn wake(&mut self, turn: Turn) {
        wake_all(self.get_mut(turn).waker.take());
    }

    pub(super) fn get_mut(&mut self, turn: Turn) -> &mut Waiter {
        self.by_turn.get_mut(&turn).expect("a waiter is listed until it leaves")
    }

    /// Puts a waiter in its queue and its watch lists. It wakes nobody.
    pub(super) fn insert(&mut self, turn: Turn, waiter: Waiter) {
        if waiter.queue_state != QueueState::NotQueued {
            let queue = self.queues.entry(waiter.limit()).or_default();
            if waiter.queue_state == QueueState::Promised {
                queue.promised_bytes += waiter.bytes();
                queue.promises += 1;
            } else {
                queue.waiting.insert(turn, waiter.bytes());
            }
        }
        self.watchers.extend(waiter.watches.iter().map(|&(list, rank)| (list, rank, turn)));
        self.by_turn.insert(turn, waiter);
    }

    /// Takes a waiter out of its queue, its watch lists and the timers. It wakes nobody.
    pub(super) fn remove(&mut self, turn: Turn) -> Waiter {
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
        for &(list, rank) in &waiter.watches {
            self.watchers.remove(&(list, rank, turn));
        }
        if let Some(due) = waiter.timer {
            self.timers.remove(&(due, turn));
        }
        waiter
    }

    /// Checks that no waiter has left anything behind.
    #[cfg(test)]
    pub(super) fn assert_empty(&self) {
        let Self { by_turn, queues, watchers, by_node, by_ancestor, timers } = self;
        assert!(by_turn.is_empty() && queues.is_empty() && watchers.is_empty());
        assert!(by_node.is_empty() && by_ancestor.is_empty() && timers.is_empty());
    }
}

/// Whether a waiter came before a request. One that has no turn yet comes after them all.
#[inline]
fn is_before(waiter: Turn, request: Option<Turn>) -> bool {
    request.is_none_or(|request| waiter < request)
}
