//! [`SessionExt`]: installs all of Forebay's pieces on a session, and caches its tables.
//!
//! A `SessionState` has no setters for its runtime or its rules, so [`install`] builds a new state
//! from the old one, and `carry_over` restores what that loses. The store, the `SessionBudget` and
//! the list of caches are kept as extensions of the configuration, where later calls find them.

mod carry_over;
mod prepared;
mod settings;

pub use carry_over::carry_over;
pub use settings::{
    fit_file_caches_to, partitions_within, with_merge_memory_within, without_copied_top_k,
};

use crate::cache::{BypassCaches, CacheRegistry, CachedTable, ForebayCache};
use crate::create_table::{self, CollectingPlanner, WatchForCreateTable};
use crate::error::failure;
use crate::narrow_dictionaries::UnpackingPlanner;
use crate::operators::{ForebayDistinct, ForebayOperators, GroupedJoins};
use crate::query::SessionBudget;
use crate::remote::{RemoteCache, RemotePlanner, SampledFilters};
use crate::{changes::ForebayChanges, monitor::monitoring_schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{DataFrame, SessionContext};
use forebay::{Account, Store};
use forebay_objects::RangeCache;
use std::{any::Any, sync::Arc};

/// Keeps other crates from implementing the session traits, so that those can gain methods.
pub trait Sealed {}

impl Sealed for SessionContext {}

/// Forebay's calls on a [`SessionContext`].
pub trait SessionExt: Sealed + Sized {
    /// Puts the session's caches, operator memory and spill files under the store's budget. Its
    /// clones change with it, and its tables, functions, rules and prepared statements are kept.
    /// Its default catalogue gains the [schema](crate::monitoring_schema) `forebay`, and what it reads of remote files
    /// is [cached](Self::with_remote_cache).
    ///
    /// It lowers settings that are too high for the budget: `target_partitions` to one for each 32 MiB,
    /// `sort_spill_reservation_bytes` to 1/128 of it, and below 1 GiB those for writing files. It also fits
    /// the thresholds for a shared build side and for skipping a grouping's first stage to the budget, and so
    /// the limits of DataFusion's caches of footers and statistics. A later
    /// `SET datafusion.runtime.memory_limit` limits the session's queries within the budget. It also
    /// [limits the freed heap](Store::limit_kept_heap) that the process keeps.
    ///
    /// # Errors
    ///
    /// If DataFusion refuses to prepare one of the session's statements, or to register one of its
    /// functions, a second time.
    fn with_forebay(self, store: &Store) -> Result<Self>;

    /// Replaces the cache of remote files, or with `None` turns it off. The session's clones change with it.
    ///
    /// By default a store's sessions share one, which is freed with the last of them. Open your own to give it a
    /// folder that outlives the process, to set its share of the disk, or to [clear](RangeCache::clear) it.
    ///
    /// # Errors
    ///
    /// Those of [`charged_to`](Self::charged_to), with the cache's account.
    ///
    /// # Examples
    ///
    /// ```
    /// # use datafusion::prelude::SessionContext;
    /// use forebay_datafusion::{RangeCache, SessionExt};
    ///
    /// # let (store, folder) = (forebay::Store::builder().build()?, tempfile::tempdir()?);
    /// let cache = RangeCache::open(store.keyed_cache("remote files").folder(folder.path()).disk(10 << 30))?;
    /// let session = SessionContext::new().with_forebay(&store)?.with_remote_cache(Some(cache))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn with_remote_cache(self, cache: Option<RangeCache>) -> Result<Self>;

    /// A session with the same tables and caches, whose operators and spill files are charged to
    /// `account`. That gives a query a limit of its own, and a way to [abort](Account::abort) it.
    ///
    /// # Errors
    ///
    /// - `Plan` if [`with_forebay`](Self::with_forebay) has not been called.
    /// - `External`, holding an error of the kind
    ///   [`ForeignHandle`](forebay::ErrorKind::ForeignHandle), if `account` is another store's.
    /// - As `with_forebay` does, since the session is copied in the same way.
    ///
    /// # Examples
    ///
    /// ```
    /// # use forebay::{MIB, Store};
    /// # use forebay_datafusion::SessionExt;
    /// # let store = Store::builder().build()?;
    /// # let session = datafusion::prelude::SessionContext::new().with_forebay(&store)?;
    /// let account = store.account().child("report").limit(64 * MIB).open()?;
    /// let limited = session.charged_to(&account)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn charged_to(&self, account: &Account) -> Result<Self>;

    /// As [`SessionContext::sql`], except that `CREATE TABLE` writes straight to its [`ForebayTable`](crate::ForebayTable).
    ///
    /// `sql` needs room for a copy of the rows meanwhile, and makes such a table only in DataFusion's own kinds of catalogue.
    ///
    /// # Errors
    ///
    /// Those of `sql`, and `Plan` if [`with_forebay`](Self::with_forebay) has not been called.
    ///
    /// # Examples
    ///
    /// ```
    /// # use forebay_datafusion::SessionExt;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let store = forebay::Store::builder().build()?;
    /// let session = datafusion::prelude::SessionContext::new().with_forebay(&store)?;
    /// session.sql_in_store("CREATE TABLE numbers AS SELECT * FROM range(1000)").await?;
    /// assert_eq!(session.table("numbers").await?.count().await?, 1000);
    /// # Ok(())
    /// # }
    /// ```
    fn sql_in_store(&self, sql: &str) -> impl Future<Output = Result<DataFrame>> + Send;

    /// The same for [`SessionContext::execute_logical_plan`].
    ///
    /// # Errors
    ///
    /// As for [`sql_in_store`](Self::sql_in_store).
    fn execute_in_store(&self, plan: LogicalPlan)
    -> impl Future<Output = Result<DataFrame>> + Send;

    /// Puts a cache in front of a registered table or view, unless it has one, and returns it.
    /// The first query that reads it fills it; [`CachedTable::fill`] does that at once.
    ///
    /// # Errors
    ///
    /// - `Plan` if [`with_forebay`](Self::with_forebay) has not been called, or there is no such
    ///   table.
    /// - DataFusion's own error if a view's plan is invalid, or the table's schema provider does not
    ///   let it be replaced.
    fn cache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<CachedTable>> + Send;

    /// Frees a table's cache and registers the table itself again. Says whether it was cached.
    /// Queries under way finish, and views of the cache read the table from now on.
    ///
    /// # Errors
    ///
    /// `Plan` if there is no such table, and the schema provider's own error if it does not let the
    /// cache be replaced.
    fn uncache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<bool>> + Send;
}

impl SessionExt for SessionContext {
    fn with_forebay(self, store: &Store) -> Result<Self> {
        store.limit_kept_heap();
        fit_file_caches_to(&self.runtime_env(), store.account().limit());
        let account = store.account().child("datafusion").open().map_err(failure)?;
        let installed =
            install(self.state(), store, &account, None, RemoteCache::default_of(store))?;
        if let Some(catalog) = self.catalog(&installed.config_options().catalog.default_catalog)
            && catalog.schema("forebay").is_none()
        {
            // Some catalogues take no new schema, and the session works without this one.
            _ = catalog.register_schema("forebay", monitoring_schema(store)?);
        }
        *self.state_ref().write() = installed;
        Ok(self)
    }

    fn with_remote_cache(self, cache: Option<RangeCache>) -> Result<Self> {
        let (store, budget) = (store_of(&self)?, extension_of::<SessionBudget>(&self)?);
        cache.iter().try_for_each(|cache| store.check_own(cache.account())).map_err(failure)?;
        let mut state = install(
            self.state(),
            &store,
            budget.account(),
            Some(&budget),
            RemoteCache::given(cache),
        )?;
        // The settings have been fitted before, and the user may have changed them since.
        *state.config_mut().options_mut() = ConfigOptions::clone(self.state().config_options());
        *self.state_ref().write() = state;
        Ok(self)
    }

    fn charged_to(&self, account: &Account) -> Result<Self> {
        let store = store_of(self)?;
        store.check_own(account).map_err(failure)?;
        let (earlier, remote_cache) = (extension_of::<SessionBudget>(self)?, extension_of(self)?);
        install(self.state(), &store, account, Some(&earlier), remote_cache)
            .map(Self::new_with_state)
    }

    async fn sql_in_store(&self, sql: &str) -> Result<DataFrame> {
        self.execute_in_store(self.state().create_logical_plan(sql).await?).await
    }

    async fn execute_in_store(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let store = store_of(self)?;
        match plan {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(statement)) => {
                create_table::run_statement(self, &store, statement).await
            }
            other => self.execute_logical_plan(other).await,
        }
    }

    async fn cache_table(&self, name: impl Into<TableReference> + Send) -> Result<CachedTable> {
        let name = name.into();
        let store = store_of(self)?;
        let source = self.table_provider(name.clone()).await?;
        if let Some(cached) = source.downcast_ref::<CachedTable>() {
            return Ok(cached.clone());
        }
        let cached = CachedTable::of_table(&store, &name, source, &self.state())?;
        replace_table(self, name, Arc::new(cached.clone())).map(|()| cached)
    }

    async fn uncache_table(&self, name: impl Into<TableReference> + Send) -> Result<bool> {
        let name = name.into();
        let provider = self.table_provider(name.clone()).await?;
        let Some(cached) = provider.downcast_ref::<CachedTable>() else { return Ok(false) };
        let Some(source) = cached.source() else { return Ok(false) };
        cached.retire();
        replace_table(self, name, source.clone()).map(|()| true)
    }
}

fn store_of(session: &SessionContext) -> Result<Arc<Store>> {
    extension_of(session)
}

/// One of the values that [`install`] keeps in the configuration.
fn extension_of<T: Send + Sync + 'static>(session: &SessionContext) -> Result<Arc<T>> {
    let value = session.state_ref().read().config().get_extension();
    value.ok_or_else(|| plan_datafusion_err!("the session has no store: call `with_forebay` first"))
}

/// Registers `provider` in the place of the table `name`.
///
/// DataFusion's catalogues refuse a name that is taken, so this takes two steps, and a query that
/// is planned between them finds no such table.
pub fn replace_table(
    session: &SessionContext,
    name: TableReference,
    provider: Arc<dyn TableProvider>,
) -> Result<()> {
    session.deregister_table(name.clone())?;
    session.register_table(name, provider).map(drop)
}

/// Returns a copy of `state` that has all of Forebay's pieces and is charged to `account`. Pieces
/// that it already has are replaced, so this can be done any number of times.
///
/// `earlier` is the `SessionBudget` that `state` has, if the session's `SET` settings are to be
/// kept.
fn install(
    state: SessionState,
    store: &Store,
    account: &Account,
    earlier: Option<&SessionBudget>,
    remote_cache: Arc<RemoteCache>,
) -> Result<SessionState> {
    let (budget, runtime) =
        SessionBudget::install(account, state.runtime_env(), earlier, remote_cache.clone())?;
    let caches = state.config().get_extension::<CacheRegistry>().unwrap_or_default();
    let config = settings::fitted_to(state.config().clone(), account.limit())
        .with_extension(Arc::new(store.clone()))
        .with_extension(Arc::new(budget))
        .with_extension(remote_cache)
        .with_extension(caches.clone());

    // `ForebayDistinct` relies on DataFusion's rules to add its sorts, and `ForebayOperators` must
    // see the finished plan.
    let first = ForebayDistinct::new(account);
    let last = ForebayOperators::new(store, account);
    let mut rules = state.physical_optimizers().to_vec();
    let own_rules = [first.name(), SampledFilters.name(), GroupedJoins.name(), last.name()];
    rules.retain(|rule| !own_rules.contains(&rule.name()));
    rules.splice(
        0..0,
        [Arc::new(first) as _, Arc::new(SampledFilters) as _, Arc::new(GroupedJoins) as _],
    );
    rules.push(Arc::new(last));

    // The analyser also has the user's function rewrites, so only its list of rules is replaced.
    let changes = ForebayChanges::with_caches(caches);
    let mut builder = SessionStateBuilder::new_from_existing(state.clone());
    let analysers = &mut builder.analyzer().get_or_insert_default().rules;
    let watch = WatchForCreateTable.name();
    analysers.retain(|rule| ![watch, BypassCaches.name(), changes.name()].contains(&rule.name()));
    // This rule can put a view's plan in the place of a cache, and the others must then analyse it.
    analysers.insert(0, Arc::new(BypassCaches));
    analysers.insert(0, Arc::new(WatchForCreateTable));
    analysers.push(Arc::new(changes));
    let optimisers = &mut builder.optimizer().get_or_insert_default().rules;
    optimisers.retain(|rule| rule.name() != watch);
    optimisers.push(Arc::new(WatchForCreateTable));

    let mut planner = state.query_planner().clone();
    if !(&*planner as &dyn Any).is::<CollectingPlanner>() {
        let inner = Arc::new(UnpackingPlanner(planner));
        let remote = RemotePlanner { inner, plan_behind: CachedTable::plan_behind };
        planner = Arc::new(CollectingPlanner(Arc::new(remote)));
    }

    let mut rebuilt = builder
        .with_session_id(state.session_id().to_owned())
        // Otherwise the builder would put an empty catalogue in the place of the user's.
        .with_config(config.clone().with_create_default_catalog_and_schema(false))
        .with_catalog_list(create_table::watched(state.catalog_list().clone()))
        .with_runtime_env(Arc::new(runtime))
        .with_physical_optimizer_rules(rules)
        .with_query_planner(planner)
        .with_cache_factory(Some(Arc::new(ForebayCache::new(store))))
        .build();
    // Undo the setting that was only meant for the builder.
    *rebuilt.config_mut() = config;
    carry_over(&state, rebuilt)
}
