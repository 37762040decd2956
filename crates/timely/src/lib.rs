//! Forebay for [timely dataflow](timely): exchanges that spill, and streams that are cached.
//!
//! [`hooks`] puts the buffers and queues of timely's exchanges under a store's budget. [`Cache`]
//! writes each worker's share of a stream to a partition, and [`replay`] makes it a stream again.
//! A timely operator has no way to return a value or an error, so both of those give an [`Outcome`]
//! to wait for.
//!
//! ```
//! use forebay::Store;
//! use forebay_timely::{Cache, Event, replay};
//! use timely::dataflow::operators::{Inspect, ToStream};
//!
//! let store = Store::builder().build()?;
//! let numbers = store.dataset("numbers").values::<Event<u64, u32>>()?;
//! timely::execute_directly(move |worker| {
//!     let cached = worker.dataflow(|scope| (0..1000).to_stream(scope).cache(&numbers));
//!     let partition = cached.wait(worker)?;
//!
//!     let replayed = worker.dataflow(|scope| {
//!         let (stream, outcome) = replay(scope, [partition]);
//!         stream.inspect(|number| assert!(*number < 1000));
//!         outcome
//!     });
//!     replayed.wait(worker)
//! })?;
//! # Ok::<(), forebay::Error>(())
//! ```

mod buffer;
mod cache;
mod event;
mod exchange;
mod failed_dataflows;
mod outcome;
mod replay;

pub use cache::Cache;
pub use event::{Data, Event};
pub use exchange::hooks;
pub use outcome::Outcome;
pub use replay::replay;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/timely.md")]
struct ManualPage;
