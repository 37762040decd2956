//! Answering clients' control requests, and the state that those share with the poll loop.
//!
//! A request never contacts an executor itself. If it needs news of the executors, or needs them to
//! act, it waits for the poll loop's next *round*, in which every executor is polled once:
//!
//! 1. The request notes the time, and wakes the loop through a `Notify`.
//! 2. The loop runs a round, and publishes a summary of it on a `watch` channel.
//! 3. That wakes every waiting request. One that came after the round had started waits on.
//!
//! No mutex is held while waiting.

use super::binding::TaskBinder;
use super::caches::CacheCatalog;
use crate::control::{ClientRequest, ClusterStatus, ControlHandler};
use forebay::cluster::{Policy, View};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};

/// Handles the requests of clients. The poll loop holds it too, and keeps it up to date.
pub struct Coordinator {
    pub binder: Arc<TaskBinder>,
    pub caches: Arc<CacheCatalog>,
    /// The memory of every executor and job. Only the poll loop changes it.
    pub memory_view: Mutex<View>,
    /// Wakes the poll loop early. A signal during a round is kept, and starts the next one at once.
    round_requested: Notify,
    last_round: watch::Sender<RoundSummary>,
}

/// When a round started, and the totals of the executors' latest responses at its end.
#[derive(Clone, Copy, Default)]
pub struct RoundSummary {
    /// `None` until the first round has finished. It compares as earlier than any time.
    pub started_at: Option<Instant>,
    pub partitions: usize,
    pub reads: u64,
    pub refused_reads: u64,
}

impl Coordinator {
    pub fn new(binder: Arc<TaskBinder>, caches: Arc<CacheCatalog>, policy: Policy) -> Self {
        Self {
            binder,
            caches,
            memory_view: Mutex::new(View::new(policy)),
            round_requested: Notify::new(),
            last_round: watch::Sender::default(),
        }
    }

    /// Called by the poll loop at the end of a round. Wakes the requests that wait for one.
    pub fn publish_round(&self, summary: RoundSummary) {
        self.last_round.send_replace(summary);
    }

    /// Called by the poll loop between rounds. Sleeps for `interval`, or until a request needs one.
    pub async fn sleep_until_next_round(&self, interval: Duration) {
        _ = tokio::time::timeout(interval, self.round_requested.notified()).await;
    }

    /// Waits for the end of a round that starts after this call. A round that is under way will not
    /// do, since it may have polled before whatever the caller needs to see.
    async fn wait_for_fresh_round(&self) -> RoundSummary {
        let asked_at = Some(Instant::now());
        let mut rounds = self.last_round.subscribe();
        self.round_requested.notify_one();
        let fresh = rounds.wait_for(|round| round.started_at >= asked_at).await;
        *fresh.expect("`self` keeps the sender alive")
    }

    async fn status(&self) -> ClusterStatus {
        let RoundSummary { partitions, reads, refused_reads, .. } =
            self.wait_for_fresh_round().await;
        let memory = self.memory_view.lock().summary();
        ClusterStatus { memory, caches: self.caches.status(), partitions, reads, refused_reads }
    }

    /// Whether a loss was found in the `period` before this call, or is found by the round that it
    /// asks for. A query can fail before any poll has noticed that its executor is gone.
    async fn has_lost_within(&self, period: Duration) -> bool {
        let asked_at = Instant::now();
        self.wait_for_fresh_round().await;
        let last_loss = self.binder.lock().last_loss;
        last_loss.is_some_and(|lost_at| asked_at.saturating_duration_since(lost_at) <= period)
    }
}

impl ControlHandler for Coordinator {
    type Request = ClientRequest;

    async fn handle(&self, request: ClientRequest) -> serde_json::Result<Vec<u8>> {
        match request {
            ClientRequest::Hello => {}
            ClientRequest::Renew(id) => self.caches.renew(id),
            ClientRequest::Clear(id) => {
                self.caches.clear(id);
                // A poll frees only fills that the executor has reported. If this one has only just
                // been written, it takes one round to learn who holds it, and a second to free it.
                self.wait_for_fresh_round().await;
                self.wait_for_fresh_round().await;
            }
            ClientRequest::Status => return serde_json::to_vec(&self.status().await),
            ClientRequest::LostWithin(period) => {
                return serde_json::to_vec(&self.has_lost_within(period).await);
            }
        }
        serde_json::to_vec(&())
    }
}
