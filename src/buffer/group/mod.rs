//! The grouper: a state for each key, in a hash table that spills into partitions.
//!
//! ```text
//! batches --> keys as bytes --> table --(full or revoked)--> partitions --> table --> groups
//!                                 '---------------(if nothing spilled)-------------------^
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `records`, `batches` | The public groupers, of byte keys and of Arrow columns |
//! | `keys`, `key_form` | Key columns as bytes, and which of those bytes decide the group |
//! | `grouping` | The order of the passes, and where the next group comes from |
//! | `pass` | One pass: rows into the table, and from there into partitions |
//! | `table`, `memory` | The hash table, and the charges for it and for the partitions' blocks |
//! | `state`, `builtin_states` | The trait of the caller's states, and its ready-made forms |
//! | `thread_safe` | Which states let another thread spill an idle grouper |
//!
//! Everything below `batches` and `keys` sees only keys that are bytes. A grouper belongs to one
//! thread at a time, and is lent to others only while it is [idle](super::idle).

#[cfg(feature = "arrow")]
mod batches;
mod builtin_states;
mod grouping;
mod key_form;
#[cfg(feature = "arrow")]
mod keys;
mod memory;
mod pass;
mod records;
mod state;
mod table;
mod thread_safe;

#[cfg(feature = "arrow")]
pub use batches::{GroupBatch, GroupedBatches, Grouper};
pub use builtin_states::PodState;
pub use records::{GroupedRecords, GrouperBuilder, RecordGrouper};
pub use state::GroupState;
pub use thread_safe::ThreadSafe;
