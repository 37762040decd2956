//! Answering a revocation for a buffer whose owner is busy with something else.
//!
//! The ledger only asks for revocable memory. A buffer that is between two calls cannot answer, and its
//! owner may be the very thread that needs the memory. So a needed request looks here for a holder that
//! has been asked and is *idle*, and runs that holder's answer itself, with the lock released. A future
//! has one of the store's threads do so. The store's patience does not apply, since no owner has to act.
//!
//! If another thread is giving the answer already, a future or a request with a deadline parks in the
//! ledger, where a timeout or an abort can reach it. Any other request blocks until that answer ends.
//!
//! Unlike [paused](super::paused) work, a holder is listed for its whole life, so that a call of one
//! row need not take the store's lock. Its answer also writes blocks and blocks on the disk. But it
//! stays within the holder's guarantee and loads nothing, so it waits for no other request.

use super::account::AccountInner;
use super::guard::PoolGuard;
use super::shared::Pool;
use crate::budget::NodeId;
use crate::sync::holding_wakers_back;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

#[cfg(not(forebay_loom))]
thread_local! {
    /// A `SpillFile` may ask for memory during an answer, and must not wait for its end.
    static IS_ANSWERING: Cell<bool> = const { Cell::new(false) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static IS_ANSWERING: Cell<bool> = Cell::new(false);
}

/// How far an answer has come that needs no owner.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AnswerStage {
    /// The holder is idle, and any thread may give the answer.
    NotBegun,
    /// Another thread is giving it.
    UnderWay,
}

/// A holder of revocable memory that any thread can answer for, while its owner is not using it.
pub(crate) trait IdleHolder: Send + Sync {
    /// `None` if it has not been asked for memory, or its owner is using it. This is called under the
    /// store's lock.
    fn answer_stage(&self) -> Option<AnswerStage>;

    /// Answers if it is still idle. It does not panic.
    fn answer(&self);

    /// Blocks while another thread is answering.
    fn wait_for_answer(&self);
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
pub(super) struct DueAnswer {
    holder: Arc<dyn IdleHolder>,
    pub stage: AnswerStage,
}

impl DueAnswer {
    /// Blocks on the disk. The store's lock must not be held.
    pub fn give(self) {
        // The answer's refund may wake the holder's owner. If that waker polled on the spot, the owner
        // would wait for an answer further up its own stack.
        holding_wakers_back(|| {
            IS_ANSWERING.with(|is_answering| is_answering.set(true));
            self.holder.answer();
            IS_ANSWERING.with(|is_answering| is_answering.set(false));
        });
    }

    /// Blocks until the thread that is giving it has done so. The store's lock must not be held.
    pub fn wait(self) {
        self.holder.wait_for_answer();
    }
}

impl PoolGuard<'_> {
    /// An answer that is due below `node`, and can be given without its owner. One that nobody is
    /// giving yet comes first.
    ///
    /// It reads one flag for each listed buffer, of which there are few: each has a minimum of some
    /// hundred KiB.
    pub(super) fn due_answer(&self, node: NodeId) -> Option<DueAnswer> {
        if IS_ANSWERING.with(Cell::get) {
            return None;
        }
        let due = self.idle_holders.entries.values().filter_map(|(holder, path)| {
            let stage = holder.answer_stage().filter(|_| path.contains(&node))?;
            Some((holder, stage))
        });
        let (holder, stage) = due.min_by_key(|&(_, stage)| stage == AnswerStage::UnderWay)?;
        Some(DueAnswer { holder: holder.clone(), stage })
    }
}
