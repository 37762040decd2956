//! What a change refuses, shares and keeps.

use super::{ids, manual, store};
use crate::support::tables::sample;
use arrow_array::*;
use forebay::{Error, ErrorKind, Layout, MIB, Result, TableWriter, col};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

fn kind<T>(outcome: Result<T>) -> ErrorKind {
    outcome.err().expect("it is refused").kind()
}

#[test]
fn a_refused_change_changes_nothing() {
    let store = store();
    let table = manual(&store, [0..10, 10..20]);
    let (partition, used) = (table.partition(0).unwrap(), store.stats().used);
    let text = RecordBatch::try_from_iter([
        ("id", Arc::new(StringArray::from(vec!["3"])) as ArrayRef),
        ("noise", sample(3..4).column(1).clone()),
        ("name", sample(3..4).column(2).clone()),
    ]);
    let text = text.unwrap();

    assert_eq!(kind(table.delete(&[3, 20])), ErrorKind::NotFound);
    assert_eq!(kind(partition.delete(&[3, u64::MAX])), ErrorKind::NotFound);
    assert_eq!(kind(table.delete_where(col("id").eq("3"))), ErrorKind::TypeMismatch);
    assert_eq!(kind(table.append(0, &text)), ErrorKind::TypeMismatch);
    assert_eq!(kind(table.replace(0, ["id"], &text)), ErrorKind::TypeMismatch);
    assert_eq!(kind(table.replace(0, ["ID"], &sample(3..4))), ErrorKind::NotFound);
    assert_eq!(kind(table.replace(0, [""; 0], &sample(3..4))), ErrorKind::InvalidInput);
    assert_eq!(kind(table.scan().limit(1).edit(|_, _| Ok(()))), ErrorKind::InvalidInput);
    assert_eq!(
        kind(table.scan().edit(|_, it| it.delete(&vec![true].into()))),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        kind(table.scan().edit(|_, _| table.delete(&[0]).map(drop))),
        ErrorKind::InvalidInput
    );
    assert_eq!(kind(table.scan().edit(|_, _| table.compact().map(drop))), ErrorKind::InvalidInput);

    assert_eq!(table.partition(0).unwrap().ticket(), partition.ticket());
    assert_eq!((ids(table.scan()), store.stats().used), (Vec::from_iter(0..20), used));
}

#[test]
fn an_edit_that_fails_or_panics_half_way_changes_nothing() {
    let store = store();
    let table = manual(&store, [0..10, 10..20]);
    for panics in [false, true] {
        let mut calls = 0;
        let edit = table.scan();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            edit.edit(|batch, edit| {
                edit.delete(&vec![true; batch.num_rows()].into())?;
                edit.append(&sample(50..60))?;
                calls += 1;
                assert!(calls < 2 || !panics);
                if calls < 2 { Ok(()) } else { Err(Error::external("no")) }
            })
        }));
        assert_eq!(outcome.ok().map(|it| it.is_err()), (!panics).then_some(true));
        assert_eq!(ids(table.scan()), Vec::from_iter(0..20));
    }
    assert_eq!(table.delete(&[0]).unwrap(), 1);
}

#[test]
fn a_changed_version_is_stale_and_a_rewritten_one_is_freed() {
    let store = store();
    let table = manual(&store, Some(0..10));
    let old = table.partition(0).unwrap();
    assert_eq!(table.delete_where(col("id").gt(99)).unwrap(), 0);
    assert_eq!(store.resolve(&old.ticket()).unwrap().version(), old.version());

    let new = old.delete(&[0, 0, 9]).unwrap();
    assert_eq!(kind(store.resolve(&old.ticket())), ErrorKind::Stale);
    assert_eq!(kind(old.delete(&[1])), ErrorKind::Stale);
    assert_eq!(kind(old.scan().edit(|_, _| Ok(()))), ErrorKind::Stale);
    assert_eq!((ids(old.scan()), ids(new.scan())), ((0..10).collect(), (1..9).collect()));

    table.writer(0).unwrap().finish().unwrap();
    assert_eq!(kind(store.resolve(&old.ticket())), ErrorKind::Freed);
    assert_eq!(kind(new.delete(&[1])), ErrorKind::Freed);
    table.free();
    assert_eq!(kind(table.append(0, &sample(0..1))), ErrorKind::Freed);
    assert_eq!(kind(table.compact()), ErrorKind::Freed);
}

#[test]
fn a_table_that_is_rebuilt_cannot_be_changed() {
    let store = store();
    let rebuild = |_, writer: &mut TableWriter| writer.write(&sample(0..5));
    let table = store.unnamed_dataset().rebuild(rebuild).table(sample(0..0).schema()).unwrap();
    assert_eq!(kind(table.append(0, &sample(0..1))), ErrorKind::InvalidInput);
    assert_eq!(kind(table.delete_where(true)), ErrorKind::InvalidInput);
}

#[test]
fn an_append_is_refused_while_a_computation_would_replace_it() {
    let store = store();
    let table = manual(&store, None);
    let computed = table.get_or_compute(0, |writer| {
        assert_eq!(kind(table.append(0, &sample(9..10))), ErrorKind::AlreadyExists);
        writer.write(&sample(0..2))
    });
    computed.and_then(|_| table.append(0, &sample(9..10))).unwrap();
    assert_eq!(ids(table.scan()), [0, 1, 9]);
}

#[test]
fn a_version_costs_only_what_it_touches_and_goes_with_its_last_reader() {
    let store = store();
    let table = manual(&store, (0..100).map(|at| at * 1000..at * 1000 + 1000));
    let (before, mut scan) = (store.stats(), table.scan().open().unwrap());
    table.delete(&[500]).unwrap();
    assert_eq!((store.stats().chunks, table.summary().old_versions), (before.chunks, 1));
    assert!(store.stats().used > before.used);

    table.delete_where(true).unwrap();
    assert_eq!(scan.by_ref().map(|it| it.unwrap().num_rows()).sum::<usize>(), 100_000);
    drop(scan);
    assert_eq!((store.stats().chunks, table.summary().old_versions), (0, 0));
    assert!(store.stats().used < 4096);
}

#[test]
fn deletes_fold_into_one_bitmap_and_load_nothing() {
    let store = store();
    let table = manual(&store, Some(0..5000));
    store.account().spill().unwrap();
    table.delete(&[7]).unwrap();
    let metadata = table.summary().metadata_bytes;
    (0..2000).for_each(|_| assert_eq!(table.delete(&[7]).unwrap(), 1));
    assert!(table.summary().metadata_bytes <= metadata + 16);
    assert_eq!((table.summary().deleted_rows, store.stats().disk_bytes_read), (2001, 0));
    assert_eq!(ids(table.scan()), Vec::from_iter((0..7).chain(2008..5000)));
}

#[test]
fn a_change_with_no_room_changes_nothing() {
    let store = crate::support::small(0).no_spill().build().unwrap();
    let table = manual(&store, Some(0..100));
    let filler = store.account().reserve(4 * MIB - store.stats().used).unwrap();
    assert_eq!(kind(table.delete(&[1])), ErrorKind::OutOfMemory);
    assert_eq!(kind(table.append(0, &sample(100..101))), ErrorKind::OutOfMemory);
    drop(filler);
    assert_eq!(ids(table.scan()), Vec::from_iter(0..100));
}

#[test]
fn keys_of_floats_and_dictionaries_match_as_filters_do() {
    let batch = |numbers: &[f64], names: &[Option<&str>]| {
        let names: DictionaryArray<types::Int8Type> = names.iter().copied().collect();
        let columns: [(_, ArrayRef, _); 2] = [
            ("x", Arc::new(Float64Array::from(numbers.to_vec())), true),
            ("name", Arc::new(names), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    for layout in [Layout::Compact, Layout::Plain] {
        let old =
            batch(&[f64::NAN, 0., 1., 1., 2.], &[Some("a"), Some("a"), Some("a"), None, Some("b")]);
        let store = store();
        let table = store.unnamed_dataset().layout(layout).table(old.schema()).unwrap();
        table.append(0, &old).unwrap();
        let new = batch(&[2., -f64::NAN, -0., 1.], &[Some("a"), Some("a"), Some("a"), None]);
        assert_eq!(table.replace(1, ["x", "name"], &new).unwrap(), 3);
        let kept = [old.slice(2, 1), old.slice(4, 1), new];
        crate::support::tables::assert_same_rows(table.scan().open().unwrap(), &kept);
    }
}
