//! Where an operator's buffers are charged.

use crate::{error::failure, pool::ForebayPool, stand_in::Task};
use datafusion::error::Result;
use forebay::{Account, Store};

#[derive(Clone, Debug)]
pub struct Room {
    pub store: Store,
    /// For tasks whose memory pool is not ours.
    pub account: Account,
}

impl Room {
    /// An account for one task, of whose limit a sorter may keep a quarter.
    pub fn open(&self, task: &Task) -> Result<Account> {
        let pool = task.context.memory_pool().downcast_ref::<ForebayPool>();
        let parent = pool.map_or(&self.account, ForebayPool::account);
        let name = format!("Forebay{}[{}]", task.stock.name(), task.partition);
        parent.child(name).revocable_limit(parent.limit() / 4).open().map_err(failure)
    }
}
