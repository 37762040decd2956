//! A folder of files as one table.

use std::{fs, os::unix::fs::symlink, sync::Arc};

use arrow_array::{ArrayRef, Date32Array, Int32Array, Int64Array, StringArray};
use serde_json::Value;

use crate::{
    run::{assert_stream_holds, error_line, folder},
    tables::{ipc_file, orders, stream, table},
};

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
        let columns = "--columns id,price,urgent,note,state,parts";
        let report =
            folder.succeeds(&format!("parts {columns} --threads {threads} --output out --json"));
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

fn ids(ids: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(ids.to_vec()))
}

fn file_with_id(id: i32) -> Vec<u8> {
    stream(&[table([("id", ids(&[id]))])])
}

#[test]
fn partition_folders_become_columns_of_the_type_that_all_their_values_have() {
    let folder = folder(&[
        ("year=-1/day=1970-01-03/zip=007/city%3F=a%20b%2F%C3%A9/x=1", file_with_id(1)),
        ("year=2024/day=__HIVE_DEFAULT_PARTITION__/zip=12/city%3F=/part", file_with_id(2)),
        ("year=2025/plain/part", file_with_id(3)),
    ]);
    folder.succeeds("parts --output out");
    let expected = table([
        ("id", ids(&[1, 2, 3])),
        ("year", Arc::new(Int64Array::from(vec![-1, 2024, 2025]))),
        ("day", Arc::new(Date32Array::from(vec![Some(2), None, None]))),
        ("zip", Arc::new(StringArray::from(vec![Some("007"), Some("12"), None]))),
        ("city?", Arc::new(StringArray::from(vec![Some("a b/é"), Some(""), None]))),
    ]);
    assert_stream_holds(&folder.path("out"), &[expected]);

    folder.succeeds("parts --where year=2024 --columns id --output out");
    assert_stream_holds(&folder.path("out"), &[table([("id", ids(&[2]))])]);
}

#[test]
fn a_partition_column_that_the_files_have_is_not_added_again() {
    let folder = folder(&[("id=1/part", file_with_id(1)), ("id=2/part", file_with_id(2))]);
    folder.succeeds("parts --output out");
    assert_stream_holds(&folder.path("out"), &[table([("id", ids(&[1, 2]))])]);
}

#[test]
fn a_partition_column_that_only_some_files_have_comes_from_the_path_for_the_others() {
    let other = stream(&[table([("x", ids(&[7]))])]);
    let folder = folder(&[("id=1/part", file_with_id(1)), ("id=2/part", other)]);
    assert_eq!(folder.csv("parts"), "id,x\n1,\n2,7\n");
}

#[test]
fn a_path_that_gives_a_column_two_values_is_refused() {
    let message = folder(&[("year=1/year=2/part", file_with_id(1))]).fails("parts");
    assert!(message.contains("year=1/year=2") && message.contains("column \"year\""), "{message}");
}

#[test]
fn a_managed_table_is_refused_by_name_from_above_and_from_within() {
    for (format, marker) in [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Iceberg", "metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ] {
        let folder = folder(&[
            (&format!("sales/{marker}"), b"{}".to_vec()),
            ("sales/data/day=1/part", file_with_id(1)),
        ]);
        fs::create_dir(folder.path("links")).unwrap();
        symlink("../parts/sales/data", folder.path("links/data")).unwrap();
        let file = "parts/sales/data/day=1/part";
        let mut messages = Vec::from(
            ["parts", "parts/sales", "parts/sales/data/day=1", file, "links", "links/data"]
                .map(|path| folder.fails(path)),
        );
        let sort = folder.command("sort", &format!("{file} --by id --output out")).output();
        messages.push(error_line(sort.unwrap()));
        for message in messages {
            assert!(message.contains(format) && message.contains("parts/sales"), "{message}");
        }
    }
}

#[test]
fn a_folder_that_is_merely_named_metadata_makes_no_table() {
    let folder = folder(&[
        ("metadata/survey.metadata.json", b"{}".to_vec()),
        ("data/part", file_with_id(1)),
    ]);
    folder.succeeds("parts/data");
}
