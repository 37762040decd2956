//! A serde struct in a table reads back as it was written, or is refused with the reason.

use crate::support::small;
use forebay::arrow::schema::{DataType, Field, Schema, SchemaRef};
use forebay::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::collections::BTreeMap;
use std::fmt::Debug;

/// Writes `rows` to a table of `schema`, or of their own type, and checks that they read back.
#[track_caller]
fn write<T>(schema: Option<SchemaRef>, rows: &[T]) -> Result<()>
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let store = small(0).build().unwrap();
    let table = match schema {
        Some(schema) => store.unnamed_dataset().table(schema)?,
        None => store.unnamed_dataset().table_of::<T>()?,
    };
    table.get_or_compute(0, |writer| writer.write_structs(rows))?;
    let read: Vec<T> = table.scan().structs().unwrap().map(Result::unwrap).collect();
    assert_eq!(read, rows);
    Ok(())
}

fn columns<const N: usize>(columns: [(&str, DataType); N]) -> Option<SchemaRef> {
    let fields = columns.map(|(name, data_type)| Field::new(name, data_type, true));
    Some(Schema::new(fields.to_vec()).into())
}

#[track_caller]
fn assert_refused(outcome: Result<(), Error>, reason: &str) {
    let error = outcome.expect_err("it was accepted");
    assert_eq!(error.kind(), ErrorKind::TypeMismatch);
    assert!(error.to_string().contains(reason), "{error}");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Row<T> {
    value: T,
}

fn rows<T, const N: usize>(values: [T; N]) -> [Row<T>; N] {
    values.map(|value| Row { value })
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Text(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flattened {
    id: u32,
    #[serde(flatten)]
    rest: BTreeMap<String, u32>,
}

#[test]
fn a_type_that_does_not_tell_its_columns_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Click { x: u8 },
    }
    assert_refused(write(None, &rows([Untagged::Number(1)])), "columns");
    assert_refused(write(None, &rows([Internal::Click { x: 1 }])), "columns");
    assert_refused(write(None, &rows([json!(1)])), "columns");
    assert_refused(write(None, &[Flattened { id: 1, rest: BTreeMap::new() }]), "columns");
}

#[test]
fn an_adjacently_tagged_enum_with_unlike_contents_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type", content = "body")]
    enum Adjacent {
        Close,
        Key(u8),
        Text(String),
    }
    let values = rows([Adjacent::Close, Adjacent::Key(1), Adjacent::Text("ash".into())]);
    assert_refused(write(None, &values), "columns");
}

#[test]
fn a_field_without_a_column_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct NotRead {
        id: u8,
        #[serde(skip_deserializing)]
        total: u8,
    }
    assert_refused(write(None, &[NotRead { id: 1, total: 2 }]), "\"total\"");
    assert_refused(write(None, &rows([vec![NotRead { id: 1, total: 2 }]])), "\"total\"");

    let schema = columns([("id", DataType::UInt32), ("known", DataType::UInt32)]);
    let row = |key: &str| Flattened { id: 1, rest: [(key.into(), 2)].into() };
    write(schema.clone(), &[row("known")]).unwrap();
    assert_refused(write(schema, &[row("known"), row("extra")]), "\"extra\"");
}

#[test]
fn a_skipped_none_is_a_null_and_any_other_skipped_field_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        path: Vec<u8>,
    }
    write(None, &[Some(1), None].map(|note| Sparse { note, path: vec![1] })).unwrap();
    assert_refused(write(None, &[Sparse { note: None, path: vec![] }]), "\"path\"");
}

#[test]
fn a_some_that_would_be_stored_as_null_is_refused() {
    write(None, &rows([None, Some(Some(1_u8))])).unwrap();
    assert_refused(write(None, &rows([Some(Some(1_u8)), Some(None)])), "null");
    assert_refused(write(None, &rows([None, Some(())])), "null");
}

#[test]
fn a_number_that_its_column_would_change_is_refused() {
    let text = columns([("value", DataType::Utf8)]);
    write(text.clone(), &rows([Untagged::Text("1".into())])).unwrap();
    assert_refused(write(text, &rows([Untagged::Number(1)])), "text");

    let float = columns([("value", DataType::Float64)]);
    assert_refused(write(float, &rows([Untagged::Number((1 << 53) + 1)])), "rounded");
}

#[test]
fn a_variant_that_would_not_read_back_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Dot(u8),
        #[serde(skip)]
        _Hidden,
        Line(u8),
        Square {
            side: u8,
        },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Level {
        Low,
        #[serde(skip_deserializing)]
        Retired,
    }
    write(None, &rows([Shape::Dot(1)])).unwrap();
    assert_refused(write(None, &rows([Shape::Dot(1), Shape::Line(2)])), "Line");
    write(None, &rows([Level::Low])).unwrap();
    assert_refused(write(None, &rows([Level::Low, Level::Retired])), "Retired");
}

#[test]
fn nested_structs_tuples_maps_and_enums_read_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Empty,
        Dot(Option<u8>),
        Line(u8, u8),
        Square { side: u8 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Wrapper(Option<(u8, char)>);

    let shapes =
        || vec![Shape::Empty, Shape::Dot(None), Shape::Line(1, 2), Shape::Square { side: 3 }];
    write(None, &rows([shapes(), vec![]])).unwrap();
    write(None, &rows([Wrapper(None), Wrapper(Some((1, 'é')))])).unwrap();
    write(None, &rows([Some(vec![None, Some(1.5)])])).unwrap();

    let map = Field::new_map(
        "value",
        "entries",
        Field::new("key", DataType::Utf8, false),
        Field::new("value", DataType::UInt8, true),
        false,
        false,
    );
    let entries = BTreeMap::from([("a".to_owned(), None), ("b".to_owned(), Some(1_u8))]);
    write(Some(Schema::new(vec![map]).into()), &rows([entries])).unwrap();
}
