//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.

use serde_json::Value;

use crate::{
    run::Folder,
    tables::{orders, stream},
};

#[track_caller]
fn has_fields(json: &Value, names: &str) {
    names.split(' ').for_each(|name| assert!(json.get(name).is_some(), "no {name} in {json}"));
}

/// The report of a run with `flags`, and with those that both subcommands take.
fn report(subcommand: &str, flags: &str) -> Value {
    let folder = Folder::with_input(&stream(&[orders(50)]));
    let shared = "input --memory 16MiB --spill-dir . --output out --report page --json";
    let run = folder.command(subcommand, &format!("{shared} {flags}")).output().unwrap();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(folder.names(), ["input", "out", "page"]);
    serde_json::from_slice(&run.stdout).unwrap()
}

#[test]
fn scan_keeps_its_flags_and_fields() {
    for layout in ["compact", "plain"] {
        let flags =
            format!("--columns id,note --where id<9 --layout {layout} --passes 2 --threads 1");
        let json = report("scan", &flags);
        has_fields(&json, "rows layout cached_bytes memory_bytes disk_only_bytes budget_bytes");
        has_fields(&json, "peak_bytes files threads selected_columns where matching_rows");
        has_fields(&json["columns"][0], "name encodings bytes");
        has_fields(&json["load"], "seconds disk_bytes_read disk_bytes_written");
        has_fields(&json["passes"][1], "seconds disk_bytes_read disk_bytes_written");
        has_fields(&json["passes"][1], "rows segments_read segments_skipped");
    }
}

#[test]
fn sort_keeps_its_flags_and_fields() {
    let json = report("sort", "--by note:desc,id:asc --compress");
    has_fields(&json, "rows budget_bytes peak_bytes seconds disk_bytes_read disk_bytes_written");
}
