//! The settings of a new account.

use super::Account;
use crate::budget::Kind;
use crate::error::{Error, ErrorKind, Result, size};
use crate::pool::{AccountInner, EvictionAction};
use std::sync::Arc;

/// The settings of a new account; see [`Account::child`].
#[derive(Debug)]
#[must_use = "the account exists once it is opened"]
pub struct AccountBuilder<'a> {
    parent: &'a Account,
    name: String,
    limit: Option<usize>,
    kind_limits: Vec<(Kind, usize)>,
    tag_limits: Vec<(String, usize)>,
    minimum: usize,
    prepaid: usize,
}

impl<'a> AccountBuilder<'a> {
    pub(super) fn new(parent: &'a Account, name: String) -> Self {
        Self {
            parent,
            name,
            limit: None,
            kind_limits: Vec::new(),
            tag_limits: Vec::new(),
            minimum: 0,
            prepaid: 0,
        }
    }

    /// The most that the account and those below it may hold. At that limit it spills its own
    /// chunks and revokes its own memory. By default only the limits above it apply.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// The most [user](Kind::User) memory that they may hold.
    pub fn user_limit(mut self, bytes: usize) -> Self {
        self.kind_limits.push((Kind::User, bytes));
        self
    }

    /// The most [revocable](Kind::Revocable) memory that they may hold.
    pub fn revocable_limit(mut self, bytes: usize) -> Self {
        self.kind_limits.push((Kind::Revocable, bytes));
        self
    }

    /// The most that their reservations with this tag may hold, such as a broadcast join's tables.
    pub fn tag_limit(mut self, tag: impl Into<String>, bytes: usize) -> Self {
        self.tag_limits.push((tag.into(), bytes));
        self
    }

    /// Guarantees the account this much, whatever others hold or wait for.
    ///
    /// While it is unused it is lent, but only to chunks that can be evicted. Taking it back may
    /// then cost a disk write, and has to wait for any of those that are pinned.
    pub fn minimum(mut self, bytes: usize) -> Self {
        self.minimum = bytes;
        self
    }

    /// As [`minimum`](Self::minimum), but charged to the accounts above at once, and never lent.
    ///
    /// The account's reservations, chunks and loads are paid from it, and their bytes return to
    /// it. So none is refused while what it has reserved and pinned fits, even in an overdraft.
    pub fn prepaid(mut self, bytes: usize) -> Self {
        self.prepaid = bytes;
        self
    }

    /// Opens the account. Fails if a guarantee cannot be set aside, after evicting and revoking
    /// for it, or is above the account's own limit.
    pub fn open(self) -> Result<Account> {
        let guarantee = self.minimum.max(self.prepaid);
        if let Some(limit) = self.limit.filter(|&limit| limit < guarantee) {
            let message = format!(
                "account {:?} has a minimum of {}, above its limit of {}",
                self.name,
                size(guarantee),
                size(limit)
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let AccountInner { budget, pool, .. } = &*self.parent.inner;
        let budget = budget.child(&self.name, self.limit, self.prepaid > 0);
        self.kind_limits.iter().for_each(|&(kind, limit)| budget.set_limit(Some(kind), limit));
        self.tag_limits.iter().for_each(|(tag, limit)| budget.set_tag_limit(tag, *limit));
        let home = AccountInner { budget, pool: pool.clone(), keep: EvictionAction::Spill };
        if guarantee > 0 {
            let room =
                home.obtain(guarantee, || home.budget.try_guarantee(guarantee, self.prepaid))?;
            pool.heap.trim(room.root);
        }
        Ok(Account::new(Arc::new(home)))
    }
}
