//! Answering a revocation for a buffer whose owner is busy with something else.
//!
//! The ledger only asks for revocable memory. A buffer that is between two calls cannot answer, and its
//! owner may be the very thread that needs the memory. So a needed request looks here for a holder that
//! has been asked and is *idle*, and runs that holder's answer itself, with the lock released. A future
//! has one of the store's threads do so. There is no deadline, since nobody else has to act.
//!
//! Unlike [paused](super::paused) work, a holder is listed for its whole life, so that a call of one
//! row need not take the store's lock. Its answer also writes blocks and blocks on the disk. But it
//! stays within the holder's guarantee and loads nothing, so it waits for no other request.

use super::account::AccountInner;
use super::guard::PoolGuard;
use super::shared::Pool;
use crate::budget::NodeId;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

#[cfg(not(forebay_loom))]
thread_local! {
    /// A waker or a `SpillFile` may ask for memory during an answer, and must not wait for its end.
    static IS_ANSWERING: Cell<bool> = const { Cell::new(false) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static IS_ANSWERING: Cell<bool> = Cell::new(false);
}

/// A holder of revocable memory that any thread can answer for, while its owner is not using it.
pub(crate) trait IdleHolder: Send + Sync {
    /// Whether it has been asked for memory, and is idle or is being answered for. This is called
    /// under the store's lock.
    fn can_be_answered(&self) -> bool;

    /// Answers if it still can be, or waits for the thread that is doing so. It does not panic.
    fn answer(&self);
}

#[derive(Default)]
pub(super) struct IdleHolders {
    /// Each with the ledger's nodes that its memory counts in.
    entries: BTreeMap<u64, (Arc<dyn IdleHolder>, Vec<NodeId>)>,
    last_key: u64,
}

/// Keeps a holder listed until this drops. It keeps neither an account nor the store alive.
pub(crate) struct IdleListing {
    pool: Weak<Pool>,
    key: u64,
}

impl IdleListing {
    /// Lists a holder whose memory is charged to `account`, or below it.
    pub fn new(holder: Arc<dyn IdleHolder>, account: &AccountInner) -> Self {
        let path = account.nodes_on_path().collect();
        let holders = &mut account.pool.lock().idle_holders;
        holders.last_key += 1;
        holders.entries.insert(holders.last_key, (holder, path));
        Self { pool: Arc::downgrade(&account.pool), key: holders.last_key }
    }
}

impl Drop for IdleListing {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            // The entry drops after the lock.
            let _entry = pool.lock().idle_holders.entries.remove(&self.key);
        }
    }
}

/// An idle holder that owes an answer.
#[derive(Clone)]
pub(super) struct DueAnswer(Arc<dyn IdleHolder>);

impl DueAnswer {
    /// Blocks on the disk. The store's lock must not be held.
    pub fn give(self) {
        IS_ANSWERING.with(|is_answering| is_answering.set(true));
        self.0.answer();
        IS_ANSWERING.with(|is_answering| is_answering.set(false));
    }
}

impl PoolGuard<'_> {
    /// An answer that is due below `node`, and can be given without its owner.
    ///
    /// It reads one flag for each listed buffer, of which there are few: each has a minimum of some
    /// hundred KiB.
    pub(super) fn due_answer(&self, node: NodeId) -> Option<DueAnswer> {
        if IS_ANSWERING.with(Cell::get) {
            return None;
        }
        let mut entries = self.idle_holders.entries.values();
        let found = entries.find(|(holder, path)| holder.can_be_answered() && path.contains(&node));
        found.map(|(holder, _)| DueAnswer(holder.clone()))
    }
}
