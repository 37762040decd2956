//! The owners of chunks that are forgotten instead of spilled.
//!
//! The pool knows chunks and not keys, so it cannot forget an entry of a keyed cache by itself. When a walk
//! meets an unpinned chunk of that kind, it asks the owner that is listed for the chunk's account.

use super::account::AccountInner;
use crate::budget::NodeId;
use std::{collections::BTreeMap, sync::Arc};

/// What such a chunk costs in its owner's map and history, which may both be two thirds empty. It is charged
/// with the chunk's record, so that it counts as evictable and goes in the same step.
pub(super) const OWNERS_ENTRY_BYTES: usize = 384;

pub(crate) trait Forgetter: Send + Sync {
    /// Frees about `bytes` of its unpinned chunks, and at least one if it has any. It is called without the store's lock.
    fn forget(&self, bytes: usize);
}

/// By the node that all their chunks are charged to.
pub(super) type Forgetters = BTreeMap<NodeId, Arc<dyn Forgetter>>;

/// Keeps a [`Forgetter`] listed. That must own no chunk by the time that this drops.
pub(crate) struct ForgetterListing(Arc<AccountInner>);

impl ForgetterListing {
    /// The account must have no other.
    pub fn new(forgetter: Arc<dyn Forgetter>, account: &Arc<AccountInner>) -> Self {
        account.pool.lock().forgetters.insert(account.node, forgetter);
        Self(account.clone())
    }
}

impl Drop for ForgetterListing {
    fn drop(&mut self) {
        // It holds an account, which must drop after the lock.
        let forgetter = self.0.pool.lock().forgetters.remove(&self.0.node);
        drop(forgetter);
    }
}
