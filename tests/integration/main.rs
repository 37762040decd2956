//! The crate's tests through its public API, with one module for each area.
//!
//! They share one binary, since each binary compiles the library's generic code and links again.
//! So they also share a process. A test that measures the process, or changes a setting of it,
//! goes inside [`support::alone`], which runs it in a process of its own.

mod accounts;
mod async_forms;
mod buffers;
mod cache;
mod ceilings;
#[cfg(feature = "arrow")]
mod changes;
mod chunks;
mod company;
mod coordinator;
#[cfg(feature = "arrow")]
mod dictionaries;
mod eviction;
mod export;
mod faults;
#[cfg(feature = "arrow")]
mod filters;
mod group;
mod indexes;
#[cfg(feature = "keyed")]
mod keyed;
mod layers;
mod levels;
mod lifetimes;
mod manual;
mod observability;
mod records;
#[cfg(forebay_asan)]
mod sanitizer;
#[cfg(feature = "arrow")]
mod shared_tables;
#[cfg(feature = "arrow")]
mod small_budgets;
mod sort;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "arrow")]
mod tables;
#[cfg(feature = "arrow")]
mod turns;
mod waking;
#[cfg(feature = "arrow")]
mod wide_tables;
