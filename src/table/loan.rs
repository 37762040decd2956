//! *Loans*: pins that leave a scan inside the caller's batches.
//!
//! A plain column is returned without a copy, as Arrow buffers that point into its chunk and keep
//! it pinned. Engines keep batches, in a join's hash table for instance, and one surviving slice
//! keeps a whole chunk from being evicted. Unchecked, that could pin the entire budget.
//!
//! So loans have two quotas: one for the whole store, and one for each table under its own
//! account's limit. Past either, [`PinLender::lend`] refuses and the scan copies the column.
//!
//! Both totals are atomic counters, so nothing here locks or waits. A loan is counted until the
//! last buffer that points into it drops, on whichever thread that is.

use super::format::TableFormat;
use crate::cache::Dataset;
use crate::pool::{Pin, Sizing, StoreLoans};
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Lends out pins on one table's chunks, within the quotas. Each scan has one.
pub(super) struct PinLender {
    store_loans: StoreLoans,
    /// The bytes that all scans of the table have on loan.
    table_loaned_bytes: Arc<AtomicUsize>,
    /// The most that those may be, by the table's limit when the scan began.
    table_quota_bytes: usize,
}

/// A pin that is counted in its lender's totals until it drops.
struct Loan {
    pin: Pin,
    lender: Arc<PinLender>,
}

impl PinLender {
    pub fn new(table: &Dataset) -> Arc<Self> {
        let account = table.account();
        Arc::new(Self {
            store_loans: account.store_loans(),
            table_loaned_bytes: TableFormat::of(table).loaned_bytes.clone(),
            table_quota_bytes: Sizing(account.limit()).loan_quota(),
        })
    }

    /// The pinned chunk's bytes, for a caller to keep. `None` if that would pass a quota.
    pub fn lend(self: &Arc<Self>, pin: &Pin) -> Option<Bytes> {
        // Add first and check afterwards, so that scans that race cannot pass a quota together. If
        // we refuse, dropping `loan` takes the bytes off both totals again.
        let bytes = self.store_loans.cost_of(pin);
        let table_total = self.table_loaned_bytes.fetch_add(bytes, Relaxed) + bytes;
        let is_within_store_quota = self.store_loans.add(bytes);
        let loan = Loan { pin: pin.clone(), lender: self.clone() };
        (table_total <= self.table_quota_bytes && is_within_store_quota)
            .then(|| Bytes::from_owner(loan))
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
        self.lender.table_loaned_bytes.fetch_sub(bytes, Relaxed);
        self.lender.store_loans.remove(bytes);
    }
}
