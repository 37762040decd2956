//! The queue, the shuffle and the hash join, against plain twins in memory.

#[cfg(feature = "arrow")]
mod heap;
mod join;
mod panics;
mod pressure;
mod queue;
#[cfg(feature = "arrow")]
mod schemas;
mod shuffle;
#[path = "../support/mod.rs"]
mod support;
