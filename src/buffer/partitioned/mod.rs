//! Rows divided by the caller's hashes: a shuffle, and the two sides of a hash join.
//!
//! | File | Job |
//! |---|---|
//! | `shuffle`, `join` | The public buffers |
//! | `partition_tree` | A shuffle's partitions, and the groups in which they share blocks |
//! | `hybrid_join` | Which of a join's partitions has a hash table, is probed next, or is split |
//! | `join_partition` | One partition of a join, with its rows of both sides |
//! | `match_flags` | Which of a join's rows have found a partner |
//! | `partitioner` | Sends a batch's rows to their partitions, within the buffer's memory |
//! | `partition` | One partition's rows: sealed blocks, and then one open block |
//!
//! Each buffer belongs to one thread at a time, and has no lock of its own. Its partitions are
//! shares of the hashes, and have nothing to do with a dataset's.

mod hybrid_join;
mod join;
mod join_partition;
mod match_flags;
mod partition;
mod partition_tree;
mod partitioner;
mod shuffle;

pub use join::{HashJoin, JoinStep, Probe};
pub use match_flags::MatchFlags;
pub use shuffle::Shuffle;

/// The staged rows that the minimum covers, in blocks. Spread over the 32 partitions that are
/// written at once, that leaves about a fifth of a block in the largest, which is the one to be sealed.
const MIN_STAGED_BLOCKS: usize = 6;
