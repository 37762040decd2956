//! The grouper: a state for each key, in a hash table that spills into partitions.

#[cfg(feature = "arrow")]
mod batches;
mod bytes;
mod grouping;
mod memory;
mod pass;
mod state;
mod table;

#[cfg(feature = "arrow")]
pub use batches::{BatchGrouper, GroupBatch, GroupBatches};
pub use bytes::{Grouper, GrouperBuilder, Groups};
pub use state::GroupState;
