//! Refuses the folders of Delta Lake, Iceberg and Hudi tables, and anything inside them.
//!
//! Such a table keeps deleted and replaced rows in its Parquet files, and only its log says which
//! rows are current. Reading the files alone would give rows that are not in the table. Each format
//! is recognised by the subfolder in which it keeps that log.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use anyhow::{Context, Result, bail};

/// Fails if `path`, or a folder above it, is a table. Links are followed.
pub fn refuse_within_table(path: &Path) -> Result<()> {
    let real = path.canonicalize().with_context(|| format!("could not read {}", path.display()))?;
    real.ancestors().try_for_each(refuse_table)
}

/// Fails if `folder` itself is a table.
pub fn refuse_table(folder: &Path) -> Result<()> {
    let name = folder.display();
    if let Some(format) = format_of(folder).with_context(|| format!("could not list {name}"))? {
        bail!(
            "{name} is a table in the {format} format, whose files also hold deleted and replaced \
             rows; export the table to plain Parquet with a reader of that format"
        );
    }
    Ok(())
}

/// Returns the name of the table format whose log is in `folder`, if there is one.
fn format_of(folder: &Path) -> io::Result<Option<&'static str>> {
    for (marker, format) in [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")] {
        if if_present(fs::metadata(folder.join(marker)))?.is_some_and(|found| found.is_dir()) {
            return Ok(Some(format));
        }
    }
    // Iceberg's folder has an ordinary name, so its content must be looked at. Checking first that
    // it is a folder means that no other path needs a file descriptor.
    let metadata = folder.join("metadata");
    if if_present(fs::metadata(&metadata))?.is_some_and(|found| found.is_dir()) {
        for entry in if_present(fs::read_dir(metadata))?.into_iter().flatten() {
            if is_iceberg_metadata(&entry?.file_name().to_string_lossy()) {
                return Ok(Some("Iceberg"));
            }
        }
    }
    Ok(None)
}

/// Returns whether `name` is that of one of Iceberg's own files: table metadata, such as
/// `v3.metadata.json` or `00003-UUID.metadata.json`, or a manifest list, such as `snap-1.avro`.
fn is_iceberg_metadata(name: &str) -> bool {
    let version = name.strip_prefix('v').unwrap_or(name).split(['-', '.']).next();
    let has_version = version.is_some_and(|version| version.parse::<u64>().is_ok());
    let is_table_metadata = name.trim_end_matches(".gz").ends_with(".metadata.json");
    (has_version && is_table_metadata) || (name.starts_with("snap-") && name.ends_with(".avro"))
}

/// Turns the errors that mean "there is no such marker" into `None`.
///
/// A marker that we have no permission to look at counts as absent. The search goes through every
/// folder above the data, and those may well be someone else's.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
