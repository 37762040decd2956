//! `--columns` and `--where`.

use std::{fs::File, sync::Arc};

use arrow_array::{cast::AsArray, types::*, *};
use arrow_ipc::reader::StreamReader;
use serde_json::{Value, json};

use crate::{
    run::{Folder, assert_stream_holds, error_line},
    tables::{orders, stream, table},
};

/// Four rows, of which the last is null throughout.
fn sample() -> Folder {
    fn rows<T>(values: [T; 3]) -> impl Iterator<Item = Option<T>> {
        values.into_iter().map(Some).chain([None])
    }
    // 2024-01-01 00:00 UTC.
    let (day, second) = (19_723, 1_704_067_200);
    let instants = TimestampSecondArray::from_iter(rows([0, 5, 24].map(|it| second + it * 3600)));
    let prices = Decimal128Array::from_iter(rows([-150, 5, 1999])).with_precision_and_scale(9, 2);
    let items = rows([[Some(1)]; 3]);
    Folder::with_input(&stream(&[table([
        ("id", Arc::new(Int32Array::from_iter_values(0..4))),
        ("n", Arc::new(Int8Array::from_iter(rows([-5, 2, 3])))),
        ("price", Arc::new(prices.unwrap())),
        ("ratio", Arc::new(Float32Array::from_iter(rows([0.1, -0., -f32::NAN])))),
        ("Full Name", Arc::new(StringArray::from_iter(rows(["50%_off", "O'Hara", "née"])))),
        ("user", Arc::new(DictionaryArray::<Int8Type>::from_iter(rows(["ann", "bo", "ann"])))),
        ("ok", Arc::new(BooleanArray::from_iter(rows([true, false, true])))),
        ("date", Arc::new(Date32Array::from_iter(rows([day, day + 1, day + 31])))),
        ("naive", Arc::new(instants.clone())),
        ("local", Arc::new(instants.with_timezone("America/New_York"))),
        ("clock", Arc::new(Time32SecondArray::from_iter(rows([0, 3600, 86_399])))),
        ("key.raw", Arc::new(BinaryArray::from_iter(rows([[0, 255], [1, 2], [1, 3]])))),
        ("items", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(items))),
    ])]))
}

fn ids(folder: &Folder, condition: &str) -> Vec<i32> {
    let run =
        folder.scan("input --columns id --output out --where").arg(condition).output().unwrap();
    assert!(run.status.success(), "{condition}: {run:?}");
    let stream = StreamReader::try_new(File::open(folder.path("out")).unwrap(), None).unwrap();
    stream
        .flat_map(|it| it.unwrap().column(0).as_primitive::<Int32Type>().values().to_vec())
        .collect()
}

#[test]
fn each_form_of_condition_keeps_its_rows() {
    let folder = sample();
    let cases: &[(&str, &[i32])] = &[
        ("n = 2", &[1]),
        ("N != 2", &[0, 2]),
        ("-5 < n", &[1, 2]),
        ("2.5 >= n and n > -(4)", &[1]),
        ("n < 1e40", &[0, 1, 2]),
        ("n NOT BETWEEN -5 AND 2", &[2]),
        ("n IN (3, 300, NULL)", &[2]),
        ("n NOT IN (3, NULL)", &[]),
        ("NOT (n = 2 OR price < 0)", &[2]),
        ("price BETWEEN .05 AND 19.989", &[1]),
        ("ratio = 0.1", &[0]),
        ("ratio < 1e-60", &[1]),
        ("ratio = 'NaN'", &[2]),
        ("ratio = 0", &[1]),
        ("ratio >= 0", &[0, 1, 2]),
        ("ratio < 0 OR ratio < -0.0", &[]),
        ("\"Full Name\" = 'O''Hara'", &[1]),
        ("\"Full Name\" LIKE '%ée'", &[2]),
        (r#""Full Name" LIKE '%\%\_%'"#, &[0]),
        ("\"Full Name\" NOT LIKE '50!%%' ESCAPE '!'", &[1, 2]),
        ("user LIKE 'bo' OR user IS NULL", &[1, 3]),
        ("user LIKE '%'", &[0, 1, 2]),
        ("ok", &[0, 2]),
        ("NOT ok", &[1]),
        ("ok IS NOT TRUE", &[1, 3]),
        ("ok IS FALSE OR FALSE", &[1]),
        ("date >= DATE '2024-01-02'", &[1, 2]),
        ("date IN ('2024-2-1', '2024-01-01'::date)", &[0, 2]),
        ("date < '2024-01-02 00:00:01'", &[0, 1]),
        ("naive = TIMESTAMP '2024-01-01 05:00:00'", &[1]),
        ("naive < '9999-12-31' AND naive > '2024-01-01T00:00:00.001'", &[1, 2]),
        ("local = '2024-01-01'", &[1]),
        ("local IN ('2024-01-01 19:00', '2024-01-01T00:00Z')", &[0, 2]),
        ("local = '2024-01-01 01:00:00+01:00'", &[0]),
        ("clock > '00:30' AND clock < TIME '23:59:59'", &[1]),
        ("key.raw > X'0102'", &[2]),
        ("items IS NULL", &[3]),
    ];
    for (condition, expected) in cases {
        assert_eq!(ids(&folder, condition), *expected, "{condition}");
    }
    assert_eq!(ids(&folder, &("n=1 OR ".repeat(10_000) + "n=3")), [2]);
}

#[test]
fn a_condition_that_cannot_be_used_says_why() {
    let folder = sample();
    for (condition, cause) in [
        ("", "is empty"),
        ("n >", "not valid SQL"),
        ("n > 1 ORDER BY n", "`ORDER`"),
        ("n > 1; DROP TABLE t", "follows the end"),
        ("nn > 1", r#"no column "nn""#),
        ("\"N\" > 1", r#"no column "N""#),
        ("n = 'two'", r#"column "n" is Int8, and cannot be compared with the text "two""#),
        ("date > 5", r#"column "date" is Date32, and cannot be compared with the number 5"#),
        ("date > '01/02/2024'", "'01/02/2024' is not a date"),
        ("local > '2024-11-03 01:30:00'", "add an offset"),
        ("user = \"ann\"", "single quotes"),
        ("n < price", "only be compared with a literal"),
        ("n + 1 > 2", "`n + 1` is not supported"),
        ("abs(n) > 2", "`abs(n)` is not supported"),
        ("n IN (SELECT 1)", "is not supported"),
        ("user ILIKE 'a%'", "ILIKE 'a%'` is not supported"),
        ("user LIKE 'a%n'", "% can only start or end"),
        ("user LIKE 'a_n'", "_ cannot stand for"),
        ("n LIKE '1%'", "cannot be searched"),
        ("n", "not a condition by itself"),
        ("items = 1", "only be tested for null"),
        (&("(".repeat(5000) + "ok" + &")".repeat(5000)), "nested too deeply"),
        (&("1+".repeat(50_000) + "1 > n"), "is not supported"),
    ] {
        let mut scan = folder.scan("input --output out --where");
        let message = error_line(scan.arg(condition).output().unwrap());
        assert!(message.contains("in --where: ") && message.contains(cause), "{message}");
    }
    assert_eq!(folder.names(), ["input"]);
}

#[test]
fn mistakes_are_found_before_the_rows_are_read() {
    let whole = stream(&[orders(5), orders(5)]);
    let folder = Folder::with_input(&whole[..whole.len() - 20]);
    assert!(folder.fails("input").contains("could not read"));
    assert!(folder.fails("input --columns id,cost").contains(r#"no column "cost""#));
    assert!(folder.fails("input --where cost>1").contains(r#"no column "cost""#));
}

#[test]
fn the_output_and_the_report_have_what_was_asked_for() {
    let all = orders(5000);
    let folder = Folder::with_input(&stream(std::slice::from_ref(&all)));
    let arguments = "input --columns note,price --where id>=4000 --output out";
    let report: Value =
        serde_json::from_str(&folder.succeeds(&format!("{arguments} --json"))).unwrap();
    assert_stream_holds(&folder.path("out"), &[all.slice(4000, 1000).project(&[3, 1]).unwrap()]);
    assert_eq!(
        ["rows", "matching_rows", "selected_columns", "where"].map(|key| report[key].clone()),
        [json!(5000), json!(1000), json!(["note", "price"]), json!("id>=4000")]
    );
    let text = folder.succeeds(arguments);
    assert!(text.contains("Select  note, price\nWhere   id>=4000\nMatch   1,000 rows"), "{text}");
    assert!(folder.succeeds("input --where id<0").contains("0 rows; 1 of 1 segments skipped"));
}
