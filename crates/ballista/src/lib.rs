//! Forebay for Ballista: cached partitions that stay on the executors that computed them, under one
//! memory budget on each.
//!
//! Run the binaries `forebay-scheduler` and `forebay-executor`, or build your own with
//! [`Scheduler`] and [`Executor`]. A client connects with [`ClusterExt`]:
//!
//! ```no_run
//! use datafusion::prelude::SessionContext;
//! use forebay_ballista::ClusterExt;
//!
//! # async fn client() -> datafusion::error::Result<()> {
//! let session = SessionContext::connect("localhost:50050").await?;
//! let orders = session.read_parquet("/data/orders.parquet", Default::default()).await?;
//! let orders = orders.cache().await?;
//! println!("{} orders", orders.clone().count().await?);
//! session.uncache(&orders).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # How it works
//!
//! Three kinds of process take part: clients, one scheduler, and executors.
//!
//! 1. A client's [`ClusterCache`] is only an id and a logical plan. Both travel inside every query
//!    that reads the cache.
//! 2. When the scheduler plans such a query and the cache is empty, it first runs the cache's plan
//!    as a job of its own. That run, and the rows that it leaves, are a *fill*. Each task keeps its
//!    rows in its executor's store, and returns only a [`Ticket`](forebay::Ticket) that names them.
//! 3. The scheduler puts those tickets in the query's plan, and sends each task to the executor
//!    that owns the tickets which the task reads.
//! 4. Meanwhile the scheduler polls every executor, five times a second. Each *round* of polls
//!    frees the fills that nobody needs, finds lost executors, and enforces the memory policy.
//!
//! Two runs of a plan need not put a row in the same partition. So nothing is ever repaired in
//! part: a fill that loses a partition is dropped whole, and a job that loses an executor fails,
//! for its client to run again.

// `client`, `scheduler` and `executor` are the three processes, and none imports another. They
// share `plan` (the plan nodes and their codecs) and `control` (the messages outside plans).
mod client;
#[doc(hidden)]
pub mod command;
mod control;
mod executor;
mod local_fills;
mod plan;
mod scheduler;

pub use client::{ClusterCache, ClusterExt};
pub use control::{CacheStatus, ClusterStatus};
pub use executor::Executor;
pub use forebay_datafusion::RangeCache;
pub use scheduler::Scheduler;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cluster.md")]
struct ManualPage;
