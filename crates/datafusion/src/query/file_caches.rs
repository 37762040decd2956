//! The charge for DataFusion's caches of footers and of files' statistics.
//!
//! Those caches are on the heap, tell nobody when they change, and may be shared by many sessions. So each query measures
//! them as it starts, and a store's queries share one charge for the largest that they have found. It ends with
//! the last of them. With no query open, the room that is allowed for batches in flight is free for the caches.

use crate::error::failure;
use crate::pool::charge_what_is_spare;
use datafusion::error::Result;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue, cache_manager::CacheManager};
use forebay::{Account, MIB, Reservation};
use parking_lot::Mutex;

/// Less than this is not worth an account, or a further charge.
const MIN_CHARGED_BYTES: usize = MIB;
/// Entries can be replaced by larger ones while their number stays, so a size is used only so many times.
const USES_OF_A_SIZE: u32 = 64;

/// The size of one session's caches. Measuring them visits every column of every row group, so it is remembered.
#[derive(Debug, Default)]
pub struct FileCachesSize(Mutex<Measurement>);

#[derive(Debug, Default)]
struct Measurement {
    entries: usize,
    bytes: usize,
    uses_left: u32,
}

impl FileCachesSize {
    pub fn bytes(&self, caches: &CacheManager) -> usize {
        let (footers, statistics) =
            (caches.get_file_metadata_cache(), caches.get_file_statistic_cache());
        let entries = footers.len() + statistics.as_ref().map_or(0, |cache| cache.len());
        let mut last = self.0.lock();
        if last.entries != entries || last.uses_left == 0 {
            let bytes = bytes_in(&*footers) + statistics.as_deref().map_or(0, bytes_in);
            *last = Measurement { entries, bytes, uses_left: USES_OF_A_SIZE };
        }
        last.uses_left -= 1;
        last.bytes
    }
}

fn bytes_in<K: CacheKey, V: CacheValue>(cache: &(impl Cache<K, V> + ?Sized)) -> usize {
    cache.list_entries().values().map(|entry| entry.size_bytes).sum()
}

/// What a store's open queries have charged for those caches.
#[derive(Default)]
pub struct FileCachesCharge(futures::lock::Mutex<Option<Charged>>);

struct Charged {
    account: Account,
    parts: Vec<Reservation>,
}

impl FileCachesCharge {
    /// Raises the charge to `bytes`, as far as there is room to spare below `parent`.
    pub async fn raise_to(&self, bytes: usize, parent: &Account) -> Result<()> {
        if bytes < MIN_CHARGED_BYTES {
            return Ok(());
        }
        let mut charged = self.0.lock().await;
        let Charged { account, parts } = match &mut *charged {
            Some(charged) => charged,
            None => {
                let account = parent.child("file metadata").open().map_err(failure)?;
                charged.insert(Charged { account, parts: Vec::new() })
            }
        };
        let more = bytes.saturating_sub(parts.iter().map(Reservation::bytes).sum());
        if more >= MIN_CHARGED_BYTES {
            let part = charge_what_is_spare(account, more).await;
            parts.extend((part.bytes() > 0).then_some(part));
        }
        Ok(())
    }
}
