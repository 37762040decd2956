//! Aborting a node, and waiting for that.
//!
//! An abort is for good. It fails the queued requests of the node and of all below it. A *listener*
//! is a future that waits for one. It looks for an abort and leaves its waker in one hold of the
//! lock, so it either sees the abort or is woken by it.

use super::ledger::{Ledger, NodeId};
use crate::error::{Error, ErrorKind};
use crate::sync::{drop_unlocked, wake_all};
use std::task::{Poll, Waker};

pub(crate) type AbortListenerId = usize;

pub(super) struct AbortListener {
    node: NodeId,
    waker: Option<Waker>,
}

impl Ledger {
    /// Marks a node as aborted, and wakes the waiters and listeners on it and below it. If it was
    /// aborted before, the first reason stands.
    pub fn abort(&mut self, node: NodeId, reason: &str) {
        // A grow within slack would not hear of the abort.
        self.reclaim_slack();
        self.nodes[node].aborted.get_or_insert_with(|| reason.into());
        self.wake_waiters_within(node);
        for below in self.nodes_within(node) {
            let listeners = (below, 0)..=(below, AbortListenerId::MAX);
            for &(_, listener) in self.abort_listeners_by_node.range(listeners) {
                wake_all(self.abort_listeners[listener].waker.take());
            }
        }
    }

    /// The error of the nearest abort on the path from a node to the root.
    pub fn abort_error(&self, node: NodeId) -> Option<Error> {
        let (id, reason) =
            self.path(node).find_map(|(id, node)| Some((id, node.aborted.as_ref()?)))?;
        let message = format!("{} was aborted: {reason}", self.path_name(id));
        Some(Error::new(ErrorKind::Aborted, message))
    }

    /// Gives the error of an abort, or has one wake `waker`. The first poll sets `listener`.
    pub fn poll_abort(
        &mut self,
        node: NodeId,
        listener: &mut Option<AbortListenerId>,
        waker: Waker,
    ) -> Poll<Error> {
        let id = *listener.get_or_insert_with(|| {
            let id = self.abort_listeners.insert(AbortListener { node, waker: None });
            self.abort_listeners_by_node.insert((node, id));
            id
        });
        drop_unlocked(self.abort_listeners[id].waker.replace(waker));
        self.abort_error(node).map_or(Poll::Pending, Poll::Ready)
    }

    pub fn remove_abort_listener(&mut self, listener: AbortListenerId) {
        let AbortListener { node, waker } = self.abort_listeners.remove(listener);
        self.abort_listeners_by_node.remove(&(node, listener));
        drop_unlocked(waker);
    }
}
