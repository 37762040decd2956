//! What surrounds every query's operators.
//!
//! A [`QueryRoot`] sits at the top of each physical plan. When the plan is executed, it gives the
//! operators a context with Forebay's memory pool and spill files (`context`), waits until the query's
//! account can be guaranteed what they need (`admission`, `minimum`), charges what DataFusion knows of files (`file_caches`),
//! makes batches of wide rows smaller (`batch_size`), and ends their stream if the query's account is aborted (`abort`).

mod abort;
mod admission;
mod batch_size;
mod context;
mod file_caches;
mod minimum;
mod root;

pub use abort::{unless_aborted, until_aborted};
pub use batch_size::{batch_rows_within, with_batches_of};
pub use context::{
    SessionBudget, charged_context, charged_runtime, copy_context, one_batch_per_exchange_file,
    query_context,
};
pub use minimum::charge_in_flight;
pub use root::QueryRoot;
