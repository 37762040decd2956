//! What a request for memory says: for whom, how much, for what, and how badly.

use super::account::{AccountInner, EvictionAction};
use crate::budget::{MemoryUse, NodeId};
use crate::error::ErrorKind;
use std::time::Instant;

/// A request for memory, for [`acquire`](super::acquire).
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(super) node: NodeId,
    pub(super) bytes: usize,
    pub(super) memory_use: MemoryUse,
    pub(super) urgency: Urgency,
    pub(super) terms: Terms,
    pub(super) eviction: AllowedEviction,
    /// Whether others may be waiting for the caller, which must then not wait for its turn among them.
    pub(super) is_awaited: bool,
}

/// What may be done to chunks to make room for a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AllowedEviction {
    Any,
    /// Chunks that have no disk copy are not given one.
    WithoutWrites,
    /// Only the values of keyed caches leave.
    OnlyForgetting,
}

/// How far a request goes when the ledger has no room for it. Each evicts chunks first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// The caller does as well without: read-ahead, or a builder's spare capacity. It troubles no
    /// holder, and its refusal is no event.
    Optional,
    /// It also starts revocation, so that a later request finds room, but does not wait for that.
    Immediate,
    /// It also waits for its turn among the scans and writers, and while a holder's answer is due, for
    /// the store's `revocation_patience`. Other memory may be held by the very thread that asks, so
    /// that is not waited for.
    Needed,
    /// It waits for any memory, until this deadline. `None` is one too far off to represent.
    NeededBy(Option<Instant>),
}

impl Request {
    /// A request that is [needed](Urgency::Needed), unless it is for a spill buffer's blocks. A
    /// buffer never waits, since its own thread may be the one that has to answer. A keyed cache does without.
    #[inline]
    pub fn new(account: &AccountInner, memory_use: MemoryUse, bytes: usize, terms: Terms) -> Self {
        let (urgency, eviction) = match account.eviction_action {
            EvictionAction::SpillFirst => (Urgency::Immediate, AllowedEviction::Any),
            EvictionAction::Forget => (Urgency::Optional, AllowedEviction::OnlyForgetting),
            _ => (Urgency::Needed, AllowedEviction::Any),
        };
        Self { urgency, eviction, memory_use, ..Self::free_room(account.node, bytes, terms) }
    }

    /// Asks only that chunks be evicted until `bytes` are free below `node`.
    pub fn free_room(node: NodeId, bytes: usize, terms: Terms) -> Self {
        let (memory_use, urgency) = (MemoryUse::FreeRoom, Urgency::Optional);
        Self {
            node,
            bytes,
            memory_use,
            urgency,
            terms,
            eviction: AllowedEviction::Any,
            is_awaited: false,
        }
    }

    #[inline]
    pub fn with_urgency(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// Whether it takes memory back from paused scans and writers. A request that cannot wait and is
    /// quiet does not, since its caller can spill instead.
    pub(super) fn takes_from_paused(&self) -> bool {
        match self.urgency {
            Urgency::Optional => false,
            Urgency::Immediate => self.terms.reports(ErrorKind::OutOfMemory),
            Urgency::Needed | Urgency::NeededBy(_) => true,
        }
    }

    pub(super) fn without_writes(self) -> Self {
        Self { eviction: AllowedEviction::WithoutWrites, ..self }
    }
}

/// Which refusals the store's owner hears of, through its hook and its events.
///
/// A refusal is worth reporting only if it becomes the user's error. A caller that has another way
/// to go on says so here. The variants are ordered from the loudest to the quietest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reporting {
    #[default]
    Always,
    /// For a caller that answers a full disk by trying a smaller step.
    UnlessDiskFull,
    Never,
}

/// How all the requests of one job are treated. An `Account` handle carries them, so they reach
/// every charge that is made through that handle, and no other.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    reporting: Reporting,
    is_reclaiming: bool,
    may_overdraw: bool,
}

impl Terms {
    /// For a caller that has another way to go on after any refusal.
    pub const QUIET: Self =
        Self { reporting: Reporting::Never, is_reclaiming: false, may_overdraw: false };

    /// For a call that cannot fail, and has to read a spilled index. Its charges may pass the limit.
    pub const MAY_OVERDRAW: Self = Self { is_reclaiming: true, may_overdraw: true, ..Self::QUIET };

    /// These terms, and at least as quiet as `reporting`.
    pub fn reporting(self, reporting: Reporting) -> Self {
        Self { reporting: self.reporting.max(reporting), ..self }
    }

    /// These terms, for work that gives space back in the end, and so may use the disk's headroom.
    pub fn for_reclaiming(self) -> Self {
        Self { is_reclaiming: true, ..self }
    }

    pub(super) fn may_overdraw(self) -> bool {
        self.may_overdraw
    }

    pub(super) fn is_reclaiming(self) -> bool {
        self.is_reclaiming
    }

    /// Whether the store's owner is told of an error of this kind.
    pub(super) fn reports(self, kind: ErrorKind) -> bool {
        match self.reporting {
            Reporting::Always => kind.is_exhaustion(),
            Reporting::UnlessDiskFull => kind.is_exhaustion() && kind != ErrorKind::DiskFull,
            Reporting::Never => false,
        }
    }
}
