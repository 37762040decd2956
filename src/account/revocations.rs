//! Hearing of revocation on another thread or task than the holder's own.

use crate::budget::{HolderId, HolderSignals};
use crate::pool::{Lane, Offloader, Pool};
use crossbeam_utils::CachePadded;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

/// Tells a driver when one reservation or buffer is asked to give its memory back.
///
/// It keeps neither the reservation, its account nor the store alive.
#[derive(Clone)]
pub struct Revocations {
    pub(super) pool: Weak<Pool>,
    /// Another reservation may have this id by now. The ledger tells them apart by `signals`.
    pub(super) holder: HolderId,
    pub(super) signals: Arc<CachePadded<HolderSignals>>,
}

impl Revocations {
    /// Whether a request is open. Costs one atomic load.
    pub fn is_requested(&self) -> bool {
        self.signals.is_revoked()
    }

    /// Ready while a request is open. Otherwise has `waker` woken by the next one, if the
    /// reservation still exists.
    pub fn poll_requested(&self, waker: &Waker) -> Poll<()> {
        self.poll(None, waker)
    }

    /// [`poll_requested`](Self::poll_requested) as a future. Dropping it takes its waker back.
    pub fn requested(&self) -> impl Future<Output = ()> + Send {
        RequestFuture { revocations: self, key: None }
    }

    /// Starts the holder's blocking calls.
    pub(crate) fn offloader(&self) -> Offloader {
        let pool = self.pool.upgrade();
        pool.map_or_else(Offloader::without_store, |pool| pool.offloader(Lane::Holders))
    }

    fn poll(&self, key: Option<&mut Option<u64>>, waker: &Waker) -> Poll<()> {
        let Some(pool) = self.pool.upgrade() else { return Poll::Pending };
        // Cloning a waker runs the caller's code, so it comes before the lock.
        let waker = waker.clone();
        pool.lock().ledger.poll_revocation(self.holder, &self.signals, key, waker)
    }
}

impl fmt::Debug for Revocations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revocations").field("requested", &self.is_requested()).finish()
    }
}

struct RequestFuture<'a> {
    revocations: &'a Revocations,
    /// What the ledger keeps its waker under, once it has one.
    key: Option<u64>,
}

impl Future for RequestFuture<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.revocations.poll(Some(&mut self.key), context.waker())
    }
}

impl Drop for RequestFuture<'_> {
    fn drop(&mut self) {
        let Revocations { pool, holder, signals } = self.revocations;
        if let Some((key, pool)) = self.key.zip(pool.upgrade()) {
            pool.lock().ledger.stop_listening_for_revocation(*holder, signals, key);
        }
    }
}
