//! Asking holders of revocable memory to give it back.
//!
//! A revocation is only a request: a flag and a wake-up. The ledger never runs a spill, and nobody
//! waits for one under its lock. The holder answers on its own thread, unless it is an idle buffer,
//! for which a request that needs the memory answers (`pool::idle_holders`).
//!
//! It starts in two ways: when a reservation takes a node past its *mark*, before anyone is refused,
//! and for a request that has been refused. Either way, holders are asked one after another until
//! what they hold would bring the node down to its *target*.

use super::holders::{HolderId, HolderSignals};
use super::ledger::{Ledger, NodeId, ROOT, UNLIMITED};
use super::rules::{Cause, Shortfall};
use crate::sync::{drop_unlocked, now, wake_all};
use std::collections::BTreeMap;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// How long an answer is counted on before the next holder is asked too, and how long a holder that
/// gave nothing is left alone.
pub(super) const GRACE: Duration = Duration::from_millis(250);

/// Who is asked first to give revocable memory back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RevocationOrder {
    /// The reservation that holds the most, which makes for the fewest and longest spills.
    #[default]
    Largest,
    /// The one that has held memory for the longest.
    Oldest,
}

/// A store's settings for revocation.
#[derive(Clone, Copy)]
pub(crate) struct RevocationPolicy {
    /// The share of the store's limit at which revocation starts.
    pub start: f64,
    /// The share of a limit that it tries to get down to.
    pub target: f64,
    pub order: RevocationOrder,
    /// How long one of Forebay's own requests waits for an answer.
    pub patience: Duration,
}

impl Default for RevocationPolicy {
    fn default() -> Self {
        Self {
            start: 0.9,
            target: 0.7,
            order: RevocationOrder::default(),
            patience: Duration::from_secs(1),
        }
    }
}

/// For the threads that wait for any holder's answer, with no request in the ledger.
#[derive(Default)]
pub(super) struct Answers {
    count: u64,
    listeners: Vec<Waker>,
}

/// Where one holder stands with revocation.
#[derive(Default)]
pub(super) struct HolderRevocation {
    open: Option<OpenRequest>,
    /// When it last answered without giving anything back.
    pub declined_at: Option<Instant>,
    /// The futures to wake at the next request, each under its key.
    futures: BTreeMap<u64, Waker>,
    /// The tasks to wake then that poll by hand, and so have no key.
    pollers: Vec<Waker>,
}

#[derive(Clone, Copy)]
struct OpenRequest {
    asked_at: Instant,
    bytes_then: usize,
}

impl HolderRevocation {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// When the request that is open was made.
    pub fn asked_at(&self) -> Option<Instant> {
        self.open.map(|request| request.asked_at)
    }

    fn take_wakers(&mut self) -> impl Iterator<Item = Waker> + use<> {
        std::mem::take(&mut self.futures).into_values().chain(std::mem::take(&mut self.pollers))
    }
}

impl Drop for HolderRevocation {
    fn drop(&mut self) {
        self.take_wakers().map(Some).for_each(drop_unlocked);
    }
}

/// What a refused request can hope for from revocation.
#[derive(Clone, Copy, Default)]
pub(crate) struct RevocationOutlook {
    /// When the latest request that is still unanswered was made.
    pub last_asked_at: Option<Instant>,
    /// When the first grace ends, so that asking again would reach another holder.
    pub ask_again_at: Option<Instant>,
}

fn share_of(limit: usize, share: f64) -> usize {
    (limit as f64 * share) as usize
}

impl Ledger {
    /// Starts revocation if the store is past its mark, or an account on the path at its limit.
    pub(super) fn revoke_past_marks(&mut self, id: NodeId) {
        if self.nodes[ROOT].revocable.used == 0 {
            return;
        }
        let RevocationPolicy { start, target, .. } = self.policy;
        let mut wanted = Vec::new();
        for (id, node) in self.path(id) {
            let total_mark = if id == ROOT { share_of(node.limit, start) } else { node.limit };
            let marks = [
                (node.gauge(Cause::Unevictable), total_mark),
                (node.revocable, node.revocable.limit),
            ];
            for (gauge, mark) in marks {
                if gauge.limit != UNLIMITED && gauge.used >= mark {
                    wanted.push((id, gauge.used.saturating_sub(share_of(gauge.limit, target))));
                }
            }
        }
        for (id, bytes) in wanted {
            self.revoke(id, bytes);
        }
    }

    /// Asks for revocable memory on behalf of a refused request of `wanted` bytes.
    pub fn revoke_for(&mut self, wanted: usize, shortfall: Shortfall) -> RevocationOutlook {
        let node = &self.nodes[shortfall.node];
        let gauge = match shortfall.cause {
            Cause::Evictable | Cause::Unevictable => node.gauge(Cause::Unevictable),
            Cause::Revocable => node.revocable,
            Cause::User | Cause::Tag(_) | Cause::Aborted => return RevocationOutlook::default(),
        };
        let target = share_of(gauge.limit, self.policy.target);
        let above_target = gauge.used.saturating_add(wanted).saturating_sub(target);
        self.revoke(shortfall.node, above_target.max(shortfall.bytes))
    }

    /// Asks for enough revocable memory that `bytes` would be available to the node.
    pub fn revoke_until_available(&mut self, id: NodeId, bytes: usize) {
        let excesses = self.path(id).map(|(id, node)| {
            (id, node.unevictable.saturating_add(bytes).saturating_sub(node.limit))
        });
        for (id, excess) in Vec::from_iter(excesses.filter(|&(_, excess)| excess > 0)) {
            self.revoke(id, excess);
        }
    }

    /// Asks holders below `top` until the answers that can be counted on come to `wanted` bytes.
    fn revoke(&mut self, top: NodeId, wanted: usize) -> RevocationOutlook {
        let now = now();
        self.update_revocable_holders(now);
        let mut wanted = wanted.saturating_sub(self.nodes[top].expected_from_revocation);
        while wanted > 0
            && let Some((holder, gain)) = self.next_to_ask(top)
        {
            if self.ask(holder, now) {
                wanted = wanted.saturating_sub(gain);
            }
            self.update_revocable_holders(now);
        }
        self.revocation_outlook(top)
    }

    /// Opens a request to one holder. Returns `false` if all that it had was slack.
    fn ask(&mut self, id: HolderId, now: Instant) -> bool {
        self.close_slack(id);
        self.revocable.note_change(id);
        let holder = &mut self.holders[id];
        if holder.charged == 0 {
            return false;
        }
        holder.revocation.open = Some(OpenRequest { asked_at: now, bytes_then: holder.charged });
        holder.signals.set_revoked(true);
        #[cfg(test)]
        crate::machine::count("holder revoked");
        wake_all(holder.revocation.take_wakers());
        let node = holder.node;
        self.nodes[node].open_revocations += 1;
        // Its owner may be waiting for memory itself, and must stop in order to answer. While an
        // earlier request is open, no reservation of this node begins to wait.
        if self.nodes[node].open_revocations == 1 {
            self.wake_waiters_of(node);
        }
        true
    }

    /// Closes a holder's request, if it has one.
    pub fn answer_revocation(&mut self, id: HolderId) {
        let holder = &mut self.holders[id];
        let Some(request) = holder.revocation.open.take() else { return };
        holder.revocation.declined_at = (holder.charged >= request.bytes_then).then(now);
        holder.signals.set_revoked(false);
        let node = holder.node;
        self.nodes[node].open_revocations -= 1;
        self.revocable.note_change(id);
        self.wake_to_revoke(node);
        self.answers.count += 1;
        wake_all(std::mem::take(&mut self.answers.listeners));
    }

    /// How many requests have ever been answered.
    pub fn answer_count(&self) -> u64 {
        self.answers.count
    }

    /// What the requests that are open anywhere in the store let one hope for. It asks nobody.
    pub fn outlook_of_store(&mut self) -> RevocationOutlook {
        self.revoke(ROOT, 0)
    }

    /// Has the next answer of any holder wake a thread, unless it stops listening first.
    pub fn listen_for_answer(&mut self, thread: Waker) {
        self.answers.listeners.push(thread);
    }

    pub fn stop_listening_for_answer(&mut self, thread: &Waker) {
        self.answers.listeners.retain(|listener| !listener.will_wake(thread));
    }

    pub fn revocation_patience(&self) -> Duration {
        self.policy.patience
    }

    /// Whether a reservation of this very node has been asked, and has not answered.
    pub fn owes_an_answer(&self, id: NodeId) -> bool {
        self.nodes[id].open_revocations > 0
    }

    /// The holder's state, if `id` still names the reservation that has these `signals`.
    fn revocation_of(
        &mut self,
        id: HolderId,
        signals: &HolderSignals,
    ) -> Option<&mut HolderRevocation> {
        let holder = self.holders.get_mut(id).filter(|it| std::ptr::eq(&**it.signals, signals))?;
        Some(&mut holder.revocation)
    }

    /// Ready if a request to the holder is open. Otherwise has the next one wake `waker`.
    ///
    /// A future passes a `key`, with which it can later take its waker back. Without one, the
    /// waker stays until that request, and is kept once however often it is given.
    pub fn poll_revocation(
        &mut self,
        id: HolderId,
        signals: &HolderSignals,
        key: Option<&mut Option<u64>>,
        waker: Waker,
    ) -> Poll<()> {
        let new_key = self.next_sequence_number();
        let unused_waker = match (self.revocation_of(id, signals).filter(|it| !it.is_open()), key) {
            (None, _) => Some(waker),
            (Some(revocation), Some(key)) => {
                revocation.futures.insert(*key.get_or_insert(new_key), waker)
            }
            (Some(revocation), None)
                if revocation.pollers.iter().any(|it| it.will_wake(&waker)) =>
            {
                Some(waker)
            }
            (Some(revocation), None) => {
                revocation.pollers.push(waker);
                None
            }
        };
        drop_unlocked(unused_waker);
        if signals.is_revoked() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Takes back the waker of a future that no longer listens.
    pub fn stop_listening_for_revocation(
        &mut self,
        id: HolderId,
        signals: &HolderSignals,
        key: u64,
    ) {
        drop_unlocked(self.revocation_of(id, signals).and_then(|it| it.futures.remove(&key)));
    }
}
