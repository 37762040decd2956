//! `DELETE` and `UPDATE` on Forebay's tables and on cached tables.
//!
//! DataFusion passes a table only the conditions that remain in the optimised plan, which is not
//! always all that the statement says. So an analyser rule (`rule`) reads the statement before the
//! optimiser does, and replaces it with the scan of a one-row table that makes the change
//! (`statement`).

mod rule;
mod statement;

pub use rule::ForebayChanges;
