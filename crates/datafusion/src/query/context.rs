//! The runtime and settings that a query runs with.
//!
//! DataFusion's *runtime* (`RuntimeEnv`, not Tokio's) has a *memory pool*, which operators ask for
//! memory, and a *disk manager*, which makes their spill files. Forebay installs its own of each.
//!
//! `SET datafusion.runtime.…` replaces a session's memory pool or disk manager with one of
//! DataFusion's, and no extension point hears of it. The session's [`SessionBudget`] survives,
//! since it is part of the configuration. So each query reads the user's settings back from the
//! runtime that it was given:
//!
//! - A memory pool that is not a [`ForebayPool`] is taken to carry `memory_limit`. It becomes the
//!   *second limit* of one of ours, so that a request must be granted by both.
//! - A disk manager's values that differ from DataFusion's defaults are taken to have been set.
//!
//! The query then runs on Forebay's memory pool and spill files, with those settings. Nothing here
//! waits for memory or for the disk.

use super::file_caches::FileCachesSize;
use crate::allowance::{SpillAllowance, SpillLimit};
use crate::error::failure;
use crate::file_reads::ChargedRegistry;
use crate::remote::{FilesOfRun, RemoteCache};
use crate::{
    pool::{Caps, ForebayPool, Member},
    spill::ForebaySpill,
};
use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{
    DEFAULT_MAX_SPILL_MERGE_FAN_IN, DEFAULT_MAX_TEMP_DIRECTORY_SIZE, DiskManager,
};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use forebay::{Account, MIB};
use parking_lot::Mutex;
use std::{ptr, sync::Arc};

/// The lowest limit that `SET datafusion.runtime.memory_limit` puts on a session's account. A
/// smaller setting still holds for what operators ask of the memory pool, but Forebay's sorters and
/// spill files need this much.
const MIN_SESSION_LIMIT_BYTES: usize = 16 * MIB;

/// What Forebay installed on a session. Despite its name, it is not the store's budget. It is kept
/// as an *extension* of the session's configuration: a value that DataFusion carries along, and
/// finds by its type.
#[derive(Debug)]
pub struct SessionBudget {
    account: Account,
    /// The disk manager that was installed. If the runtime has another, `SET` has replaced it.
    disk_manager: Arc<DiskManager>,
    /// The registry of object stores that was installed.
    object_stores: Arc<ChargedRegistry>,
    /// The session's count of spilled bytes. Each query gets a spill allowance that shares this
    /// count, with the limit that is set when the query starts.
    allowance: SpillAllowance,
    /// Our memory pool for the latest `memory_limit`, kept so that all queries share that limit.
    /// The lock is held while a new pool's account is opened, so that queries that race get the
    /// same one.
    limited_pool: Mutex<Option<Arc<ForebayPool>>>,
    pub(super) file_caches_size: Arc<FileCachesSize>,
}

impl SessionBudget {
    /// Returns the `SessionBudget` of a session that is charged to `account`, and the runtime to
    /// give that session.
    ///
    /// If `runtime` comes from a session with an `earlier` one, the parts that `SET` has
    /// replaced are kept, so that those settings go on applying.
    pub fn install(
        account: &Account,
        runtime: &RuntimeEnv,
        earlier: Option<&Self>,
        cache: Arc<RemoteCache>,
    ) -> Result<(Self, RuntimeEnv)> {
        let mut charged = charged_runtime(runtime, account)?;
        let given_stores = match earlier.map(|it| &it.object_stores) {
            Some(ours) if ptr::addr_eq(&**ours, &*runtime.object_store_registry) => &ours.inner,
            _ => &runtime.object_store_registry,
        };
        let object_stores = Arc::new(ChargedRegistry::new(given_stores.clone(), account, cache)?);
        charged.object_store_registry = object_stores.clone();
        let budget = Self {
            object_stores,
            account: account.clone(),
            disk_manager: charged.disk_manager.clone(),
            allowance: earlier.map(|it| it.allowance.clone()).unwrap_or_default(),
            limited_pool: Mutex::default(),
            file_caches_size: earlier.map(|it| it.file_caches_size.clone()).unwrap_or_default(),
        };
        if let Some(earlier) = earlier {
            if !runtime.memory_pool.is::<ForebayPool>() {
                charged.memory_pool = runtime.memory_pool.clone();
            }
            if !Arc::ptr_eq(&runtime.disk_manager, &earlier.disk_manager) {
                charged.disk_manager = runtime.disk_manager.clone();
            }
        }
        Ok((budget, charged))
    }

    /// The account that the session is charged to.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Returns a runtime with Forebay's memory pool and spill files that obeys the settings of
    /// `given`, and what those settings allow a query to spill.
    fn apply_settings(&self, given: &RuntimeEnv) -> Result<(RuntimeEnv, SpillAllowance)> {
        let mut runtime = given.clone();
        let account = match given.memory_pool.downcast_ref::<ForebayPool>() {
            Some(ours) => ours.account().clone(),
            None => {
                let ours = self.pool_limited_by(&given.memory_pool)?;
                runtime.memory_pool = ours.clone();
                ours.account().clone()
            }
        };
        let allowance = self.allowance.with_limit(spill_limit(&given.disk_manager));
        runtime.disk_manager = charged_disk_manager(&given.disk_manager, &account, &allowance)?;
        Ok((runtime, allowance))
    }

    /// Returns a memory pool of ours that also keeps to the limit of `other`, which `SET` has
    /// installed.
    fn pool_limited_by(&self, other: &Arc<dyn MemoryPool>) -> Result<Arc<ForebayPool>> {
        let mut latest = self.limited_pool.lock();
        if let Some(pool) = latest.as_ref().filter(|pool| pool.has_second_limit(other)) {
            return Ok(pool.clone());
        }
        // Sorters and spill files are charged to the account directly, and never ask `other`. So
        // the account needs the limit too.
        let account = match other.memory_limit() {
            MemoryLimit::Finite(bytes) => {
                let child = self.account.child("memory_limit");
                child.limit(bytes.max(MIN_SESSION_LIMIT_BYTES)).open().map_err(failure)?
            }
            MemoryLimit::Infinite | MemoryLimit::Unknown => self.account.clone(),
        };
        let pool = ForebayPool::new(&account).with_second_limit(other.clone());
        Ok(latest.insert(Arc::new(pool)).clone())
    }
}

/// Reads `temp_directory` and `max_temp_directory_size` back from the disk manager that has them.
fn spill_limit(settings: &DiskManager) -> SpillLimit {
    // Our disk manager has no folder, so the user has set this one. The store cannot spill there,
    // so a query that must spill fails, with an error that says what to do.
    if !settings.temp_dir_paths().is_empty() {
        SpillLimit::TempDirectorySet
    } else if settings.max_temp_directory_size() != DEFAULT_MAX_TEMP_DIRECTORY_SIZE {
        SpillLimit::Bytes(settings.max_temp_directory_size())
    } else {
        SpillLimit::StoreQuota
    }
}

/// Returns a disk manager that keeps its files in chunks of `account`, with the merge fan-in (the
/// most files that are merged at once) of `settings`, if the user has set one. If `settings`
/// forbids temporary files, that is kept instead.
fn charged_disk_manager(
    settings: &Arc<DiskManager>,
    account: &Account,
    allowance: &SpillAllowance,
) -> Result<Arc<DiskManager>> {
    if !settings.tmp_files_enabled() {
        return Ok(settings.clone());
    }
    let mut builder = ForebaySpill::new(account).with_allowance(allowance.clone()).disk_manager();
    if settings.max_spill_merge_fan_in() != DEFAULT_MAX_SPILL_MERGE_FAN_IN {
        builder.set_max_spill_merge_fan_in(settings.max_spill_merge_fan_in());
    }
    Ok(Arc::new(builder.build()?))
}

/// The same runtime, with its operators' memory and spill files charged to `account`.
pub fn charged_runtime(runtime: &RuntimeEnv, account: &Account) -> Result<RuntimeEnv> {
    let mut charged = runtime.clone();
    charged.memory_pool = Arc::new(ForebayPool::new(account));
    charged.disk_manager = Arc::new(ForebaySpill::new(account).disk_manager().build()?);
    Ok(charged)
}

/// Keeps DataFusion's exchange, `RepartitionExec`, from a deadlock when it spills.
///
/// Two inputs that spill at the same moment open a file each, and both files stay open. The
/// reader waits on the older file for a batch that is in the newer one, while the inputs wait for
/// the reader. A file that is closed after its first batch is never waited on. It also goes as
/// soon as that batch has been read, where a large one would keep all that it ever held.
pub fn one_batch_per_exchange_file(mut config: SessionConfig) -> SessionConfig {
    // The exchange starts a new file once one has passed this size, which any batch does.
    let one_byte = ConfigNonZeroUsize::try_new(1).expect("it is not zero");
    config.options_mut().execution.max_spill_file_size_bytes = one_byte;
    config
}

/// Whether this is the context of a plan inside another, such as a cache's fill. Only [`query_context`] adds
/// a spill allowance.
pub fn is_within_a_query(context: &TaskContext) -> bool {
    context.session_config().get_extension::<SpillAllowance>().is_some()
}

/// Returns the context for a query's operators, given the one that the query was executed with.
pub fn query_context(given: Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    let config = given.session_config();
    if is_within_a_query(&given) {
        return Ok(given);
    }
    let (runtime, allowance) = match config.get_extension::<SessionBudget>() {
        Some(budget) => budget.apply_settings(&given.runtime_env())?,
        // The session was assembled without `with_forebay`, so its runtime is the user's own
        // choice.
        None => (RuntimeEnv::clone(&given.runtime_env()), SpillAllowance::default()),
    };
    let config = one_batch_per_exchange_file(config.clone())
        .with_extension(Arc::new(allowance))
        .with_extension(Arc::<FilesOfRun>::default());
    Ok(copy_context(&given, config, runtime))
}

/// Returns a context for work that several queries share, such as a cache's fill. What would be
/// charged to the query's account goes to `account`, unless the session has a memory pool of the
/// user's own, which is left as it is.
///
/// The session's spill limit still holds, and so does its `memory_limit` for what operators ask of
/// the memory pool. Sorters and spill files are charged to `account` directly, so `memory_limit`
/// does not cover them.
pub fn charged_context(given: Arc<TaskContext>, account: &Account) -> Result<Arc<TaskContext>> {
    with_pool(&query_context(given)?, |pool| pool.on_account(account), account)
}

/// The accounts of one run of a plan.
pub struct QueryAccounts {
    /// It is below the session's, and the others are below it.
    pub query: Account,
    pub spill_files: Account,
    /// It has prepaid for the batches in flight.
    pub batches: Account,
}

impl QueryAccounts {
    pub fn end_guarantees(&self) {
        for account in [&self.spill_files, &self.batches, &self.query] {
            account.lower_guarantee(0);
        }
    }
}

/// Returns a [`query_context`] that charges the query's own accounts.
pub fn for_one_query(
    context: &Arc<TaskContext>,
    QueryAccounts { query, spill_files, batches }: &QueryAccounts,
    caps: Caps,
    member: Member,
) -> Result<Arc<TaskContext>> {
    with_pool(context, |pool| pool.for_query(query, batches, caps, member), spill_files)
}

/// Replaces the memory pool if it is ours, and charges spill files to `files`.
fn with_pool(
    context: &Arc<TaskContext>,
    replace: impl FnOnce(&ForebayPool) -> ForebayPool,
    files: &Account,
) -> Result<Arc<TaskContext>> {
    let Some(pool) = context.memory_pool().downcast_ref().map(replace) else {
        return Ok(context.clone());
    };
    let mut runtime = RuntimeEnv::clone(&context.runtime_env());
    let allowance = SpillAllowance::of(context);
    runtime.disk_manager = charged_disk_manager(&runtime.disk_manager, files, &allowance)?;
    runtime.memory_pool = Arc::new(pool);
    Ok(copy_context(context, context.session_config().clone(), runtime))
}

/// The same context, with at most so many rows in a batch.
pub fn with_batch_rows(context: &TaskContext, rows: usize) -> Arc<TaskContext> {
    let config = context.session_config();
    let config = config.clone().with_batch_size(rows.min(config.batch_size()));
    copy_context(context, config, RuntimeEnv::clone(&context.runtime_env()))
}

/// Copies the ids and functions of `like` into a context with other settings and another runtime.
pub fn copy_context(
    like: &TaskContext,
    config: SessionConfig,
    runtime: RuntimeEnv,
) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        like.task_id(),
        like.session_id(),
        config,
        like.scalar_functions().clone(),
        like.higher_order_functions().clone(),
        like.aggregate_functions().clone(),
        like.window_functions().clone(),
        Arc::new(runtime),
    ))
}
