//! Importing tables of every encoding and of random types, and reading what gets in in every way.

#![no_main]

#[path = "../../../tests/support/arrays.rs"]
mod arrays;
#[path = "../../../tests/support/encodings.rs"]
mod encodings;

use arrow_array::{RecordBatch, Scalar};
use arrow_schema::{DataType, Field};
use forebay::{Dataset, Layout, Result, Store, TablePartition, col};
use std::sync::LazyLock;

fn sources() -> impl Iterator<Item = (Layout, RecordBatch)> {
    let (all, text) = (encodings::every_encoding(1100), encodings::shared_tables().slice(0, 1500));
    let alone = |it: RecordBatch| (0..it.num_columns()).map(move |at| it.project(&[at]).unwrap());
    // These columns are encoded against each other.
    let related = [[4, 18], [7, 19]].map(|pair| all.project(&pair).unwrap());
    let random = (0..200).map(|seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        // The fields of a struct are stored as columns, so the last fifth have two levels of those.
        let data_type = match seed {
            ..160 => arrays::random_type(rng, seed as usize % 3),
            _ => random_struct(rng, 2),
        };
        let column = ("any", arrays::random_array(rng, &data_type, 70), true);
        let layout = if seed % 4 == 0 { Layout::Plain } else { Layout::Compact };
        (layout, RecordBatch::try_from_iter_with_nullable([column]).unwrap())
    });
    let logs = alone(encodings::logs_and_identifiers())
        .chain([encodings::prose().slice(0, 1000), encodings::nested_structs(100)]);
    let compact = alone(all).chain(alone(text)).chain(related).chain(logs);
    compact.map(|it| (Layout::Compact, it)).chain(random)
}

fn random_struct(rng: &mut fastrand::Rng, levels: usize) -> DataType {
    let last =
        if levels > 1 { random_struct(rng, levels - 1) } else { arrays::random_type(rng, 0) };
    let first = Field::new("a", arrays::random_type(rng, 1), true);
    DataType::Struct(vec![first, Field::new("b", last, true)].into())
}

static TABLES: LazyLock<(Store, Vec<Dataset>)> = LazyLock::new(|| {
    let (store, mut inputs) = (forebay_fuzz::store(), Vec::new());
    let table = |(layout, batch): (_, RecordBatch)| {
        let table = store.unnamed_dataset().layout(layout).table(batch.schema()).unwrap();
        inputs.push(forebay_fuzz::input_of(inputs.len(), &table.append(0, &batch).unwrap()));
        table.free_partition(0);
        Dataset::clone(&table)
    };
    let tables = sources().map(table).collect();
    forebay_fuzz::sow(inputs);
    (store, tables)
});

/// Counts a batch's rows, once Arrow has found all of it valid.
fn checked(batch: Result<RecordBatch>) -> u64 {
    let batch = batch.unwrap();
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    batch.num_rows() as u64
}

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TABLES); }, |input: &[u8]| {
    forebay_fuzz::import(&TABLES.1, input, |_, partition| {
        let (rows, table) = (partition.rows(), TablePartition::try_from(partition).unwrap());
        assert_eq!(table.scan().open().unwrap().map(checked).sum::<u64>(), rows);
        let (known, _) = (table.statistics().remove(0), table.column_sizes());
        let by_value = known.max.map(|max| [col(0).lt(Scalar::new(max.value.clone())), col(0).is_in_array(&max.value)]);
        for filter in by_value.into_iter().flatten().chain([col(0).is_null(), col(0).contains("e")]) {
            // Not every filter suits every type.
            let Ok(batches) = table.scan().filter(filter).open() else { continue };
            assert!(batches.map(checked).sum::<u64>() <= rows);
        }
        // Most tables have no such fields.
        for path in ["any.a", "any.b", "any.b.a", "any.b.b"] {
            let Ok(batches) = table.scan().columns([path]).open() else { continue };
            assert_eq!(batches.map(checked).sum::<u64>(), rows);
            for filter in [col(path).is_null(), col(path).gt(0), col(path).contains("e")] {
                let Ok(batches) = table.scan().filter(filter).open() else { continue };
                assert!(batches.map(checked).sum::<u64>() <= rows);
            }
        }
        if rows > 0 {
            assert_eq!(checked(table.fetch(&[rows - 1, 0, rows / 2])), 3);
            let rest = table.delete(&[rows / 2]).unwrap().scan().open().unwrap();
            assert_eq!(rest.map(checked).sum::<u64>(), rows - 1);
        }
    });
});
