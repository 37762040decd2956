//! The ledger as a report: who holds what.
//!
//! Each report first takes back the reservations' slack, so that its figures are exact.

use super::ledger::{Ledger, NodeId, UNLIMITED};
use crate::error::{Error, ErrorKind, size};
use crate::sync::count_step;
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// One moment of an account and those below it. It prints as an indented table.
#[derive(Clone, Debug)]
pub struct Usage(Vec<AccountUsage>);

/// One account's line in a [`Usage`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct AccountUsage {
    /// The name that it was opened with.
    pub name: String,
    /// Levels below the first account of the report.
    pub depth: usize,
    /// Bytes charged to it and its descendants.
    pub used: usize,
    /// The most that `used` has been.
    pub peak: usize,
    /// Its own limit.
    pub limit: Option<usize>,
    /// Of `used`, the user memory.
    pub user: usize,
    /// Of `used`, the revocable memory.
    pub revocable: usize,
    /// The rest of `used`: system reservations, chunks, and what is prepaid and unused.
    pub system: usize,
    /// Of `system`, what eviction could free but for pins: its chunks in memory.
    pub evictable: usize,
    /// What it is guaranteed.
    pub minimum: usize,
    /// The bytes of its own reservations, by tag.
    pub tags: BTreeMap<String, usize>,
}

/// One moment of a node and some of those below it.
pub(crate) struct Census {
    pub limit: usize,
    pub used: usize,
    /// Whether a reservation waits for room under that limit.
    pub blocked: bool,
    /// For each account that was asked about: what it uses, and how much of that cannot be evicted.
    pub accounts: Vec<(usize, usize)>,
}

impl Usage {
    /// Every account, each before its children, and siblings from the largest down.
    pub fn accounts(&self) -> &[AccountUsage] {
        &self.0
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<28} {:>11} {:>11} {:>11}", "account", "used", "peak", "limit")?;
        for line in &self.0 {
            let name = format!("{}{}", "  ".repeat(line.depth), line.name.escape_debug());
            let limit = line.limit.map_or("-".into(), |limit| size(limit).to_string());
            write!(f, "\n{name:<28} {:>11} {:>11} {limit:>11}", size(line.used), size(line.peak))?;
        }
        Ok(())
    }
}

/// One node of a subtree.
pub(super) struct SubtreeLine {
    pub node: NodeId,
    pub depth: usize,
    /// What it uses, less what its children do.
    pub own_bytes: usize,
}

impl Ledger {
    /// `top` and all below it, each before its children, and siblings from the largest down.
    pub(super) fn subtree(&self, top: NodeId) -> Vec<SubtreeLine> {
        let mut lines = Vec::new();
        // A stack rather than recursion, since a tree may be of any depth.
        let mut to_visit = vec![(top, 0)];
        while let Some((node, depth)) = to_visit.pop() {
            count_step();
            let mut below = self.children_of(node);
            below.sort_by_key(|&child| (self.nodes[child].used, Reverse(child)));
            let used_below: usize = below.iter().map(|&child| self.nodes[child].used).sum();
            let own_bytes = self.nodes[node].used.saturating_sub(used_below);
            lines.push(SubtreeLine { node, depth, own_bytes });
            to_visit.extend(below.into_iter().map(|child| (child, depth + 1)));
        }
        lines
    }

    /// What the reservations of this very node hold, by tag.
    fn bytes_by_tag(&self, node: NodeId) -> BTreeMap<String, usize> {
        let mut tags = BTreeMap::new();
        for holder in self.holders_of(node).filter(|holder| holder.charged > 0) {
            *tags.entry(holder.tag.to_string()).or_default() += holder.charged;
        }
        tags
    }

    /// The names from the root's child down to `id`. The root's own name is used only for the root.
    pub fn path_name(&self, id: NodeId) -> String {
        let mut names: Vec<_> =
            self.path(id).map(|(_, node)| node.name.escape_debug().to_string()).collect();
        names.truncate((names.len() - 1).max(1));
        names.reverse();
        names.join("/")
    }

    pub fn usage(&mut self, top: NodeId) -> Usage {
        self.reclaim_slack();
        let line = |SubtreeLine { node: id, depth, .. }| {
            let node = &self.nodes[id];
            let system = node.used - node.user.used - node.revocable.used;
            AccountUsage {
                name: node.name.to_string(),
                depth,
                used: node.used,
                peak: node.peak,
                limit: Some(node.limit).filter(|&limit| limit != UNLIMITED),
                user: node.user.used,
                revocable: node.revocable.used,
                system,
                evictable: node.used.saturating_sub(node.unevictable).min(system),
                minimum: node.minimum,
                tags: self.bytes_by_tag(id),
            }
        };
        Usage(self.subtree(top).into_iter().map(line).collect())
    }

    pub fn census(&mut self, top: NodeId, accounts: &[NodeId]) -> Census {
        self.reclaim_slack();
        let accounts = accounts.iter().map(|&id| &self.nodes[id]);
        Census {
            limit: self.nodes[top].limit,
            used: self.nodes[top].used,
            blocked: self.waiters.is_any_queued_for_total(top),
            // An unused minimum below an account makes its unevictable count the larger.
            accounts: accounts.map(|node| (node.used, node.unevictable.min(node.used))).collect(),
        }
    }

    /// The error for whatever `top` and those below it still hold.
    pub fn leak(&mut self, top: NodeId) -> Option<Error> {
        let used = Some(self.used(top)).filter(|&used| used > 0)?;
        let mut parts = Vec::new();
        for line in self.subtree(top).into_iter().filter(|line| line.own_bytes > 0) {
            let path = self.path_name(line.node);
            let mut untagged = line.own_bytes;
            for (tag, bytes) in self.bytes_by_tag(line.node) {
                parts.push(format!("{path} tag {tag:?} {}", size(bytes)));
                untagged -= bytes;
            }
            if untagged > 0 {
                parts.push(format!("{path} chunks and buffers {}", size(untagged)));
            }
        }
        let message = format!(
            "{} was closed holding {}: {}.",
            self.path_name(top),
            size(used),
            parts.join(", ")
        );
        Some(Error::new(ErrorKind::Leak, message))
    }
}
