//! A keyed cache's settings, and the choice of where its files go.

use super::Store;
use crate::account::Account;
use crate::error::Result;
use crate::keyed::{
    CacheKey, CacheValue, DiskSettings, Folder, KeyedCache, LastingFolder, TemporaryFolder,
};
use crate::spill::Disk;
use std::path::PathBuf;

/// The settings of a [`KeyedCache`]; see [`Store::keyed_cache`].
#[derive(Debug)]
#[must_use = "the cache exists once it is opened"]
pub struct KeyedCacheBuilder<'a> {
    store: &'a Store,
    name: String,
    parent: Account,
    folder: Option<PathBuf>,
    disk_bytes: Option<u64>,
}

impl Store {
    /// Starts the settings of a cache by key. The name is that of its account, and of its files in a
    /// [folder](KeyedCacheBuilder::folder). Opening a name twice gives two caches.
    pub fn keyed_cache(&self, name: impl Into<String>) -> KeyedCacheBuilder<'_> {
        let parent = self.account.clone();
        KeyedCacheBuilder { store: self, name: name.into(), parent, folder: None, disk_bytes: None }
    }
}

impl KeyedCacheBuilder<'_> {
    /// Opens the cache's account below this one, and so within its limit.
    pub fn account(mut self, parent: &Account) -> Self {
        self.parent = parent.clone();
        self
    }

    /// Keeps the entries in a private folder within this one, where the next cache of the same name finds them. Its
    /// keys must then mean what they did, so change the name whenever their type or meaning changes.
    ///
    /// Without this, the files are in the store's spill folder, and go with the cache.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// The most that its files may take. With 0 it keeps only memory.
    ///
    /// The default is a fifth of the disk's free space, and at most 32 GiB. If the store has a
    /// [quota](crate::StoreBuilder::disk_quota) and the cache has no folder, it is 0, since these files are not counted there.
    pub fn disk(mut self, bytes: u64) -> Self {
        self.disk_bytes = Some(bytes);
        self
    }

    /// Opens the cache, and reads the index of its folder, which blocks.
    ///
    /// # Errors
    ///
    /// - [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if a cache of this name has the folder open, in any process.
    /// - [`Io`](crate::ErrorKind::Io) if the folder cannot be made or listed, or its private part is another user's.
    /// - [`ForeignHandle`](crate::ErrorKind::ForeignHandle) if the account is another store's.
    /// - Those of [`AccountBuilder::open`](crate::AccountBuilder::open), and
    ///   [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for the 9 KiB of an empty cache.
    pub fn open<K: CacheKey, V: CacheValue>(self) -> Result<KeyedCache<K, V>> {
        let folder = self.open_folder()?;
        self.open_in(folder)
    }

    /// Takes the folder as an argument, so that the simulation can give its own.
    pub(crate) fn open_in<K: CacheKey, V: CacheValue>(
        self,
        folder: Option<Box<dyn Folder>>,
    ) -> Result<KeyedCache<K, V>> {
        self.store.check_own(&self.parent)?;
        let disk = folder.map(|folder| DiskSettings { folder, share_bytes: self.disk_bytes });
        let account = self.parent.child(&self.name).open()?;
        KeyedCache::open(account, self.store.catalog.add_keyed_cache(self.name), disk)
    }

    fn open_folder(&self) -> Result<Option<Box<dyn Folder>>> {
        // Even with no share it is opened, and so emptied. Otherwise a later run could find what this one has replaced.
        if let Some(folder) = &self.folder {
            return Ok(Some(Box::new(LastingFolder::open(folder, &self.name)?)));
        }
        let is_wanted = |disk: &&Disk| self.disk_bytes.map_or(!disk.has_quota(), |bytes| bytes > 0);
        let folder = self.store.pool.disk.as_ref().filter(is_wanted).and_then(Disk::folder);
        Ok(folder.map(|folder| Box::new(TemporaryFolder(folder.to_owned())) as _))
    }
}
