//! Forebay for [timely dataflow](timely): exchanges that spill, and streams that are cached.
//!
//! [`hooks`] puts the buffers and queues of timely's exchanges under a store's budget. [`Cache`]
//! writes each worker's share of a stream to a partition, and [`replay`] makes it a stream again.

mod buffer;
mod exchange;

pub use exchange::hooks;
