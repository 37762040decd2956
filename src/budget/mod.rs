//! The ledger: a tree of limits, the charges against them, and waiting and revocation.

mod abort;
mod charge;
mod holding;
mod ledger;
mod refusal;
mod report;
mod revocation;
#[cfg(test)]
mod tests;
mod tree;
mod waiting;

pub(crate) use abort::AbortFuture;
pub(crate) use charge::{Charge, Firmness};
pub(crate) use holding::Holding;
pub use holding::Kind;
pub(crate) use ledger::Budget;
pub(crate) use report::Census;
pub use report::{AccountUsage, Usage};
pub(crate) use revocation::RevocationPolicy;
pub use revocation::{RevocationOrder, Revocations};
pub(crate) use tree::{Cause, Room, Shortfall};
pub(crate) use waiting::Place;
