//! The cached partitions that one executor holds: a table for each fill.

use crate::control::Holding;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay::{ErrorKind, Store, Table, TablePartition, Ticket};
use forebay_datafusion::internal::{SnapshotSource, TableSnapshot, failure};
use futures::future::{self, BoxFuture, FutureExt};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub struct Holdings {
    store: Store,
    fills: Mutex<HashMap<String, Table>>,
    pub reads: AtomicU64,
    pub refused_reads: AtomicU64,
}

impl Holdings {
    pub fn new(store: &Store) -> Self {
        let (fills, reads, refused_reads) = Default::default();
        Self { store: store.clone(), fills, reads, refused_reads }
    }

    /// Those of the executor that runs a task.
    pub fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let holdings = context.session_config().get_extension();
        holdings.ok_or_else(|| exec_datafusion_err!("this executor has no Forebay store"))
    }

    /// The table that a fill's tasks append to.
    pub fn table(&self, fill: &str, schema: SchemaRef) -> Result<Table> {
        let mut fills = self.fills.lock();
        let table = self
            .store
            .dataset(fill)
            .bound()
            .without_headroom()
            .existing_ok()
            .table(schema)
            .map_err(failure)?;
        fills.insert(fill.to_owned(), table.clone());
        Ok(table)
    }

    pub fn open(&self, ticket: &Ticket) -> Result<Arc<dyn SnapshotSource>> {
        let partition = self.store.resolve(ticket).and_then(TablePartition::try_from);
        let count = match partition.as_ref().map_err(|error| error.kind()) {
            Ok(_) => Some(&self.reads),
            Err(ErrorKind::WrongExecutor | ErrorKind::Restarted) => Some(&self.refused_reads),
            Err(_) => None,
        };
        count.map(|count| count.fetch_add(1, Relaxed));
        let (partitions, statistics) = (vec![partition.map_err(failure)?], Statistics::default());
        Ok(Arc::new(Opened(Arc::new(TableSnapshot { partitions, statistics }))))
    }

    /// Frees the partitions of these fills that are not listed, and says what is left of all.
    pub fn keep(&self, keep: &HashMap<String, Vec<u64>>) -> HashMap<String, Holding> {
        let mut fills = self.fills.lock();
        for (table, kept) in keep.iter().filter_map(|(fill, kept)| Some((fills.get(fill)?, kept))) {
            let kept: HashSet<_> = kept.iter().collect();
            if kept.is_empty() {
                table.free();
            }
            for stray in table.partitions().iter().filter(|it| !kept.contains(&(it.index() as u64)))
            {
                table.free_partition(stray.index());
            }
        }
        fills.retain(|_, table| !table.is_freed());
        let holding =
            |table: &Table| Holding { dataset: table.id(), partitions: table.partitions().len() };
        fills.iter().map(|(fill, table)| (fill.clone(), holding(table))).collect()
    }
}

#[derive(Debug)]
struct Opened(Arc<TableSnapshot>);

impl SnapshotSource for Opened {
    fn snapshot(&self, _: &Arc<TaskContext>) -> BoxFuture<'static, Result<Arc<TableSnapshot>>> {
        future::ok(self.0.clone()).boxed()
    }

    /// The scheduler then finds the fill missing, and has the cache filled again.
    fn discard_unreadable(&self, snapshot: &Arc<TableSnapshot>) {
        snapshot.partitions.iter().for_each(|partition| partition.dataset().free());
    }
}
