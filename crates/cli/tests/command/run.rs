//! Runs the command in a folder of its own, and checks what it did.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use tempfile::TempDir;

/// The system's temporary folder may be tmpfs, which the command warns of.
const ON_DISK: &str = env!("CARGO_TARGET_TMPDIR");

/// A working folder that starts with one file, `input`.
pub struct Folder(TempDir);

impl Folder {
    pub fn with_input(bytes: &[u8]) -> Self {
        let folder = Self(tempfile::tempdir_in(ON_DISK).unwrap());
        fs::write(folder.path("input"), bytes).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `forebay scan` with `arguments`, which are split at spaces.
    pub fn scan(&self, arguments: &str) -> Command {
        self.command("scan", arguments)
    }

    pub fn command(&self, subcommand: &str, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forebay"));
        command.current_dir(self.0.path()).arg(subcommand).args(arguments.split(' '));
        command.env("TMPDIR", ON_DISK);
        command
    }

    /// Standard output of a scan that must succeed and leave standard error alone.
    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> String {
        let run = self.scan(arguments).output().unwrap();
        assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
        String::from_utf8(run.stdout).unwrap()
    }

    /// The rows of a scan that must succeed, as CSV.
    #[track_caller]
    pub fn csv(&self, arguments: &str) -> String {
        rows(self.scan(&format!("{arguments} --output - --output-format csv")).output().unwrap())
    }

    /// The same as JSON Lines, which shows more of their types.
    #[track_caller]
    pub fn jsonl(&self, arguments: &str) -> String {
        rows(self.scan(&format!("{arguments} --output - --output-format jsonl")).output().unwrap())
    }

    /// The message of a scan that must fail and leave no new file.
    #[track_caller]
    pub fn fails(&self, arguments: &str) -> String {
        let before = self.names();
        let message = error_line(self.scan(arguments).output().unwrap());
        assert_eq!(self.names(), before);
        message
    }
}

/// A working folder with these files in its subfolder `parts`.
pub fn folder(files: &[(&str, Vec<u8>)]) -> Folder {
    let folder = Folder::with_input(b"");
    fs::create_dir(folder.path("parts")).unwrap();
    for (name, bytes) in files {
        let path = folder.path("parts").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

/// Standard output of a run that must have succeeded.
#[track_caller]
pub fn rows(run: Output) -> String {
    assert!(run.status.success(), "{run:?}");
    String::from_utf8(run.stdout).unwrap()
}

/// The message of a run that must have failed in good order: no panic, no abort, one line.
#[track_caller]
pub fn error_line(run: Output) -> String {
    assert!(run.status.code() == Some(1) && run.stdout.is_empty(), "{run:?}");
    let message = String::from_utf8(run.stderr).unwrap();
    assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
    message
}

/// Checks that `input` is refused with a message that names the file and has `cause` in it.
#[track_caller]
pub fn assert_refused(input: &[u8], cause: &str) {
    let message = Folder::with_input(input).fails("input --output out");
    assert!(message.contains("could not read input: ") && message.contains(cause), "{message}");
}

/// Checks that `input` comes out as `expected` in both layouts.
#[track_caller]
pub fn assert_round_trip(input: &[u8], expected: &[RecordBatch]) {
    let folder = Folder::with_input(input);
    for layout in ["compact", "plain"] {
        folder.succeeds(&format!("input --memory 16MiB --layout {layout} --output out"));
        assert_stream_holds(&folder.path("out"), expected);
    }
}

/// Checks a stream's schema and rows, however they are split into batches.
#[track_caller]
pub fn assert_stream_holds(path: &Path, expected: &[RecordBatch]) {
    let stream = StreamReader::try_new_buffered(File::open(path).unwrap(), None).unwrap();
    assert_eq!(stream.schema(), expected[0].schema());

    let mut expected = expected.iter().filter(|batch| batch.num_rows() > 0).cloned();
    let (mut leftover, mut row) = (None, 0);
    for batch in stream {
        let mut found = batch.unwrap();
        while found.num_rows() > 0 {
            let wanted = leftover.take().or_else(|| expected.next()).expect("too many rows");
            let rows = found.num_rows().min(wanted.num_rows());
            assert!(found.slice(0, rows) == wanted.slice(0, rows), "a difference after row {row}");
            found = found.slice(rows, found.num_rows() - rows);
            leftover =
                (rows < wanted.num_rows()).then(|| wanted.slice(rows, wanted.num_rows() - rows));
            row += rows;
        }
    }
    assert!(leftover.or_else(|| expected.next()).is_none(), "only {row} rows");
}
