//! The runtime and settings that a query runs with.
//!
//! `SET datafusion.runtime.…` replaces a session's memory pool or disk manager with one of
//! DataFusion's, and no extension point hears of it. The session's [`SessionBudget`] survives,
//! since it is part of the configuration. So each query compares the runtime that it was given
//! with the one that was installed, reads the user's settings from the difference, and runs on
//! Forebay's pool and spill files with those settings.

use crate::allowance::{SpillAllowance, SpillLimit};
use crate::error::failure;
use crate::{pool::ForebayPool, spill::ForebaySpill};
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
use std::sync::Arc;

/// The least that a session's account is limited to. A smaller `memory_limit` still holds for
/// DataFusion's operators, but ours need this much to sort and to write spill files.
const LEAST_SESSION_LIMIT: usize = 16 * MIB;

/// What was installed on a session.
#[derive(Debug)]
pub struct SessionBudget {
    account: Account,
    disk_manager: Arc<DiskManager>,
    allowance: SpillAllowance,
    /// Our pool for the latest `memory_limit`, kept so that all queries share that limit.
    limited_pool: Mutex<Option<Arc<ForebayPool>>>,
}

impl SessionBudget {
    /// The budget of a session on `account`, and that session's runtime.
    ///
    /// If `runtime` comes from a session with an `earlier` budget, what `SET` has changed in it
    /// is kept, and so goes on applying.
    pub fn install(
        account: &Account,
        runtime: &RuntimeEnv,
        earlier: Option<&Self>,
    ) -> Result<(Self, RuntimeEnv)> {
        let mut charged = charged_runtime(runtime, account)?;
        let budget = Self {
            account: account.clone(),
            disk_manager: charged.disk_manager.clone(),
            allowance: earlier.map(|it| it.allowance.clone()).unwrap_or_default(),
            limited_pool: Mutex::default(),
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

    /// Forebay's runtime with the settings of `given`, and what those allow a query to spill.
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
        runtime.disk_manager = charged_disk(&given.disk_manager, &account, &allowance)?;
        Ok((runtime, allowance))
    }

    /// A pool of ours that also keeps to the limit of `other`.
    fn pool_limited_by(&self, other: &Arc<dyn MemoryPool>) -> Result<Arc<ForebayPool>> {
        let mut latest = self.limited_pool.lock();
        if let Some(pool) = latest.as_ref().filter(|pool| pool.has_second_limit(other)) {
            return Ok(pool.clone());
        }
        let account = match other.memory_limit() {
            MemoryLimit::Finite(bytes) => {
                let child = self.account.child("memory_limit");
                child.limit(bytes.max(LEAST_SESSION_LIMIT)).open().map_err(failure)?
            }
            MemoryLimit::Infinite | MemoryLimit::Unknown => self.account.clone(),
        };
        let pool = ForebayPool::new(&account).with_second_limit(other.clone());
        Ok(latest.insert(Arc::new(pool)).clone())
    }
}

/// What `temp_directory` and `max_temp_directory_size` ask of spill files.
fn spill_limit(settings: &DiskManager) -> SpillLimit {
    if !settings.temp_dir_paths().is_empty() {
        SpillLimit::TempDirectorySet
    } else if settings.max_temp_directory_size() != DEFAULT_MAX_TEMP_DIRECTORY_SIZE {
        SpillLimit::Bytes(settings.max_temp_directory_size())
    } else {
        SpillLimit::StoreQuota
    }
}

/// A disk manager that keeps its files in chunks of `account`, and merges as `settings` does.
fn charged_disk(
    settings: &Arc<DiskManager>,
    account: &Account,
    allowance: &SpillAllowance,
) -> Result<Arc<DiskManager>> {
    if !settings.tmp_files_enabled() {
        return Ok(settings.clone());
    }
    let mut builder = ForebaySpill::new(account).within(allowance.clone()).disk_manager();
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
    let one_byte = ConfigNonZeroUsize::try_new(1).expect("it is not zero");
    config.options_mut().execution.max_spill_file_size_bytes = one_byte;
    config
}

/// The context for a query's operators, from the one that its caller gave.
pub fn query_context(given: Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    let config = given.session_config();
    // A plan inside another, such as a cache's fill, is given a context that came from here.
    if config.get_extension::<SpillAllowance>().is_some() {
        return Ok(given);
    }
    let (runtime, allowance) = match config.get_extension::<SessionBudget>() {
        Some(budget) => budget.apply_settings(&given.runtime_env())?,
        // The user assembled the pieces, and chose the runtime.
        None => (RuntimeEnv::clone(&given.runtime_env()), SpillAllowance::default()),
    };
    let config = one_batch_per_exchange_file(config.clone()).with_extension(Arc::new(allowance));
    Ok(rebuilt(&given, config, runtime))
}

/// A query's context for work that other queries share: what it would charge to the query's
/// account goes to `account`. The session's settings still hold.
pub fn charged_context(given: Arc<TaskContext>, account: &Account) -> Result<Arc<TaskContext>> {
    let context = query_context(given)?;
    let Some(pool) = context.memory_pool().downcast_ref::<ForebayPool>() else {
        return Ok(context);
    };
    let mut runtime = RuntimeEnv::clone(&context.runtime_env());
    runtime.memory_pool = Arc::new(pool.on_account(account));
    let allowance = SpillAllowance::of(&context);
    runtime.disk_manager = charged_disk(&runtime.disk_manager, account, &allowance)?;
    Ok(rebuilt(&context, context.session_config().clone(), runtime))
}

/// A context with the ids and functions of `like`.
fn rebuilt(like: &TaskContext, config: SessionConfig, runtime: RuntimeEnv) -> Arc<TaskContext> {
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
