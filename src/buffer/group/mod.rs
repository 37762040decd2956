//! The grouper: a state for each key, in a hash table that spills into partitions.

#[cfg(feature = "arrow")]
mod batches;
mod grouping;
mod key_form;
#[cfg(feature = "arrow")]
mod keys;
mod memory;
mod pass;
mod records;
mod state;
mod states;
mod table;

#[cfg(feature = "arrow")]
pub use batches::{GroupBatch, GroupedBatches, Grouper};
pub use records::{GroupedRecords, GrouperBuilder, RecordGrouper};
pub use state::GroupState;
pub use states::PodState;
