//! A folder of files as one table.

use std::{fs, sync::Arc};

use arrow_array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use serde_json::Value;

use crate::{
    run::{Folder, assert_stream_holds},
    tables::{ipc_file, orders, stream, table},
};

fn folder(files: &[(&str, Vec<u8>)]) -> Folder {
    let folder = Folder::with_input(b"");
    fs::create_dir(folder.path("parts")).unwrap();
    for (name, bytes) in files {
        let path = folder.path("parts").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

#[test]
fn files_come_in_name_order_and_markers_are_left_out() {
    let all = orders(900);
    let junk = || b"no table".to_vec();
    let folder = folder(&[
        ("z", stream(&[all.slice(600, 300)])),
        ("day=2/a", stream(&[all.slice(600, 0)])),
        ("day=1/b", ipc_file(&all.slice(100, 500), Default::default())),
        ("_day=0/a", stream(&[all.slice(0, 100)])),
        ("_SUCCESS", Vec::new()),
        ("_temporary/0", junk()),
        ("day=1/.b.crc", junk()),
        ("z.crc", junk()),
        (".git/config", junk()),
    ]);
    for threads in [1, 3] {
        let report = folder.succeeds(&format!("parts --threads {threads} --output out --json"));
        let report: Value = serde_json::from_str(&report).unwrap();
        let counts = ["files", "threads", "rows"].map(|key| report[key].as_u64().unwrap());
        assert_eq!(counts, [4, threads, 900]);
        assert_stream_holds(&folder.path("out"), std::slice::from_ref(&all));
    }
}

#[test]
fn a_folder_with_no_data_or_a_foreign_file_is_refused() {
    assert!(folder(&[]).fails("parts").contains("parts has no data files"));
    assert!(folder(&[("_SUCCESS", Vec::new())]).fails("parts").contains("no data files"));
    let mixed = folder(&[("a", stream(&[orders(5)])), ("notes.txt", b"about the data".to_vec())]);
    assert!(mixed.fails("parts --output out").contains("parts/notes.txt: it is not a Parquet"));
}

#[test]
fn schemas_that_differ_name_the_files_and_the_column() {
    let number = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    let text = Arc::new(StringArray::from(vec!["1"]));
    for (second, cause) in [
        (table([("x", number()), ("y", text)]), r#"column "y" is Int32 in the first, and Utf8"#),
        (table([("x", number())]), r#"only the first has a column "y""#),
        (table([("w", number()), ("x", number()), ("y", number())]), r#"second has a column "w""#),
        (table([("y", number()), ("x", number())]), r#"column "x" where the second has "y""#),
    ] {
        let first = table([("x", number()), ("y", number())]);
        let message = folder(&[("a", stream(&[first])), ("b", stream(&[second]))]).fails("parts");
        assert!(message.contains("parts/a and parts/b") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_column_is_nullable_if_it_is_in_any_file() {
    let column = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let file = |value| stream(&[RecordBatch::try_from_iter([("x", column(value))]).unwrap()]);
    let folder = folder(&[("a", file(Some(1))), ("b", file(None))]);
    folder.succeeds("parts --output out");
    assert_stream_holds(&folder.path("out"), &[Some(1), None].map(|it| table([("x", column(it))])));
}
