//! Asking holders of revocable memory to give it back.
//!
//! A revocation is only a request: a flag and a wake-up. The holder answers on its own thread, so
//! nobody ever runs, or waits under a lock for, another's spill.

use super::holding::{Holding, Kind, Words};
use super::ledger::Budget;
use super::tree::{Cause, ROOT, Shortfall, Tree, UNLIMITED};
use crate::sync::{Ordering::Relaxed, now};
use crossbeam_utils::CachePadded;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{cmp::Reverse, fmt, sync::Arc};

/// How long an answer is counted on before the next holder is asked too, and how long one who
/// gave nothing is left alone.
const GRACE: Duration = Duration::from_millis(250);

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

#[derive(Clone, Copy)]
pub(crate) struct RevocationPolicy {
    /// The share of the store's limit at which revocation starts.
    pub start: f64,
    /// The share of a limit that it aims for.
    pub target: f64,
    pub order: RevocationOrder,
    /// How long a request for chunks waits for an answer.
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

/// Where one holder stands.
#[derive(Default)]
pub(super) struct Request {
    /// When it was asked, and what it then held.
    open: Option<(Instant, usize)>,
    /// When it last answered with nothing.
    declined: Option<Instant>,
    wakers: Vec<Waker>,
}

impl Request {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }
}

fn share(limit: usize, share: f64) -> usize {
    (limit as f64 * share) as usize
}

impl Tree {
    /// Starts revocation if the store is past its mark, or an account on the path at its limit.
    pub fn watch_marks(&mut self, id: usize) {
        let RevocationPolicy { start, target, .. } = self.policy;
        let crowded = self.path(id).flat_map(|(id, node)| {
            let mark = if id == ROOT { share(node.limit, start) } else { node.limit };
            [
                (node.firm, mark, node.limit),
                (node.revocable.used, node.revocable.limit, node.revocable.limit),
            ]
            .into_iter()
            .filter(|&(held, mark, limit)| held >= mark && limit != UNLIMITED)
            .map(move |(held, _, limit)| (id, held.saturating_sub(share(limit, target))))
        });
        for (id, bytes) in crowded.collect::<Vec<_>>() {
            self.revoke(id, bytes);
        }
    }

    /// Asks holders below `top` until the answers that can be counted on come to `bytes`.
    /// Returns the age of the youngest open request there.
    fn revoke(&mut self, top: usize, mut bytes: usize) -> Option<Duration> {
        let now = now();
        let (mut candidates, mut youngest) = (Vec::new(), None);
        for (id, holder) in &self.holders {
            let node = &self.nodes[holder.node];
            // What is prepaid would help nobody else.
            let gain = holder.charged.min(node.used.saturating_sub(node.prepaid));
            if holder.kind != Kind::Revocable || gain == 0 || !self.is_within(holder.node, top) {
                continue;
            }
            if let Some(age) = holder.request.open.map(|(asked, _)| now - asked) {
                youngest = Some(age.min(youngest.unwrap_or(age)));
                bytes = bytes.saturating_sub(if age < GRACE { gain } else { 0 });
            } else if holder.request.declined.is_none_or(|when| now - when >= GRACE) {
                candidates.push((id, gain, holder.since));
            }
        }
        match self.policy.order {
            RevocationOrder::Largest => {
                candidates.sort_by_key(|&(_, gain, since)| (Reverse(gain), since))
            }
            RevocationOrder::Oldest => candidates.sort_by_key(|&(_, _, since)| since),
        }
        for (id, gain, _) in candidates {
            if bytes == 0 {
                break;
            }
            self.close_slack(id);
            let holder = &mut self.holders[id];
            if holder.charged > 0 {
                holder.request.open = Some((now, holder.charged));
                holder.words.revoke.store(1, Relaxed);
                self.wakeups.append(&mut holder.request.wakers);
                // It may be waiting for memory itself, and must stop to answer.
                self.wake_waiters();
                (bytes, youngest) = (bytes.saturating_sub(gain), Some(Duration::ZERO));
            }
        }
        youngest
    }

    /// Closes a holder's request, if it has one.
    pub fn answer(&mut self, id: usize) {
        let holder = &mut self.holders[id];
        if let Some((_, held)) = holder.request.open.take() {
            holder.request.declined = (holder.charged >= held).then(now);
            holder.words.revoke.store(0, Relaxed);
            self.wake_waiters();
        }
    }
}

impl Budget {
    /// Asks for revocable memory on behalf of a refused request of `wanted` bytes. Says whether
    /// an answer is due soon enough to be worth waiting for.
    pub fn revoke_for(&self, wanted: usize, short: Shortfall) -> bool {
        self.change(|tree| {
            let node = &tree.nodes[short.node];
            let (held, limit) = match short.cause {
                Cause::Chunks | Cause::Firm => (node.firm, node.limit),
                Cause::Revocable => (node.revocable.used, node.revocable.limit),
                Cause::User | Cause::Tag(_) | Cause::Aborted => return false,
            };
            let to_target =
                held.saturating_add(wanted).saturating_sub(share(limit, tree.policy.target));
            tree.revoke(short.node, to_target.max(short.bytes))
                .is_some_and(|age| age < tree.policy.patience)
        })
    }

    pub fn patience(&self) -> Duration {
        self.lock().policy.patience
    }

    /// Whether a reservation of this very account has been asked, and has not answered.
    pub fn owes_an_answer(&self) -> bool {
        self.lock()
            .holders
            .iter()
            .any(|(_, holder)| holder.node == self.id() && holder.request.is_open())
    }
}

impl Holding {
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.words.revoke.load(Relaxed) != 0
    }

    pub fn answer(&self) {
        self.budget.change(|tree| tree.answer(self.id));
    }

    pub fn revocations(&self) -> Revocations {
        // The root, so that the handle does not keep the account and its guarantee.
        Revocations { budget: self.budget.top().clone(), id: self.id, words: self.words.clone() }
    }
}

/// Tells a driver when one reservation or buffer is asked to give its memory back.
#[derive(Clone)]
pub struct Revocations {
    budget: Budget,
    id: usize,
    words: Arc<CachePadded<Words>>,
}

impl Revocations {
    /// Whether a request is open. Costs one atomic load.
    pub fn is_requested(&self) -> bool {
        self.words.revoke.load(Relaxed) != 0
    }

    /// Ready while a request is open. Otherwise has `waker` woken by the next one, if the
    /// reservation still exists.
    pub fn poll_requested(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut tree = self.budget.lock();
        let holder =
            tree.holders.get_mut(self.id).filter(|holder| Arc::ptr_eq(&holder.words, &self.words));
        match holder.map(|holder| &mut holder.request) {
            Some(request) if request.is_open() => return Poll::Ready(()),
            Some(request) if !request.wakers.iter().any(|known| known.will_wake(&waker)) => {
                request.wakers.push(waker)
            }
            _ => {}
        }
        Poll::Pending
    }

    /// [`poll_requested`](Self::poll_requested) as a future.
    pub fn requested(&self) -> impl Future<Output = ()> + Send {
        std::future::poll_fn(|context| self.poll_requested(context.waker()))
    }
}

impl fmt::Debug for Revocations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revocations").field("requested", &self.is_requested()).finish()
    }
}
