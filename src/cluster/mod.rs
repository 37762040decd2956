//! Limits on memory across a cluster, in which each worker has a store and one coordinator sees
//! all.
//!
//! The coordinator can abort a query that holds too much over all workers together, help workers
//! that stay out of memory, and find what ended queries leak. This module has only the logic, with
//! no network, thread or clock. The engine runs these steps in rounds, and carries the messages:
//!
//! 1. Each [`Worker`] makes a [`Report`] of what its queries use.
//! 2. The coordinator [records](View::record) the reports in its [`View`].
//! 3. The view [decides](View::decide) what its [`Policy`] calls for.
//! 4. Each worker [obeys](Worker::obey) the [`Orders`] that the view has for it.
//!
//! Limits and victims go by the bytes that a query *holds*. Those are its unevictable bytes: what
//! is charged to it, less the chunks that eviction could free.
//!
//! ```
//! use forebay::cluster::{Policy, View, Worker};
//! use forebay::{MIB, Store};
//! use std::time::{Duration, Instant};
//!
//! let stores = [Store::builder().build()?, Store::builder().build()?];
//! let workers = stores.each_ref().map(Worker::new);
//! let mut view = View::new(Policy::default().query_limit(10 * MIB as u64));
//!
//! let accounts = workers.each_ref().map(|worker| worker.query("q17"));
//! let _tables = [accounts[0].reserve(6 * MIB)?, accounts[1].reserve(6 * MIB)?];
//!
//! let start = Instant::now();
//! for now in [start, start + Duration::from_secs(1)] {
//!     workers.iter().for_each(|worker| view.record(worker.report(), now));
//!     view.decide(now, |query| query == "q17");
//!     workers.iter().for_each(|worker| worker.obey(&view.orders(worker.executor())));
//! }
//! assert!(accounts[0].check_aborted().is_err());
//! # Ok::<(), forebay::Error>(())
//! ```

mod messages;
mod policy;
mod roster;
mod summary;
mod view;
mod worker;

pub use messages::{Abort, Orders, QueryMemory, Report};
pub use policy::{Policy, Victim};
pub use summary::{Leak, QuerySummary, Summary, WorkerSummary};
pub use view::{Verdict, View};
pub use worker::Worker;
