//! The three sessions that each test file runs in.
//!
//! The tests' tables are tiny, so with default settings nothing would spill. The spilling mode
//! forces it in four ways:
//!
//! 1. Before each statement, every table is cached, and the caches are written to disk.
//! 2. The optimiser rules plan for a limit of one byte, so they replace every operator that they
//!    can.
//! 3. A second memory pool refuses Forebay's operators, so they take their fallbacks.
//! 4. A reservation holds over half of the budget, so sorts spill.

use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::TableType;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::SessionContext;
use forebay::{GIB, MIB, Reservation, Store};
use forebay_datafusion::{CachedTable, ForebayDistinct, ForebayOperators, SessionExt};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, sync::Arc};

static REFUSALS: AtomicUsize = AtomicUsize::new(0);
static TABLES_CACHED: AtomicUsize = AtomicUsize::new(0);

/// How many requests for memory the spilling mode has refused, in all files so far.
pub fn refusals() -> usize {
    REFUSALS.load(Relaxed)
}

/// How many tables the spilling mode has cached, in all files so far.
pub fn tables_cached() -> usize {
    TABLES_CACHED.load(Relaxed)
}

/// How a session is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// DataFusion without Forebay.
    Stock,
    /// `with_forebay`, on a store with default settings.
    Defaults,
    /// Every table is cached and on disk, and every operator that can be is replaced and spills.
    Spilling,
}

/// A session in one mode.
pub struct TestSession {
    pub context: SessionContext,
    /// In the spilling mode, the store and what keeps it short of memory.
    memory_pressure: Option<(Store, Reservation)>,
}

impl TestSession {
    pub fn new(stock: SessionContext, mode: Mode) -> anyhow::Result<Self> {
        let (context, memory_pressure) = match mode {
            Mode::Stock => (stock, None),
            Mode::Defaults => (stock.with_forebay(&Store::builder().build()?)?, None),
            Mode::Spilling => {
                let store = Store::builder().memory(2 * GIB).build()?;
                // A sort spills what it has when less than half of the budget is free.
                let reservation = store.account().reserve(GIB + MIB)?;
                (always_spilling(stock, &store)?, Some((store, reservation)))
            }
        };
        Ok(Self { context, memory_pressure })
    }

    /// In the spilling mode, caches the tables that are not cached, and sends all caches to disk.
    pub async fn before_statement(&self) -> anyhow::Result<()> {
        let Some((store, _)) = &self.memory_pressure else { return Ok(()) };
        for name in self.table_names() {
            // A table that cannot be read, or never ends, is left for the test to find as it is.
            if self.can_cache(&name).await.unwrap_or(false)
                && self.context.cache_table(name).await.is_ok()
            {
                TABLES_CACHED.fetch_add(1, Relaxed);
            }
        }
        Ok(store.account().spill()?)
    }

    /// Clears every cache, as its user must once a table's files have been written directly.
    pub async fn clear_caches(&self) {
        for name in self.table_names() {
            let table = self.context.table_provider(name).await;
            table.iter().filter_map(|it| it.downcast_ref()).for_each(CachedTable::clear);
        }
    }

    /// Whether `name` is a base table, not yet cached, whose rows end.
    async fn can_cache(&self, name: &TableReference) -> Result<bool> {
        let table = self.context.table_provider(name.clone()).await?;
        if table.is::<CachedTable>() || table.table_type() != TableType::Base {
            return Ok(false);
        }
        let scan = self.context.read_table(table)?.create_physical_plan().await?;
        Ok(!scan.boundedness().is_unbounded())
    }

    /// Every table of the session, except Forebay's monitoring tables.
    fn table_names(&self) -> Vec<TableReference> {
        let mut names = Vec::new();
        for catalog_name in self.context.catalog_names() {
            let Some(catalog) = self.context.catalog(&catalog_name) else { continue };
            for schema_name in catalog.schema_names().into_iter().filter(|it| it != "forebay") {
                let tables =
                    catalog.schema(&schema_name).into_iter().flat_map(|it| it.table_names());
                names.extend(
                    tables.map(|it| TableReference::full(&*catalog_name, &*schema_name, it)),
                );
            }
        }
        names
    }
}

/// Installs Forebay with rules and a pool that send every operator down its spilling path.
fn always_spilling(stock: SessionContext, store: &Store) -> anyhow::Result<SessionContext> {
    let session = stock.with_forebay(store)?;
    let state = session.state();
    // Rules that plan for no memory at all leave no operator as it is for being small.
    let one_byte = store.account().child("planning").limit(1).open()?;
    let mut rules = state.physical_optimizers().to_vec();
    let last = rules.len() - 1;
    rules[0] = Arc::new(ForebayDistinct::new(&one_byte));
    rules[last] = Arc::new(ForebayOperators::new(store, &one_byte));
    // A session's queries must satisfy this pool as well as Forebay's.
    let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env());
    let runtime = runtime.with_memory_pool(Arc::new(RefusesWhatCanSpill)).build_arc()?;
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    let rebuilt = builder.with_physical_optimizer_rules(rules).with_runtime_env(runtime).build();
    *session.state_ref().write() = forebay_datafusion::internal::carry_over(&state, rebuilt)?;
    Ok(session)
}

/// A pool that grants everything, except to those of Forebay's operators that have a fallback.
#[derive(Debug)]
struct RefusesWhatCanSpill;

impl MemoryPool for RefusesWhatCanSpill {
    fn name(&self) -> &str {
        "refuses what can spill"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, held: &MemoryReservation, _: usize) -> Result<()> {
        let consumer = held.consumer();
        if consumer.can_spill() && consumer.name().starts_with("Forebay") {
            REFUSALS.fetch_add(1, Relaxed);
            return Err(DataFusionError::ResourcesExhausted("it can spill".into()));
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        0
    }
}

impl fmt::Display for RefusesWhatCanSpill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
