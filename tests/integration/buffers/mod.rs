//! The queue, the shuffle and the hash join, against plain twins in memory.

mod admission;
mod costs;
#[cfg(feature = "arrow")]
mod idle;
mod join;
#[cfg(feature = "arrow")]
mod merged_sorts;
#[cfg(feature = "arrow")]
mod ordered;
mod outer_join;
mod panics;
mod pressure;
mod queue;
mod rivals;
#[cfg(feature = "arrow")]
mod schemas;
mod shuffle;
