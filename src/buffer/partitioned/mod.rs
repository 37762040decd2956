//! Rows divided by their hashes: a shuffle, and the two sides of a hash join.

mod join;
mod pair;
mod shuffle;
mod spool;

pub use join::{HashJoin, Probe};
pub use shuffle::Shuffle;

/// The staged rows that the minimum covers, in blocks. Sealing the largest of 17 partitions then
/// still gives over half a block.
const STAGED_BLOCKS: usize = 6;
