//! The three sessions that each file runs in.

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
static CACHES: AtomicUsize = AtomicUsize::new(0);

/// How many operators were sent down their spilling path, and how many tables were cached.
pub fn activity() -> (usize, usize) {
    (REFUSALS.load(Relaxed), CACHES.load(Relaxed))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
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
    crowded: Option<(Store, Reservation)>,
}

impl TestSession {
    pub fn new(stock: SessionContext, mode: Mode) -> anyhow::Result<Self> {
        let (context, crowded) = match mode {
            Mode::Stock => (stock, None),
            Mode::Defaults => (stock.with_forebay(&Store::builder().build()?)?, None),
            Mode::Spilling => {
                let store = Store::builder().memory(2 * GIB).build()?;
                // A sort spills what it has when less than half of the budget is free.
                let rival = store.account().reserve(GIB + MIB)?;
                (always_spilling(stock, &store)?, Some((store, rival)))
            }
        };
        Ok(Self { context, crowded })
    }

    /// In the spilling mode, caches the tables that are not cached, and sends all caches to disk.
    pub async fn before_statement(&self) -> anyhow::Result<()> {
        let Some((store, _)) = &self.crowded else { return Ok(()) };
        for name in self.table_names() {
            // A table that cannot be read, or never ends, is left for the test to find as it is.
            if self.can_cache(&name).await.unwrap_or(false)
                && self.context.cache_table(name).await.is_ok()
            {
                CACHES.fetch_add(1, Relaxed);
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

    async fn can_cache(&self, name: &TableReference) -> Result<bool> {
        let table = self.context.table_provider(name.clone()).await?;
        if table.is::<CachedTable>() || table.table_type() != TableType::Base {
            return Ok(false);
        }
        let scan = self.context.read_table(table)?.create_physical_plan().await?;
        Ok(!scan.boundedness().is_unbounded())
    }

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

fn always_spilling(stock: SessionContext, store: &Store) -> anyhow::Result<SessionContext> {
    let session = stock.with_forebay(store)?;
    let state = session.state();
    // Rules that plan for no memory at all leave no operator as it is for being small.
    let nothing = store.account().child("planning").limit(1).open()?;
    let mut rules = state.physical_optimizers().to_vec();
    let last = rules.len() - 1;
    rules[0] = Arc::new(ForebayDistinct::new(&nothing));
    rules[last] = Arc::new(ForebayOperators::new(store, &nothing));
    // A session's queries must satisfy this pool as well as Forebay's.
    let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env());
    let runtime = runtime.with_memory_pool(Arc::new(RefusesWhatCanSpill)).build_arc()?;
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    let rebuilt = builder.with_physical_optimizer_rules(rules).with_runtime_env(runtime).build();
    *session.state_ref().write() = forebay_datafusion::internal::carry_over(&state, rebuilt)?;
    Ok(session)
}

/// Grants everything, except to those of Forebay's operators that can do without.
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
