//! An abort reaches a grouper in every phase, and no rival keeps it from finishing.

use crate::support::group_states::{Digest, Trace, builder};
use crate::support::rival::beside_every_rival;
use crate::support::{assert_nothing_held, small};
use forebay::buffer::RecordGrouper;
use forebay::{ErrorKind, MIB, Result};
use std::ops::Range;

/// Pushes one row for each of these keys, which take 400 bytes.
fn push_keys(grouper: &mut RecordGrouper<Digest>, keys: Range<usize>) {
    for key in keys {
        grouper.push(&key.to_le_bytes().repeat(50), |state| state.update(key)).unwrap();
    }
}

#[test]
fn an_abort_fails_the_next_call_even_if_that_needs_no_memory() {
    /// Brings the buffer to some phase, aborts it with the second argument, and makes one more call.
    type Call = fn(RecordGrouper<Digest>, &dyn Fn()) -> Result<()>;
    let calls: [Call; 4] = [
        |mut grouper, abort| {
            abort();
            grouper.push(b"", |_| {})
        },
        |mut grouper, abort| {
            abort();
            grouper.answer_revocation()
        },
        |grouper, abort| {
            abort();
            grouper.finish().map(drop)
        },
        |grouper, abort| {
            let mut groups = grouper.finish().unwrap();
            groups.next_group().unwrap();
            abort();
            groups.next_group().map(drop)
        },
    ];
    for (number, call) in calls.into_iter().enumerate() {
        let store = small(0).build().unwrap();
        let query = store.account().child("query").open().unwrap();
        let mut grouper = builder(&query).records().unwrap();
        push_keys(&mut grouper, 0..3);
        let outcome = call(grouper, &|| query.abort("cancelled"));
        assert_eq!(outcome.map_err(|it| it.kind()), Err(ErrorKind::Aborted), "call {number}");
        assert_nothing_held(&store);
    }
}

#[test]
fn an_abort_ends_the_merge_of_a_partition() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let mut to_abort = Some(query.clone());
    let merge = move |_: &mut Digest, _| {
        to_abort.take().expect("nothing is merged after the abort").abort("cancelled");
    };
    let mut grouper = RecordGrouper::builder(&query, merge).compress(false).records().unwrap();
    (0..2).for_each(|_| push_keys(&mut grouper, 0..10_000));
    let mut groups = grouper.finish().unwrap();
    assert_eq!(groups.next_group().unwrap_err().kind(), ErrorKind::Aborted);
    assert_nothing_held(&store);
}

#[test]
fn a_rival_of_any_kind_may_take_all_that_is_left_in_any_phase() {
    const KEYS: usize = 4000;
    const STEP: usize = 500;
    beside_every_rival(&[0, 6, 17], |query, take_the_rest| {
        let mut grouper = builder(query).compress(false).records().unwrap();
        for first in (0..KEYS).step_by(STEP).chain((0..KEYS).step_by(STEP)) {
            take_the_rest();
            push_keys(&mut grouper, first..first + STEP);
        }
        let mut groups = grouper.finish().unwrap();
        let mut keys = Vec::new();
        while let Some((key, state)) = groups.next_group().unwrap() {
            assert_eq!(state.count, 2);
            keys.push(usize::from_le_bytes(*key.first_chunk().unwrap()));
            if keys.len() % STEP == 0 {
                take_the_rest();
            }
        }
        keys.sort_unstable();
        assert!(keys.into_iter().eq(0..KEYS));
    });
}

#[test]
fn groupers_that_have_given_their_tables_back_leave_room_for_a_neighbour() {
    let store = small(0).memory(32 * MIB).build().unwrap();
    let admit = |_| builder(store.account()).compress(false).records().unwrap();
    let mut groupers = Vec::from_iter((0..18).map(admit));
    for grouper in &mut groupers {
        push_keys(grouper, 0..8000);
        // This is refused, and has the grouper asked for its table.
        store.account().reserve(store.account().available() + 1).unwrap_err();
        grouper.answer_revocation().unwrap();
    }
    store.account().reserve(4 * MIB).unwrap();
}
