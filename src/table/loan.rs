//! Pins that leave in callers' batches.
//!
//! Engines keep batches, and one surviving slice keeps a whole chunk pinned. So such pins have a
//! quota, in the store and under the table's own limit, and past it a scan copies.

use super::format::TableFormat;
use crate::cache::Dataset;
use crate::pool::{Pin, Sizing, StoreLoans};
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One table's right to lend pins.
pub(super) struct Lender {
    store_loans: StoreLoans,
    loaned: Arc<AtomicUsize>,
    quota: usize,
}

struct Loan {
    pin: Pin,
    lender: Arc<Lender>,
}

impl Lender {
    pub fn new(table: &Dataset) -> Arc<Self> {
        let (account, loaned) = (table.account(), TableFormat::of(table).loaned.clone());
        Arc::new(Self {
            store_loans: account.store_loans(),
            loaned,
            quota: Sizing(account.limit()).loan_quota(),
        })
    }

    /// The chunk's bytes for a caller to keep, unless that would pass a quota.
    pub fn lend(self: &Arc<Self>, pin: &Pin) -> Option<Bytes> {
        let bytes = self.store_loans.cost_of(pin);
        let by_table = self.loaned.fetch_add(bytes, Relaxed) + bytes;
        let is_within_store_quota = self.store_loans.add(bytes);
        let loan = Loan { pin: pin.clone(), lender: self.clone() };
        (by_table <= self.quota && is_within_store_quota).then(|| Bytes::from_owner(loan))
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.pin
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let bytes = self.lender.store_loans.cost_of(&self.pin);
        self.lender.loaned.fetch_sub(bytes, Relaxed);
        self.lender.store_loans.remove(bytes);
    }
}
