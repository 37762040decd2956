//! The ledger in words: reports and refusals.

use super::ledger::{Budget, Shortfall, Tree};
use crate::error::{Error, ErrorKind, size};
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// How many holders a refusal names.
const HOLDERS_NAMED: usize = 4;

/// One moment of an account and those below it. It prints as an indented table.
#[derive(Clone, Debug)]
pub struct Usage(Vec<AccountUsage>);

/// One account's line in a [`Usage`].
#[derive(Clone, Debug)]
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

impl Tree {
    /// The subtree of `top` as (id, depth, bytes that are the node's own), in report order.
    fn walk(&self, top: usize) -> Vec<(usize, usize, usize)> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in &self.0 {
            children.entry(node.parent).or_default().push(id);
        }
        let (mut order, mut stack) = (Vec::new(), vec![(top, 0)]);
        while let Some((id, depth)) = stack.pop() {
            let mut below = children.remove(&Some(id)).unwrap_or_default();
            below.sort_by_key(|&child| (self.0[child].used, Reverse(child)));
            let theirs: usize = below.iter().map(|&child| self.0[child].used).sum();
            order.push((id, depth, self.0[id].used.saturating_sub(theirs)));
            stack.extend(below.into_iter().map(|child| (child, depth + 1)));
        }
        order
    }

    /// The names from the root's child down to `id`; the root's own name for the root.
    fn path_name(&self, id: usize) -> String {
        let mut names: Vec<_> = self.path(id).map(|(_, node)| node.name.escape_debug().to_string()).collect();
        names.truncate((names.len() - 1).max(1));
        names.reverse();
        names.join("/")
    }
}

impl Budget {
    pub fn path(&self) -> String {
        self.lock().path_name(self.id())
    }

    pub fn usage(&self) -> Usage {
        let tree = self.lock();
        let line = |(id, depth, _)| {
            let node: &super::ledger::Node = &tree.0[id];
            let limit = Some(node.limit).filter(|&limit| limit != usize::MAX);
            AccountUsage { name: node.name.to_string(), depth, used: node.used, peak: node.peak, limit }
        };
        Usage(tree.walk(self.id()).into_iter().map(line).collect())
    }

    /// The error for a request that is above a limit by itself.
    pub fn too_large(&self, bytes: usize) -> Option<Error> {
        let tree = self.lock();
        let (id, node) = tree.path(self.id()).find(|(_, node)| bytes > node.limit)?;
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
        let tree = self.lock();
        let mut holders = tree.walk(short.node);
        holders.sort_by_key(|&(_, _, own)| Reverse(own));
        let holders: Vec<_> = (holders.into_iter().take(HOLDERS_NAMED))
            .filter(|&(_, _, own)| own > 0)
            .map(|(id, _, own)| format!("{} {}", tree.path_name(id), size(own)))
            .collect();
        let message = format!(
            "{} needs {}, but {} has {} of {} free and {why}. Largest holders: {}.",
            tree.path_name(self.id()),
            size(bytes),
            tree.path_name(short.node),
            size(bytes.saturating_sub(short.bytes)),
            size(tree.0[short.node].limit),
            holders.join(", "),
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }
}
