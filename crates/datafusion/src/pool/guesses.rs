//! Charges for heap whose size is only a guess, and shows only once a query runs. Like that for its batches in flight, they end before the query would fail.

use super::{ForebayPool, charge_what_is_spare};
use crate::error::failure;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay::{Reservation, without_blocking};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// Those of one query.
#[derive(Debug, Default)]
pub(super) struct Guesses(Mutex<Vec<Weak<Mutex<Reservation>>>>);

impl Guesses {
    pub fn end_all(&self) {
        let charges = std::mem::take(&mut *self.0.lock());
        for charge in charges.iter().filter_map(Weak::upgrade) {
            let mut charge = charge.lock();
            let bytes = charge.bytes();
            charge.shrink(bytes);
        }
    }
}

/// It ends when this drops, if not before.
pub struct GuessedCharge {
    charge: Arc<Mutex<Reservation>>,
    wanted: usize,
}

impl GuessedCharge {
    /// Charges an account named `what`, as far as there is room to spare. `None` if the memory pool is not ours.
    pub async fn new(context: &TaskContext, what: &str, wanted: usize) -> Result<Option<Self>> {
        let Some(pool) = context.memory_pool().downcast_ref::<ForebayPool>() else {
            return Ok(None);
        };
        let account = pool.account.child(what).open().map_err(failure)?;
        let charge = Arc::new(Mutex::new(charge_what_is_spare(&account, wanted).await));
        if let Some(query) = &pool.query {
            let mut all = query.guesses.0.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&charge));
        }
        Ok(Some(Self { charge, wanted }))
    }

    pub fn unpaid_bytes(&self) -> usize {
        self.wanted - self.charge.lock().bytes()
    }
}

impl Drop for GuessedCharge {
    /// The heap is in many small blocks, which would stay resident.
    fn drop(&mut self) {
        without_blocking(|| self.charge.lock().account().note_freed_heap(self.wanted));
    }
}
