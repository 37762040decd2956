//! An [`ObjectStore`](object_store::ObjectStore) that caches the byte ranges of another, under a Forebay
//! store's budget. It is never stale, and with a folder it is warm after a restart.
//!
//! ```
//! use forebay::{MIB, Store};
//! use forebay_objects::RangeCache;
//! use object_store::{ObjectStoreExt, memory::InMemory, path::Path};
//! use std::sync::Arc;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::builder().memory(64 * MIB).build()?;
//! let cache = RangeCache::open(store.keyed_cache("remote files"))?;
//! let bucket = cache.wrap("s3://bucket", Arc::new(InMemory::new()));
//!
//! let path = Path::from("orders.parquet");
//! bucket.put(&path, "some rows".into()).await?;
//! for _ in 0..2 {
//!     assert_eq!(bucket.get_range(&path, 5..9).await?, "rows");
//! }
//! let summary = cache.summary();
//! assert_eq!((summary.misses, summary.memory_hits), (1, 1));
//! # Ok(())
//! # }
//! ```
//!
//! Objects are cached in blocks of 128 KiB, and a block's key holds its object's version. A read first asks the
//! wrapped store for the current version, so it costs one round trip even if all its blocks are there. A
//! [snapshot](CachingStore::snapshot) asks once for each object.

mod assembly;
mod cache;
mod object;
mod store;

pub use cache::RangeCache;
pub use object::{ObjectVersion, Traffic};
pub use store::CachingStore;
