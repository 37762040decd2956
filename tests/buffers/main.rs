//! The queue, the shuffle and the hash join, against plain twins in memory.

#[cfg(feature = "arrow")]
mod heap;
mod join;
#[cfg(feature = "arrow")]
mod ordered;
mod pressure;
mod queue;
mod shuffle;
#[path = "../support/mod.rs"]
mod support;
