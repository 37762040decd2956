//! Dictionary and run-end encoded columns give what they give on stock DataFusion.

use crate::{joins::stingy, support::*};
use datafusion::arrow::array::*;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int8Type, Int32Type, Schema};
use datafusion::prelude::{SessionConfig, SessionContext, col};
use forebay_datafusion::SessionExt;
use std::sync::Arc;

const COLUMNS: [&str; 9] = [
    "dict_int",
    "dict_long",
    "dict_date",
    "dict_decimal",
    "dict_text",
    "dict_with_null",
    "runs_int",
    "runs_text",
    "runs_float",
];

/// `id`, a flag `b`, the same flag in runs, and [`COLUMNS`], which have runs and nulls.
fn encoded(seed: u64, rows: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut value = None;
    let mut ints = Int32Builder::new();
    for _ in 0..rows {
        if rng.u8(..4) == 0 {
            value = (rng.u8(..8) > 0).then(|| rng.i32(..).rem_euclid(40));
        }
        ints.append_option(value);
    }
    let ints = ints.finish();
    let flags = BooleanArray::from_iter((0..rows).map(|_| Some(rng.u8(..3) > 0)));

    let dictionary = |key: DataType, values: DataType| {
        let plain = cast(&ints, &values).unwrap();
        cast(&plain, &DataType::Dictionary(key.into(), values.into())).unwrap()
    };
    let runs = |plain: &dyn Array, values: DataType| {
        let plain = cast(plain, &values).unwrap();
        let ends = Field::new("run_ends", DataType::Int32, false);
        cast(
            &plain,
            &DataType::RunEndEncoded(ends.into(), Field::new("values", values, true).into()),
        )
        .unwrap()
    };
    // Here a null is a value of the dictionary, and no key is null.
    let keys = Int8Array::from_iter_values(ints.iter().map(|it| it.map_or(40, |it| it as i8)));
    let values = Int32Array::from_iter((0..40).map(Some).chain([None]));
    let with_null = DictionaryArray::<Int8Type>::new(keys, Arc::new(values));

    let columns: [ArrayRef; 9] = [
        dictionary(DataType::Int8, DataType::Int32),
        dictionary(DataType::UInt16, DataType::Int64),
        dictionary(DataType::Int32, DataType::Date32),
        dictionary(DataType::Int32, DataType::Decimal128(9, 2)),
        dictionary(DataType::Int32, DataType::Utf8),
        Arc::new(with_null),
        runs(&ints, DataType::Int32),
        runs(&ints, DataType::Utf8),
        runs(&ints, DataType::Float64),
    ];
    let id = PrimitiveArray::<Int32Type>::from_iter_values(0..rows as i32);
    let first: [(_, ArrayRef); 3] =
        [("id", Arc::new(id)), ("runs_b", runs(&flags, DataType::Boolean)), ("b", Arc::new(flags))];
    let all = first.into_iter().chain(COLUMNS.into_iter().zip(columns));
    RecordBatch::try_from_iter_with_nullable(all.map(|(name, it)| (name, it, true))).unwrap()
}

/// Runs each query on each column, and lists those where stock has rows and we have others.
async fn differences(
    ours: &SessionContext,
    theirs: &SessionContext,
    queries: &[&str],
) -> Vec<String> {
    let (mut found, mut compared) = (Vec::new(), 0);
    for (column, query) in COLUMNS.iter().flat_map(|it| queries.iter().map(move |sql| (it, sql))) {
        let sql = query.replace("$x", column);
        let Ok(wanted) = try_run(theirs, &sql).await.map(sorted) else { continue };
        compared += 1;
        match try_run(ours, &sql).await.map(sorted) {
            Ok(rows) if rows == wanted => {}
            Ok(rows) => found.push(format!("{sql}: {:?}, not {:?}", rows.first(), wanted.first())),
            Err(error) => found.push(format!("{sql}: {error}")),
        }
    }
    assert!(compared >= queries.len() * COLUMNS.len() / 2, "stock ran only {compared}");
    found
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_aggregates_count_as_on_stock() {
    // In so little memory, these rows are too many for the sets to stay.
    let (ours, theirs, table) = (session(&store(16)).await, stock(), encoded(1, 33_000));
    [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
    let queries = [
        "SELECT count(*), count(DISTINCT $x) FILTER (WHERE b) FROM t",
        "SELECT count(*), count(DISTINCT $x) FROM t",
        "SELECT $x, count(*), count(DISTINCT id % 7) FILTER (WHERE runs_b) FROM t GROUP BY $x",
    ];
    assert_eq!(differences(&ours, &theirs, &queries).await, [""; 0]);
}

const JOINS: [&str; 7] = [
    "SELECT l.id, r.id FROM l JOIN r ON l.$x = r.$x",
    "SELECT l.id, r.$x FROM l LEFT JOIN r ON l.$x = r.$x AND l.id < r.id WHERE l.id > 3",
    "SELECT l.$x, r.$x FROM l JOIN r ON l.$x = r.id",
    "SELECT count(*) FROM l JOIN r USING ($x) WHERE l.$x IS NOT NULL AND r.id % 2 = 0",
    // Stock overlooks a null among a dictionary's values here, so the nulls are left out.
    "SELECT id FROM l WHERE $x IS NOT NULL AND $x NOT IN (SELECT $x FROM r WHERE id < 9 AND $x IS NOT NULL)",
    "SELECT id FROM l WHERE $x IN (SELECT $x FROM r WHERE id < 30)",
    "SELECT min($x), max($x), count($x), count(*) FROM l",
];

fn register_sides(sessions: [&SessionContext; 2]) {
    for (name, table) in [("l", encoded(2, 60)), ("r", encoded(3, 200))] {
        sessions.into_iter().for_each(|session| register(session, name, &table));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_of_cached_tables_give_the_rows_of_stock() {
    let (ours, theirs) = (session(&store(64)).await, stock());
    register_sides([&ours, &theirs]);
    for name in ["l", "r"] {
        ours.cache_table(name).await.unwrap().fill(&ours.state()).await.unwrap();
    }
    assert_eq!(differences(&ours, &theirs, &JOINS).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_that_overflow_give_the_rows_of_stock() {
    let config = SessionConfig::new().with_target_partitions(2);
    let (ours, theirs) = (stingy(&store(64), config, 0), stock());
    register_sides([&ours, &theirs]);
    assert_eq!(differences(&ours, &theirs, &JOINS).await, [""; 0]);
}

#[tokio::test]
async fn a_sort_keeps_an_ordered_dictionary_and_still_takes_two_that_disagree() {
    let levels = |values: [&str; 3]| {
        let values = Arc::new(StringArray::from(values.to_vec()));
        DictionaryArray::<Int8Type>::new(Int8Array::from(vec![2, 0]), values)
    };
    let field = Field::new("level", levels([""; 3]).data_type().clone(), false);
    let schema = Arc::new(Schema::new(vec![field.with_dict_is_ordered(true)]));
    let batch =
        |values| RecordBatch::try_new(schema.clone(), vec![Arc::new(levels(values))]).unwrap();
    let session = SessionContext::new().with_forebay(&store(32)).unwrap();
    let sort = async |batches: [RecordBatch; 2]| {
        let frame = session.read_batches(batches).unwrap();
        frame.sort_by(vec![col("level")]).unwrap().collect().await.unwrap()
    };

    let rising = ["low", "medium", "high"];
    let sorted = sort([batch(rising), batch(rising)]).await;
    let values = sorted[0].column(0).as_any_dictionary().values();
    assert_eq!(values.as_string::<i32>(), &StringArray::from(rising.to_vec()));

    let sorted = sort([batch(rising), batch(["medium", "high", "low"])]).await;
    assert_eq!(lines(&sorted), ["high", "low", "low", "medium"]);
}
