//! What every query needs around it: the right runtime and settings, and an end at an abort.

mod abort;
mod context;
mod root;

pub use abort::{unless_aborted, until_aborted};
pub use context::{
    SessionBudget, charged_context, charged_runtime, one_batch_per_exchange_file, query_context,
};
pub use root::QueryRoot;
