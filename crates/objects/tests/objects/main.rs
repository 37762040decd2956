//! The caching store, in front of a store in memory and of a real S3 client and server.

mod meaning;
mod s3;
#[allow(dead_code, reason = "other crates use the rest")]
mod server;

use bytes::Bytes;
use forebay::{MIB, Store};
use forebay_objects::RangeCache;

fn range_cache() -> RangeCache {
    let store = Store::builder().memory(32 * MIB).build().unwrap();
    RangeCache::open(store.keyed_cache("ranges")).unwrap()
}

fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}
