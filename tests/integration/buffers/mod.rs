//! The queue, the shuffle and the hash join, against plain twins in memory.

mod join;
#[cfg(feature = "arrow")]
mod ordered;
mod panics;
mod pressure;
mod queue;
#[cfg(feature = "arrow")]
mod schemas;
mod shuffle;
