//! The output appears whole or not at all, and harms nothing else.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use crate::{
    run::{Folder, assert_stream_holds, error_line},
    tables::{orders, parquet, stream},
};

#[test]
fn a_failure_keeps_the_existing_file() {
    let bytes = stream(&[orders(100), orders(100)]);
    let folder = Folder::with_input(&bytes[..bytes.len() - 100]);
    fs::write(folder.path("out"), "precious").unwrap();
    folder.fails("input --output out");
    assert_eq!(fs::read(folder.path("out")).unwrap(), b"precious");
}

/// Scans under a limit on file size that the output passes, after running `prelude` in the shell.
fn scan_with_little_room(prelude: &str) -> std::process::Output {
    let folder = Folder::with_input(&stream(&[orders(20_000)]));
    fs::write(folder.path("out"), "precious").unwrap();
    let script = format!("{prelude}; ulimit -f 200; exec \"$0\" scan input --output out");
    let mut shell = Command::new("sh");
    shell.current_dir(folder.path(".")).args(["-c", &script, env!("CARGO_BIN_EXE_forebay")]);
    let run = shell.output().unwrap();
    assert_eq!(folder.names(), ["input", "out"]);
    assert_eq!(fs::read(folder.path("out")).unwrap(), b"precious");
    run
}

#[test]
fn running_out_of_room_leaves_nothing_behind() {
    let message = error_line(scan_with_little_room("trap '' XFSZ"));
    assert!(message.contains("could not write out: File too large"), "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn being_killed_while_writing_leaves_nothing_behind() {
    assert_eq!(scan_with_little_room("ulimit -c 0").status.code(), None);
}

#[test]
fn the_output_may_replace_the_input() {
    let table = [orders(3000)];
    let folder = Folder::with_input(&parquet(&table[0], Default::default()));
    folder.succeeds("input --output input");
    assert_stream_holds(&folder.path("input"), &table);
    assert_eq!(folder.names(), ["input"]);
}

#[test]
fn a_new_file_has_ordinary_permissions() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    folder.succeeds("input --output out");
    let permissions = |name| fs::metadata(folder.path(name)).unwrap().permissions();
    assert_eq!(permissions("out"), permissions("input"));
}

#[test]
fn a_linked_private_file_stays_linked_and_private() {
    let table = [orders(5)];
    let folder = Folder::with_input(&stream(&table));
    fs::write(folder.path("private"), "old").unwrap();
    fs::set_permissions(folder.path("private"), Permissions::from_mode(0o600)).unwrap();
    symlink("private", folder.path("link")).unwrap();

    folder.succeeds("input --output link");
    assert!(folder.path("link").is_symlink());
    assert_stream_holds(&folder.path("private"), &table);
    assert_eq!(fs::metadata(folder.path("private")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_named_pipe_is_written_to_and_not_replaced() {
    let table = [orders(5)];
    let folder = Folder::with_input(&stream(&table));
    let pipe = folder.path("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || assert_stream_holds(&pipe, &table));
    folder.succeeds("input --output pipe");
    assert!(!folder.path("pipe").is_file());
    reader.join().unwrap();
}

#[test]
fn a_path_that_cannot_be_a_file_is_named() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    for path in ["absent/out", "absent/", "input/out", "."] {
        let message = folder.fails(&format!("input --output {path}"));
        assert!(message.contains(&format!("could not write {path}: ")), "{message}");
    }
}

#[test]
fn the_stream_is_never_mixed_with_the_report() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    let report = fs::File::create(folder.path("both")).unwrap();
    let run = folder.scan("input --output both").stdout(report).output().unwrap();
    assert!(error_line(run).contains("standard output"));
}
