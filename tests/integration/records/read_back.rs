//! A serde value reads back as it was written, or its write is refused with the reason.

use crate::support::small;
use forebay::{ErrorKind, Tag};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

/// Gives any type a tag.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Tagged<T>(T);

impl<T: 'static> Tag for Tagged<T> {
    fn tag() -> String {
        "test.Tagged".into()
    }
}

trait Value: Serialize + DeserializeOwned + PartialEq + Debug + 'static {}

impl<T: Serialize + DeserializeOwned + PartialEq + Debug + 'static> Value for T {}

/// Writes `good`, then each of `bad`, and then `good` again. Each of `bad` must be refused with
/// `reason`, and all else must read back.
#[track_caller]
fn assert_outcomes<T: Value>(good: Vec<T>, bad: Vec<T>, reason: &str) {
    let store = small(0).build().unwrap();
    let values = store.unnamed_dataset().values::<Tagged<T>>().unwrap();
    let good: Vec<_> = good.into_iter().map(Tagged).collect();
    let mut writer = values.writer(0).unwrap();
    good.iter().try_for_each(|value| writer.push(value)).unwrap();
    for value in bad.into_iter().map(Tagged) {
        // The first refusal must not make the value look familiar.
        for _ in 0..2 {
            let error = writer.push(&value).expect_err(&format!("{value:?} was accepted"));
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
    good.iter().try_for_each(|value| writer.push(value)).unwrap();
    let read: Vec<_> = writer.finish().unwrap().iter().unwrap().map(Result::unwrap).collect();
    assert!(read.iter().eq(good.iter().chain(&good)), "{read:?}");
}

#[test]
fn types_that_need_a_self_describing_format_are_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u32),
        Text(String),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Click { x: u8 },
        Close,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type", content = "body")]
    enum Adjacent {
        Click { x: u8 },
        Key(char),
    }
    let reason = "self-describing";
    assert_outcomes(vec![], vec![Untagged::Number(1), Untagged::Text("ash".into())], reason);
    assert_outcomes(vec![], vec![Internal::Click { x: 1 }, Internal::Close], reason);
    assert_outcomes(vec![], vec![Adjacent::Click { x: 1 }, Adjacent::Key('k')], reason);
    assert_outcomes(vec![], vec![json!(null), json!(1), json!({"a": [true]})], reason);
}

#[test]
fn a_flattened_field_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Open {
        id: u32,
        #[serde(flatten)]
        rest: HashMap<String, u32>,
    }
    assert_outcomes(vec![], vec![Open { id: 1, rest: HashMap::new() }], "flatten");
}

#[test]
fn a_part_that_only_a_late_value_has_is_checked_too() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Message {
        Count(u32),
        Maybe(Option<serde_json::Value>),
        Many(Vec<serde_json::Value>),
        Named(HashMap<u8, serde_json::Value>),
        Raw(serde_json::Value),
    }
    use Message::*;
    let mut good: Vec<_> = (0..1000).map(Count).collect();
    good.extend([Maybe(None), Many(vec![]), Named(HashMap::new())]);
    let bad = vec![
        Maybe(Some(json!(1))),
        Many(vec![json!(1)]),
        Named([(1, json!(1))].into()),
        Raw(json!(1)),
    ];
    assert_outcomes(good, bad, "self-describing");
}

#[test]
fn a_value_that_leaves_a_field_out_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        count: u8,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct SparsePair(u8, #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>);

    let good = (0..9).map(|count| Sparse { note: Some(count), count }).collect();
    assert_outcomes(good, vec![Sparse { note: None, count: 0 }], "field \"note\"");
    let good = (0..9).map(|count| SparsePair(count, Some(count))).collect();
    assert_outcomes(good, vec![SparsePair(0, None)], "read back");
}

#[test]
fn a_field_that_only_one_side_skips_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct NotWritten(u8, #[serde(skip_serializing, default)] u8);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct NotRead(u8, #[serde(skip_deserializing)] u8);
    /// The bytes of `written` are read as `read`, which goes unnoticed while they are zero.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Crossed {
        #[serde(skip_serializing)]
        read: u8,
        #[serde(skip_deserializing)]
        written: u8,
    }
    assert_outcomes(vec![], vec![NotWritten(1, 0)], "skip");
    assert_outcomes(vec![], vec![NotRead(1, 0)], "skip");
    let zeros = (0..9).map(|_| Crossed { read: 0, written: 0 }).collect();
    assert_outcomes(zeros, vec![Crossed { read: 0, written: 5 }], "another value");
}

#[test]
fn a_variant_that_would_read_back_as_its_neighbour_is_refused() {
    /// Serde counts the skipped variant when it writes an index, but not when it reads one.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Colour {
        Red,
        #[serde(skip)]
        _Hidden,
        Green,
        Blue,
    }
    assert_outcomes(vec![Colour::Red], vec![Colour::Green, Colour::Blue], "read back");
}

#[test]
fn hashed_collections_renames_and_two_sided_skips_read_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Ordinary {
        #[serde(rename(serialize = "out", deserialize = "in"), alias = "other")]
        names: HashMap<String, HashSet<u32>>,
        #[serde(skip)]
        cache: u8,
        nested: Option<Option<(char, f32)>>,
        address: std::net::IpAddr,
    }
    let value = |size: u32| Ordinary {
        names: (0..size).map(|key| (key.to_string(), (0..key).collect())).collect(),
        cache: 0,
        nested: [None, Some(None), Some(Some(('é', 0.5)))][size as usize % 3],
        address: [10, 0, 0, size as u8].into(),
    };
    assert_outcomes((0..40).rev().map(value).collect(), vec![], "");
}

#[test]
fn a_tree_with_too_many_paths_to_remember_is_still_checked() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Tree {
        Leaf(Option<serde_json::Value>),
        Fork(Box<Tree>, Box<Tree>),
    }
    fn tree(depth: u32, last: Option<serde_json::Value>) -> Tree {
        if depth == 0 {
            return Tree::Leaf(last);
        }
        Tree::Fork(tree(depth - 1, None).into(), tree(depth - 1, last).into())
    }
    assert_outcomes(vec![tree(11, None)], vec![tree(11, Some(json!(1)))], "self-describing");
}

#[test]
fn only_the_first_few_values_of_an_ordinary_type_are_decoded_on_their_way_in() {
    thread_local! {
        static DECODED: Cell<usize> = const { Cell::new(0) };
    }
    fn counted<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
        DECODED.set(DECODED.get() + 1);
        u64::deserialize(input)
    }
    #[derive(Serialize, Deserialize)]
    struct Row {
        #[serde(deserialize_with = "counted")]
        id: u64,
        constant: String,
        name: Option<String>,
        path: Vec<Result<u8, bool>>,
    }
    let store = small(0).build().unwrap();
    let values = store.unnamed_dataset().values::<Tagged<Row>>().unwrap();
    let mut writer = values.writer(0).unwrap();
    for id in 0..10_000_u64 {
        let name = (id % 3 == 1).then(|| id.to_string());
        let path = (0..id % 7).map(|step| if step % 2 == 0 { Ok(id as u8) } else { Err(true) });
        let row = Row { id, constant: "same".into(), name, path: path.collect() };
        writer.push(&Tagged(row)).unwrap();
    }
    assert!(DECODED.get() <= 8, "{} values were decoded", DECODED.get());
}

#[test]
fn a_hash_set_that_is_written_as_one_string_is_accepted() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(from = "String", into = "String")]
    struct Letters(HashSet<char>);

    impl From<String> for Letters {
        fn from(text: String) -> Self {
            Self(text.chars().collect())
        }
    }

    impl From<Letters> for String {
        fn from(letters: Letters) -> Self {
            letters.0.into_iter().collect()
        }
    }

    assert_outcomes(vec![Letters(('a'..='z').collect())], vec![], "");
}
