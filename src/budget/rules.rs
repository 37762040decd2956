//! Whether a request is granted.
//!
//! A request walks from its node to the root, and must fit every limit on the way. Each guarantee
//! that it passes absorbs some of it, so less may arrive further up.
//!
//! Reservations and guarantees are *queued* requests. They also obey aborts and the limits on their
//! kind and tag, and leave room for the reservations that wait. Forebay's own charges, for chunks and their
//! bookkeeping, obey only the total limits: a holder that spills needs them in order to give memory
//! back, so they must not stand behind the waiters that it is making room for.

use super::holders::{Holder, HolderId, Kind};
use super::ledger::{Amount, Gauge, Ledger, Levels, MAX_COUNT, Node, NodeId, ROOT};
use super::waiters::Turn;

/// What the bytes of a request are for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemoryUse {
    /// Forebay's own heap, or the pages of a chunk that must stay in memory.
    Unevictable,
    /// The pages of a chunk that is being built; see [`Ledger::amount_of_new_pages`].
    NewPages,
    /// The pages of a chunk that is being read back from disk.
    LoadedPages,
    /// More for this reservation.
    Reservation(HolderId),
    /// A guarantee for the node. The request's bytes are its minimum.
    Guarantee { prepaid: usize },
    /// Nothing is charged: the request only asks that so many bytes be free. With no bytes, it asks
    /// that the node be out of overdraft.
    FreeRoom,
}

impl MemoryUse {
    /// Whether such a request must leave room for the reservations that were waiting before it.
    pub fn is_queued(self) -> bool {
        matches!(self, Self::Reservation(_) | Self::Guarantee { .. })
    }
}

/// Which rule refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// The total limit, where evicting chunks would make room.
    Evictable,
    /// The total limit, where it would not.
    Unevictable,
    User,
    Revocable,
    /// With the tag's index in the node's list.
    Tag(usize),
    Aborted,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortfall {
    /// The node whose limit is in the way.
    pub node: NodeId,
    pub cause: Cause,
    /// What must be freed below that node.
    pub bytes: usize,
    /// How much of the request arrives at that node, past the guarantees below it.
    pub(super) arriving: Amount,
}

impl Shortfall {
    /// One that no request has met: so many more bytes should be free below `node`.
    pub fn of_bytes(node: NodeId, bytes: usize) -> Self {
        Self { cause: Cause::Unevictable, bytes, ..Self::of_everything(node) }
    }

    /// One that is not made up until every chunk below `node` has been evicted.
    pub fn of_everything(node: NodeId) -> Self {
        Self { node, cause: Cause::Evictable, bytes: usize::MAX, arriving: Amount::default() }
    }
}

/// Who a queued request is from.
#[derive(Clone, Copy)]
pub(super) struct QueuedRequest {
    /// `None` for a guarantee.
    pub holder: Option<HolderId>,
    /// `None` if it has not waited yet, and so comes after all who do.
    pub turn: Option<Turn>,
}

/// How much of `more` the room between `counter` and `floor` does not absorb.
#[inline]
pub(super) fn unabsorbed(more: usize, counter: usize, floor: usize) -> usize {
    more.saturating_sub(floor.saturating_sub(counter))
}

/// How far `more` would take `counter` past `limit`. Asking for nothing passes even in an overdraft.
#[inline]
pub(super) fn excess(counter: usize, more: usize, limit: usize) -> Option<usize> {
    let over = counter.saturating_add(more).saturating_sub(limit.min(MAX_COUNT));
    (over > 0 && more > 0).then_some(over)
}

impl Node {
    /// The count and the limit behind a cause.
    pub(super) fn gauge(&self, cause: Cause) -> Gauge {
        match cause {
            Cause::Evictable => Gauge { used: self.used, limit: self.limit },
            Cause::Unevictable | Cause::Aborted => {
                Gauge { used: self.unevictable, limit: self.limit }
            }
            Cause::User => self.user,
            Cause::Revocable => self.revocable,
            Cause::Tag(index) => self.tags[index].1,
        }
    }

    /// The limits of this node on a reservation's kind and on its tag.
    pub(super) fn limits_on(&self, holder: &Holder) -> impl Iterator<Item = Cause> + use<> {
        let tag = self.tags.iter().position(|(tag, _)| *tag == holder.tag);
        limit_on(holder.kind).into_iter().chain(tag.map(Cause::Tag))
    }
}

fn limit_on(kind: Kind) -> Option<Cause> {
    match kind {
        Kind::User => Some(Cause::User),
        Kind::Revocable => Some(Cause::Revocable),
        Kind::System => None,
    }
}

impl Ledger {
    /// Grants a request if every rule allows it. `turn` is its place, if it has waited before.
    #[inline]
    pub fn try_grant(
        &mut self,
        id: NodeId,
        memory_use: MemoryUse,
        bytes: usize,
        turn: Option<Turn>,
    ) -> Result<(), Shortfall> {
        let amount = match memory_use {
            MemoryUse::Unevictable => Amount::unevictable(bytes),
            MemoryUse::NewPages => self.amount_of_new_pages(bytes),
            MemoryUse::LoadedPages => Amount::evictable(bytes),
            MemoryUse::Reservation(holder) => return self.try_grow(holder, bytes, turn),
            MemoryUse::Guarantee { prepaid } => {
                return self.try_guarantee(id, bytes, prepaid, turn);
            }
            MemoryUse::FreeRoom => return self.check_free_room(id, bytes),
        };
        self.check_with_slack(id, amount, None)?;
        self.charge(id, Levels::All, amount);
        Ok(())
    }

    /// Grants a reservation, a load or an index whatever the limits say, up to what a counter can hold.
    /// Returns the bytes that it has counted.
    pub fn overdraw(&mut self, id: NodeId, memory_use: MemoryUse, bytes: usize) -> usize {
        // Nothing more may be granted in an overdraft, not even from slack.
        self.reclaim_slack();
        let bytes = self.countable(bytes);
        match memory_use {
            MemoryUse::Reservation(holder) => self.grow(holder, bytes),
            MemoryUse::LoadedPages => self.charge(id, Levels::All, Amount::evictable(bytes)),
            MemoryUse::Unevictable => self.charge(id, Levels::All, Amount::unevictable(bytes)),
            _ => unreachable!("only memory that the caller cannot do without is overdrawn"),
        }
        bytes
    }

    /// How the pages of a chunk that is being built are counted.
    ///
    /// They cannot be evicted until the chunk is sealed. But that is soon, and a request that must
    /// wait for it is better off evicting than failing. So they count as unevictable only while a
    /// minimum is lent out, which must never be lent to what cannot leave.
    #[inline]
    pub fn amount_of_new_pages(&self, bytes: usize) -> Amount {
        if self.is_lending() { Amount::unevictable(bytes) } else { Amount::evictable(bytes) }
    }

    fn try_guarantee(
        &mut self,
        id: NodeId,
        minimum: usize,
        prepaid: usize,
        turn: Option<Turn>,
    ) -> Result<(), Shortfall> {
        let prepaid = prepaid.min(MAX_COUNT);
        let minimum = minimum.clamp(prepaid, MAX_COUNT);
        // The change depends on what the node holds, which must not include slack.
        self.reclaim_slack();
        let [used, unevictable] =
            self.guarantee_change(id, minimum, prepaid).map(|change| change.max(0) as usize);
        let parent = self.nodes[id].parent.unwrap_or(ROOT);
        let request = QueuedRequest { holder: None, turn };
        self.check(parent, Amount { used, unevictable }, Some(request))?;
        self.set_guarantee(id, minimum, prepaid);
        Ok(())
    }

    fn check_free_room(&mut self, id: NodeId, bytes: usize) -> Result<(), Shortfall> {
        // A request for nothing always passes, so an overdraft is found by asking for one byte.
        match self.check_with_slack(id, Amount::evictable(bytes.max(1)), None) {
            Err(shortfall) if bytes == 0 && shortfall.bytes == 1 => Ok(()),
            outcome => outcome,
        }
    }

    /// As [`check`](Self::check), but takes the reservations' slack back if that is in the way.
    #[inline]
    pub(super) fn check_with_slack(
        &mut self,
        id: NodeId,
        amount: Amount,
        request: Option<QueuedRequest>,
    ) -> Result<(), Shortfall> {
        let Err(shortfall) = self.check(id, amount, request) else { return Ok(()) };
        if self.should_spare_slack(shortfall) || !self.reclaim_slack() {
            return Err(shortfall);
        }
        self.check(id, amount, request)
    }

    /// Whether every limit on the path has room for `amount`.
    ///
    /// A refusal that eviction cannot help is given before one that it can, so that nothing is
    /// evicted for a request that would fail all the same. Otherwise the deepest comes first.
    #[inline]
    pub(super) fn check(
        &self,
        id: NodeId,
        amount: Amount,
        request: Option<QueuedRequest>,
    ) -> Result<(), Shortfall> {
        let mut arriving = amount;
        let mut evictable_shortfall = None;
        for (id, node) in self.path(id) {
            let shortfall = |(bytes, cause)| Shortfall { node: id, cause, bytes, arriving };
            let refusal = match request {
                Some(request) => self.refuse_queued(id, request, arriving.unevictable),
                None => excess(node.unevictable, arriving.unevictable, node.limit)
                    .map(|bytes| (bytes, Cause::Unevictable)),
            };
            if let Some(refusal) = refusal {
                return Err(shortfall(refusal));
            }
            evictable_shortfall = evictable_shortfall.or_else(|| {
                let ahead =
                    request.map_or(0, |it| self.waiters.bytes_of_eviction_ahead_of(it.turn, id));
                let bytes = excess(node.used.saturating_add(ahead), arriving.used, node.limit)?;
                Some(shortfall((bytes, Cause::Evictable)))
            });
            arriving = Amount {
                used: unabsorbed(arriving.used, node.used, node.prepaid),
                unevictable: unabsorbed(arriving.unevictable, node.unevictable, node.minimum),
            };
        }
        evictable_shortfall.map_or(Ok(()), Err)
    }

    /// The first of one node's rules that refuses `more` to a queued request, and by how much.
    fn refuse_queued(
        &self,
        id: NodeId,
        request: QueuedRequest,
        more: usize,
    ) -> Option<(usize, Cause)> {
        let node = &self.nodes[id];
        if node.aborted.is_some() {
            return Some((0, Cause::Aborted));
        }
        let own_limits = request.holder.map(|holder| node.limits_on(&self.holders[holder]));
        own_limits.into_iter().flatten().chain([Cause::Unevictable]).find_map(|cause| {
            let gauge = node.gauge(cause);
            let ahead = self.waiters.bytes_ahead_of(request.turn, id, cause);
            Some((excess(gauge.used.saturating_add(ahead), more, gauge.limit)?, cause))
        })
    }

    /// Whether the limits on one kind have room for `bytes` that the total counts already.
    pub(super) fn check_kind(&self, id: NodeId, kind: Kind, bytes: usize) -> Result<(), Shortfall> {
        let Some(cause) = limit_on(kind) else { return Ok(()) };
        let refusal = self.path(id).find_map(|(id, node)| {
            let gauge = node.gauge(cause);
            let over = excess(gauge.used, bytes, gauge.limit)?;
            Some(Shortfall { node: id, cause, bytes: over, arriving: Amount::unevictable(bytes) })
        });
        refusal.map_or(Ok(()), Err)
    }
}
