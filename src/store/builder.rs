//! A store's settings, and building the store from them.
//!
//! The setters only record values, and all checking is left to [`StoreBuilder::build`], which:
//!
//! 1. settles the memory budget, from the machine's or the cgroup's memory if none was given;
//! 2. opens a spill file in each folder;
//! 3. creates the pool, has it watch the process or its container if it must, and starts the threads
//!    that write and read ahead for it;
//! 4. creates the catalog of datasets, and connects the user's refusal hook to the pool.

use super::budget::MemorySettings;
use super::{Snapshot, Store};
use crate::budget::{RevocationOrder, RevocationPolicy};
use crate::cache::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Executor;
use crate::pool::{JobQueue, Pool};
use crate::spill::{
    DefaultFolders, DefaultSpill, Disk, FileOrigin, SpillFile, SpillTarget, TempSpillFile,
    open_spill_file,
};
use crate::telemetry::Event;
use std::path::{Path, PathBuf};
use std::{io, sync::Arc, time::Duration};

/// The most spill files of a store. An extent's position has no bits to number more.
const MAX_SPILL_FILES: usize = 1 << 12;

/// The default number of the store's threads for each spill file.
const THREADS_PER_SPILL_FILE: usize = 2;

type SpawnThread = dyn FnMut(Box<dyn FnOnce() + Send>) -> io::Result<()> + Send;
type RefusalHook = dyn Fn(&Error, &Snapshot) + Send + Sync;

/// The settings of a new [`Store`].
///
/// ```
/// use forebay::{MIB, Store};
///
/// let settings = Store::builder().memory(64 * MIB).executor("worker-3");
/// let store = settings.spill_dir(std::env::temp_dir()).disk_quota(1 << 30).build()?;
/// assert_eq!(store.stats().limit, 64 * MIB);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Default)]
#[must_use = "the store exists once it is built"]
pub struct StoreBuilder {
    executor: Option<String>,
    memory: MemorySettings,
    /// Where `proc` and `sys` are, if not in `/`.
    system_root: Option<PathBuf>,
    folders: Vec<PathBuf>,
    files: Vec<Box<dyn SpillFile>>,
    no_spill: bool,
    disk_quota: Option<u64>,
    threads: Option<usize>,
    policy: RevocationPolicy,
    spawn: Option<Box<SpawnThread>>,
    on_refusal: Option<Box<RefusalHook>>,
}

impl StoreBuilder {
    /// The memory budget in bytes, at least [`MIN_MEMORY`](crate::MIN_MEMORY).
    ///
    /// The default is 60% of the *container*: the machine's memory, or the tightest limit on the
    /// process's cgroup and its parents. Those are `memory.max` and `memory.high` in version 2, and
    /// `memory.limit_in_bytes` in version 1. A store with the default also holds less while the
    /// container is nearly full, as it would under a [`process_limit`](Self::process_limit). One
    /// with a stated budget does not.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory.budget = Some(bytes);
        self
    }

    /// A limit on the resident size of the whole process, not counting mapped files.
    ///
    /// The store watches that size, and aims to keep a tenth of the limit free. When the rest of the
    /// process grows, it [withholds](crate::Stats::withheld) some of its budget: chunks are evicted
    /// and revocable holders are asked to spill. It takes the room back when that memory is freed.
    /// It cannot stop the rest of the process from passing the limit, and then works on within its
    /// [floor](Self::memory_floor).
    ///
    /// The watching takes one more thread. A store with no [`threads`](Self::threads) looks only
    /// when it is asked for memory, and in [`Store::enforce_process_limit`].
    ///
    /// ```
    /// use forebay::{MIB, Store};
    ///
    /// let stats = Store::builder().process_limit(512 * MIB).build()?.stats();
    /// assert!(stats.limit < 512 * MIB);
    /// println!("the rest of the process takes {} bytes", stats.outside);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn process_limit(mut self, bytes: usize) -> Self {
        self.memory.process_limit = Some(bytes);
        self
    }

    /// How much of its budget the store keeps, however full the process or its container is. It is
    /// at least [`MIN_MEMORY`](crate::MIN_MEMORY).
    ///
    /// The default is a fifth of the budget, between 4 and 256 MiB. To other programs on a machine
    /// with no cgroup limit, the store yields at most three quarters of its budget.
    pub fn memory_floor(mut self, bytes: usize) -> Self {
        self.memory.floor = Some(bytes);
        self
    }

    /// The name of the executor that the store belongs to, as the engine's scheduler knows it.
    /// Tickets carry it. Each store is a new incarnation of it. The default is a random name.
    pub fn executor(mut self, name: impl Into<String>) -> Self {
        self.executor = Some(name.into());
        self
    }

    /// Adds a folder to spill to. Several take turns, and one that is full is passed over.
    ///
    /// The default is [`default_spill_dir`](crate::default_spill_dir), which is on a disk. Where
    /// there is no such folder the store still works, until it has to spill. That fails with
    /// [`ErrorKind::DiskFull`] and the reason, which is also among its [warnings](Store::warnings).
    pub fn spill_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Adds a file of the caller's own to spill to, as [`spill_dir`](Self::spill_dir) does.
    pub fn spill_file(mut self, file: impl SpillFile) -> Self {
        self.files.push(Box::new(file));
        self
    }

    /// Turns spill off: no file is opened, and a full budget is an error.
    pub fn no_spill(mut self) -> Self {
        self.no_spill = true;
        self
    }

    /// The most that the spill files may take together. While the store has a table that can be
    /// changed, cached data stops short of it, so that deletes and compaction still have room.
    ///
    /// Without a quota a store leaves a tenth of each disk free for other programs, and at most
    /// 32 GiB. On a disk that is fuller than that, it takes up to a fifth of what is left. A quota
    /// replaces that rule, so `u64::MAX` lets the store fill its disks.
    pub fn disk_quota(mut self, bytes: u64) -> Self {
        self.disk_quota = Some(bytes);
        self
    }

    /// The shares of the budget at which revocation starts, and that it aims for. They count the
    /// memory that eviction cannot free. The defaults are 0.9 and 0.7. An account with a limit of
    /// its own starts revoking at that limit, and aims for the same share of it.
    pub fn revocation_marks(mut self, start: f64, target: f64) -> Self {
        self.policy.start = start;
        self.policy.target = target;
        self
    }

    /// Who is asked first to give memory back. The default is the largest holder.
    pub fn revocation_order(mut self, order: RevocationOrder) -> Self {
        self.policy.order = order;
        self
    }

    /// How long a write, a load or an admission that finds no room blocks for an answer to
    /// revocation. The default is a second. An engine with one thread should set zero.
    pub fn revocation_patience(mut self, patience: Duration) -> Self {
        self.policy.patience = patience;
        self
    }

    /// How many threads write behind and read ahead. The default is two for each spill file.
    ///
    /// With 0 the store has no threads: callers do the disk work when they need it, and freed
    /// pages and disk blocks go back within the call that frees them. Async calls then block in their
    /// polls. Only an async export or import starts a thread, and a future that waits for memory one
    /// to keep its time.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// Has the engine start the store's [`threads`](Self::threads). Each body runs until the store is
    /// gone. The thread that watches a [process limit](Self::process_limit) is not among them, and nor
    /// are those that start on demand, for async calls and to return freed heap.
    pub fn spawn_with(
        mut self,
        spawn: impl FnMut(Box<dyn FnOnce() + Send>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        self.spawn = Some(Box::new(spawn));
        self
    }

    /// Calls `hook` when a request for memory is finally refused, with the error that its caller
    /// is about to get and a [snapshot](Store::snapshot) from before anything is given back.
    /// Refusals that Forebay works around, as a sort does by spilling, are left out.
    ///
    /// It runs on the thread that makes the request, in the middle of that request, so it must not read or
    /// write the store's data. If it panics, the request still just fails.
    pub fn on_refusal(mut self, hook: impl Fn(&Error, &Snapshot) + Send + Sync + 'static) -> Self {
        self.on_refusal = Some(Box::new(hook));
        self
    }

    /// Opens the spill files and starts the threads. No memory is taken until it is needed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if:
    ///
    /// - the budget or the floor is under [`MIN_MEMORY`](crate::MIN_MEMORY), or the process limit
    ///   is under twice that;
    /// - no budget is set and the system does not tell its memory, or a process limit is set and it
    ///   does not tell the process's size;
    /// - the revocation marks are not `0 <= target <= start <= 1`;
    /// - the executor's name is over 1,024 bytes;
    /// - a place to spill to is given with [`no_spill`](Self::no_spill), or more than 4,096 are
    ///   given.
    ///
    /// [`ErrorKind::Io`] or [`ErrorKind::DiskFull`] if a spill file cannot be created, and
    /// [`ErrorKind::Io`] if a thread cannot be started, or if no budget is set and reading the
    /// container's limit fails.
    pub fn build(self) -> Result<Store> {
        self.build_with(DefaultFolders::of_this_process())
    }

    /// Looks for the process's cgroups below `root` instead of `/`, so that a test or a benchmark can
    /// make up a container.
    #[doc(hidden)]
    pub fn system_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.system_root = Some(root.into());
        self
    }

    /// Takes the folders that spill may default to as an argument, so that a test can choose them.
    fn build_with(mut self, default_folders: DefaultFolders) -> Result<Store> {
        let (budget, gauges) =
            self.memory.settle(self.system_root.as_deref().unwrap_or(Path::new("/")))?;
        let RevocationPolicy { start, target, .. } = self.policy;
        if !(0.0..=start).contains(&target) || start > 1.0 {
            return Err(invalid_setting(format!(
                "revocation marks need 0 <= target <= start <= 1, not {target} and {start}"
            )));
        }
        let executor = Executor::new_incarnation(self.executor.take())?;
        let disk = self.open_disk(default_folders)?;
        // Without spill, one thread is left to return idle pages.
        let threads = self
            .threads
            .unwrap_or((THREADS_PER_SPILL_FILE * disk.as_ref().map_or(0, Disk::file_count)).max(1));
        let jobs = (threads > 0).then(Arc::<JobQueue>::default);
        let pool = Pool::new(budget, self.policy, disk, jobs);
        if !gauges.is_empty() {
            // A store that only yields by default can do so from its requests, with no thread.
            let watching = pool.watch(gauges, self.memory.floor);
            watching.or_else(|error| {
                if self.memory.process_limit.is_none() { Ok(()) } else { Err(error) }
            })?;
        }

        let mut spawn = self.spawn.unwrap_or_else(|| {
            Box::new(|body| {
                std::thread::Builder::new().name("forebay-io".into()).spawn(body).map(drop)
            })
        });
        for body in pool.worker_bodies(threads) {
            spawn(body).map_err(|cause| Error::io("start a thread", cause))?;
        }
        let catalog = Catalog::new(executor, &pool);
        if let Some(hook) = self.on_refusal {
            // The pool owns the hook and the catalog's datasets own the pool, so a strong reference
            // here would be a cycle.
            let catalog = Arc::downgrade(&catalog);
            pool.on_refusal.get_or_init(|| {
                Box::new(move |pool, error| {
                    if let Some(catalog) = catalog.upgrade() {
                        hook(error, &Store::new(pool.clone(), catalog).snapshot());
                    }
                })
            });
        }
        let store = Store::new(pool, catalog);
        store.warnings().iter().for_each(|warning| Event::Warned(warning).emit());
        Ok(store)
    }

    /// Opens the places to spill to, or the default folder if none was given. `None` if spill is
    /// turned off.
    fn open_disk(&mut self, default_folders: DefaultFolders) -> Result<Option<Disk>> {
        match (self.folders.len() + self.files.len(), self.no_spill) {
            (0, true) => return Ok(None),
            (0, false) => {
                return Ok(Some(match default_folders.open()? {
                    DefaultSpill::OnDisk { folder, file } => {
                        Disk::new(vec![target_in_folder(&folder, file)], self.disk_quota)
                    }
                    DefaultSpill::NoDisk(reason) => Disk::absent(reason),
                }));
            }
            (1.., true) => {
                return Err(invalid_setting(
                    "spill is turned off, yet a place to spill to is given",
                ));
            }
            (count, _) if count > MAX_SPILL_FILES => {
                return Err(invalid_setting(format!(
                    "{count} places to spill to are more than the limit of {MAX_SPILL_FILES}"
                )));
            }
            _ => {}
        }
        let callers_files = self.files.drain(..).zip(1..).map(|(file, n)| {
            Ok(SpillTarget {
                file,
                label: format!("spill file {n}"),
                origin: FileOrigin::Caller,
                folder: None,
            })
        });
        let opened = self
            .folders
            .iter()
            .map(|folder| Ok(target_in_folder(folder, open_spill_file(folder)?)));
        let targets = callers_files.chain(opened).collect::<Result<_>>()?;
        Ok(Some(Disk::new(targets, self.disk_quota)))
    }
}

/// Describes a file that the store itself has created in `folder`.
fn target_in_folder(folder: &Path, file: TempSpillFile) -> SpillTarget {
    SpillTarget {
        origin: FileOrigin::Store { is_in_memory: file.is_in_memory() },
        folder: Some(folder.to_owned()),
        label: format!("the spill file in {folder:?}"),
        file: Box::new(file),
    }
}

fn invalid_setting(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl std::fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoreBuilder").field("memory", &self.memory).finish_non_exhaustive()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::MIN_MEMORY;

    #[test]
    fn with_no_folder_on_a_disk_a_store_works_until_it_must_spill_and_then_says_why() {
        if option_env!("FOREBAY_PORTABLE").is_some() {
            return;
        }
        let scratch = tempfile::tempdir().unwrap();
        let folders = DefaultFolders {
            temporary: "/dev/shm".into(),
            fallbacks: vec![scratch.path().join("missing"), "/dev/shm/.".into()],
        };
        let store = Store::builder().memory(MIN_MEMORY).build_with(folders).unwrap();
        let chunk = || store.account().chunk_from(&[7; MIN_MEMORY / 16]);
        let in_memory: Vec<_> = (0..15).map(|_| chunk().unwrap()).collect();

        let error = chunk().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DiskFull);
        for part in ["\"/dev/shm\" is in memory", "missing\" cannot be written", "TMPDIR"] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert_eq!(store.warnings(), [error.to_string()]);
        assert_eq!(store.account().spill().unwrap_err().kind(), ErrorKind::DiskFull);
        assert!(in_memory.iter().all(|chunk| *chunk.pin().unwrap() == [7; MIN_MEMORY / 16]));
    }
}
