//! The ledger's cost follows the work, and not the number of accounts and holders.
//!
//! Each test has ten times as many of them do the same thing each, and compares the
//! [steps](crate::sync::count_step) taken.

use super::*;
use crate::sync::{assert_growth, count_steps};
use std::task::Waker;

/// As many accounts below the root as suit the `scale`, each with a holder of 1 KiB.
fn queries(ledger: &mut Ledger, kind: Kind, scale: usize) -> Vec<Held> {
    let open = |_| {
        let node = ledger.add_node(ROOT, "query", None);
        ledger.hold(node, kind, KIB)
    };
    Vec::from_iter((0..100 * scale).map(open))
}

#[test]
fn revocation_costs_the_same_for_each_holder() {
    for order in [RevocationOrder::Largest, RevocationOrder::Oldest] {
        assert_growth(10, 13.0, |scale| {
            let policy = RevocationPolicy { order, ..Default::default() };
            let mut ledger = Ledger::new(101 * KIB * scale, policy);
            count_steps(|| {
                // The store stays past its mark, so every grow looks for holders to ask.
                let holders = queries(&mut ledger, Kind::Revocable, scale);
                for held in &holders {
                    ledger.more(held, 1).unwrap();
                    ledger.revoke_in_store(KIB);
                    ledger.answer_revocation(held.id);
                }
                holders.iter().for_each(|held| ledger.remove_holder(held.id));
            })
        });
    }
}

#[test]
fn revocation_below_an_account_does_not_pass_the_holders_of_others() {
    assert_growth(10, 13.0, |scale| {
        let mut ledger = ledger(100 * MIB);
        let holders = queries(&mut ledger, Kind::Revocable, scale);
        count_steps(|| {
            for held in &holders {
                assert!(!held.signals.is_revoked());
                ledger.set_limit(held.node, None, KIB);
                assert!(held.signals.is_revoked());
            }
        })
    });
}

#[test]
fn a_refusal_names_the_largest_holders_without_passing_the_rest() {
    assert_growth(10, 13.0, |scale| {
        let mut ledger = ledger(MIB);
        let holders = queries(&mut ledger, Kind::User, scale);
        count_steps(|| {
            for held in &holders {
                ledger.more(held, 1).unwrap();
                let shortfall = ledger.more(held, MIB).unwrap_err();
                let error = ledger.refusal(held.node, MIB, shortfall, "");
                assert_eq!(error.memory_shortage().unwrap().largest_holders[0].bytes, KIB + 1);
            }
        })
    });
}

#[test]
fn calls_on_one_account_do_not_pass_the_others() {
    let calls: [fn(&mut Ledger, NodeId); 4] = [
        |ledger, node| assert_eq!(ledger.usage(node).accounts()[0].tags["tag"], KIB),
        |ledger, node| assert!(ledger.leak(node).is_some()),
        |ledger, node| ledger.set_tag_limit(node, "tag", MIB),
        |ledger, node| ledger.abort(node, "cancelled"),
    ];
    for call in calls {
        assert_growth(10, 13.0, |scale| {
            let mut ledger = ledger(100 * MIB);
            let holders = queries(&mut ledger, Kind::User, scale);
            for held in &holders {
                assert!(
                    ledger.poll_abort(held.node, &mut None, Waker::noop().clone()).is_pending()
                );
            }
            count_steps(|| holders.iter().for_each(|held| call(&mut ledger, held.node)))
        });
    }
}
