//! What the command prints.

use std::{io, sync::Arc};

use arrow_array::Int32Array;
use serde_json::Value;

use crate::{
    run::{Folder, assert_stream_holds},
    tables::{orders, stream, table, wide_rows},
};

fn json(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.succeeds(&format!("{arguments} --json"))).unwrap()
}

#[test]
fn a_table_that_fits_is_scanned_without_the_disk() {
    let report = json(&Folder::with_input(&stream(&[orders(5000)])), "input --passes 3");
    assert_eq!(report["rows"], 5000);
    assert_eq!(report["budget_bytes"], 256 << 20);
    assert_eq!(report["layout"], "compact");
    assert_eq!(report["columns"][3]["name"], "note");
    assert!(report["cached_bytes"].as_u64().unwrap() > 0);

    let passes = report["passes"].as_array().unwrap();
    assert_eq!(passes.len(), 3);
    assert!(passes.iter().all(|pass| pass["seconds"].is_f64() && pass["disk_bytes_read"] == 0));
}

#[test]
fn a_table_three_times_the_budget_is_read_from_disk_in_every_pass() {
    let table = [wide_rows(4200)];
    let folder = Folder::with_input(&stream(&table));
    let report =
        json(&folder, "input --memory 4MiB --layout plain --passes 2 --spill-dir . --output out");

    let bytes = |value: &Value| value.as_u64().unwrap();
    assert!(bytes(&report["peak_bytes"]) <= 4 << 20);
    assert!(bytes(&report["cached_bytes"]) >= 12 << 20);
    for pass in report["passes"].as_array().unwrap() {
        assert!(bytes(&pass["disk_bytes_read"]) >= 8 << 20, "{report}");
    }
    assert_stream_holds(&folder.path("out"), &table);
    assert_eq!(folder.names(), ["input", "out"]);
}

#[test]
fn the_text_report_has_every_column_and_pass() {
    let report = Folder::with_input(&stream(&[orders(5000)])).succeeds("input --passes 2");
    for start in
        ["id ", "price ", "parts ", "Rows    5,000", "Cached ", "Peak ", "pass 1 ", "pass 2 "]
    {
        assert!(report.lines().any(|line| line.starts_with(start)), "{start}in\n{report}");
    }
}

#[test]
fn control_characters_in_names_are_never_printed_raw() {
    let name = "é\x1b[2J\r\x7f\u{9b}\u{202e}";
    let folder =
        Folder::with_input(&stream(&[table([(name, Arc::new(Int32Array::from(vec![1])))])]));

    for printed in [folder.succeeds("input"), folder.succeeds("input --json"), folder.fails(name)] {
        assert!(printed.contains('é'), "{printed:?}");
        assert!(!printed.contains(['\x1b', '\r', '\x7f', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
    assert_eq!(json(&folder, "input")["columns"][0]["name"], name);
}

#[test]
fn a_closed_pipe_ends_the_report_quietly() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let run = folder.scan("input").stdout(writer).output().unwrap();
    assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
}
