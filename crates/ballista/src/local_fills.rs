//! One executor's share of the cluster's cached rows: a table in its store for each fill.
//!
//! A *fill* is one run of a cache's plan. Its tasks append partitions to the table, and later
//! queries open them by ticket. An executor does not decide what to keep: the scheduler says so in
//! its polls.
//!
//! One mutex guards the map of tables. It is held while a table is created or freed, so that the
//! map and the store agree. Writing rows and opening a ticket do not take it. Freeing may block
//! with the mutex held, on the disk or on a change of that table.

use crate::control::HeldFill;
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

/// The fills of which this executor holds a part.
#[derive(Debug)]
pub struct LocalFills {
    store: Store,
    /// Each fill's table, by the fill's name.
    tables: Mutex<HashMap<String, Table>>,
    /// How many tickets have been opened.
    pub reads: AtomicU64,
    /// How many tickets were refused as another executor's, or as from before a restart.
    pub refused_reads: AtomicU64,
}

impl LocalFills {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            tables: Mutex::default(),
            reads: AtomicU64::new(0),
            refused_reads: AtomicU64::new(0),
        }
    }

    /// Returns the fills of the executor that runs this task. The execution engine puts them in
    /// each task's settings, so this fails on an executor that Forebay has not configured.
    pub fn of_task(context: &TaskContext) -> Result<Arc<Self>> {
        let fills = context.session_config().get_extension();
        fills.ok_or_else(|| exec_datafusion_err!("this executor has no Forebay store"))
    }

    /// Returns the table that the tasks of `fill` append to. The first of them creates it.
    pub fn table_for(&self, fill: &str, schema: SchemaRef) -> Result<Table> {
        let mut tables = self.tables.lock();
        // A bound table's tickets make the scheduler send tasks here, however long they must wait.
        // No row of a fill is ever deleted, so it needs no disk headroom for compaction.
        let dataset = self.store.dataset(fill).bound().without_headroom().existing_ok();
        let table = dataset.table(schema).map_err(failure)?;
        tables.insert(fill.to_owned(), table.clone());
        Ok(table)
    }

    /// Resolves `ticket` to its partition, in the form that a scan reads, and counts the read or
    /// the refusal.
    pub fn open(&self, ticket: &Ticket) -> Result<Arc<dyn SnapshotSource>> {
        match self.store.resolve(ticket).and_then(TablePartition::try_from) {
            Ok(partition) => {
                self.reads.fetch_add(1, Relaxed);
                let snapshot = TableSnapshot {
                    partitions: vec![partition],
                    statistics: Statistics::default(),
                };
                Ok(Arc::new(TicketSource(Arc::new(snapshot))))
            }
            Err(error) => {
                if matches!(error.kind(), ErrorKind::WrongExecutor | ErrorKind::Restarted) {
                    self.refused_reads.fetch_add(1, Relaxed);
                }
                Err(failure(error))
            }
        }
    }

    /// Obeys the scheduler's orders to free, and returns what is left of every fill.
    ///
    /// For each fill in `keep`, only the partitions listed stay, and an empty list frees the whole
    /// table. A fill that `keep` does not name is left alone.
    pub fn prune(&self, keep: &HashMap<String, Vec<u64>>) -> HashMap<String, HeldFill> {
        let mut tables = self.tables.lock();
        for (fill, kept) in keep {
            let Some(table) = tables.get(fill) else { continue };
            if kept.is_empty() {
                table.free();
            }
            let kept: HashSet<u64> = kept.iter().copied().collect();
            // If the table is freed or its index is unreadable, there is nothing that we can name.
            let Ok(partitions) = table.try_partitions() else { continue };
            // The handles go first, since they would keep the table's old index beside the new one.
            let indexes: Vec<usize> = partitions.into_iter().map(|it| it.index()).collect();
            for index in indexes {
                if !kept.contains(&(index as u64)) {
                    table.free_partition(index);
                }
            }
        }
        // This also forgets the tables that a failed scan has freed since the last poll.
        tables.retain(|_, table| !table.is_freed());
        let describe = |table: &Table| HeldFill {
            dataset: table.id(),
            partitions: table.summary().partitions,
        };
        tables.iter().map(|(fill, table)| (fill.clone(), describe(table))).collect()
    }
}

/// The partition that one ticket names, as the source of a scan.
#[derive(Debug)]
struct TicketSource(Arc<TableSnapshot>);

impl SnapshotSource for TicketSource {
    fn snapshot(&self, _: &Arc<TaskContext>) -> BoxFuture<'static, Result<Arc<TableSnapshot>>> {
        future::ok(self.0.clone()).boxed()
    }

    /// Frees this executor's part of the fill if its spilled bytes cannot be read. The scheduler's
    /// next poll finds the part missing and drops the fill, so the next query fills the cache
    /// again.
    fn discard_unreadable(&self, snapshot: &Arc<TableSnapshot>) {
        snapshot.partitions.iter().for_each(|partition| partition.dataset().free());
    }
}
