//! Edits that wait for each other: one gives way, and the others finish.

use super::{ids, manual, store};
use crate::support::run_together;
use crate::support::tables::sample;
use forebay::{ErrorKind, Result, Table, col};
use std::sync::{Arc, Barrier};

/// Each thread edits its own table, deleting every row. Once all are inside their edits, each does
/// `inner` to the table of the next. Returns the outcomes of the edits.
fn edit_in_a_ring(tables: &[Table], inner: fn(&Table) -> Result<()>) -> Vec<Result<u64>> {
    let all_inside = Arc::new(Barrier::new(tables.len()));
    run_together((0..tables.len()).map(|at| {
        let own = tables[at].clone();
        let next = tables[(at + 1) % tables.len()].clone();
        let all_inside = all_inside.clone();
        move || {
            own.scan().edit(|batch, edit| {
                all_inside.wait();
                inner(&next)?;
                edit.delete(&vec![true; batch.num_rows()].into())
            })
        }
    }))
}

fn failures(outcomes: &[Result<u64>]) -> Vec<ErrorKind> {
    outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind())).collect()
}

#[test]
fn exactly_one_edit_of_a_ring_fails_whatever_change_each_makes_to_the_next() {
    let changes: [fn(&Table) -> Result<()>; 5] = [
        |table| table.scan().edit(|_, _| Ok(())).map(drop),
        |table| table.append(1, &sample(50..51)).map(drop),
        |table| table.delete_where(col("id").gt(99)).map(drop),
        |table| table.replace(1, ["id"], &sample(50..51)).map(drop),
        |table| table.writer(1)?.finish().map(drop),
    ];
    for change in changes {
        for count in [2, 5] {
            let store = store();
            let tables: Vec<_> = (0..count).map(|_| manual(&store, Some(0..10))).collect();
            let outcomes = edit_in_a_ring(&tables, change);
            assert_eq!(failures(&outcomes), [ErrorKind::Deadlock]);
            for (table, outcome) in tables.iter().zip(outcomes) {
                let rows_left = table.partition(0).unwrap().rows();
                assert_eq!(rows_left, if outcome.is_ok() { 0 } else { 10 });
            }
        }
    }
}

#[test]
fn a_ring_through_two_stores_is_found_too() {
    let stores = [store(), store()];
    let tables = stores.each_ref().map(|store| manual(store, Some(0..10)));
    let outcomes = edit_in_a_ring(&tables, |table| table.append(1, &sample(0..1)).map(drop));
    assert_eq!(failures(&outcomes), [ErrorKind::Deadlock]);
}

#[test]
fn compactions_inside_edits_do_not_deadlock() {
    let store = store();
    let tables = [(); 2].map(|()| manual(&store, Some(0..10)));
    for table in &tables {
        table.delete(&[0]).unwrap();
    }
    let outcomes = edit_in_a_ring(&tables, |table| table.compact().map(drop));
    assert_eq!(failures(&outcomes), [ErrorKind::Deadlock]);
}

/// `free_partition` has no error to give, so it goes ahead, and the edit that it overtook fails.
#[test]
fn freeing_partitions_inside_edits_does_not_deadlock() {
    let store = store();
    let tables = [(); 2].map(|()| manual(&store, Some(0..10)));
    let outcomes = edit_in_a_ring(&tables, |table| {
        assert!(table.free_partition(0));
        Ok(())
    });
    assert_eq!(failures(&outcomes), [ErrorKind::InvalidInput]);
    assert!(tables.iter().all(|table| table.partitions().is_empty()));
}

#[test]
fn an_edit_does_not_bring_back_a_partition_that_was_freed_under_it() {
    let store = store();
    let table = manual(&store, Some(0..10));
    let outcome = table.scan().edit(|batch, edit| {
        table.free_partition(0);
        edit.append(batch)
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Freed);
    assert!(!table.contains(0));
}

#[test]
fn edits_that_nest_in_one_order_all_succeed() {
    let store = store();
    let tables = [(); 3].map(|()| manual(&store, Some(0..1)));
    let outcomes = run_together([0, 0, 1, 1].map(|outer| {
        let tables = tables.clone();
        move || {
            (0..50).try_for_each(|_| {
                let first_rows = tables[outer].partition(0)?.scan();
                first_rows.edit(|batch, _| tables[outer + 1].append(1, batch).map(drop)).map(drop)
            })
        }
    }));
    outcomes.into_iter().for_each(Result::unwrap);
    assert_eq!(tables.map(|table| ids(table.scan()).len()), [1, 101, 101]);
}
