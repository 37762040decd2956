//! Scopes: groups of datasets that are freed together.
//!
//! A scope keeps a list of its members, which are datasets and the scopes within it. The references
//! are weak, so a member may go before the scope does.
//!
//! Each list has a mutex, and ending a scope takes the list out of it. So a dataset that is created
//! during the end is either in the list and freed with it, or finds the list gone and is refused.
//! The members are freed after the lock is released, and no two lists are locked at once.

use super::{DatasetBuilder, Store};
use crate::account::Account;
use crate::cache::{Dataset, WeakDataset};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;
use std::fmt;
use std::sync::{Arc, Weak};

/// A job, a stage or an iteration. When it ends, by [`end`](Self::end), a drop or a panic, it
/// frees every dataset that was made through it, and ends the scopes within it.
///
/// As with any free, readers under way finish. Chunks and reservations on its account are freed
/// by their owners.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// for iteration in 0..3 {
///     let scope = store.scope(format!("iteration-{iteration}"))?;
///     let messages = scope.dataset("messages").pods::<u64>()?;
///     messages.get_or_compute(0, |writer| writer.push(&iteration))?;
/// }
/// assert_eq!(store.stats().used, 0);
/// # Ok::<(), forebay::Error>(())
/// ```
#[must_use = "a scope ends when it drops"]
pub struct Scope {
    store: Store,
    account: Account,
    members: Arc<Members>,
}

/// A scope's members, or `None` once it has ended. The parent scope can reach it, to end it.
type Members = Mutex<Option<Vec<Member>>>;

enum Member {
    Dataset(WeakDataset),
    Scope(Weak<Members>),
}

impl Scope {
    pub(super) fn new(store: &Store, account: &Account) -> Self {
        Self {
            store: store.clone(),
            account: account.clone(),
            members: Arc::new(Mutex::new(Some(Vec::new()))),
        }
    }

    /// The account that its datasets are charged below.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// As [`Store::dataset`]. The name is the store's to look up until the scope ends.
    /// Creating the dataset fails if the scope has ended.
    pub fn dataset(&self, name: impl Into<String>) -> DatasetBuilder<'_> {
        DatasetBuilder::new(&self.store, Some(self), Some(name.into()))
    }

    /// As [`Store::unnamed_dataset`]. It goes with its last handle or the scope, whichever is
    /// first.
    pub fn unnamed_dataset(&self) -> DatasetBuilder<'_> {
        DatasetBuilder::new(&self.store, Some(self), None)
    }

    /// Opens a scope within this one, with an account of that name.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if this scope has ended, because one around it has.
    pub fn child(&self, name: impl Into<String>) -> Result<Self> {
        let child = Self::new(&self.store, &self.account.child(name).open()?);
        self.add(Member::Scope(Arc::downgrade(&child.members)))?;
        Ok(child)
    }

    /// Ends the scope. Dropping it does the same.
    pub fn end(self) {}

    /// Makes the scope free `dataset` when it ends. Fails with `Freed` if it has ended already.
    pub(super) fn adopt(&self, dataset: &Dataset) -> Result<()> {
        self.add(Member::Dataset(dataset.downgrade()))
    }

    fn add(&self, member: Member) -> Result<()> {
        if let Some(members) = &mut *self.members.lock() {
            // Forget the members that are gone before the list grows, so that a long job's list
            // stays short. Leaving as much room as there are members keeps that pass from running
            // on every add.
            if members.len() == members.capacity() {
                members.retain(|member| match member {
                    Member::Dataset(dataset) => !dataset.is_gone(),
                    Member::Scope(scope) => scope.strong_count() > 0,
                });
                members.reserve(members.len());
            }
            members.push(member);
            return Ok(());
        }
        Err(Error::new(ErrorKind::Freed, format!("scope {} has ended", self.account.path())))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let take = |members: &Members| members.lock().take().unwrap_or_default();
        let mut members = take(&self.members);
        // A work list, and not recursion, so that deeply nested scopes cannot overflow the stack.
        while let Some(member) = members.pop() {
            match member {
                Member::Dataset(dataset) => dataset.upgrade().iter().for_each(Dataset::free),
                Member::Scope(scope) => {
                    members.extend(scope.upgrade().iter().flat_map(|scope| take(scope)))
                }
            }
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.account.path()).finish()
    }
}
