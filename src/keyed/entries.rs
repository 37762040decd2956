//! A keyed cache's entries as bytes: both tiers, and the loads that are under way.
//!
//! A hit in memory needs only that tier. All else is one of two kinds of [single-flight](SingleFlight) work:
//!
//! - **Access** is anything that reads a key's entry from the disk, or changes it. It is brief, runs on a thread, and
//!   calls none of the caller's code. Taking turns at it keeps a read from putting back what a removal has taken.
//! - **A load** is the caller's code that makes a missing value. It leaves that in a cell for those who wait, so they
//!   get it even if the cache cannot keep it. If it fails or is cancelled, one of them loads in its turn.
//!
//! An insert or a removal does not wait for a load. It takes the load's cell off the list, which tells the load
//! not to store a value that may be older than the change, and keeps later callers from sharing it.

use super::disk::{DiskSettings, DiskTier};
use super::history::History;
use super::key::EntryId;
use super::memory::MemoryTier;
use crate::account::{Account, Charge};
use crate::cache::{FlightGuard, Joined, KeyedCounters, SingleFlight};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::ForgetterListing;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The heap of an empty cache.
const BASE_BYTES: usize = 1024 + 2 * History::BASE_BYTES;
const LOAD: &str = "a load of the same key";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Access(EntryId),
    Load(EntryId),
}

/// Where a load leaves its value.
type Cell = Arc<OnceLock<Bytes>>;
/// Those of the running loads that no change has overtaken.
type Cells = BTreeMap<EntryId, Cell>;

pub(super) struct Entries {
    pub account: Account,
    pub counters: Arc<KeyedCounters>,
    memory: Arc<MemoryTier>,
    disk: Option<DiskTier>,
    work: SingleFlight<Work, Cells>,
    _listing: ForgetterListing,
    _charge: Charge,
}

impl Entries {
    pub fn open(
        account: Account,
        counters: Arc<KeyedCounters>,
        disk: Option<DiskSettings>,
    ) -> Result<Self> {
        let memory = Arc::new(MemoryTier::new(&account, counters.clone()));
        Ok(Self {
            _charge: account.charge(BASE_BYTES)?,
            disk: disk.map(|it| DiskTier::open(it, &account, counters.clone())).transpose()?,
            _listing: account.list_forgetter(memory.clone()),
            work: SingleFlight::new(Cells::new()),
            memory,
            account,
            counters,
        })
    }

    pub fn get(&self, id: EntryId) -> Result<Option<Bytes>> {
        let found = self.find(id)?;
        self.counters.misses.fetch_add(found.is_none().into(), Relaxed);
        Ok(found)
    }

    pub async fn get_async(self: &Arc<Self>, id: EntryId) -> Result<Option<Bytes>> {
        let found = self.find_async(id).await?;
        self.counters.misses.fetch_add(found.is_none().into(), Relaxed);
        Ok(found)
    }

    pub fn insert(&self, id: EntryId, value: &[u8]) -> Result<()> {
        self.change(id, || self.store(id, value))
    }

    pub fn remove(&self, id: EntryId) -> Result<bool> {
        self.change(id, || self.erase(id))
    }

    fn change<T>(&self, id: EntryId, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let _access = self.access(id)?;
        let outcome = change();
        // Only now, since a load that began during the change may have found the old value, and would share it.
        self.work.lock().remove(&id);
        outcome
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.memory.contains(id) || self.disk.as_ref().is_some_and(|disk| disk.contains(id))
    }

    pub fn clear(&self) -> Result<()> {
        let outcome = self.disk.as_ref().map_or(Ok(()), DiskTier::clear);
        self.memory.clear();
        self.work.lock().clear();
        outcome
    }

    /// `load` gives the value, and its bytes. `from_stored` makes a value of bytes that were found.
    pub fn get_or_load<V, E: From<Error>>(
        &self,
        id: EntryId,
        from_stored: fn(Bytes) -> Result<V>,
        load: impl FnOnce() -> Result<(V, Bytes), E>,
    ) -> Result<V, E> {
        if let Some(stored) = self.in_memory(id) {
            return Ok(from_stored(stored)?);
        }
        let key = Work::Load(id);
        let mut work = self.work.lock();
        while work.is_running(key) {
            if work.is_running_on_this_thread(key) {
                let message = "a load asks its cache for the key that it is loading";
                return Err(Error::new(ErrorKind::Deadlock, message).into());
            }
            let cell = work.get(&id).cloned();
            let has_value = |_: &Cells| cell.as_ref().is_some_and(|cell| cell.get().is_some());
            work = work.wait_for_or_until(key, format_args!("{LOAD}"), has_value)?;
            if let Some(stored) = self.shared(cell) {
                drop(work);
                return Ok(from_stored(stored)?);
            }
        }
        let cell = work.entry(id).or_default().clone();
        let _running = work.try_start(key);
        let listed = ListedCell { entries: self, id, cell };

        if let Some(stored) = self.find(id)? {
            return Ok(from_stored(listed.share(stored))?);
        }
        self.counters.misses.fetch_add(1, Relaxed);
        let (value, stored) = load()?;
        self.store_loaded(id, &listed.cell, &listed.share(stored))?;
        Ok(value)
    }

    /// As [`get_or_load`](Self::get_or_load).
    pub async fn get_or_load_async<V, E: From<Error>>(
        self: &Arc<Self>,
        id: EntryId,
        from_stored: fn(Bytes) -> Result<V>,
        load: impl Future<Output = Result<(V, Bytes), E>>,
    ) -> Result<V, E> {
        if let Some(stored) = self.in_memory(id) {
            return Ok(from_stored(stored)?);
        }
        let (running, cell) = loop {
            let (joined, cell) = {
                let mut work = self.work.lock();
                if !work.is_running(Work::Load(id)) {
                    work.insert(id, Cell::default());
                }
                let cell = work.get(&id).cloned();
                (work.start_or_listen(Work::Load(id), LOAD)?, cell)
            };
            match joined {
                Joined::Started(running) => break (running, cell.expect("it was just listed")),
                Joined::Listening(ended) => ended.await,
            }
            if let Some(stored) = self.shared(cell) {
                return Ok(from_stored(stored)?);
            }
        };
        let listed = ListedCell { entries: self, id, cell };

        if let Some(stored) = self.find_async(id).await? {
            return Ok(from_stored(listed.share(stored))?);
        }
        self.counters.misses.fetch_add(1, Relaxed);
        let (value, stored) = running.run(load).await?;
        let (cell, stored) = (listed.cell.clone(), listed.share(stored));
        self.account.call(self, move |entries| entries.store_loaded(id, &cell, &stored)).await?;
        Ok(value)
    }

    /// The value that another's load has left. To its caller that is a hit.
    fn shared(&self, cell: Option<Cell>) -> Option<Bytes> {
        Some(self.count_hit(&self.counters.memory_hits, cell?.get()?.clone()))
    }

    fn in_memory(&self, id: EntryId) -> Option<Bytes> {
        Some(self.count_hit(&self.counters.memory_hits, self.memory.get(id)?))
    }

    fn count_hit(&self, hits: &AtomicU64, value: Bytes) -> Bytes {
        hits.fetch_add(1, Relaxed);
        self.counters.bytes_served.fetch_add(value.len() as u64, Relaxed);
        value
    }

    async fn find_async(self: &Arc<Self>, id: EntryId) -> Result<Option<Bytes>> {
        match self.in_memory(id) {
            None if self.disk.as_ref().is_some_and(|disk| disk.contains(id)) => {
                self.account.call(self, move |entries| entries.find(id)).await
            }
            found => Ok(found),
        }
    }

    /// Looks in both tiers. A value from the disk is brought into memory.
    fn find(&self, id: EntryId) -> Result<Option<Bytes>> {
        let found = self.in_memory(id);
        let Some(disk) = self.disk.as_ref().filter(|disk| found.is_none() && disk.contains(id))
        else {
            return Ok(found);
        };
        let _access = self.access(id)?;
        // Another reader may have had its turn first.
        if let Some(value) = self.in_memory(id) {
            return Ok(Some(value));
        }
        let Some(record) = disk.find(id) else { return Ok(None) };
        let value = match self.memory.builder(record.len()) {
            Some(mut builder) => {
                builder.resize(record.len())?;
                record.read(&mut builder).then(|| self.memory.lend(self.memory.insert(id, builder)))
            }
            None => {
                let mut bytes = vec![0; record.len()];
                record.read(&mut bytes).then(|| bytes.into())
            }
        };
        // The cache may have been cleared meanwhile, which takes no key's access.
        if !disk.contains(id) {
            self.memory.remove(id);
        }
        Ok(value.map(|value| self.count_hit(&self.counters.disk_hits, value)))
    }

    fn store_loaded(&self, id: EntryId, cell: &Cell, value: &[u8]) -> Result<()> {
        let _access = self.access(id)?;
        let is_listed = self.work.lock().get(&id).is_some_and(|it| Arc::ptr_eq(it, cell));
        if is_listed {
            // It fails only if a damaged record cannot be erased, and the caller has its value all the same.
            _ = self.store(id, value);
        }
        Ok(())
    }

    /// The caller must have the key's access.
    fn store(&self, id: EntryId, value: &[u8]) -> Result<()> {
        self.erase(id)?;
        if let Some(disk) = &self.disk {
            disk.offer(id, value);
        }
        if let Some(mut builder) = self.memory.builder(value.len()) {
            builder.extend_from_slice(value)?;
            self.memory.insert(id, builder);
        }
        Ok(())
    }

    /// The caller must have the key's access.
    fn erase(&self, id: EntryId) -> Result<bool> {
        let was_on_disk = self.disk.as_ref().map_or(Ok(false), |disk| disk.erase(id))?;
        Ok(self.memory.remove(id) | was_on_disk)
    }

    fn access(&self, id: EntryId) -> Result<Option<FlightGuard<'_, Work, Cells>>> {
        let key = Work::Access(id);
        Ok(self.work.lock().wait_for(key, format_args!("a change of the same key"))?.try_start(key))
    }
}

impl Drop for Entries {
    /// The chunks must go while the pool can still find their tier.
    fn drop(&mut self) {
        self.memory.clear();
    }
}

/// A running load's cell. It must drop before the load's guard, so that it is never the next load's.
struct ListedCell<'a> {
    entries: &'a Entries,
    id: EntryId,
    cell: Cell,
}

impl ListedCell<'_> {
    fn share(&self, value: Bytes) -> Bytes {
        self.cell.get_or_init(|| value).clone()
    }
}

impl Drop for ListedCell<'_> {
    fn drop(&mut self) {
        self.entries.work.lock().remove(&self.id);
    }
}
