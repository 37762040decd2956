//! Makes the Rust examples in the manual run as doctests.
//!
//! A page that uses an adapter is included by that adapter's crate instead.
//! `tests/integration/manual.rs` fails if a page with an example is included nowhere.

#[doc = include_str!("../docs/accounts.md")]
struct Accounts;

#[cfg(feature = "arrow")]
#[doc = include_str!("../docs/async.md")]
struct Async;

#[cfg(feature = "arrow")]
#[doc = include_str!("../docs/buffers.md")]
struct Buffers;

#[cfg(feature = "arrow")]
#[doc = include_str!("../docs/changes.md")]
struct Changes;

#[doc = include_str!("../docs/datasets.md")]
struct Datasets;

#[cfg(feature = "arrow")]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(feature = "arrow")]
#[doc = include_str!("../docs/filters.md")]
struct Filters;

#[cfg(feature = "derive")]
#[doc = include_str!("../docs/footprint.md")]
struct Footprint;

#[doc = include_str!("../docs/formats.md")]
struct Formats;

#[cfg(feature = "keyed")]
#[doc = include_str!("../docs/keyed-caches.md")]
struct KeyedCaches;

#[doc = include_str!("../docs/limits.md")]
struct Limits;

#[doc = include_str!("../docs/locality.md")]
struct Locality;

#[cfg(feature = "report")]
#[doc = include_str!("../docs/monitoring.md")]
struct Monitoring;

#[cfg(feature = "arrow")]
#[doc = include_str!("../README.md")]
struct Readme;
