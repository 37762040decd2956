//! What surrounds every query's operators.
//!
//! A [`QueryRoot`] sits at the top of each physical plan. When the plan is executed, it gives the
//! operators a context with Forebay's memory pool and spill files (`context`), waits until the query's
//! account can be guaranteed what they need (`admission`, `minimum`), charges what DataFusion knows of files (`file_caches`),
//! paces a writer of files (`file_writes`), and ends their stream if the query's account is aborted (`abort`).

mod abort;
mod admission;
mod context;
mod file_caches;
mod file_writes;
mod minimum;
mod root;

pub use abort::{unless_aborted, until_aborted};
pub use context::{
    SessionBudget, charged_context, charged_runtime, one_batch_per_exchange_file, query_context,
};
pub use file_writes::ROW_GROUP_DIVISOR;
pub use minimum::charge_in_flight;
pub use root::QueryRoot;
