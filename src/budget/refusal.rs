//! The errors for requests that are refused, and for those that could never be granted.

use super::holders::HolderId;
use super::ledger::{Ledger, NodeId, ROOT};
use super::rules::{Cause, Shortfall};
use crate::error::{Error, ErrorKind, MemoryHolder, MemoryShortage, size};

/// How many holders a refusal names.
const HOLDERS_NAMED: usize = 4;

impl Ledger {
    /// The error for a request that is above one of its limits by itself, so that no eviction or
    /// wait could help. `holder` is the reservation, if the request is for one.
    pub fn too_large(&self, id: NodeId, holder: Option<HolderId>, bytes: usize) -> Option<Error> {
        // A guarantee that covers the request holds whatever the limits above it have become. The
        // limit of the guaranteed node itself still applies.
        let is_above = |id| bytes > self.highest_limit(id);
        let decisive = self.path(id).find(|&(id, node)| is_above(id) || bytes <= node.minimum);
        let total = decisive.filter(|&(id, _)| is_above(id));
        let (limited, cause) = total.map(|(id, _)| (id, Cause::Unevictable)).or_else(|| {
            let holder = &self.holders[holder?];
            self.path(id).find_map(|(id, node)| {
                Some((id, node.limits_on(holder).find(|&cause| bytes > node.gauge(cause).limit)?))
            })
        })?;

        let shortage = self.shortage(id, bytes, limited, cause);
        let MemoryShortage { account, limiting_account, .. } = &shortage;
        let (bytes, limit) = (size(bytes), size(shortage.limit));
        let message = match cause {
            Cause::Unevictable => format!(
                "{account} needs {bytes} in one piece, which is more than the whole limit of \
                 {limiting_account} ({limit}). Raise the limit or split the value."
            ),
            _ => format!(
                "{account} needs {bytes}, which is more than the whole limit of \
                 {limiting_account} ({limit}{}).",
                self.limited_memory(limited, cause)
            ),
        };
        Some(Error::new(ErrorKind::TooLarge, message).with_shortage(shortage))
    }

    /// The error for a request that nothing could make room for. `why_not_evicted` says why the
    /// chunks did not make way, and follows "and".
    pub fn refusal(
        &self,
        id: NodeId,
        bytes: usize,
        shortfall: Shortfall,
        why_not_evicted: &str,
    ) -> Error {
        let Shortfall { node, cause, .. } = shortfall;
        let is_room_spoken_for = self.is_lending() || !self.waiters.is_empty();
        let why = match cause {
            Cause::Unevictable if is_room_spoken_for => {
                "the rest is held, guaranteed or waited for"
            }
            Cause::Evictable | Cause::Unevictable => why_not_evicted,
            _ => "the rest is held",
        };
        let shortage = self.shortage(id, bytes, node, cause);
        let holders = shortage.largest_holders.iter();
        let holders =
            Vec::from_iter(holders.map(|it| format!("{} {}", it.account, size(it.bytes))));
        let message = format!(
            "{} needs {}, but {} has {} of {}{} free and {why}. Largest holders: {}.{}",
            shortage.account,
            size(bytes),
            shortage.limiting_account,
            size(bytes.saturating_sub(shortfall.bytes)),
            size(shortage.limit),
            self.limited_memory(node, cause),
            holders.join(", "),
            self.note_on_withheld(node),
        );
        Error::new(ErrorKind::OutOfMemory, message).with_shortage(shortage)
    }

    /// The figures for a refusal that the ledger did not make itself. They name the total limit on
    /// the path that has the least left.
    pub fn shortage_at_tightest_limit(&self, id: NodeId, bytes: usize) -> MemoryShortage {
        let tightest = self.path(id).min_by_key(|(_, it)| it.limit.saturating_sub(it.unevictable));
        self.shortage(id, bytes, tightest.map_or(ROOT, |(id, _)| id), Cause::Unevictable)
    }

    fn shortage(&self, id: NodeId, bytes: usize, limited: NodeId, cause: Cause) -> MemoryShortage {
        let largest = self.largest_accounts(limited, HOLDERS_NAMED).into_iter();
        MemoryShortage {
            account: self.path_name(id),
            requested: bytes,
            limiting_account: self.path_name(limited),
            limit: self.nodes[limited].gauge(cause).limit,
            largest_holders: largest
                .map(|(node, bytes)| MemoryHolder { account: self.path_name(node), bytes })
                .collect(),
        }
    }

    /// What a limit is on, in words that follow its size. Nothing, for a total limit.
    fn limited_memory(&self, id: NodeId, cause: Cause) -> String {
        match cause {
            Cause::User => " of user memory".into(),
            Cause::Revocable => " of revocable memory".into(),
            Cause::Tag(index) => format!(" for the tag {:?}", self.nodes[id].tags[index].0),
            Cause::Evictable | Cause::Unevictable | Cause::Aborted => String::new(),
        }
    }
}
