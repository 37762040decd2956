//! The ledger: a tree of limits, and the charges against them.

mod charge;
mod ledger;
mod report;

pub(crate) use charge::Charge;
pub(crate) use ledger::{Budget, Room, Shortfall};
pub use report::{AccountUsage, Usage};
