//! Async calls that meet a change of their table.

use super::*;
use crate::support::tables::sample;
use crate::support::{self, eventually};
use forebay::{ErrorKind, MIB, Result, Store, Table};

/// A table with one row, in partition 0.
fn one_row() -> Result<(Store, Table)> {
    let store = small(2).memory(64 * MIB).build()?;
    let table = store.unnamed_dataset().table(sample(0..1).schema())?;
    table.append(0, &sample(0..1))?;
    Ok((store, table))
}

/// Starts an async edit, which holds the change lock until the latch is opened.
fn hold_change_lock(table: &Table) -> Arc<Latch> {
    let latch = Arc::new(Latch::default());
    latch.set_shut(true);
    let (began, has_begun) = mpsc::channel();
    let edit_latch = latch.clone();
    let edit = table.scan().edit_async(move |_, _| {
        _ = began.send(());
        edit_latch.pass();
        Ok(())
    });
    assert!(block_on(poll_once(edit)).is_none());
    has_begun.recv().unwrap();
    latch
}

#[test]
fn a_computation_that_is_dropped_while_it_publishes_does_not_appear() -> Result<()> {
    let (store, table) = one_row()?;
    let latch = hold_change_lock(&table);
    let dropped = table.get_or_compute_async(1, async |_| Ok(()));
    assert!(block_on(poll_once(dropped)).is_none());
    latch.set_shut(false);
    // This waits for the dropped calls, and then finds that the table is still there.
    store.account().clone().close().unwrap_err();
    assert_eq!(table.partition(1).unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

#[test]
fn a_free_that_is_dropped_during_a_change_goes_on() -> Result<()> {
    let (_store, table) = one_row()?;
    let latch = hold_change_lock(&table);
    assert!(block_on(poll_once(table.free_partition_async(0))).is_none());
    latch.set_shut(false);
    eventually("the partition is freed", || table.partition(0).is_err());
    Ok(())
}

#[test]
fn a_computation_that_awaits_an_edit_which_needs_it_gets_an_error_and_no_hang() -> Result<()> {
    let (_store, table) = one_row()?;
    let outcome = run(table.get_or_compute_async(1, async |_| {
        let same = table.clone();
        let edit =
            table.scan().edit_async(move |_, _| same.get_or_compute(1, |_| Ok(())).map(drop));
        edit.await.map(drop)
    }));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Deadlock);
    Ok(())
}

#[test]
fn queued_changes_do_not_stand_before_other_calls() {
    support::alone(|| {
        let (store, table) = one_row().unwrap();
        let latch = Arc::new(Latch::default());
        latch.set_shut(true);
        let edit = |_| {
            let latch = latch.clone();
            Box::pin(table.scan().edit_async(move |_, _| {
                latch.pass();
                Ok(())
            }))
        };
        let mut edits: Vec<_> = (0..100).map(edit).collect();
        let mut poll_all =
            || edits.iter_mut().for_each(|edit| assert!(block_on(is_pending(edit.as_mut()))));
        // They all come to wait for one change, whose end wakes them together.
        let earlier_change = hold_change_lock(&table);
        poll_all();
        earlier_change.set_shut(false);
        table.append(0, &sample(1..2)).unwrap();
        poll_all();
        // Calls start in order, so any edit that was offloaded has a thread after this.
        block_on(store.account().offload(|| ()));
        #[cfg(target_os = "linux")]
        assert!(call_threads() < 10);
        latch.set_shut(false);
        assert!(run_all(edits).iter().all(Result::is_ok));
    });
}
