//! The ledger: who holds how much, under which limits, and who waits for more.
//!
//! [`Ledger`] is a tree of *nodes*, one for each account. It is plain data. The pool keeps it under
//! the store's one lock, so a request passes every limit on its path or changes nothing, and a
//! report is a true moment. It does no I/O and never blocks: it answers a request with a grant or a
//! [`Shortfall`], and what to do about a shortfall is decided in `pool::acquire`.
//!
//! Each file adds one subject to the same type:
//!
//! | File | Subject |
//! |---|---|
//! | `ledger` | The nodes, their counters, limits and guarantees |
//! | `rules` | Whether a request is granted |
//! | `holders`, `slack` | Reservations, and their path that takes no lock |
//! | `waiters` | The order of those who wait, and who is woken when |
//! | `revocation`, `abort` | Asking holders to give memory back, and ending a query |
//! | `withheld` | The part of the budget that the rest of the process needs |
//! | `refusal`, `report` | The same figures in words |
//! | `revocable`, `ranking` | Indexes, so that revoking and refusing need no pass over all holders or nodes |
//!
//! The ledger wakes tasks through [`crate::sync::wake_all`], which waits until the lock is released.

mod abort;
mod holders;
mod ledger;
mod ranking;
mod refusal;
mod report;
mod revocable;
mod revocation;
mod rules;
mod slack;
#[cfg(test)]
mod tests;
mod waiters;
mod withheld;

pub(crate) use abort::AbortListenerId;
pub use holders::Kind;
pub(crate) use holders::{HolderId, HolderSignals};
pub(crate) use ledger::{Amount, FreeBytes, Ledger, Levels, NodeId, ROOT};
pub(crate) use report::Census;
pub use report::{AccountUsage, Usage};
pub use revocation::RevocationOrder;
pub(crate) use revocation::{RevocationOutlook, RevocationPolicy};
pub(crate) use rules::{Cause, MemoryUse, Shortfall};
pub(crate) use waiters::{Parking, Turn, WakeTimes};
