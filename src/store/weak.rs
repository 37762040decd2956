//! A handle that does not keep its store alive.
//!
//! A store owns its named datasets, and they own their rebuild functions. A function that captured
//! the [`Store`] would close a cycle of `Arc`s, so it captures a [`WeakStore`] instead.

use super::Store;
use crate::cache::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Pool;
use std::fmt;
use std::sync::{Arc, Weak};

/// A handle on a [`Store`] for code that the store itself owns, such as a
/// [rebuild function](crate::DatasetBuilder::rebuild). A clone of the store there would keep the
/// store, its threads and its spill files alive.
///
/// ```
/// use forebay::{PodWriter, Pods, Store};
///
/// let store = Store::builder().build()?;
/// store.dataset("prices").pods::<u64>()?.get_or_compute(0, |writer| writer.push(&21))?;
///
/// let weak = store.downgrade();
/// let double = move |index, writer: &mut PodWriter<u64>| {
///     let prices = weak.upgrade()?.get("prices").expect("it is never freed");
///     writer.push(&(2 * Pods::<u64>::try_from(prices)?.partition(index)?.get(0)?))
/// };
/// let doubled = store.dataset("doubled").droppable(1, double.clone()).pods::<u64>()?;
/// let partition = doubled.get_or_compute(0, |writer| double(0, writer))?;
/// store.account().spill()?;
/// assert_eq!(partition.get(0)?, 42);
///
/// drop(store);
/// assert!(doubled.is_freed());
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone)]
pub struct WeakStore {
    pool: Weak<Pool>,
    catalog: Weak<Catalog>,
}

impl Store {
    /// A handle that does not keep the store alive, for a rebuild function to capture.
    pub fn downgrade(&self) -> WeakStore {
        WeakStore { pool: Arc::downgrade(&self.pool), catalog: Arc::downgrade(&self.catalog) }
    }
}

impl WeakStore {
    /// The store, for as long as the result is held.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if every clone of the store has been dropped.
    pub fn upgrade(&self) -> Result<Store> {
        match (self.pool.upgrade(), self.catalog.upgrade()) {
            (Some(pool), Some(catalog)) => Ok(Store::new(pool, catalog)),
            _ => Err(Error::new(
                ErrorKind::Freed,
                "the store has been dropped. Keep a clone of it while its datasets are read.",
            )),
        }
    }
}

impl fmt::Debug for WeakStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakStore").finish_non_exhaustive()
    }
}
