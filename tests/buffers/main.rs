//! The queue, the shuffle and the hash join, against plain twins in memory.

#[cfg(feature = "arrow")]
mod heap;
mod join;
mod pressure;
mod queue;
mod shuffle;
#[path = "../support/mod.rs"]
mod support;
