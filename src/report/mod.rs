//! A page of HTML that shows where a store's memory went. It needs the `report` feature.
//!
//! ```
//! use forebay::{Store, report::Recorder};
//!
//! let store = Store::builder().build()?;
//! let recorder = Recorder::start(&store)?;
//! let _table = store.account().child("join").open()?.reserve(1 << 20)?;
//! assert!(recorder.finish("Query 7").contains("join"));
//! # Ok::<(), forebay::Error>(())
//! ```

mod chart;
mod history;
mod page;

use crate::error::{Error, Result};
use crate::store::Store;
use history::History;
use page::Column;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{convert::Infallible, fmt, thread::JoinHandle};

const INTERVAL: Duration = Duration::from_millis(10);

/// Watches a store from a thread of its own, a hundred times a second, until it is finished or
/// dropped. Its memory does not grow with time: a long run is kept at a coarser grain.
pub struct Recorder {
    store: Store,
    columns: Vec<Column>,
    running: mpsc::Sender<Infallible>,
    watcher: JoinHandle<History>,
}

impl Recorder {
    /// Fails if the thread cannot be started.
    pub fn start(store: &Store) -> Result<Self> {
        let ((running, stopped), watched) = (mpsc::channel(), store.clone());
        let mut history = History::new(store);
        let watcher = std::thread::Builder::new().name("forebay-report".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                history.sample(&watched);
            }
            history
        });
        let watcher = watcher.map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Self { store: store.clone(), columns: Vec::new(), running, watcher })
    }

    /// Lists a column that is in no table, as those of a sort are, under the heading `group`.
    pub fn add_column(&mut self, group: &str, name: &str, encoding: &str, bytes: u64) {
        self.columns.push(Column {
            group: group.into(),
            name: name.into(),
            encoding: encoding.into(),
            bytes,
        });
    }

    /// The page: memory by kind and spill traffic over time, the accounts at the highest point
    /// seen, and the columns of the tables that the store has now. It has no script, fetches and
    /// links to nothing, and shows every name as text.
    pub fn finish(self, title: &str) -> String {
        let Self { store, columns, running, watcher } = self;
        drop(running);
        let mut history = watcher.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause));
        history.sample(&store);
        page::render(title, &history, &store, [table_columns(&store), columns].concat())
    }
}

#[cfg(feature = "arrow")]
fn table_columns(store: &Store) -> Vec<Column> {
    let by_dataset = store.inspect_datasets(|dataset| {
        let Ok(table) = crate::table::Table::try_from(dataset) else { return Vec::new() };
        let group = table.name().map_or_else(|| table.account().path(), Into::into);
        let columns = table.column_sizes().into_iter().map(|it| Column {
            group: group.clone(),
            name: it.name,
            encoding: it.encodings.join(", "),
            bytes: it.bytes,
        });
        columns.collect()
    });
    by_dataset.into_iter().flatten().collect()
}

#[cfg(not(feature = "arrow"))]
fn table_columns(_: &Store) -> Vec<Column> {
    Vec::new()
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(self.store.executor()).finish()
    }
}
