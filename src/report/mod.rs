//! A page of HTML that shows where a store's memory went. It needs the `report` feature.
//!
//! A [`Recorder`] starts a thread that samples the store's memory and spill traffic. Finishing the
//! recorder wakes that thread, waits for it to hand over its samples, and draws them.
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
use page::ColumnRow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{convert::Infallible, fmt, thread::JoinHandle};

/// How long the sampling thread sleeps between samples.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Samples a store from a thread of its own, a hundred times a second, until it is finished or
/// dropped. Its memory does not grow with time, since the samples of a long run are merged.
pub struct Recorder {
    store: Store,
    /// The columns that were given to `add_column`.
    extra_columns: Vec<ColumnRow>,
    /// Nothing is ever sent on this channel. Dropping the sender wakes the thread, and stops it.
    stop_on_drop: mpsc::Sender<Infallible>,
    sampler: JoinHandle<History>,
}

impl Recorder {
    /// Takes a first sample of `store`, and starts the thread that takes the rest.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the system cannot start a thread, or
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if it gives a lack of memory as the reason.
    pub fn start(store: &Store) -> Result<Self> {
        let (stop_on_drop, stopped) = mpsc::channel();
        let sampled_store = store.clone();
        let mut history = History::new(store);
        let spawned = std::thread::Builder::new().name("forebay-report".into()).spawn(move || {
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                history.take_sample(&sampled_store);
            }
            history
        });
        let sampler = spawned.map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Self { store: store.clone(), extra_columns: Vec::new(), stop_on_drop, sampler })
    }

    /// Adds a column to the page's list of sizes, under the heading `group`. The columns of the
    /// store's tables are listed anyway, so this is for others, such as those of a sort.
    pub fn add_column(&mut self, group: &str, name: &str, encoding: &str, bytes: u64) {
        self.extra_columns.push(ColumnRow {
            group: group.into(),
            name: name.into(),
            encoding: encoding.into(),
            bytes,
        });
    }

    /// Stops recording, and returns the page.
    ///
    /// It shows memory by kind and spill traffic over time, the accounts at the highest point seen,
    /// and the keyed caches and the tables' columns that the store has at this moment. The page has no script,
    /// neither fetches nor links to anything, and shows every name as plain text.
    pub fn finish(self, title: &str) -> String {
        let Self { store, extra_columns, stop_on_drop, sampler } = self;
        drop(stop_on_drop);
        let mut history = sampler.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause));
        history.take_sample(&store);
        page::render(title, &history, &store, [table_columns(&store), extra_columns].concat())
    }
}

/// A row for each column of each of the store's tables.
#[cfg(feature = "arrow")]
fn table_columns(store: &Store) -> Vec<ColumnRow> {
    let by_dataset = store.inspect_datasets(|dataset| {
        let Ok(table) = crate::table::Table::try_from(dataset) else { return Vec::new() };
        let group = table.name().map_or_else(|| table.account().path(), Into::into);
        let columns = table.column_sizes().into_iter().map(|it| ColumnRow {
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
fn table_columns(_: &Store) -> Vec<ColumnRow> {
    Vec::new()
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(self.store.executor()).finish()
    }
}
