//! The indexes that are kept up lazily, against a pass over every node and holder.

use super::*;
use std::cmp::Reverse;

/// A tree of accounts, some of them prepaid, which random calls keep changing.
struct Churn {
    rng: fastrand::Rng,
    ledger: Ledger,
    nodes: Vec<NodeId>,
    holders: Vec<Held>,
}

impl Churn {
    fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, ledger: ledger(100 * MIB), nodes: vec![ROOT], holders: Vec::new() }
    }

    fn any_node(&mut self) -> NodeId {
        self.nodes[self.rng.usize(..self.nodes.len())]
    }

    fn step(&mut self) {
        let node = self.any_node();
        let Self { rng, ledger, nodes, holders } = self;
        let bytes = rng.usize(1..50);
        let kind = if rng.u8(..4) == 0 { Kind::User } else { Kind::Revocable };
        let held = rng.choice(0..holders.len());
        match (rng.u8(..10), held) {
            (0, _) => nodes.push(ledger.add_node(node, "", None)),
            (1, _) if node != ROOT => ledger.guarantee(node, 0, 2 * bytes).unwrap(),
            (2, _) if node != ROOT && ledger.children_of(node).is_empty() => {
                let own = holders.extract_if(.., |held| held.node == node);
                own.for_each(|held| ledger.remove_holder(held.id));
                ledger.remove_node(node);
                nodes.retain(|&other| other != node);
            }
            (3, Some(at)) => ledger.more(&holders[at], bytes).unwrap(),
            (4, Some(at)) => ledger.shrink(holders[at].id, bytes),
            (5, Some(at)) => ledger.convert(holders[at].id, kind).unwrap(),
            (6, Some(at)) => ledger.remove_holder(holders.swap_remove(at).id),
            (7, _) => _ = ledger.reclaim_slack(),
            _ => holders.push(ledger.hold(node, kind, bytes)),
        }
    }

    fn is_within(&self, node: NodeId, top: NodeId) -> bool {
        self.ledger.path(node).any(|(id, _)| id == top)
    }
}

#[test]
fn the_largest_accounts_are_those_that_a_full_pass_finds() {
    for seed in 0..100 {
        let mut churn = Churn::new(seed);
        for _ in 0..40 {
            (0..churn.rng.usize(..8)).for_each(|_| churn.step());
            let top = churn.any_node();
            let nodes = &churn.ledger.nodes;
            let held = |id: NodeId| nodes[id].used.max(nodes[id].prepaid);
            let own_bytes = |id| {
                let children = nodes.iter().filter(|(_, node)| node.parent == Some(id));
                held(id).saturating_sub(children.map(|(child, _)| held(child)).sum())
            };
            let within = churn.nodes.iter().filter(|&&node| churn.is_within(node, top));
            let mut expected = Vec::from_iter(within.map(|&id| own_bytes(id)).filter(|&it| it > 0));
            expected.sort_by_key(|&bytes| Reverse(bytes));
            expected.truncate(4);

            let found = churn.ledger.largest_accounts(top, 4);
            assert!(found.iter().all(|&(id, bytes)| own_bytes(id) == bytes), "seed {seed}");
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.1)), expected, "seed {seed}");
        }
    }
}

#[test]
fn the_next_holder_to_ask_is_the_one_that_a_full_pass_finds() {
    for seed in 0..100 {
        let mut churn = Churn::new(seed);
        for _ in 0..40 {
            (0..churn.rng.usize(..8)).for_each(|_| churn.step());
            let top = churn.any_node();
            churn.ledger.update_revocable_holders(crate::sync::now());
            let ledger = &churn.ledger;
            let candidates = ledger.holders.iter().filter_map(|(id, holder)| {
                let node = &ledger.nodes[holder.node];
                let gain = holder.charged.min(node.used.saturating_sub(node.prepaid));
                let is_askable = holder.kind == Kind::Revocable && gain > 0;
                (is_askable && churn.is_within(holder.node, top)).then_some((
                    Reverse(gain),
                    holder.holding_since,
                    id,
                ))
            });
            let expected = candidates.min().map(|(Reverse(gain), _, id)| (id, gain));
            assert_eq!(ledger.next_to_ask(top), expected, "seed {seed}");
        }
    }
}
