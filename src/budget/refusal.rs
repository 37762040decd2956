//! Requests that can never be granted, and the words for those that are refused.

use super::holding::Holding;
use super::ledger::Budget;
use super::tree::{Cause, Shortfall, Tree};
use crate::error::{Error, ErrorKind, Result, size};
use std::cmp::Reverse;

/// How many holders a refusal names.
const HOLDERS_NAMED: usize = 4;

impl Tree {
    /// The limit behind a cause, and what to call the memory under it.
    fn limit_of(&self, node: usize, cause: Cause) -> (usize, String) {
        let node = &self.nodes[node];
        match cause {
            Cause::User => (node.user.limit, " of user memory".into()),
            Cause::Revocable => (node.revocable.limit, " of revocable memory".into()),
            Cause::Tag(at) => {
                (node.tags[at].1.limit, format!(" for the tag {:?}", node.tags[at].0))
            }
            Cause::Chunks | Cause::Firm | Cause::Aborted => (node.limit, String::new()),
        }
    }

    /// The error of the nearest abort on the path from a node to the root.
    pub fn abort_error(&self, node: usize) -> Option<Error> {
        let (id, reason) =
            self.path(node).find_map(|(id, node)| Some((id, node.aborted.as_ref()?)))?;
        let message = format!("{} was aborted: {reason}", self.path_name(id));
        Some(Error::new(ErrorKind::Aborted, message))
    }
}

impl Budget {
    /// The error of the nearest abort on the path.
    pub fn aborted(&self) -> Option<Error> {
        self.lock().abort_error(self.id())
    }

    /// The error for a request that is above a limit by itself.
    pub fn too_large(&self, bytes: usize) -> Option<Error> {
        let tree = self.lock();
        // A guarantee that covers it holds whatever the limits above it have become.
        let mut unguaranteed = tree.path(self.id()).take_while(|(_, node)| node.minimum < bytes);
        let (id, node) = unguaranteed.find(|(_, node)| bytes > node.limit)?;
        let message = format!(
            "{} needs {} in one piece, which is more than the whole limit of {} ({}). \
             Raise the limit or split the value.",
            tree.path_name(self.id()),
            size(bytes),
            tree.path_name(id),
            size(node.limit),
        );
        Some(Error::new(ErrorKind::TooLarge, message))
    }

    /// The error for a request that nothing could make room for. `why` follows "and".
    pub fn refusal(&self, bytes: usize, short: Shortfall, why: &str) -> Error {
        if let Some(aborted) = self.aborted().filter(|_| short.cause == Cause::Aborted) {
            return aborted;
        }
        let tree = self.lock();
        let (limit, of) = tree.limit_of(short.node, short.cause);
        let promised = tree.lenders > 0 || tree.waiters.len() > 1;
        let why = match short.cause {
            Cause::Firm if promised => "the rest is held, guaranteed or waited for",
            Cause::Chunks | Cause::Firm => why,
            _ => "the rest is held",
        };
        let mut holders = tree.walk(short.node);
        holders.sort_by_key(|&(_, _, own)| Reverse(own));
        let holders: Vec<_> = (holders.into_iter().take(HOLDERS_NAMED))
            .filter(|&(_, _, own)| own > 0)
            .map(|(id, _, own)| format!("{} {}", tree.path_name(id), size(own)))
            .collect();
        let message = format!(
            "{} needs {}, but {} has {} of {}{of} free and {why}. Largest holders: {}.",
            tree.path_name(self.id()),
            size(bytes),
            tree.path_name(short.node),
            size(bytes.saturating_sub(short.bytes)),
            size(limit),
            holders.join(", "),
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }
}

impl Holding {
    /// Fails if `bytes` more are above a limit by themselves, so that nothing could make room.
    pub fn check_possible(&self, bytes: usize) -> Result<()> {
        if let Some(error) = self.budget.aborted().or_else(|| self.budget.too_large(bytes)) {
            return Err(error);
        }
        let tree = self.budget.lock();
        let holder = &tree.holders[self.id];
        let gauges = tree.path(holder.node).flat_map(|(id, node)| {
            node.gauges(holder).map(move |(gauge, cause)| (id, gauge, cause))
        });
        let Some((id, _, cause)) = { gauges }.find(|(_, gauge, _)| bytes > gauge.limit) else {
            return Ok(());
        };
        let (limit, of) = tree.limit_of(id, cause);
        let message = format!(
            "{} needs {}, which is more than the whole limit of {} ({}{of}).",
            tree.path_name(holder.node),
            size(bytes),
            tree.path_name(id),
            size(limit)
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}
