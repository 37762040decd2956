//! Forebay for Ballista: cached partitions that stay on the executors that computed them, under one
//! memory budget on each.
//!
//! Run the binaries `forebay-scheduler` and `forebay-executor`, or build your own with [`Scheduler`]
//! and [`Executor`]. A client connects with [`ClusterExt`]:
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

mod client;
#[doc(hidden)]
pub mod command;
mod control;
mod executor;
mod holdings;
mod plan;
mod scheduler;

pub use client::{ClusterCache, ClusterExt};
pub use control::{CacheStatus, ClusterStatus};
pub use executor::Executor;
pub use scheduler::Scheduler;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cluster.md")]
struct ManualPage;
