//! Finds the files of one table, and the schema that they share.
//!
//! Here a table is the command's input, and not a dataset. It is one file, or every data file in a
//! folder and its subfolders. [`TableFiles::find`] checks all of them before any row is loaded, so
//! that a mismatch in the last file does not cost a long wait. It keeps none open, since a table
//! can have more files than the process has descriptors.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{Field, Schema, SchemaRef};
use walkdir::WalkDir;

use super::{
    Input, TimeSurvey,
    partitions::PartitionColumns,
    survey_times,
    table_formats::{refuse_table, refuse_within_table},
};

/// The files that make up a table.
pub struct TableFiles {
    /// The data files, in the order of their names. There is at least one.
    pub paths: Vec<PathBuf>,
    /// The table's schema: the first file's columns, followed by the partition columns. A column is
    /// nullable if it is nullable in any file.
    pub schema: SchemaRef,
    /// The columns that come from folder names such as `year=2024`.
    pub partitions: PartitionColumns,
    /// The types that the table's Parquet timestamps and intervals need, across all of its files.
    times: TimeSurvey,
}

impl TableFiles {
    /// Finds the files at or under `path`, and opens each in turn to read its schema.
    ///
    /// Fails if there is no file, if one cannot be read, if two schemas differ, or if the files
    /// belong to a Delta Lake, Iceberg or Hudi table.
    pub fn find(path: &Path, scratch_dir: &Path) -> Result<Self> {
        refuse_within_table(path)?;
        let paths = if path.is_dir() { list_data_files(path)? } else { vec![path.to_owned()] };
        let Some((first, others)) = paths.split_first() else {
            bail!("{} has no data files: hidden files and markers do not count", path.display());
        };
        let times = survey_times(&paths)?;
        let mut schema = Input::open(first, scratch_dir, &times)?.schema();
        for other in others {
            let theirs = Input::open(other, scratch_dir, &times)?.schema();
            schema = merge_schemas(&schema, &theirs).with_context(|| {
                format!("the schemas of {} and {} differ", first.display(), other.display())
            })?;
        }
        let partitions = PartitionColumns::of(path, &paths, &schema)?;
        Ok(Self { paths, schema: partitions.schema().clone(), partitions, times })
    }

    /// Opens the file at `index` in `paths`.
    ///
    /// Its batches lack the partition columns, which [`PartitionColumns::append_to`] adds.
    pub fn open(&self, index: usize, scratch_dir: &Path) -> Result<Input> {
        Input::open(&self.paths[index], scratch_dir, &self.times)
    }
}

/// Lists the data files under `folder`, depth first and in the order of their names.
fn list_data_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    let mut paths = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_ignored(entry.path())) {
        match entry {
            // Editors leave hidden links that lead nowhere. The walk fails to follow such a link
            // before the filter can ignore it, so the error is ignored here.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_ignored) => {}
            entry => {
                let entry =
                    entry.with_context(|| format!("could not list {}", folder.display()))?;
                // A link can lead into the middle of a table, so its target's ancestors are checked
                // too. Those of an ordinary folder have been checked on the way down.
                if entry.path_is_symlink() {
                    refuse_within_table(entry.path())?;
                } else if entry.file_type().is_dir() {
                    refuse_table(entry.path())?;
                }
                if !entry.file_type().is_dir() {
                    paths.push(entry.into_path());
                }
            }
        }
    }
    Ok(paths)
}

/// Returns whether `path` is hidden, or is a marker or checksum that Hadoop and similar tools write
/// beside their data, such as `_SUCCESS`.
///
/// A name such as `_day=1` starts with an underscore too, but it is a partition folder.
fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with(".crc")
        || name.ends_with("_$folder$")
}

/// Returns the schema that holds the rows of both, which may differ only in nullability and
/// metadata. The metadata is the first's.
fn merge_schemas(first: &Schema, second: &Schema) -> Result<SchemaRef> {
    // Look for a missing column first. It shifts all the columns after it, so the comparison by
    // position below would name the wrong one.
    for (has, lacks, which) in [(first, second, "first"), (second, first, "second")] {
        let mut unmatched = has.fields().iter().enumerate().filter(|(at, field)| {
            lacks.fields().get(*at).is_none_or(|other| other.name() != field.name())
        });
        if let Some((_, field)) =
            unmatched.find(|(_, it)| lacks.column_with_name(it.name()).is_none())
        {
            bail!("only the {which} has a column {:?}", field.name());
        }
    }
    let mut fields = Vec::new();
    for (ours, theirs) in first.fields().iter().zip(second.fields()) {
        let name = ours.name();
        let (a, b) = (ours.data_type(), theirs.data_type());
        ensure!(
            name == theirs.name(),
            "the first has column {name:?} where the second has {:?}",
            theirs.name()
        );
        ensure!(a == b, "column {name:?} is {a} in the first, and {b} in the second");
        fields.push(Field::clone(ours).with_nullable(ours.is_nullable() || theirs.is_nullable()));
    }
    let (a, b) = (first.fields().len(), second.fields().len());
    ensure!(a == b, "the first has {a} columns, and the second {b}");
    Ok(Arc::new(Schema::new_with_metadata(fields, first.metadata().clone())))
}
