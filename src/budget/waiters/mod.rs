//! Those who wait for memory: their order, and who is woken when.
//!
//! Nobody is handed memory. A waiter is woken and asks again, so one that gives up has nothing to
//! give back. It is refused and parks in one hold of the lock, so it misses no refund. A refund costs
//! a few lookups in ordered maps, and wakes a few waiters, however many there are.
//!
//! **Queues.** Each limit has a first-come, first-served queue of the reservations that it has
//! refused. When room comes free, it is *promised* to as many from the front as it fits, and those
//! are woken. Every other reservation must leave the promised bytes alone, and leave room for the
//! *head*, the first waiter with no promise, if that came before it. The head is also the one that
//! asks for revocable memory, so it is woken whenever there may be someone new to ask. It is woken too
//! when a refund leaves it short of no more than it can take back from paused work and indexes.
//!
//! **Watch lists.** A waiter can also need something that no queue sees: pinned chunks to be let go,
//! a holder to answer, or room inside a guarantee, which changes nothing at the limit further up. It
//! then *watches* that node, in a list of those that [await](Awaited) the same. Only the first of a
//! list is woken. That is the smallest request, or the one that the rest must leave room for, so if
//! it fails they would too. When it leaves the list, it wakes the next.

mod lists;

pub(super) use lists::Waiters;

use super::ledger::{Ledger, NodeId};
use super::rules::{Cause, MemoryUse, Shortfall, excess, unabsorbed};
use crate::sync::drop_unlocked;
use lists::{Awaited, Limit, QueueState, Waiter, WatchList};
use std::collections::BTreeSet;
use std::task::Waker;
use std::time::Instant;

/// Names a waiter, and orders it by when it first had to wait.
pub(crate) type Turn = u64;

/// What a refused request tells the ledger when it begins or goes on waiting.
pub(crate) struct Parking {
    /// The request's own node.
    pub node: NodeId,
    pub memory_use: MemoryUse,
    pub bytes: usize,
    pub shortfall: Shortfall,
    /// What it could get by itself from paused work and from indexes, once that makes up its shortfall.
    pub reclaimable_bytes: usize,
    /// Whether an eviction is under way for it, after which it will ask again. It then only keeps
    /// its places, and joins no new watch list.
    pub is_evicting: bool,
    /// `None` if it stays awake, to do that eviction itself.
    pub waker: Option<Waker>,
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

impl Ledger {
    /// Has a request that has just been refused wait, keeping its `turn` if it has one.
    ///
    /// Returns its turn, and the time at which it must ask again if nothing has woken it.
    pub fn park(&mut self, turn: Option<Turn>, parking: Parking) -> (Turn, Option<Instant>) {
        let earlier = turn.map(|turn| self.waiters.remove(turn));
        // Leaving a list wakes the next in it. If one that evicts did so, two waiters whose writes
        // keep failing would wake each other without end.
        let watches = match &earlier {
            Some(earlier) if parking.is_evicting => earlier.watches.clone(),
            _ => self.watches_of(&parking),
        };
        let Parking { node, memory_use, shortfall, reclaimable_bytes, waker, times, .. } = parking;
        let turn = turn.unwrap_or_else(|| self.list_new_waiter(node));

        let queue_state = match (memory_use, shortfall.cause) {
            // One that lacks only an eviction has passed its queue, and keeps that room as a promise.
            (MemoryUse::Reservation(_), Cause::Evictable) => QueueState::Promised,
            (MemoryUse::Reservation(_), _) => QueueState::Waiting,
            _ => QueueState::NotQueued,
        };
        let mut waiter = Waiter {
            node,
            shortfall,
            reclaimable_bytes,
            queue_state,
            watches: watches.clone(),
            waker,
            timer: None,
        };
        let other_head = self.waiters.head_of(waiter.limit()).map(|(head, _)| head);
        let is_head = queue_state == QueueState::Waiting && other_head.is_none_or(|it| turn < it);
        if is_head {
            waiter.queue_state = QueueState::Leading;
            // It may have come from another queue, ahead of a head that must later ask afresh.
            if let Some(displaced) = other_head {
                self.waiters.get_mut(displaced).queue_state = QueueState::Waiting;
            }
        }
        self.waiters.insert(turn, waiter);

        if let Some(earlier) = earlier {
            self.advance_queue(earlier.limit());
            for &(list, _) in earlier.watches.iter().filter(|watch| !watches.contains(watch)) {
                if self.waiters.first_watcher(list) != Some(turn) {
                    self.waiters.wake_first_watcher(list);
                }
            }
        }

        // Those further back are woken when they come to the front, so they need no retry.
        let is_first = |&(list, _): &(WatchList, _)| self.waiters.first_watcher(list) == Some(turn);
        let retry_at = times.retry_at.filter(|_| is_head || watches.iter().any(is_first));
        (turn, times.deadline.into_iter().chain(retry_at).min())
    }

    /// The watch lists that a request joins, with its rank in each.
    fn watches_of(&self, parking: &Parking) -> Vec<(WatchList, usize)> {
        if parking.is_evicting {
            return Vec::new();
        }
        let Shortfall { node: blocking_node, cause, arriving, .. } = parking.shortfall;
        let at_limit = match (parking.memory_use, cause) {
            (MemoryUse::Reservation(_), Cause::Evictable) => Some((Awaited::EvictionInOrder, 0)),
            (MemoryUse::Reservation(_), _) => None,
            (_, Cause::Evictable) => Some((Awaited::Eviction, arriving.used)),
            (MemoryUse::Guarantee { .. }, _) => Some((Awaited::Admission, arriving.unevictable)),
            _ => Some((Awaited::Answer, arriving.unevictable)),
        };
        let mut watches =
            Vec::from_iter(at_limit.map(|(awaited, rank)| ((blocking_node, awaited), rank)));

        let mut bytes = parking.bytes;
        for (id, node) in self.path(parking.node).take_while(|&(id, _)| id != blocking_node) {
            watches.extend((node.minimum > 0).then_some(((id, Awaited::Guarantee), bytes)));
            bytes = unabsorbed(bytes, node.unevictable, node.minimum);
        }
        watches
    }

    fn list_new_waiter(&mut self, node: NodeId) -> Turn {
        let turn = self.next_sequence_number();
        self.waiters.by_node.insert((node, turn));
        self.for_each_on_path(node, |ledger, id| _ = ledger.waiters.by_ancestor.insert((id, turn)));
        turn
    }

    /// Notes that a waiter is about to ask again, so that nothing which it does itself wakes it.
    pub fn resume(&mut self, turn: Turn) {
        drop_unlocked(self.waiters.get_mut(turn).waker.take());
    }

    /// Forgets a waiter that has been granted or has given up, and lets those behind it move up.
    pub fn stop_waiting(&mut self, turn: Turn) {
        let node = self.waiters.remove(turn).node;
        self.waiters.by_node.remove(&(node, turn));
        self.for_each_on_path(node, |ledger, id| {
            _ = ledger.waiters.by_ancestor.remove(&(id, turn))
        });
        // Its queue and its watch lists are all on its path.
        self.wake_for_room(node);
    }

    /// Wakes those who may be served now that `node` and its ancestors have more room.
    #[inline]
    pub(super) fn wake_for_room(&mut self, node: NodeId) {
        if !self.waiters.is_empty() {
            self.for_each_on_path(node, Self::wake_for_room_at);
        }
    }

    #[cold]
    fn wake_for_room_at(&mut self, node: NodeId) {
        for limit in self.waiters.limits_with_queues(node) {
            self.advance_queue(limit);
        }
        self.wake_watchers_of_limits(node);
        if self.nodes[node].has_unused_guarantee()
            && let Some(smallest) = self.waiters.first_watcher((node, Awaited::Guarantee))
        {
            // The smallest may now fit the guarantee alone, and a head may need less beyond it.
            self.waiters.wake(smallest);
            self.wake_to_revoke(node);
        }
    }

    /// Promises a limit's free room to the front of its queue, and wakes a head that is new, or that
    /// can now take back what it still lacks.
    fn advance_queue(&mut self, limit: Limit) {
        let (node, cause) = limit;
        let gauge = self.nodes[node].gauge(cause);
        while let Some((head, bytes)) = self.waiters.head_of(limit) {
            let spoken_for = gauge.used.saturating_add(self.waiters.promised_bytes(limit));
            let Some(lacking) = excess(spoken_for, bytes, gauge.limit) else {
                self.waiters.promise_head(limit);
                continue;
            };
            let waiter = self.waiters.get_mut(head);
            // One that lacks no less than when it last asked would only fail again.
            let can_reclaim =
                lacking < waiter.shortfall.bytes && lacking <= waiter.reclaimable_bytes;
            if waiter.queue_state == QueueState::Waiting || can_reclaim {
                self.waiters.wake(head);
            }
            return;
        }
    }

    /// Wakes the first of each queue and list at `node` and above it. Those are the ones that ask
    /// for revocable memory, so this is called when who can be asked has changed.
    pub fn wake_to_revoke(&mut self, node: NodeId) {
        if self.waiters.is_empty() {
            return;
        }
        self.for_each_on_path(node, |ledger, id| {
            for limit in ledger.waiters.limits_with_queues(id) {
                if let Some((head, _)) = ledger.waiters.head_of(limit) {
                    ledger.waiters.wake(head);
                }
            }
            ledger.wake_watchers_of_limits(id);
        });
    }

    fn wake_watchers_of_limits(&mut self, node: NodeId) {
        use Awaited::{Admission, Answer, Eviction, EvictionInOrder};
        for awaited in [EvictionInOrder, Eviction, Answer, Admission] {
            self.waiters.wake_first_watcher((node, awaited));
        }
    }

    /// Wakes those above `node` who lack only an eviction, since a chunk there can now be evicted.
    #[inline]
    pub fn wake_to_evict(&mut self, node: NodeId) {
        if self.has_watchers() {
            self.for_each_on_path(node, |ledger, id| {
                ledger.waiters.wake_first_watcher((id, Awaited::EvictionInOrder));
                ledger.waiters.wake_first_watcher((id, Awaited::Eviction));
            });
        }
    }

    /// Whether anyone is in a watch list, and so may be waiting for a pin to go.
    #[inline]
    pub fn has_watchers(&self) -> bool {
        self.waiters.has_watchers()
    }

    /// Wakes the waiters of this very node.
    pub(super) fn wake_waiters_of(&mut self, node: NodeId) {
        turns_under(&self.waiters.by_node, node).into_iter().for_each(|it| self.waiters.wake(it));
    }

    /// Wakes the waiters of this node and of all below it.
    pub(super) fn wake_waiters_within(&mut self, node: NodeId) {
        let turns = turns_under(&self.waiters.by_ancestor, node);
        turns.into_iter().for_each(|turn| self.waiters.wake(turn));
    }

    /// All that has been promised under a node's total limit and not yet taken.
    pub fn promised_bytes(&self, node: NodeId) -> usize {
        self.waiters.promised_bytes((node, Cause::Unevictable))
    }

    /// Has [`fire_timers`](Self::fire_timers) wake a waiter that has just parked, once it is `due`.
    pub fn set_timer(&mut self, turn: Turn, due: Instant) {
        self.waiters.get_mut(turn).timer = Some(due);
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

    fn for_each_on_path(&mut self, node: NodeId, mut visit: impl FnMut(&mut Self, NodeId)) {
        let mut next = Some(node);
        while let Some(id) = next {
            visit(self, id);
            next = self.nodes[id].parent;
        }
    }

    #[cfg(test)]
    pub fn assert_no_waiters(&self) {
        self.waiters.assert_empty();
    }
}

fn turns_under(index: &BTreeSet<(NodeId, Turn)>, node: NodeId) -> Vec<Turn> {
    index.range((node, 0)..=(node, Turn::MAX)).map(|&(_, turn)| turn).collect()
}
