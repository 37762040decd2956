//! The settings of a new account.

use super::Account;
use crate::budget::{Kind, MemoryUse};
use crate::error::{Error, ErrorKind, Result, size};
use crate::pool::{Request, Urgency};
use crate::sync::now;

/// The settings of a new account; see [`Account::child`].
#[derive(Debug)]
#[must_use = "the account exists once it is opened"]
pub struct AccountBuilder<'a> {
    pub(super) parent: &'a Account,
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

    /// Opens the account. To set a guarantee aside it may evict chunks, and wait for revocable
    /// memory for up to the store's [patience](crate::StoreBuilder::revocation_patience). With
    /// [`Account::with_admission_timeout`] it waits for any memory.
    ///
    /// # Errors
    ///
    /// Only an account with a guarantee can fail to open:
    ///
    /// - [`ErrorKind::InvalidInput`] if the guarantee is above the account's own limit.
    /// - Those of [`Reservation::try_grow`](crate::Reservation::try_grow), if the accounts above have
    ///   no room for it.
    pub fn open(self) -> Result<Account> {
        let (account, guarantee) = self.open_without_guarantee()?;
        if let Some(request) = guarantee {
            account.lock().acquire(request)?;
        }
        Ok(account)
    }

    /// Opens the account, and gives the request for its guarantee, if it has one.
    pub(super) fn open_without_guarantee(self) -> Result<(Account, Option<Request>)> {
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
        let is_prepaid = self.prepaid > 0;
        let account = Account::new(self.parent.inner.child(&self.name, self.limit, is_prepaid));
        for &(kind, limit) in &self.kind_limits {
            account.lock().ledger.set_limit(account.node(), Some(kind), limit);
        }
        for (tag, limit) in &self.tag_limits {
            account.set_tag_limit(tag, *limit);
        }
        let request = (guarantee > 0).then(|| {
            let memory_use = MemoryUse::Guarantee { prepaid: self.prepaid };
            let mut request =
                Request::new(&account.inner, memory_use, guarantee, self.parent.terms);
            if let Some(timeout) = self.parent.inner.admission_timeout {
                request = request.with_urgency(Urgency::NeededBy(now().checked_add(timeout)));
            }
            request
        });
        Ok((account, request))
    }
}
